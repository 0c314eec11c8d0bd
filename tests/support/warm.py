"""Starts the command's `main` in a fork of a process that has already done its imports.

Imports are most of a short run, and the tests make hundreds. All else is real: a process of its own,
with its own environment, folder and pipes. LATCHWORK_COLD=1 starts the installed command every time.
"""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

_one_at_a_time = threading.Lock()


class Warm:
    """A started command, with no stdin. `stdout` and `stderr` are descriptors that the caller closes."""

    def __init__(self, arguments, env, cwd):
        (self.stdout, out_end), (self.stderr, err_end) = os.pipe(), os.pipe()
        self._line, theirs = socket.socketpair()
        with _one_at_a_time:
            socket.send_fds(_parent(), [b"."], [theirs.fileno(), out_end, err_end])
        for descriptor in (theirs.detach(), out_end, err_end):
            os.close(descriptor)
        self._news = self._line.makefile("rb")
        self._line.sendall(json.dumps([arguments, env, str(cwd)]).encode() + b"\n")
        self.pid = int(self._news.readline())

    def wait(self, timeout):
        """The exit status. Past the timeout, the command is killed and TimeoutError is raised."""
        self._line.settimeout(timeout)
        with self._line, self._news:
            try:
                return int(self._news.readline())
            except TimeoutError:
                os.kill(self.pid, signal.SIGKILL)
                raise


def run_warm(arguments, env, cwd, timeout):
    """Returns the exit status, stdout and stderr."""
    command = Warm(arguments, env, cwd)
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(_drain, (command.stdout, command.stderr))
        return command.wait(timeout), *outputs


def _drain(descriptor):
    with os.fdopen(descriptor, "rb") as pipe:
        return pipe.read()


@cache
def _parent():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", __file__], stdin=theirs, stdout=subprocess.DEVNULL, env={"LANG": "C.UTF-8"}
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Returns only in a fork that is ready to be the command."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _supervise(line, out, err):
    with socket.socket(fileno=line) as test, test.makefile("rb") as orders:
        arguments, env, cwd = json.loads(orders.readline())
        if pid := os.fork():
            os.close(out)
            os.close(err)
            test.sendall(b"%d\n" % pid)
            test.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    for target, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["agent", *arguments]


if __name__ == "__main__":
    import gc

    import anyio._backends._asyncio  # noqa: F401
    import httpcore  # noqa: F401

    import latchwork.cli.boundary
    import latchwork.cli.turn_command
    import latchwork.providers.client  # noqa: F401
    from latchwork.__main__ import main

    gc.freeze()
    _serve()
    main()
