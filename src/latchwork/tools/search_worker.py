"""Search names and contents, in a process of its own, because only a kill stops a runaway pattern."""

import json
import os
import re
import signal
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from latchwork.utils.format import truncate
from latchwork.utils.paths import composed
from latchwork.utils.text import NotTextError, clean, has_surrogates, read_blocks

_SHOWN_WIDTH = 240
_MAX_LINE = 12 << 20

_RIPGREP_OPTIONS = ("--no-config", "--text", "--encoding=none", "--no-mmap", "-l0")
_RIPGREP_BATCH = 500
_RIPGREP_MAX_BYTES = 32 << 20  # It keeps a whole line in memory, so larger files are not given to it.
# A NUL may mean UTF-16. The others are the non-ASCII letters that Python matches with k, s and i.
_NEVER_RULED_OUT = (r"\x00", r"\xE2\x84\xAA", r"\xC5\xBF", r"\xC4[\xB0\xB1]")
_LITERAL = r"(?:[^\\.^$*+?{}\[\]|()]|\\\W)++"


@dataclass(frozen=True)
class Query:
    root: str
    folder: str
    names: list[str]  # These are the files to search, relative to `folder`.
    pattern: str | None = None
    glob: str | None = None  # This is already translated to a regex.
    inverts_glob: bool = False
    context: int = 0
    ripgrep: str | None = None


class SearchRecord(NamedTuple):
    """One line of the result, or with `skip_reason` the name of a file that was not searched."""

    path: str
    text: str
    skip_reason: str | None = None


def search(query: Query) -> Iterator[SearchRecord]:
    """Yield the matching names, or `name:line:text` for each matching line, in the order of the names."""
    files = []
    for path in _paths(query):
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue  # Git also lists tracked files that have been deleted.
        except OSError as error:
            yield SearchRecord(path, _label(query, path), error.strerror)
            continue
        if stat.S_ISLNK(mode) and query.pattern:
            yield SearchRecord(path, _label(query, path), "link")
        elif stat.S_ISLNK(mode) or stat.S_ISREG(mode):
            files.append(path)
    if query.pattern is None:
        yield from (SearchRecord(path, _label(query, path)) for path in files)
        return
    matcher = _LineMatcher(query.pattern)
    for path in candidates(files, query.pattern, query.ripgrep):
        yield from _search_file(path, _label(query, path), matcher, query.context)


def literals(pattern: str) -> list[str]:
    """Return the alternatives of a pattern that is only plain ASCII text, such as `a|b`, or else none."""
    pattern = pattern.removeprefix("(?i)")
    if not (pattern.isascii() and pattern.isprintable()):
        return []
    if not re.fullmatch(rf"{_LITERAL}(?:\|{_LITERAL})*", pattern):
        return []
    return [re.sub(r"\\(.)", r"\1", literal) for literal in re.findall(_LITERAL, pattern)]


def candidates(paths: list[str], pattern: str, ripgrep: str | None) -> Iterator[str]:
    """Yield the paths that may contain a match, in order. Ripgrep rules out the others if it can."""
    words = literals(pattern)
    if not (ripgrep and words):
        yield from paths
        return
    escaped = ["".join(f"\\x{ord(letter):02X}" for letter in word) for word in words]
    command = [ripgrep, *_RIPGREP_OPTIONS, "(?i-u)" + "|".join([*escaped, *_NEVER_RULED_OUT]), "--"]
    for start in range(0, len(paths), _RIPGREP_BATCH):
        yield from _ask_ripgrep(command, paths[start : start + _RIPGREP_BATCH])


