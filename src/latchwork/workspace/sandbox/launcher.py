"""Keep one process inside a sandbox, and have it start the commands. Making a sandbox takes far longer."""

import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from latchwork.workspace.sandbox.base import UnavailableError

_TIMEOUT = 10
# The shell answers as soon as the sandbox stands, so that nobody waits for Python to start.
_START = '[ -x "$1" ] && echo $$ >&0 && exec "$@"'


class LaunchedProcess:
    """A command that the launcher has started, with the part of `subprocess.Popen` that is needed."""

    def __init__(self, connection: socket.socket) -> None:
        self.returncode: int | None = None
        self._answers = connection.makefile("rb")
        answer = self._answers.readline()
        if not answer:
            raise ConnectionError("the sandbox's launcher was killed; the command may have begun even so")
        self.pid = int(answer)
        if self.pid < 0:
            self._answers.close()
            raise OSError(-self.pid, os.strerror(-self.pid))
        connection.settimeout(None)

    def wait(self) -> int:
        with self._answers:
            answer = self._answers.readline()
        if not answer:  # The launcher was killed, so nobody could tell how the command ends.
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self.returncode = int(answer or -signal.SIGKILL)
        return self.returncode


class Launcher:
    """The process inside the sandbox. If this program dies, it ends when its commands have."""

    def __init__(self, wrapper: Sequence[str]) -> None:
        """Start it under the command `wrapper`, or raise UnavailableError with what that printed."""
        script = str(Path(__file__).with_name("launcher_worker.py"))
        python = [os.path.realpath(sys.executable), "-I", "-S", script]
        self._requests, its_end = socket.socketpair()
        with its_end:
            self._process = subprocess.Popen(
                [*wrapper, "/bin/sh", "-c", _START, "sh", *python],
                stdin=its_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                cwd="/",
                start_new_session=True,
            )
        assert self._process.stderr
        self._requests.settimeout(_TIMEOUT)
        with self._process.stderr as errors:
            try:
                answer = self._requests.recv(32)
            except TimeoutError:
                self.close()
                raise UnavailableError("it hangs") from None
            if not answer:
                problem = errors.read().decode(errors="replace").strip()
                self.close()
                raise UnavailableError(problem or "it would not start")
        self._mounts_file = Path(f"/proc/{int(answer)}/mountinfo")
        self._mounts = self._read_mounts()

    @property
    def is_intact(self) -> bool:
        """Whether it lives, with all its mounts. Replacing a path from outside takes a mount away."""
        return self._mounts is not None and self._read_mounts() == self._mounts

    def spawn(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> LaunchedProcess:
        """Start a command in a session of its own, with both of its output streams going to `output`."""
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        request = marshal.dumps((list(map(os.fsencode, argv)), os.fsencode(cwd), variables))
        connection, its_end = socket.socketpair()
        with connection:
            connection.settimeout(_TIMEOUT)
            try:
                with its_end:
                    socket.send_fds(self._requests, [b"."], [its_end.fileno(), output])
                connection.sendall(request)
                connection.shutdown(socket.SHUT_WR)
                return LaunchedProcess(connection)
            except TimeoutError:  # A command has suspended the launcher.
                self.close()
                raise

    def retire(self) -> None:
        """Let it end once its commands have."""
        self._mounts = None
        self._requests.close()

    def close(self) -> None:
        """End it now. Commands that still run are not affected."""
        self.retire()
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _read_mounts(self) -> bytes | None:
        try:
            return self._mounts_file.read_bytes()
        except OSError:
            return None
