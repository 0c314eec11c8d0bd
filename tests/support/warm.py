"""Starts the command's `main` in a fork of a process that has already done its imports.

Imports are most of a short run, and the tests make hundreds. All else is real: a process of its own,
with its own environment, folder and pipes. LATCHWORK_COLD=1 starts the installed command every time.
"""

import atexit
import contextlib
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


class WarmProcess:
    """A started command, with the part of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, env, cwd, stdin=subprocess.DEVNULL, setup=""):
        self.returncode = self.stdin = None
        if stdin == subprocess.PIPE:
            input_end, ours = os.pipe()
            self.stdin = os.fdopen(ours, "wb", buffering=0)
        else:
            input_end = os.open(os.devnull, os.O_RDONLY)
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self.stdout, self.stderr = os.fdopen(out, "rb"), os.fdopen(err, "rb")
        self._supervisor, theirs = socket.socketpair()
        descriptors = [theirs.detach(), input_end, out_end, err_end]
        with _one_at_a_time:
            socket.send_fds(_parent(), [b"."], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self._supervisor.sendall(
            json.dumps([list(map(str, arguments)), env, str(cwd), setup]).encode() + b"\n"
        )
        self.pid = self._receive(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()
        for stream in filter(None, (self.stdin, self.stdout, self.stderr, self._supervisor)):
            stream.close()

    def wait(self, timeout=None):
        """Return the exit status. Past the timeout, kill the command and raise TimeoutError."""
        if self.returncode is None:
            try:
                self.returncode = self._receive(timeout)
            except TimeoutError:
                self.kill()
                raise
        return self.returncode

    def poll(self):
        if self.returncode is None:
            with contextlib.suppress(BlockingIOError):
                self.returncode = self._receive(0)
        return self.returncode

    def communicate(self, input=None, timeout=None):
        with ThreadPoolExecutor() as pool:
            outputs = pool.map(lambda pipe: pipe and pipe.read(), (self.stdout, self.stderr))
            if self.stdin:
                with contextlib.suppress(BrokenPipeError), self.stdin:
                    self.stdin.write(input or b"")
            self.wait(timeout)
            return tuple(outputs)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _receive(self, timeout):
        self._supervisor.settimeout(timeout)
        return int(self._supervisor.recv(10))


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
    """Fork for each request. This returns only in a fork that is ready to be the command."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _supervise(connection, *streams):
    """Fork the command, and send the test its process id and then its exit status."""
    with socket.socket(fileno=connection) as test, test.makefile("rb") as request:
        arguments, env, cwd, setup = json.loads(request.readline())
        if pid := os.fork():
            for descriptor in streams:
                os.close(descriptor)
            test.sendall(b"%10d" % pid)
            test.sendall(b"%10d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    for target, descriptor in enumerate(streams):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["agent", *arguments]
    exec(setup, {})


def _preload():
    """Import what runs would import late, and build the validators that they would build."""
    import gc
    import importlib
    import pkgutil

    from latchwork.cli.process import speed_up_start

    speed_up_start()
    import typer

    import latchwork
    from latchwork.cli.main import app
    from latchwork.session import journal
    from latchwork.tools.base import Params, params_schema
    from latchwork.verification.tampering.edits import TestFiles

    # These run in processes of their own, or load a large library that few tests need.
    skipped = ("worker", "launcher", "plugins", ".mcp", ".web", ".integrations")
    names = [module.name for module in pkgutil.walk_packages(latchwork.__path__, "latchwork.")]
    names = [name for name in names if not any(part in name for part in skipped)]
    libraries = (
        "anyio._backends._asyncio",
        "httpcore",
        "jinja2",
        "tree_sitter",
        "tree_sitter_bash",
        "wcmatch.glob",
    )
    for name in (*names, *libraries):
        importlib.import_module(name)
    for event_type in journal.EVENT_TYPES:
        journal.adapter(event_type)
    TestFiles([])  # Its patterns stay in the cache of `re`.
    typer.main.get_command = cache(typer.main.get_command)
    for params in Params.__subclasses__():
        params_schema(params)
    for command in typer.main.get_command(app).commands.values():
        for parameter in command.params:
            parameter.get_runtime_param()
    gc.freeze()


if __name__ == "__main__":
    from latchwork.__main__ import main

    _preload()
    _serve()
    try:
        main()
    except SystemExit as stop:
        # This is the interpreter's exit, less freeing every object, which would copy all shared pages.
        threading._shutdown()
        atexit._run_exitfuncs()
        os._exit(stop.code)
