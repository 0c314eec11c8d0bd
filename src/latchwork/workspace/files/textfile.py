"""Change the text of a file without disturbing its other bytes."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from latchwork.utils.text import clean, decoding_problem, detect_encoding
from latchwork.workspace.files.access import MAX_EDIT_BYTES, FileError
from latchwork.workspace.files.matching import Splice

_LINE_END = re.compile(r"(\r\n|\r|\n)")
_NON_ASCII_WORD = re.compile(r"(?<![A-Za-z])[A-Za-z]*+[^\0-\x7f](?:[A-Za-z]|[^\0-\x7f])*+")
# In Shift JIS, GBK and Big5, the second byte of a character can be one of these ASCII characters.
_POSSIBLE_BYTE_PAIR = re.compile(r"[^\0-\x7f][@-~]")


def with_lf(text: str) -> str:
    """Return the text with every line end as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_for_change(path: Path) -> bytes:
    """Return the bytes of a file that is small enough to change in memory."""
    if path.stat().st_size > MAX_EDIT_BYTES:
        raise FileError(f"over {MAX_EDIT_BYTES >> 20} MiB, too large to change here. Use run_command.")
    return path.read_bytes()


class TextFile:
    """A file's bytes, and its `text` as the model sees it: with LF, and U+FFFD for undecodable bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.encoding = detect_encoding(data)
        self.problem = decoding_problem(data)
        if self.problem and self.encoding.name != "utf-8":
            raise FileError(f"damaged {self.encoding.name} text; changing it would lose bytes.")
        self._stored = self.encoding.decode(data)
        self.text = clean(with_lf(self._stored))
        crlf = self._stored.count("\r\n")
        counts = {"\n": self._stored.count("\n") - crlf, "\r\n": crlf, "\r": self._stored.count("\r") - crlf}
        self._usual_end = max(counts, key=lambda line_end: counts[line_end])
        self._has_mixed_ends = counts[self._usual_end] < sum(counts.values())

    @classmethod
    def load(cls, path: Path) -> "TextFile":
        return cls(read_for_change(path))

    def spliced(self, splices: Sequence[Splice]) -> bytes:
        """Return the file's bytes after these changes to `text`, which are in order and do not overlap."""
        # Each CRLF before an offset in `text` moves that offset by one in the stored text.
        crlfs = [match.start() - count for count, match in enumerate(re.finditer("\r\n", self._stored))]
        pieces = []
        done = 0
        for splice in splices:
            start = splice.start + bisect_left(crlfs, splice.start)
            end = splice.end + bisect_left(crlfs, splice.end)
            text = self._with_line_ends(splice.text, start, end)
            pieces += [self._stored[done:start], self._with_original_bytes(text, start, end)]
            done = end
        pieces.append(self._stored[done:])
        return self._encode("".join(pieces))

    def replaced(self, text: str) -> bytes:
        """Return new content in this file's encoding and line ends.

        The content keeps its own line ends if they are all that it changes, or if it is a script, which
        CRLF would break.
        """
        keeps_line_ends = with_lf(text) == self.text or text.startswith("#!") or "\n" not in self.text
        if not keeps_line_ends:
            text = self._with_line_ends(with_lf(text), 0, len(self._stored))
        return self._encode(self._with_original_bytes(text, 0, len(self._stored)))

    @cached_property
    def _line_ends(self) -> list[re.Match[str]]:
        return list(_LINE_END.finditer(self._stored))

    def _with_line_ends(self, text: str, start: int, end: int) -> str:
        """Give the text that replaces a span of the file the line ends that are used there."""
        if not self._has_mixed_ends or "\n" not in text:
            return text.replace("\n", self._usual_end)
        # A line that stays keeps its own end, and a new one takes that of its neighbour.
        parts = _LINE_END.split(self._stored[start:end])
        ends: defaultdict[str, deque[str]] = defaultdict(deque)
        for line, line_end in zip(parts[::2], parts[1::2], strict=False):
            ends[clean(line)].append(line_end)
        following = bisect_left(self._line_ends, start, key=re.Match.start)
        current = self._line_ends[following][0] if following < len(self._line_ends) else self._usual_end
        *lines, last = text.split("\n")
        pieces = []
        for line in lines:
            if ends[line]:
                current = ends[line].popleft()
            pieces += [line, current]
        return "".join([*pieces, last])

    def _with_original_bytes(self, text: str, start: int, end: int) -> str:
        """Put the undecodable bytes of a span back into the text that replaces it.

        The encoding of such a file is unknown, so the text may only repeat the span's non-ASCII words.
        """
        if self.problem is None:
            return text
        if start and _POSSIBLE_BYTE_PAIR.match(self._stored, start - 1):
            raise FileError(f"{self.problem}, and this edit may cut a character in two. Start it earlier.")
        if text.isascii():
            return text
        originals = deque(_NON_ASCII_WORD.findall(self._stored[start:end]))
        if _NON_ASCII_WORD.findall(text) != [clean(word) for word in originals]:
            raise FileError(
                f"{self.problem}, so writing non-ASCII text would need a guess at its encoding. Write ASCII"
                " or an escape, and leave the words with \ufffd as they are. Or convert the file with iconv."
            )
        return _NON_ASCII_WORD.sub(lambda _: originals.popleft(), text)

    def _encode(self, text: str) -> bytes:
        if self.encoding.bom:
            text = text.removeprefix("\ufeff")
        return self.encoding.encode(text)
