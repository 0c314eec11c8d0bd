"""A server's tool, as one of ours."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcp import types
from pydantic import ConfigDict

from latchwork.extensions.mcp.names import offered_names
from latchwork.extensions.mcp.results import as_output
from latchwork.extensions.mcp.schemas import acceptable
from latchwork.extensions.mcp.server import Server
from latchwork.messages import ToolSpec
from latchwork.tools.base import Output, Params, Tool, json_object

MAX_DESCRIPTION = 2048


class Arguments(Params):
    """Whatever the model gave, nulls too: it is for the server to judge them."""

    model_config = ConfigDict(extra="allow")


class McpTool(Tool[Arguments]):
    params = Arguments
    writes = True  # a server's hint that a tool only reads is no more than its word

    def __init__(self, name: str, server: Server, listed: types.Tool, limit: int, scratch: Path) -> None:
        self.name = name
        about = (listed.description or "").strip() or listed.title or listed.name
        self.description = server.mask(about)[:MAX_DESCRIPTION]
        self._schema = acceptable(listed.input_schema)
        self._server = server
        self._own_name = listed.name
        self._limit = limit
        self._scratch = scratch

    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self._schema)

    def parse(self, arguments: str) -> Arguments:
        return Arguments.model_validate(json_object(arguments))

    async def run(self, params: Arguments) -> Output:
        result = await self._server.call(self._own_name, params.model_dump())
        return as_output(result, self._server.mask, self._limit, self._scratch)


def tools_of(servers: Sequence[Server], limit: int, scratch: Path) -> list[Tool[Any]]:
    """Sorted, so that the providers' caches hold whatever order the servers answer in."""
    listed = {(server.name, tool.name): (server, tool) for server in servers for tool in server.tools}
    names = offered_names(listed)
    return [
        McpTool(names[source], *listed[source], limit, scratch)
        for source in sorted(listed, key=names.__getitem__)
    ]
