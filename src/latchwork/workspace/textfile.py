"""A text file seen with LF line ends, and changed without disturbing any other byte."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path

from latchwork.text import clean, detect
from latchwork.workspace.files import MAX_EDIT_BYTES, FileError
from latchwork.workspace.matching import Splice

_LINE_END = re.compile(r"(\r\n|\r|\n)")


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


class TextFile:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.encoding = detect(data)
        # Bytes that are invalid in the encoding ride along as surrogates.
        self._errors = "surrogateescape" if self.encoding.name == "utf-8" else "surrogatepass"
        try:
            self._stored = self.encoding.decode(data, self._errors)
        except UnicodeDecodeError:
            raise FileError(f"damaged {self.encoding.name} text; changing it would lose bytes.") from None
        self.text = clean(with_lf(self._stored))
        crlf = self._stored.count("\r\n")
        counts = {"\n": self._stored.count("\n") - crlf, "\r\n": crlf, "\r": self._stored.count("\r") - crlf}
        self._usual_end = max(counts, key=counts.__getitem__)
        self._mixed = sum(map(bool, counts.values())) > 1

    @classmethod
    def load(cls, path: Path) -> "TextFile":
        if path.stat().st_size > MAX_EDIT_BYTES:
            raise FileError(f"over {MAX_EDIT_BYTES >> 20} MiB, too large to change here. Use run_command.")
        return cls(path.read_bytes())

    def spliced(self, splices: Sequence[Splice]) -> bytes:
        """The file's bytes after these changes to `text`, which are in order and do not overlap."""
        crlfs = [found.start() - count for count, found in enumerate(re.finditer("\r\n", self._stored))]
        pieces, done = [], 0
        for splice in splices:
            start, end = (at + bisect_left(crlfs, at) for at in (splice.start, splice.end))
            pieces += [self._stored[done:start], self._with_line_ends(splice.text, start, end)]
            done = end
        return self._encode("".join([*pieces, self._stored[done:]]))

    def replaced(self, text: str) -> bytes:
        """New content in this file's encoding and line ends."""
        if "\n" in self.text:
            text = self._with_line_ends(with_lf(text), 0, len(self._stored))
        return self._encode(text)

    def _with_line_ends(self, text: str, start: int, end: int) -> str:
        if not self._mixed or "\n" not in text:
            return text.replace("\n", self._usual_end)
        # A line that stays keeps its own end; a new one takes that of its neighbour.
        parts = _LINE_END.split(self._stored[start:end])
        ends: defaultdict[str, deque[str]] = defaultdict(deque)
        for line, line_end in zip(parts[::2], parts[1::2], strict=False):
            ends[line].append(line_end)
        first = _LINE_END.search(self._stored, start)
        current = first[0] if first else self._usual_end
        *lines, last = text.split("\n")
        pieces = []
        for line in lines:
            current = ends[line].popleft() if ends[line] else current
            pieces += [line, current]
        return "".join([*pieces, last])

    def _encode(self, text: str) -> bytes:
        try:
            return self.encoding.encode(
                text.removeprefix("\ufeff") if self.encoding.bom else text, self._errors
            )
        except UnicodeEncodeError as error:
            raise FileError(
                f"its encoding, {self.encoding.name}, cannot hold {error.object[error.start]!r}. "
                "Use an escape, or convert the file to UTF-8 first."
            ) from None
