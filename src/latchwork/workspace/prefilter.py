"""Using ripgrep to rule out files that cannot match.

Its regex dialect and its reading of encodings differ from ours, so it is only asked for the plain
ASCII words that every match must hold. That is why results are the same with and without it.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_BATCH = 500
# A NUL may mean UTF-16. The others are the non-ASCII letters that Python folds to k, s and i.
_ALWAYS = (r"\x00", r"\xE2\x84\xAA", r"\xC5\xBF", r"\xC4[\xB0\xB1]")


def candidates(paths: Iterable[str], pattern: str, ripgrep: str | None) -> Iterator[str]:
    """Those of `paths`, in order, that may hold a match."""
    words = required_words(pattern)
    if not (ripgrep and words):
        yield from paths
        return
    wanted = "|".join([*("".join(f"\\x{ord(letter):02X}" for letter in word) for word in words), *_ALWAYS])
    command = [
        ripgrep,
        "--no-config",
        "--text",
        "--encoding=none",
        "--no-mmap",
        "-l0",
        f"(?i-u){wanted}",
        "--",
    ]
    remaining = iter(paths)
    while batch := list(islice(remaining, _BATCH)):
        yield from _ask(command, batch)


def _ask(command: list[str], paths: list[str]) -> list[str]:
    try:
        # ripgrep holds a whole line in memory, so huge files go straight to our bounded reader.
        small = {path for path in paths if os.stat(path).st_size < 32 << 20}  # noqa: PTH116
        done = subprocess.run([*command, os.devnull, *small], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return paths
    if done.returncode not in (0, 1):
        return paths
    ruled_out = small - set(map(os.fsdecode, done.stdout.split(b"\0")))
    return [path for path in paths if path not in ruled_out]


def required_words(pattern: str) -> list[str]:
    """ASCII words of which every match holds at least one, letter case aside. Empty if unknown."""
    return _required(_parser.parse(pattern, re.MULTILINE))


def _required(nodes: Any) -> list[str]:
    choices: list[list[str]] = [[]]
    for plain, run in groupby(nodes, lambda node: node[0] is _parser.LITERAL and 32 <= node[1] < 127):
        if plain:
            choices.append(["".join(chr(code) for _, code in run)])
        else:
            choices += [_required_inside(kind, value) for kind, value in run]
    return max(choices, key=lambda words: min(map(len, words), default=0))


def _required_inside(kind: Any, value: Any) -> list[str]:
    if kind is _parser.SUBPATTERN or (kind in (_parser.MAX_REPEAT, _parser.MIN_REPEAT) and value[0] > 0):
        return _required(value[-1])
    if kind is _parser.BRANCH and all(options := [_required(branch) for branch in value[1]]):
        return [word for words in options for word in words]
    return []
