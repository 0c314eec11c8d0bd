"""Start MCP servers, call their tools, and connect again when a connection is lost."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from latchwork.config.types import format_duration
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import Emit, NoticeEvent
from latchwork.extensions.mcp.connection import Connection, Transport
from latchwork.extensions.mcp.definitions import ServerDefinition
from latchwork.extensions.mcp.http import HttpTransport
from latchwork.extensions.mcp.stdio import StdioTransport
from latchwork.session.session import Session
from latchwork.tools.base import ToolError
from latchwork.utils.concurrency import first_error, run_concurrently
from latchwork.utils.masking import Masker

MAX_RESTARTS = 3
_MAX_NOTICES = 20
_MAX_ERROR_LENGTH = 600
_LIBRARY_LOGGERS = ("mcp", "client")


class Server:
    """One server for the length of a turn, over as many connections as that takes."""

    def __init__(
        self, definition: ServerDefinition, environment: Mapping[str, str], session: Session
    ) -> None:
        self.name = definition.name
        self.settings = definition.settings
        self.instructions = ""
        self.tools: list[types.Tool] = []
        self._definition = definition
        self._environment = environment
        self._session = session
        self._own_masker = Masker({})
        self._connection: Connection | None = None
        self._lock = asyncio.Lock()  # Agents share the server, and only one may replace its connection.
        self._restarts = 0
        self._has_lost_state = False  # The model has not yet been told of a new connection.
        self._notices: set[str] = set()

    async def start(self) -> str | None:
        """Connect and list the tools. Return None, or the reason why the server did not start."""
        timeout = self.settings.start_timeout
        try:
            transport = self._new_transport()
            self._own_masker = Masker(transport.secrets)
            self._connection = connection = Connection(transport, self._report_skipped)
            await connection.wait_until_open(timeout)
        except Exception as error:
            return self._explain(error, timeout)
        self.instructions, self.tools = connection.instructions, connection.tools
        return None

    async def refresh_tools(self) -> None:
        """List the tools again if they may have changed. If that fails, the last list is kept."""
        async with self._lock:
            connection, timeout = self._connection, self.settings.start_timeout
            if not (connection and connection.is_open):
                return
            try:
                if connection.tools_are_stale:
                    await connection.refresh_tools(timeout)
            except SessionNotFoundError:
                return  # The next call starts a new session, which lists the tools.
            except Exception as error:
                self._notify(f"keeps its last list of tools: {self._explain(error, timeout)}")
            self.instructions, self.tools = connection.instructions, connection.tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call one of the server's tools. Raise ToolError if no result comes back."""
        try:
            result = await self._send(tool, arguments)
        except ToolError:
            raise
        except Exception as error:
            raise ToolError(f"MCP server {self.name} {self._explain_call(error)}") from None
        if self._has_lost_state:
            self._has_lost_state = False
            note = f"[This call ran in a new session of MCP server {self.name}. Earlier state may be lost.]"
            result.content.insert(0, types.TextContent(type="text", text=note))
        return result

    def mask(self, text: str) -> str:
        """Mask the secrets in `text`. Do this before shortening it, as half a secret is not recognised."""
        return self._own_masker.mask(self._session.masker.mask(text))

    async def aclose(self) -> None:
        """End the connection, and all the processes of a stdio server."""
        if self._connection:
            await self._connection.aclose()

    def _new_transport(self) -> Transport:
        if self.settings.url:
            return HttpTransport(self._definition)
        return StdioTransport(self._definition, self._environment, self._session.marker)

    async def _send(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        timeout = self.settings.call_timeout
        connection = await self._open_connection()
        try:
            return await connection.call(tool, arguments, timeout)
        except SessionNotFoundError:
            # The server refused the call without running it. No other failure makes it safe to repeat.
            connection = await self._open_connection()
            return await connection.call(tool, arguments, timeout)
        finally:
            if connection.transport.violation:
                await connection.aclose()

    async def _open_connection(self) -> Connection:
        """Return the connection, after replacing it if it was lost. Raise ToolError if that fails."""
        async with self._lock:
            assert self._connection
            if not self._connection.is_open:
                await self._reconnect(self._connection)
            return self._connection

    async def _reconnect(self, lost: Connection) -> None:
        await lost.aclose()
        # An idle session may expire any number of times in a long turn, so that is not counted.
        if not lost.has_expired:
            if self._restarts == MAX_RESTARTS:
                problem = f"is out of reach, and its {MAX_RESTARTS} restarts for this turn are used up"
                self._notify(problem)
                raise ToolError(f"Not run: MCP server {self.name} {problem}. Go on without it.")
            self._restarts += 1
            self._notify(f"has stopped, and is started again ({self._restarts} of {MAX_RESTARTS})")
        self._has_lost_state = True
        failure = await self.start()
        if failure:
            await self.aclose()
            raise ToolError(f"Not run: MCP server {self.name} would not start again: {failure}")

    def _explain_call(self, error: Exception) -> str:
        timeout = self.settings.call_timeout
        if isinstance(error, TimeoutError):
            return f"gave no answer in {format_duration(timeout)}. The call may still take effect."
        if isinstance(error, ConnectionClosedError):
            advice = "The call may have taken effect, and was not repeated."
            return f"gave no result: {self._explain(error, timeout)}\n{advice}"
        return f"failed the call: {self.mask(_describe(error))[:_MAX_ERROR_LENGTH]}"

    def _explain(self, error: Exception, timeout: float) -> str:
        """Return the problem with what the transport knows about it, masked and shortened."""
        transport = self._connection.transport if self._connection else None
        if transport and transport.violation:
            return transport.violation
        if isinstance(error, TimeoutError):
            explanation = f"no answer in {format_duration(timeout)}"
        else:
            explanation = self.mask(_describe(error))[:_MAX_ERROR_LENGTH]
        details = transport.error_details() if transport else ""
        if details:
            explanation += f"; it last said: {self.mask(details)[-_MAX_ERROR_LENGTH:]}"
        return explanation

    def _report_skipped(self, tool: str, reason: str) -> None:
        if len(self._notices) < _MAX_NOTICES:
            self._notify(f"lists {self.mask(tool)[:100]}, which is not offered: {reason}")

    def _notify(self, text: str) -> None:
        """Tell the user something about the server, unless that was said before."""
        if text not in self._notices:
            self._notices.add(text)
            self._session.emit(NoticeEvent(f"MCP server {self.name} {text}"))


async def start_all(servers: Sequence[Server], emit: Emit, resources: AsyncExitStack) -> list[Server]:
    """Start the servers concurrently, and return those that started. They run until `resources` closes.

    The first failure of a server that is not optional raises an AgentError.
    """

    async def start(server: Server) -> Server | None:
        problem = await server.start()
        if problem is None:
            return server
        cause = f"MCP server {server.name} would not start: {problem}"
        if not server.settings.optional:
            steps = [f"Correct the server's settings, or pass --set mcp.{server.name}.optional=true."]
            raise AgentError(ExitReason.EXTENSION, cause, steps, {"server": server.name})
        emit(NoticeEvent(f"going on without its tools, as {cause}"))
        await server.aclose()
        return None

    async def close_all() -> None:
        await asyncio.gather(*(server.aclose() for server in servers))

    _quiet_library_logs(resources)
    resources.push_async_callback(close_all)
    results = await run_concurrently([start(server) for server in servers])
    return [server for server in results if server]


def _quiet_library_logs(resources: AsyncExitStack) -> None:
    """Keep the library's warnings off stderr until `resources` closes.

    Python prints a log record that finds no handler. A host program's own handlers still get these records.
    """
    handler = logging.NullHandler()
    for name in _LIBRARY_LOGGERS:
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        resources.callback(logger.removeHandler, handler)


def _describe(error: BaseException) -> str:
    """Return a short description of an error from the library."""
    error = first_error(error)
    if isinstance(error, ConnectionClosedError):
        return _describe(error.__cause__) if error.__cause__ else "the connection closed"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        return f"its answer is not valid MCP ({location}: {problem['msg']})"
    return str(error) or type(error).__name__
