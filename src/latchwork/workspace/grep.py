"""Searching names and contents. Runs in a process of its own: only a kill stops a runaway regex."""

import json
import os
import re
import signal
import sys
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from latchwork.text import NotTextError, clean
from latchwork.workspace.blocks import read_blocks
from latchwork.workspace.globs import expand_braces, translate
from latchwork.workspace.ignore import walk
from latchwork.workspace.prefilter import candidates, required_words

_SHOWN_WIDTH = 240
_MAX_LINE = 12 << 20


@dataclass(frozen=True)
class Query:
    root: str
    start: str
    pattern: str
    glob: str
    ripgrep: str | None


def results(query: Query) -> Iterator[tuple[str, str]]:
    """Matching names, or `name:line:text` for matching lines, each after its path and in their order."""
    prefix = query.root.rstrip("/") + "/"

    def label(path: str) -> str:
        return clean(path.removeprefix(prefix)).replace("\n", "\\n")

    if not query.pattern:
        yield from ((path, label(path)) for path in _paths(query))
        return
    matcher = _Matcher(query.pattern)
    for path in candidates(_paths(query), query.pattern, query.ripgrep):
        try:
            for number, line in matcher.lines(Path(path)):
                yield path, f"{label(path)}:{number}:{line}"
        except NotTextError:
            if path == query.start:
                yield path, f"[{label(path)} is binary, not searched]"
        except OSError as error:
            yield path, f"[{label(path)} not searched: {error.strerror}]"


def _paths(query: Query) -> Iterator[str]:
    start = Path(query.start)
    if not start.is_dir():
        yield query.start
        return
    fits = _name_filter(query)
    for entry in walk(start, Path(query.root)):
        listable = entry.is_file(follow_symlinks=False) or (entry.is_symlink() and not query.pattern)
        if listable and fits(entry.path):
            yield entry.path


def _name_filter(query: Query) -> Callable[[str], bool]:
    if not query.glob:
        return lambda path: True
    glob = unicodedata.normalize("NFC", query.glob.removeprefix("!").removeprefix("./"))
    globs = expand_braces(glob + "**" * glob.endswith("/"))
    # Brackets are also tried literally, for names such as app/[id]/page.tsx.
    globs += [each.replace("[", "\\[") for each in globs if "[" in each]
    regex = re.compile("|".join(translate(each if "/" in each else f"**/{each}") for each in globs))
    bases = {folder.rstrip("/") + "/" for folder in (query.start, query.root)}
    if glob.startswith("/"):
        bases = {""}

    def fits(path: str) -> bool:
        names = (
            unicodedata.normalize("NFC", path.removeprefix(base)) for base in bases if path.startswith(base)
        )
        return any(map(regex.fullmatch, names)) != query.glob.startswith("!")

    return fits


class _Matcher:
    def __init__(self, pattern: str) -> None:
        self._regex = re.compile(pattern)
        self._words = [word.lower() for word in required_words(pattern)]

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        number, unfinished = 1, ""
        for block in read_blocks(path):
            head, newline, rest = block.partition("\n")
            if len(unfinished) <= _MAX_LINE:
                unfinished += head
            if newline:
                middle, newline, tail = rest.rpartition("\n")
                yield from self._one(number, unfinished)
                if newline and self._may_match(middle):
                    yield from self._many(number + 1, middle)
                number, unfinished = number + block.count("\n"), tail
        if unfinished:
            yield from self._one(number, unfinished)

    def _may_match(self, text: str) -> bool:
        if not self._words or not text.isascii():
            return True
        return any(map(text.lower().__contains__, self._words))

    def _many(self, first: int, text: str) -> Iterator[tuple[int, str]]:
        for number, found in enumerate(map(self._regex.search, text.split("\n")), first):
            if found:
                yield number, _around(found)

    def _one(self, number: int, line: str) -> Iterator[tuple[int, str]]:
        if found := self._regex.search(line):
            yield number, _around(found)
        elif len(line) > _MAX_LINE:
            yield number, f"[only the first {_MAX_LINE >> 20} MiB of this line were searched]"


def _around(found: re.Match[str]) -> str:
    line = found.string
    if len(line) <= _SHOWN_WIDTH:
        return line
    start = max(found.start() - _SHOWN_WIDTH // 3, 0)
    return f"{line[start : start + _SHOWN_WIDTH]} [cut from a line of {len(line):,} characters]"


def main() -> None:
    """Read a query as JSON from stdin, and write one result a line: its path in hex, a NUL, and its text."""
    request = json.load(sys.stdin)
    signal.alarm(request["seconds"])  # ends this process even if its parent is gone
    for path, line in results(Query(**request["query"])):
        os.write(1, f"{os.fsencode(path).hex()}\0{line}\n".encode())
