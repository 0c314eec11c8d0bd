"""Run an MCP server as a child process, and exchange lines of JSON with it.

The library has such a transport too, but it reads a line of any length into memory.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from latchwork.config.variables import expand
from latchwork.extensions.mcp.definitions import ServerDefinition, expand_all
from latchwork.utils.text import parse_json, printable
from latchwork.workspace.shell import processes
from latchwork.workspace.shell.environment import withheld

MAX_LINE_BYTES = 32 * 2**20
_MAX_STDERR_BYTES = 16_384
_PIPE_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class StdioTransport:
    """Runs a server as a child process, and keeps the end of its stderr."""

    def __init__(self, definition: ServerDefinition, environment: Mapping[str, str], marker: str) -> None:
        settings = definition.settings
        server_env = expand_all(settings.env)
        self.secrets = withheld(server_env)
        self.has_ended = False  # No more messages can pass.
        self.violation = ""  # This says which limit the server broke, if that is why it was ended.
        self._folder = definition.folder / os.path.expanduser(expand(settings.cwd or ""))  # noqa: PTH111
        self._mark = processes.new_mark(marker)
        program = os.path.expanduser(expand(settings.command or ""))  # noqa: PTH111
        self._command = [program, *map(expand, settings.args)]
        variables = {**get_default_environment(), **environment, "PWD": str(self._folder), **server_env}
        self._environment = processes.marked(variables, self._mark)
        self._stderr = b""
        self._pipe: int | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        with to_client, incoming, outgoing, from_client:
            async with self._stderr_pipe() as stderr, self._process(stderr) as process:
                self.has_ended = False
                async with anyio.create_task_group() as group:
                    group.start_soon(self._read, process, to_client)
                    group.start_soon(self._write, process, from_client, to_client)
                    yield incoming, outgoing
                    group.cancel_scope.cancel()

    def error_details(self) -> str:
        """Return the end of what the server wrote to stderr."""
        self._read_stderr()
        return printable(self._stderr.decode(errors="replace")).strip()

    async def terminate(self) -> None:
        """End the server and every process that it started."""
        await processes.terminate(lambda: processes.find({self._mark}))

    @asynccontextmanager
    async def _stderr_pipe(self) -> AsyncIterator[int]:
        loop = asyncio.get_running_loop()
        self._stderr = b""
        # Our copy of the writing end stays open, so the reader never sees end-of-file.
        self._pipe, write_end = os.pipe()
        os.set_blocking(self._pipe, False)
        loop.add_reader(self._pipe, self._read_stderr)
        try:
            yield write_end
        finally:
            self._read_stderr()
            loop.remove_reader(self._pipe)
            os.close(self._pipe)
            os.close(write_end)
            self._pipe = None

    @asynccontextmanager
    async def _process(self, stderr: int) -> AsyncIterator[Process]:
        process = await anyio.open_process(
            self._command, stderr=stderr, cwd=self._folder, env=self._environment, start_new_session=True
        )
        try:
            self._mark_processes()
            yield process
        finally:
            assert process.stdin and process.stdout
            # This outlasts `terminate`, so that the server has its time to act on TERM.
            with anyio.move_on_after(3 * processes.GRACE, shield=True), suppress(*_PIPE_ERRORS):
                await process.stdin.aclose()
                async for _ in process.stdout:  # A server that is blocked on a full pipe could not exit.
                    pass
                await process.wait()
            if process.returncode is None:
                processes.kill_group(process.pid)
            with anyio.move_on_after(processes.GRACE, shield=True), suppress(*_PIPE_ERRORS):
                await process.aclose()

    async def _read(self, process: Process, to_client: MemoryObjectSendStream[SessionMessage]) -> None:
        assert process.stdout
        stdout = BufferedByteReceiveStream(process.stdout)
        with to_client, suppress(anyio.IncompleteRead, *_PIPE_ERRORS):
            try:
                while True:
                    message = parse_line(await stdout.receive_until(b"\n", MAX_LINE_BYTES))
                    if message:
                        await to_client.send(message)
            except anyio.DelimiterNotFound:
                # Nothing says which call the line answers or whether it ends, so the connection ends here.
                self.violation = f"it sent a line over the limit of {MAX_LINE_BYTES / 2**20:g} MiB"
            finally:
                self.has_ended = True

    async def _write(
        self,
        process: Process,
        from_client: MemoryObjectReceiveStream[SessionMessage],
        to_client: MemoryObjectSendStream[SessionMessage],
    ) -> None:
        assert process.stdin
        try:
            async for outgoing in from_client:
                line = outgoing.message.model_dump_json(by_alias=True, exclude_unset=True)
                await process.stdin.send(f"{line}\n".encode())
        except _PIPE_ERRORS:
            # Closing the client's input fails the calls that would otherwise wait for their timeout.
            self.has_ended = True
            from_client.close()
            to_client.close()

    def _mark_processes(self) -> None:
        """Add the resource-limit mark, for a server that clears its environment or overwrites its title."""
        started = processes.find({self._mark})
        for pid in processes.find({self._mark}, sessions=started):
            processes.mark_process(pid, self._mark)

    def _read_stderr(self) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(self._pipe, 2**16))[-_MAX_STDERR_BYTES:]


def parse_line(line: bytes) -> SessionMessage | None:
    """Return the message in a line, or None for anything else, such as a server's stray log output."""
    try:
        value = parse_json(line.decode("utf-8-sig", errors="replace"))
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValueError:
        return None
