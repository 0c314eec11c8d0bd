"""Read the patches that GPT models write, and find where their hunks go.

A patch has no line numbers. Each hunk is found by its context, searching on from the hunk before it.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.matching import Splice, describe_miss, plain_punctuation

BEGIN, END = "*** Begin Patch", "*** End Patch"
_END_OF_FILE = "*** End of File"
_MOVE = "*** Move to:"
_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File:(.*)")
_MAX_FILES = 500
# A hunk is looked for exactly, and then with more and more ignored.
_LOOSENESS: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: plain_punctuation(line).strip(),
)
_ANCHOR_LEVELS = (2, 3)  # The indentation of an anchor is always ignored.


class PatchError(Exception):
    """The patch is malformed. The message tells the model how."""


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # Lines to find first, such as a class and its method.
    lines: list[str] = field(default_factory=list)  # Each starts with a space, a minus or a plus.
    is_at_end: bool = False

    @property
    def old_lines(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


@dataclass
class FilePatch:
    operation: Literal["add", "update", "delete"]
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    @property
    def content(self) -> str:
        """Return the text of an added file."""
        return "".join(f"{line[1:]}\n" for hunk in self.hunks for line in hunk.lines)


@dataclass
class _LineChange:
    """The replacement of the lines from `start` up to `end` with `added`."""

    start: int
    end: int
    added: list[str] = field(default_factory=list)


def parse_patch(text: str) -> list[FilePatch]:
    """Return the change to each file, in the patch's order. Raises PatchError for a malformed patch."""
    lines = text.replace("\r\n", "\n").split("\n")
    markers = [line.rstrip() for line in lines]
    first = next((number for number, line in enumerate(markers) if line.lstrip() == BEGIN), None)
    if first is None:
        raise PatchError(f"a patch starts with the line {BEGIN!r}")
    last = max((number for number, line in enumerate(markers) if line == END), default=0)
    if last <= first or any(line == BEGIN or _HEADER.match(line) for line in markers[last:]):
        raise PatchError(f"the last line, {END!r}, is missing, so the patch may have been cut off")
    sections: list[tuple[re.Match[str], list[str]]] = []
    for line in lines[first + 1 : last]:
        if header := _HEADER.fullmatch(line):
            sections.append((header, []))
        elif sections and line.rstrip() not in (BEGIN, END):
            sections[-1][1].append(line)
        elif line.strip() and not sections:
            raise PatchError(f"expected '*** Update File: PATH', Add File or Delete File, not {line[:80]!r}")
    if not 0 < len(sections) <= _MAX_FILES:
        raise PatchError(f"a patch changes 1 to {_MAX_FILES} files")
    return [_file_patch(header[1], header[2].strip(), body) for header, body in sections]


def _file_patch(operation: str, path: str, body: list[str]) -> FilePatch:
    while body and not body[-1]:
        body.pop()
    if operation == "Delete":
        if stray := next((line for line in body if line[:1] not in ("", " ", "-", "@")), None):
            raise PatchError(f"the line {stray[:80]!r} cannot follow the deletion of {path}")
        return FilePatch("delete", path)
    if operation == "Add":
        if stray := next((line for line in body if line[:1] not in ("+", "")), None):
            raise PatchError(
                f"each line of the new file {path} must start with +, and {stray[:80]!r} does not"
            )
        return FilePatch("add", path, hunks=[Hunk(lines=[line or "+" for line in body])])
    move_to = None
    if body and body[0].startswith(_MOVE):
        move_to = body.pop(0).removeprefix(_MOVE).strip()
    hunks = _hunks(path, body)
    if not hunks and not move_to:
        raise PatchError(f"the update of {path} has no hunk")
    return FilePatch("update", path, move_to, hunks)


def _hunks(path: str, body: Sequence[str]) -> list[Hunk]:
    hunks = [Hunk()]
    blanks = 0
    for line in body:
        if not line:
            blanks += 1
        elif line.startswith("@@"):
            blanks = 0  # Empty lines before a hunk only set it apart. Inside one, they are context.
            if hunks[-1].lines:
                hunks.append(Hunk())
            # Some models write a unified diff's line numbers here, which mean nothing in this format.
            anchor = re.sub(r"^@@(?: -\d[\d,]* \+\d[\d,]* @@)?", "", line).strip()
            if anchor:
                hunks[-1].anchors.append(anchor)
        elif line.rstrip() == _END_OF_FILE:
            hunks[-1].lines += [" "] * blanks
            hunks[-1].is_at_end = True
            blanks = 0
        elif line[0] in " -+":
            hunks[-1].lines += [" "] * blanks + [line]
            blanks = 0
        elif not line.startswith("\\ No newline"):
            raise PatchError(f"in {path}, the line {line[:80]!r} must start with a space, - or +")
    return [hunk for hunk in hunks if "".join(hunk.lines).strip()]


