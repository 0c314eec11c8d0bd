"""A command's output in bounded memory: its start and its end, with the rest in a capped log."""

import contextlib
import os
from pathlib import Path

from latchwork.text import printable

LOG_LIMIT = 16 * 2**20


class Output:
    """Takes any number of bytes, and gives at most `limit` characters that are safe to show."""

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
        """From now on, keep the output in a file too. Where none can be made, go on without."""
        if self._log_tried:
            return
        self._log_tried = True
        with contextlib.suppress(OSError):
            self._log_fd = os.open(self._log_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            self.log = self._log_path
        self._logged = self._write(self._head)

    def close(self) -> None:
        if missing := self._size - self._logged:
            end = self._tail[-missing:]
            gap = f"\n[{missing - len(end):,} bytes not kept]\n" if missing > len(end) else ""
            self._write(gap.encode() + end)
        self._close_log()

    def text(self) -> str:
        if self._size <= self._limit:
            return _safe(self._head)
        room = max(self._limit - len(self._note(self._size)), 0)
        # Errors and summaries come last, so the end gets the larger share.
        head = self._head[: room // 3]
        tail = self._tail[len(self._tail) - (room - len(head)) :]
        head, tail = _at_line_ends(head, tail)
        return _safe(head) + self._note(self._size - len(head) - len(tail)) + _safe(tail)

    def _note(self, cut: int) -> str:
        if not self.log:
            return f"\n[{cut:,} bytes cut]\n"
        kept = "full output" if self._size <= LOG_LIMIT else f"first {LOG_LIMIT >> 20} MiB"
        return f"\n[{cut:,} bytes cut; {kept} in {self.log}]\n"

    def _write(self, data: bytes) -> int:
        if self._log_fd is None:
            return 0
        try:
            return os.write(self._log_fd, data)
        except OSError:  # a full disk costs the log, not the command
            self._close_log()
            self.log = None
            return 0

    def _close_log(self) -> None:
        if self._log_fd is not None:
            os.close(self._log_fd)
            self._log_fd = None


def _at_line_ends(head: bytes, tail: bytes) -> tuple[bytes, bytes]:
    """Drop the part-lines next to the cut, unless that would lose most of a side."""
    last = head.rfind(b"\n", len(head) // 2)
    first = tail.find(b"\n", 0, len(tail) // 2)
    return head[:last] if last >= 0 else head, tail[first + 1 :]


def _safe(data: bytes) -> str:
    return printable(data.decode(errors="replace"))
