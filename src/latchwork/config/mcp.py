from pydantic import Field

from latchwork.config.table import Table
from latchwork.config.values import Text


class McpServer(Table):
    command: Text | None = Field(default=None, description="The program of a stdio server.")
