"""Run each target in a child process on this machine.

The children are forks of one launcher that has done its imports, which saves most of a run's start-up. The
launcher is a process of its own because a fork of one that has threads is not safe.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict
from typing import IO

from latchwork.batch.channel import STOP_TIMEOUT, Connection, Job, Message
from latchwork.workspace.shell import processes

# The path is passed on as it is, so that no module of the current folder takes the place of one of ours.
_LAUNCHER = "import sys; sys.path[:] = sys.argv[1:]; from latchwork.batch.local import launch; launch()"
_MARK_BYTES = 8
_POLL_SECONDS = 0.02


class LocalExecutor:
    """Starts a launcher, and has it fork a child for each job."""

    usual_jobs = 4

    def __init__(self, lock: IO[bytes] | None = None, folder: str | None = None) -> None:
        """Start the launcher in `folder`. Every child keeps `lock` open for as long as it lives."""
        self._requests, launchers_end = socket.socketpair()
        with launchers_end:
            self._launcher = subprocess.Popen(
                [sys.executable, "-c", _LAUNCHER, *map(os.path.abspath, sys.path)],
                stdin=launchers_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()] if lock else [],
                cwd=folder,
                start_new_session=True,  # Ctrl-C must reach only the coordinator.
            )

    async def start(self, job: Job) -> "Child":
        mark = processes.new_mark(job.session_id)
        own_end, childs_end = socket.socketpair()
        with childs_end:
            socket.send_fds(self._requests, [mark.to_bytes(_MARK_BYTES)], [childs_end.fileno()])
        child = Child(await Connection.open(own_end), mark)
        child.send({"type": "job", "mark": child.mark, **asdict(job)})
        return child

    async def aclose(self) -> None:
        self._requests.close()
        self._launcher.kill()
        await asyncio.to_thread(self._launcher.wait)


class Child:
    """The channel to one forked process. If the coordinator dies, the process sees it close, and stops."""

    def __init__(self, connection: Connection, mark: int) -> None:
        self.mark = mark
        self._connection = connection
        self._pid: int | None = None
        self._has_gone = False
        self._has_result = False

    def send(self, message: Message) -> None:
        self._connection.send(message)

    async def receive(self) -> Message | None:
        message = await self._connection.receive()
        if message is None:
            self._has_gone = True
        elif message["type"] == "start":
            self._pid = message["pid"]
        elif message["type"] == "result":
            self._has_result = True
        return message

    async def aclose(self) -> None:
        if not self._has_result:
            if self._pid and not self._has_gone:
                processes.kill_group(self._pid)
            await processes.terminate(lambda: processes.find({self.mark}))
        await self._connection.aclose()


def launch() -> None:
    """Fork a child for each socket that arrives on stdin, until the coordinator closes it or dies."""
    from latchwork.batch.target_run import load_modules, serve
    from latchwork.workspace.shell.environment import hide_secrets_from_proc

    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    hide_secrets_from_proc()
    load_modules()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the children.
    marks: dict[int, int] = {}  # The keys are the children's process ids.
    while True:
        mark, descriptors, _, _ = socket.recv_fds(requests, _MARK_BYTES, 1)
        marks = {pid: marks[pid] for pid in filter(_is_running, marks)}
        if not descriptors:
            break
        with socket.socket(fileno=descriptors[0]) as end:
            pid = os.fork()
            if pid == 0:
                try:
                    requests.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    os.setsid()
                    end.set_inheritable(False)
                    asyncio.run(serve(end))
                finally:
                    os._exit(0)
        marks[pid] = int.from_bytes(mark)
    _end_abandoned(marks)


def _end_abandoned(marks: dict[int, int]) -> None:
    """Kill the children that do not stop after the coordinator has died, and all that they started.

    A child that is stuck cannot notice that death, and would keep the batch's folder locked for ever.
    """
    deadline = time.monotonic() + STOP_TIMEOUT
    while any(map(_is_running, marks)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for pid in filter(_is_running, marks):
        processes.kill_group(pid)
    asyncio.run(processes.terminate(lambda: processes.find(set(marks.values()))))


def _is_running(child: int) -> bool:
    """Unlike a signal, this cannot mistake another process for a child whose id it has been given."""
    try:
        return os.waitpid(child, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False
