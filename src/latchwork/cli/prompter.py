"""Asks the person at the terminal, without holding up signals or the time cap."""

import asyncio
import os
import termios
from collections.abc import Callable
from contextlib import AbstractContextManager

from latchwork.cli import safe
from latchwork.cli.streams import Stream


class TerminalPrompter:
    def __init__(self, stderr: Stream, pause_display: Callable[[], AbstractContextManager[object]]) -> None:
        self._stderr = stderr
        self._pause_display = pause_display
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, heading: str, detail: str, question: str) -> str | None:
        async with self._one_at_a_time:
            with self._pause_display():
                termios.tcflush(0, termios.TCIFLUSH)  # what was typed earlier is no answer to this
                shown = [
                    safe.one_line(heading),
                    detail and safe.behind_gutter(detail.rstrip("\n")),
                    f"{question} ",
                ]
                self._stderr.write("\n".join(filter(None, shown)))
                line = b""
                try:
                    line = await _read_line()
                finally:
                    if not line.endswith(b"\n"):
                        self._stderr.write("\n")
        return line.decode(errors="replace").strip() if line else None


def person_is_there() -> bool:
    """A job in the background would be stopped if it read the terminal."""
    try:
        return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def _read_line() -> bytes:
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        await typed.wait()
        return os.read(0, 65536)
    except OSError:
        return b""
    finally:
        loop.remove_reader(0)
