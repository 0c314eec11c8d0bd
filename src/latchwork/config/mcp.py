from typing import Annotated

from pydantic import Field, SecretStr

from latchwork.config.markers import Secret
from latchwork.config.table import Table
from latchwork.config.values import Duration, Text


class McpServer(Table):
    """`${VAR}` is expanded, and the outcome checked, only when the server is to start."""

    command: Text | None = Field(
        default=None, description="The program of a stdio server.", examples=["mcp-server-time"]
    )
    args: tuple[str, ...] = Field(default=(), description="Its arguments.")
    cwd: Text | None = Field(
        default=None, description="The folder it runs in. Unset, the workspace.", examples=["tools"]
    )
    env: Annotated[dict[str, SecretStr], Secret()] = Field(
        default_factory=dict, description="Further variables for a stdio server."
    )
    url: Text | None = Field(
        default=None,
        description="The address of a streamable HTTP server, in place of `command`.",
        examples=["http://localhost:3001/mcp"],
    )
    headers: Annotated[dict[str, SecretStr], Secret()] = Field(
        default_factory=dict, description="Headers for an HTTP server."
    )
    optional: bool = Field(default=False, description="Go on without it if it will not start.")
    start_timeout: Duration = Field(default=30.0, description="Time to start and list its tools.")
    call_timeout: Duration = Field(default=120.0, description="Time for one call.")
