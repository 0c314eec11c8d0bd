"""Runs the command on a real pseudo-terminal."""

import fcntl
import os
import pty
import select
import termios
from contextlib import contextmanager, suppress

from latchwork.utils.text import printable
from tests.support.command import PATIENCE


class Terminal:
    def __init__(self, descriptor, running):
        self.running = running
        self._descriptor = descriptor
        self._seen = b""
        self._answered = 0

    @property
    def raw(self):
        return self._seen.decode(errors="replace")

    @property
    def text(self):
        return printable(self.raw)

    def answer(self, question, keys):
        """Wait until `question` shows anew, then type."""
        while question not in printable(self._seen[self._answered :].decode(errors="replace")):
            assert self._read(), self.text
        self._answered = len(self._seen)
        os.write(self._descriptor, keys.encode())

    def wait(self):
        while self._read():
            pass
        assert not self.running.server.rejections
        return self.running.process.wait(PATIENCE)

    def _read(self):
        assert select.select([self._descriptor], [], [], PATIENCE)[0], self.text
        data = b""
        with suppress(OSError):  # Linux's way of saying that the other side has closed
            data = os.read(self._descriptor, 65536)
        self._seen += data
        return bool(data)


@contextmanager
def at_terminal(project, *arguments, env=None, **how):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    try:
        with project.start(
            *arguments,
            env={"TERM": "xterm", **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **streams,
            **how,
        ) as running:
            os.close(theirs)
            yield Terminal(ours, running)
    finally:
        os.close(ours)