def locate_hunks(text: str, hunks: Sequence[Hunk]) -> list[Splice]:
    """Return the changes that the hunks make to a text with LF line ends. Context lines are not touched."""
    lines = text.removesuffix("\n").split("\n") if text else []
    finder = _Finder(lines)
    changes: list[_LineChange] = []
    cursor = 0
    for hunk in hunks:
        number = finder.place(hunk, cursor)
        if number is None:
            old = "\n".join(hunk.old_lines or hunk.anchors)
            raise FileError(f"a hunk's lines were not found, in the file's order.{describe_miss(text, old)}")
        for line in hunk.lines:
            if line[0] == " ":
                number += 1
                continue
            if not changes or changes[-1].end != number:
                changes.append(_LineChange(number, number))
            if line[0] == "+":
                changes[-1].added.append(line[1:])
            else:
                number += 1
                changes[-1].end = number
        cursor = number
    return _as_splices(text, lines, changes)


def _as_splices(text: str, lines: Sequence[str], changes: Sequence[_LineChange]) -> list[Splice]:
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    splices = []
    for change in changes:
        start, end = offsets[change.start], offsets[change.end]
        new = "".join(f"{line}\n" for line in change.added)
        if end > len(text):
            # The file has no final newline, and keeps none. The one before the change moves instead.
            if start:
                start, new = start - 1, f"\n{new}"
            end, new = len(text), new.removesuffix("\n")
        splices.append(Splice(start, end, new))
    return splices


class _Finder:
    """Finds runs of lines in a file, in time that grows with its length alone."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._forms: dict[int, tuple[str, list[int]]] = {}

    def place(self, hunk: Hunk, cursor: int) -> int | None:
        """Return the line at which the hunk starts."""
        start = cursor
        after_anchors = None
        is_anchor_behind = False
        for anchor in hunk.anchors:
            found = self._find([anchor], after_anchors or cursor, levels=_ANCHOR_LEVELS)
            if found is not None:
                # The hunk may repeat the anchor as its own first line.
                start, after_anchors = found, found + 1
            elif self._find([anchor], 0, levels=_ANCHOR_LEVELS) is None and not self._is_partly_there(anchor):
                return None
            elif partial := self._line_starting(anchor, after_anchors or cursor):
                start, after_anchors = partial - 1, partial
            else:
                is_anchor_behind = True
        old = hunk.old_lines
        if not old and is_anchor_behind and after_anchors is None and not hunk.is_at_end:
            return None  # Nothing says where the lines go, and the end of the file would be a guess.
        if not old:
            return len(self._lines) if after_anchors is None or hunk.is_at_end else after_anchors
        if hunk.is_at_end:
            start = max(start, len(self._lines) - len(old))
        return self._find(old, start, levels=range(len(_LOOSENESS)))

    def _is_partly_there(self, anchor: str) -> bool:
        return self._line_starting(anchor, 0) is not None

    def _line_starting(self, anchor: str, start: int) -> int | None:
        """Return the number, from one, of the first line that starts with a shortened anchor."""
        pattern = re.compile(rf"\s*{re.escape(anchor.rstrip(':(){ '))}(?!\w)")
        numbers = range(start, len(self._lines))
        return next((number + 1 for number in numbers if pattern.match(self._lines[number])), None)

    def _find(self, wanted: Sequence[str], start: int, levels: Sequence[int]) -> int | None:
        for level in levels:
            normalise = _LOOSENESS[level]
            if level not in self._forms:
                lines = [normalise(line) for line in self._lines]
                offsets = [0, *accumulate(len(line) + 1 for line in lines)]
                self._forms[level] = "\n".join(["", *lines, ""]), offsets
            text, offsets = self._forms[level]
            at = text.find("\n".join(["", *map(normalise, wanted), ""]), offsets[start])
            if at >= 0:
                return bisect_left(offsets, at)
        return None