def _ask_ripgrep(command: list[str], paths: list[str]) -> list[str]:
    try:
        small = {path for path in paths if os.stat(path).st_size < _RIPGREP_MAX_BYTES}  # noqa: PTH116
        done = subprocess.run([*command, os.devnull, *small], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return paths
    if done.returncode not in (0, 1):
        return paths
    ruled_out = small - set(map(os.fsdecode, done.stdout.split(b"\0")))
    return [path for path in paths if path not in ruled_out]


def _paths(query: Query) -> Iterator[str]:
    """Yield the absolute paths that fit the glob, which may start at the folder, the root or `/`."""
    folder = query.folder.rstrip("/") + "/"
    root = query.root.rstrip("/") + "/"
    glob = re.compile(query.glob) if query.glob else None
    for name in sorted(query.names, key=lambda name: name.split("/")):
        path = folder + name
        if glob:
            fits = any(glob.match(composed(spelling)) for spelling in {name, path.removeprefix(root), path})
            if fits == query.inverts_glob:
                continue
        yield path


def _label(query: Query, path: str) -> str:
    return clean(path.removeprefix(query.root.rstrip("/") + "/")).replace("\n", "\\n")


class _LineMatcher:
    def __init__(self, pattern: str) -> None:
        self.is_ascii = pattern.isascii()
        self._regex = re.compile(pattern)
        self._words = [word.lower() for word in literals(pattern)]

    def matches(self, blocks: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each matching line."""
        number = 1
        unfinished = ""
        for block in blocks:
            head, newline, rest = block.partition("\n")
            if len(unfinished) <= _MAX_LINE:
                unfinished += head
            if newline:
                middle, newline, tail = rest.rpartition("\n")
                yield from self._match_line(number, unfinished)
                if newline and self._may_match(middle):
                    yield from self._match_lines(number + 1, middle)
                number += block.count("\n")
                unfinished = tail
        if unfinished:
            yield from self._match_line(number, unfinished)

    def _may_match(self, text: str) -> bool:
        if not self._words or not text.isascii():
            return True
        lowered = text.lower()
        return any(word in lowered for word in self._words)

    def _match_lines(self, first: int, text: str) -> Iterator[tuple[int, str]]:
        for number, match in enumerate(map(self._regex.search, text.split("\n")), first):
            if match:
                yield number, _excerpt(match)

    def _match_line(self, number: int, line: str) -> Iterator[tuple[int, str]]:
        if match := self._regex.search(line):
            yield number, _excerpt(match)
        elif len(line) > _MAX_LINE:
            yield number, f"[only the first {_MAX_LINE >> 20} MiB of this line were searched]"


def _excerpt(match: re.Match[str]) -> str:
    line = match.string
    if len(line) <= _SHOWN_WIDTH:
        return line
    start = max(match.start() - _SHOWN_WIDTH // 3, 0)
    return f"{line[start : start + _SHOWN_WIDTH]} [cut from a line of {len(line):,} characters]"


def _search_file(path: str, label: str, matcher: _LineMatcher, context: int) -> Iterator[SearchRecord]:
    try:
        matches = matcher.matches(read_blocks(Path(path)))
        if context:
            lines = _with_context(path, label, matches, context)
        else:
            lines = (f"{label}:{number}:{line}" for number, line in matches)
        yield from (SearchRecord(path, clean(line)) for line in lines)
        if not matcher.is_ascii and any(map(has_surrogates, read_blocks(Path(path)))):
            yield SearchRecord(path, label, "the bytes that are not valid UTF-8")
    except NotTextError:
        yield SearchRecord(path, label, "binary")
    except OSError as error:
        yield SearchRecord(path, label, error.strerror or "unreadable")


def _with_context(path: str, label: str, matches: Iterator[tuple[int, str]], context: int) -> Iterator[str]:
    """Yield the matches with the lines around them, as grep does, and `--` after each group."""
    lines = enumerate(_truncated_lines(Path(path)), 1)
    done = 0
    for (number, text), (next_number, _) in pairwise(chain(matches, [(sys.maxsize, "")])):
        last = min(number + context, next_number - 1)
        for line_number, line in islice(lines, last - done):
            if line_number == number:
                yield f"{label}:{number}:{text}"
            elif line_number >= number - context:
                yield f"{label}-{line_number}-{line}"
        done = last
        if next_number - context > last + 1:
            yield "--"


def _truncated_lines(path: Path) -> Iterator[str]:
    unfinished = ""
    for block in read_blocks(path):
        *lines, unfinished = (unfinished + block).split("\n")
        unfinished = unfinished[: _SHOWN_WIDTH + 1]
        yield from (truncate(line, _SHOWN_WIDTH) for line in lines)
    if unfinished:
        yield truncate(unfinished, _SHOWN_WIDTH)


def main() -> None:
    """Read a query as JSON from stdin, and write each record as a line of JSON."""
    request = json.load(sys.stdin)
    # The alarm ends this process even if its parent is gone, or has handed it on as ignored or blocked.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    signal.alarm(request["seconds"])
    for record in search(Query(**request["query"])):
        sys.stdout.write(json.dumps(record) + "\n")
        sys.stdout.flush()
