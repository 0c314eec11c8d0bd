"""One connection to an MCP server, from the handshake until it is lost or closed."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from latchwork import __version__
from latchwork.extensions.mcp.http import HttpTransport
from latchwork.extensions.mcp.listing import list_tools, repair_listing
from latchwork.extensions.mcp.results import limit_blocks
from latchwork.extensions.mcp.stdio import StdioTransport
from latchwork.utils.concurrency import first_error
from latchwork.workspace.shell import processes

T = TypeVar("T")
Transport = StdioTransport | HttpTransport


class Connection:
    """Keeps the library's client open, and makes requests through it.

    The client has a task of its own, because it must be entered and left in the same task.
    """

    def __init__(self, transport: Transport, on_skip: Callable[[str, str], None]) -> None:
        """Create the connection. `on_skip` is told of each tool that cannot be offered, and why."""
        self.transport = transport
        self.instructions = ""
        self.tools: list[types.Tool] = []
        self.tools_are_stale = False
        self.has_expired = False  # The HTTP server no longer knows the session.
        self._on_skip = on_skip
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._serve())
        self._requests: set[asyncio.Task[Any]] = set()
        self._subscription: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        has_ended = self._scope.cancel_called or self._task.done() or self.transport.has_ended
        return self._client.done() and not has_ended and not self.has_expired

    async def wait_until_open(self, timeout: float) -> None:
        """Wait for the handshake and the first list of tools. Raise TimeoutError, or what went wrong."""
        outcomes: list[asyncio.Future[Any]] = [self._task, self._client]
        await asyncio.wait(outcomes, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            error = self._task.result() if self._task.done() else None
            raise error or TimeoutError

    async def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> types.CallToolResult:
        """Call a tool. Raise TimeoutError if the server reports neither progress nor a result in time."""
        client, loop = self._client.result(), asyncio.get_running_loop()
        is_waiting = True

        async def extend(progress: float, total: float | None, message: str | None) -> None:
            if is_waiting and not deadline.expired():
                deadline.reschedule(loop.time() + timeout)

        try:
            async with asyncio.timeout(timeout) as deadline:
                result = await self._request(client.call_tool(tool, arguments, progress_callback=extend))
        finally:
            is_waiting = False
        # The notice of a change that this call made may come after its result, too late for the next request.
        if _announces_changes(client):
            self.tools_are_stale = True
        return result

    async def refresh_tools(self, timeout: float) -> None:
        """List the tools again. Raise TimeoutError, or what went wrong."""
        async with asyncio.timeout(timeout):
            await self._request(self._list_tools(self._client.result()))

    async def aclose(self) -> None:
        """Close the server's input, give it a moment to exit, and then end all of its processes."""
        self._scope.cancel()
        try:
            await asyncio.wait([self._task], timeout=processes.GRACE)
        finally:
            await self.transport.terminate()
        await asyncio.wait([self._task], timeout=processes.GRACE)
        # Any task that is left is waiting for a server that does not answer, as when closing an HTTP session.
        unfinished = [task for task in (self._task, *self._requests) if not task.done()]
        for task in unfinished:
            task.cancel()
        if unfinished:
            await asyncio.wait(unfinished, timeout=processes.GRACE)

    async def _request(self, request: Coroutine[Any, Any, T]) -> T:
        # The library can spend 5 s on sending a cancellation to a server that no longer reads. The request
        # has a task of its own, so that the caller need not wait for that.
        task = self._start_task(request)
        try:
            await asyncio.wait([task])
            if task.cancelled():
                raise ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed")
            return task.result()
        except SessionNotFoundError:
            self.has_expired = True
            raise
        finally:
            task.cancel()

    def _start_task(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._requests.add(task)
        task.add_done_callback(self._forget_task)
        return task

    def _forget_task(self, task: asyncio.Task[Any]) -> None:
        self._requests.discard(task)
        if not task.cancelled():
            task.exception()  # Otherwise asyncio would print the error of a request that nobody waits for.

    async def _serve(self) -> Exception | None:
        """Keep the connection open until `aclose`. Return the error that ended it sooner, if any."""
        try:
            with self._scope:
                await self._connect_with_fallback()
        except Exception as error:
            return error
        return None

    async def _connect_with_fallback(self) -> None:
        try:
            await self._connect("auto")
        except Exception as error:
            # Some older servers exit when their first message is not `initialize`.
            hung_up = isinstance(first_error(error), ConnectionClosedError) and not self.transport.violation
            if self._client.done() or not hung_up:
                raise
            await self.transport.terminate()
            await self._connect("legacy")

    async def _connect(self, mode: str) -> None:
        async with Client(
            self.transport.open(),
            mode=mode,
            client_info=types.Implementation(name="latchwork", version=__version__),
            # A result that does not match the server's own schema is still of use to the model.
            validate_tool_results=False,
            cache=None,
            message_handler=self._on_message,
            middleware=[partial(repair_listing, self._on_skip), limit_blocks],
        ) as client:
            self.instructions = client.instructions or ""
            await self._list_tools(client)
            self._client.set_result(client)
            await anyio.sleep_forever()

    async def _list_tools(self, client: Client) -> None:
        # The stateless protocol sends notices only to a subscriber. A lost subscription is renewed here.
        is_subscribed = self._subscription and not self._subscription.done()
        if client.session.discover_result and _announces_changes(client) and not is_subscribed:
            self._subscription = self._start_task(self._subscribe(client))
        self.tools_are_stale = False
        self.tools = await list_tools(client)

    async def _subscribe(self, client: Client) -> None:
        # Without a subscription, changes are still seen after each call.
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.tools_are_stale = True

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_are_stale = True


def _announces_changes(client: Client) -> bool:
    capability = client.server_capabilities.tools
    return bool(capability and capability.list_changed)
