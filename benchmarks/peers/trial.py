"""One agent, started once in a fresh repository against a scripted model."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from benchmarks.peers import BenchmarkError
from benchmarks.peers.install import CACHE, node_folder, output_of
from benchmarks.peers.isolation import program
from tests.support.server import ScriptedServer

SCRATCH = CACHE / "scratch"  # codex will not have its home in a temp folder
PATIENCE = 180
PROJECT = {
    ".gitignore": "__pycache__/\n",
    "calc.py": "def add(a, b):\n    return a + b\n",
    "test_calc.py": (
        "import unittest\n\nfrom calc import add\n\n\nclass AddTest(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    ),
}


def new_folder():
    return Path(tempfile.mkdtemp(prefix="", dir=SCRATCH))


@contextlib.contextmanager
def trial(agent, script=(), *, home=None, arguments=None, wrapper=(), stdin=subprocess.DEVNULL):
    """Starts the agent. On leaving, it and whatever it left running in its repository are ended."""
    folder, home = new_folder(), home or new_folder()
    root, log = folder / "project", folder / "log"
    (home / "tmp").mkdir(exist_ok=True)
    env = {"HOME": str(home), "TMPDIR": str(home / "tmp"), "PATH": _path(), "LANG": "C.UTF-8"}
    _make_repository(root, env)
    command = [*wrapper, agent.program, *(arguments or agent.arguments())]
    with ScriptedServer(script, split=False, unstreamed=True) as server, log.open("wb") as output:
        env |= agent.configure(home, server.url)
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=root, env=env, stdin=stdin, stdout=output, stderr=output, start_new_session=True
        ) as process:
            running = Trial(agent, process, server, root, log, started)
            try:
                yield running
            finally:
                running.end()
    if server.rejections:
        raise running.failure(f"sent a request that the server refused: {server.rejections[0]}")


class Trial:
    def __init__(self, agent, process, server, root, log, started):
        self.agent, self.process, self.requests = agent, process, server.requests
        self.root, self.log, self.started = root, log, started

    def wait(self, seconds):
        """Its exit code as a shell gives it, or None if it still runs."""
        if self.process.returncode is None:
            # Popen.wait polls when given a timeout, which would add up to 50 ms to a timing.
            handle = os.pidfd_open(self.process.pid)
            select.select([handle], [], [], seconds)
            os.close(handle)
        code = self.process.poll()
        return 128 - code if code and code < 0 else code

    def succeed(self):
        """Seconds from its start to its exit, which must be with 0."""
        code = self.wait(PATIENCE)
        seconds = time.perf_counter() - self.started
        if code != 0:
            raise self.failure(f"still ran after {PATIENCE} s" if code is None else f"exited with {code}")
        return seconds

    def processes(self):
        """The command line of each live process in its repository, by id. /proc shows only ours."""
        found, root = {}, self.root.resolve()
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (entry / "cwd").readlink() == root:
                    found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ").strip()
        return found

    def end(self):
        self.process.kill()
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def failure(self, what):
        said = self.log.read_text(errors="replace")[-2000:]
        return BenchmarkError(f"{self.agent.name} {what}. Its last output:\n{said}")


@cache
def _path():
    """The same for all, and without version managers' shims, which would slow whoever meets them."""
    folders = [node_folder(), Path(sys.base_prefix, "bin"), Path(program("git")).parent, "/usr/bin", "/bin"]
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in folders if folder))


def _make_repository(root, env):
    root.mkdir()
    for name, text in PROJECT.items():
        (root / name).write_text(text)
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Start"]):
        output_of("git", *identity, *arguments, cwd=root, env=env)
