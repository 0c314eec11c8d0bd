"""One running command: its process, and the pipe that its output is drained from."""

import asyncio
import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from latchwork.workspace import processes
from latchwork.workspace.output import Output
from latchwork.workspace.sandbox.base import Sandbox

_CHUNK = 2**16
_CHUNKS_IN_A_PIPE = 16  # a program can grow its pipe to 1 MiB


class Command:
    """Not an asyncio subprocess, whose wait() would hang while a background child holds the pipe."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        mark: int,
        output: Output,
        sandbox: Sandbox | None,
    ) -> None:
        self.mark = mark
        self.output = output
        self.listener: Callable[[bytes], object] | None = None
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self.spoke: asyncio.Future[None] = self._loop.create_future()
        self.drained: asyncio.Future[None] = self._loop.create_future()
        self.listener_failed: asyncio.Future[Exception] = self._loop.create_future()
        spawn = partial(_spawn, cwd=cwd, environment=environment, mark=mark)
        self._process, self._pipe = sandbox.launch(argv, spawn) if sandbox else spawn(argv)
        self.pid = self._process.pid
        self._loop.add_reader(self._pipe, self._read)
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def exit_code(self) -> int | None:
        """As a shell gives it: 128 plus the number of a fatal signal."""
        code = self._process.returncode
        return 128 - code if code is not None and code < 0 else code

    @property
    def owns_session(self) -> bool:
        """False once the command's pid, which names its process session, has gone to a stranger."""
        return self._process.returncode is None or not processes.exists(self.pid)

    @property
    def lingers(self) -> bool:
        return not self.drained.done() or processes.exists(-self.pid)

    def catch_up(self) -> None:
        """Read what is in the pipe now, but do not follow a writer that never stops."""
        for _ in range(_CHUNKS_IN_A_PIPE + 1):
            if self.drained.done() or not self._read():
                return

    def close(self) -> None:
        if not self.drained.done():
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self.output.close()
            self.drained.set_result(None)

    def _read(self) -> bool:
        try:
            chunk = os.read(self._pipe, _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self.close()
            return False
        self.output.add(chunk)
        if not self.spoke.done():
            self.spoke.set_result(None)
        try:
            if self.listener:
                self.listener(chunk)
        except Exception as error:  # for run() to raise; the event loop would only log it
            self.listener = None
            self.listener_failed.set_result(error)
        return True

    def _wait(self) -> None:
        self._process.wait()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.exited.set_result, None)


def _spawn(
    argv: Sequence[str], cwd: Path, environment: Mapping[str, str], mark: int
) -> tuple[subprocess.Popen[bytes], int]:
    """The one place where a command's process is made."""
    ours, theirs = os.pipe()
    try:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=processes.marked(environment, mark),
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    processes.mark_process(process.pid, mark)
    os.set_blocking(ours, False)
    return process, ours
