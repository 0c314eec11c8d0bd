"""Start one command's process, and collect its output in bounded memory."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from latchwork.utils.text import printable
from latchwork.workspace.sandbox.base import Process, Sandbox, spawn_unconfined
from latchwork.workspace.shell import processes

LOG_LIMIT = 16 * 2**20
_CHUNK_BYTES = 2**16
_MAX_CHUNKS_IN_PIPE = 16  # A program can grow its pipe to 1 MiB.


class OutputBuffer:
    """Keeps the start and the end of a stream. A stream of over `limit` bytes also goes to a log file."""

    def __init__(self, limit: int, log_path: Path) -> None:
        self._limit = limit
        self._log_path = log_path
        self._head = b""
        self._tail = b""
        self._size = 0
        self._log_fd: int | None = None
        self._log_tried = False
        self._logged = 0
        self.log: Path | None = None

    def add(self, chunk: bytes) -> None:
        if self._size + len(chunk) > self._limit:
            self.start_log()
        self._size += len(chunk)
        self._head += chunk[: self._limit - len(self._head)]
        self._tail = (self._tail + chunk[-self._limit :])[-self._limit :]
        if self._logged < LOG_LIMIT:
            self._logged += self._write(chunk[: LOG_LIMIT - self._logged])

    def start_log(self) -> None:
        """Write the output to the log file too from now on. If it cannot be created, go on without it."""
        if self._log_tried:
            return
        self._log_tried = True
        with contextlib.suppress(OSError):
            self._log_fd = os.open(self._log_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            self.log = self._log_path
        self._logged = self._write(self._head)

    def close(self) -> None:
        """Close the log. If it was cut off at LOG_LIMIT, append the end of the output first."""
        unlogged = self._size - self._logged
        if unlogged:
            end = self._tail[-unlogged:]
            gap = f"\n[{unlogged - len(end):,} bytes not kept]\n" if unlogged > len(end) else ""
            self._write(gap.encode() + end)
        self._close_log()

    def text(self) -> str:
        """Return the output as printable text, with its middle cut out if it is over the limit."""
        if self._size <= self._limit:
            return _decode(self._head)
        room = max(self._limit - len(self._cut_note(self._size)), 0)
        # Errors and summaries come last, so the end gets the larger share.
        head = self._head[: room // 3]
        tail = self._tail[len(self._tail) - (room - len(head)) :]
        head, tail = _trim_partial_lines(head, tail)
        return _decode(head) + self._cut_note(self._size - len(head) - len(tail)) + _decode(tail)

    def _cut_note(self, cut: int) -> str:
        if not self.log:
            return f"\n[{cut:,} bytes cut]\n"
        kept = "full output" if self._size <= LOG_LIMIT else f"first {LOG_LIMIT >> 20} MiB"
        return f"\n[{cut:,} bytes cut; {kept} in {self.log}]\n"

    def _write(self, data: bytes) -> int:
        if self._log_fd is None:
            return 0
        try:
            return os.write(self._log_fd, data)
        except OSError:  # A full disk ends the log, but must not end the command.
            self._close_log()
            self.log = None
            return 0

    def _close_log(self) -> None:
        if self._log_fd is not None:
            os.close(self._log_fd)
            self._log_fd = None


def _trim_partial_lines(head: bytes, tail: bytes) -> tuple[bytes, bytes]:
    """Drop the partial lines next to the cut, unless that would lose most of a side."""
    head_end = head.rfind(b"\n", len(head) // 2)
    if head_end >= 0:
        head = head[:head_end]
    tail_start = tail.find(b"\n", 0, len(tail) // 2) + 1
    return head, tail[tail_start:]


def _decode(data: bytes) -> str:
    return printable(data.decode(errors="replace"))


class RunningCommand:
    """A command's process, with a future for each thing that can happen to it.

    This is not an asyncio subprocess, whose `wait` would hang while a background child holds the pipe.
    """

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        mark: int,
        output: OutputBuffer,
        sandbox: Sandbox | None,
    ) -> None:
        self.mark = mark
        self.output = output
        self.listener: Callable[[bytes], object] | None = None
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self.output_started: asyncio.Future[None] = self._loop.create_future()
        self.output_ended: asyncio.Future[None] = self._loop.create_future()
        self.listener_failed: asyncio.Future[Exception] = self._loop.create_future()
        self._process, self._pipe = _spawn(argv, cwd, environment, mark, sandbox)
        self.pid = self._process.pid
        self._loop.add_reader(self._pipe, self._read)
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        """Return the exit code as a shell reports it, which for a fatal signal is 128 plus its number."""
        code = self._process.returncode
        if code is not None and code < 0:
            return 128 - code
        return code

    @property
    def owns_session(self) -> bool:
        """Return False once another process has reused the pid, which is also the process session's id."""
        return self._process.returncode is None or not processes.exists(self.pid)

    @property
    def has_processes(self) -> bool:
        """Return whether some process still holds the pipe or is in the command's process group."""
        return not self.output_ended.done() or processes.exists(-self.pid)

    def read_available(self) -> None:
        """Read what is in the pipe now, but do not follow a writer that never stops."""
        for _ in range(_MAX_CHUNKS_IN_PIPE + 1):
            if self.output_ended.done() or not self._read():
                return

    def close(self) -> None:
        """Stop reading the output."""
        if not self.output_ended.done():
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self.output.close()
            self.output_ended.set_result(None)

    def _read(self) -> bool:
        """Read one chunk, and return whether there was one."""
        try:
            chunk = os.read(self._pipe, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self.close()
            return False
        self.output.add(chunk)
        if not self.output_started.done():
            self.output_started.set_result(None)
        try:
            if self.listener:
                self.listener(chunk)
        except Exception as error:  # `Shell.run` raises this, where the event loop would only log it.
            self.listener = None
            self.listener_failed.set_result(error)
        return True

    def _wait(self) -> None:
        self._process.wait()
        with contextlib.suppress(RuntimeError):  # The event loop may have closed.
            self._loop.call_soon_threadsafe(self.exited.set_result, None)


def _spawn(
    argv: Sequence[str], cwd: Path, environment: Mapping[str, str], mark: int, sandbox: Sandbox | None
) -> tuple[Process, int]:
    """Start a marked process in a session of its own, and return it with the pipe that has its output."""
    read_end, write_end = os.pipe()
    try:
        spawn = sandbox.spawn if sandbox else spawn_unconfined
        process = spawn(argv, cwd, processes.marked(environment, mark), write_end)
    except BaseException:
        os.close(read_end)
        raise
    finally:
        os.close(write_end)
    processes.mark_process(process.pid, mark)
    os.set_blocking(read_end, False)
    return process, read_end
