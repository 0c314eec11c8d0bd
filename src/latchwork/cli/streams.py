"""stdout and stderr, written at once and in full, and given up on when their reader is gone."""

import os
import select
from collections.abc import Callable

_CHUNK = 4096


class Stream:
    def __init__(self, descriptor: int, on_lost: Callable[[OSError], None]) -> None:
        self.lost = False
        self._descriptor = descriptor
        self._on_lost = on_lost
        self._writing = False
        self._moved = True

    def write(self, text: str) -> int:
        self.write_bytes(text.encode(errors="replace"))
        return len(text)

    def write_bytes(self, content: bytes) -> None:
        data = memoryview(content)
        self._writing = self._moved = True
        try:
            while data and not self.lost:
                try:
                    data = data[os.write(self._descriptor, data[:_CHUNK]) :]
                    self._moved = True
                except BlockingIOError:  # the parent left the pipe non-blocking
                    select.select([], [self._descriptor], [], 1)
        except OSError as error:
            self.lost = True
            self._on_lost(error)
        finally:
            self._writing = False

    def flush(self) -> None:
        """Nothing is buffered."""

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def abandon_if_stuck(self) -> None:
        """From a repeating alarm: free a write that its reader has not served since the last one."""
        if self._writing and not self._moved:
            self.lost = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._descriptor)
        self._moved = False


def fill_closed_descriptors() -> None:
    """Started with `>&-`, we would otherwise open the journal as stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
