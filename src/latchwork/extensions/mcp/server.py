"""One server's life. It has a task of its own, as the library must be entered and left in the same one."""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from latchwork import __version__
from latchwork.config.values import format_duration
from latchwork.errors import AgentError, Ending
from latchwork.events import Emit, Notice
from latchwork.extensions.mcp.definitions import Definition
from latchwork.extensions.mcp.transports import Http, Stdio
from latchwork.masking import Masker
from latchwork.tools.base import ToolError
from latchwork.workspace.processes import GRACE

MAX_PAGES = 100
MAX_TOOLS = 1000
MAX_SCHEMA = 200_000  # characters
_SHOWN = 600  # characters of an error, and of a server's stderr

# With no handler anywhere, Python prints the library's warnings and tracebacks on our stderr.
logging.getLogger().addHandler(logging.NullHandler())


class Server:
    def __init__(
        self, definition: Definition, environment: Mapping[str, str], marker: str, masker: Masker
    ) -> None:
        self.name = definition.name
        self.settings = definition.settings
        self.tools: list[types.Tool] = []
        self._definition = definition
        self._environment = environment
        self._marker = marker
        self._maskers = [masker]
        self._transport: Stdio | Http | None = None
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._scope = anyio.CancelScope()
        self._task: asyncio.Task[Exception | None] | None = None
        self._calls: set[asyncio.Task[types.CallToolResult]] = set()

    async def start(self) -> str | None:
        """Says why, if it would not."""
        self._task = task = asyncio.create_task(self._serve())
        patience = self.settings.start_timeout
        outcomes: list[asyncio.Future[Any]] = [task, self._client]
        await asyncio.wait(outcomes, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        if self._client.done():
            return None
        error = task.result() if task.done() else None
        return self._explain(_describe(error) if error else f"no answer in {format_duration(patience)}")

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        patience = self.settings.call_timeout
        # Cancelled, the library spends up to 5 s on telling a server that no longer reads. We do not wait.
        calling = asyncio.create_task(self._client.result().call_tool(tool, arguments))
        self._calls.add(calling)
        calling.add_done_callback(self._calls.discard)
        try:
            async with asyncio.timeout(patience):
                return await asyncio.shield(calling)
        except TimeoutError:
            problem = f"gave no answer in {format_duration(patience)}. The call may still take effect."
        except ConnectionClosedError as error:
            problem = f"is out of reach: {self._explain(_describe(error))}"
        except Exception as error:
            problem = f"failed the call: {self.mask(_describe(error))[:_SHOWN]}"
        finally:
            calling.cancel()
        raise ToolError(f"MCP server {self.name} {problem}")

    def mask(self, text: str) -> str:
        """Before any cut, which could leave half of a secret that no mask fits."""
        for masker in self._maskers:
            text = masker.mask(text)
        return text

    async def aclose(self) -> None:
        """The end of its input and a moment to act on it; then signals, for all that it started too."""
        if self._task is None or self._transport is None:
            return
        self._scope.cancel()
        try:
            await asyncio.wait([self._task], timeout=GRACE)
        finally:
            await self._transport.end()
        await asyncio.wait([self._task], timeout=GRACE)
        # What is left waits for a server that does not answer, such as a remote one's farewell.
        tasks: list[asyncio.Task[Any]] = [self._task, *self._calls]
        if left := [task for task in tasks if task.cancel()]:
            await asyncio.wait(left, timeout=GRACE)

    async def _serve(self) -> Exception | None:
        try:
            with self._scope:
                self._transport = transport = (
                    Http(self._definition)
                    if self.settings.url
                    else Stdio(self._definition, self._environment, self._marker)
                )
                self._maskers.append(Masker(transport.secrets))
                await self._connect_either_way(transport)
        except Exception as error:
            return error
        return None

    async def _connect_either_way(self, transport: Stdio | Http) -> None:
        try:
            await self._connect(transport, "auto")
        except Exception as error:
            # Some older servers exit when their first message is not `initialize`.
            if self._client.done() or not isinstance(_innermost(error), ConnectionClosedError):
                raise
            await transport.end()
            await self._connect(transport, "legacy")

    async def _connect(self, transport: Stdio | Http, mode: str) -> None:
        us = types.Implementation(name="latchwork", version=__version__)
        # A result that misfits the server's own schema is still of use to the model.
        async with Client(
            transport.open(), mode=mode, client_info=us, validate_tool_results=False, cache=None
        ) as client:
            self.tools = await _list_tools(client)
            self._client.set_result(client)
            await anyio.sleep_forever()

    def _explain(self, problem: str) -> str:
        words = self.mask(self._transport.last_words())[-_SHOWN:] if self._transport else ""
        return self.mask(problem)[:_SHOWN] + (f"; it last said: {words}" if words else "")


async def start_all(servers: Sequence[Server], emit: Emit, resources: AsyncExitStack) -> list[Server]:
    """Side by side, until the first failure of one that is not optional. Gives those that started."""

    async def start(server: Server) -> Server | None:
        problem = await server.start()
        if problem is None:
            return server
        cause = f"MCP server {server.name} would not start: {problem}"
        if not server.settings.optional:
            steps = [f"Correct the server's settings, or pass --set mcp.{server.name}.optional=true."]
            raise AgentError(Ending.EXTENSION, cause, steps, {"server": server.name})
        emit(Notice(f"going on without its tools, as {cause}"))
        await server.aclose()
        return None

    async def close_all() -> None:
        await asyncio.gather(*(server.aclose() for server in servers))

    resources.push_async_callback(close_all)
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(start(server)) for server in servers]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [server for task in tasks if (server := task.result())]


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:  # it serves only prompts or resources
                return tools
            raise
        for tool in page.tools:
            if len(json.dumps(tool.input_schema, ensure_ascii=False)) > MAX_SCHEMA:
                raise ValueError(f"the schema of {tool.name} is over the limit of {MAX_SCHEMA:,} characters")
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools is over the limit of {MAX_TOOLS:,} tools or {MAX_PAGES} pages")


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _describe(error: BaseException) -> str:
    match error := _innermost(error):
        case ConnectionClosedError():
            return _describe(error.__cause__) if error.__cause__ else "the connection closed"
        case OSError(strerror=str(reason), filename=name) if name:
            return f"{name}: {reason}"
        case ValidationError():
            first = error.errors()[0]
            return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    return str(error) or type(error).__name__
