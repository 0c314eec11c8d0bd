r"""Patterns for commands, addresses and tool names: `*` is any text, and `\*` is a star."""

import re
from functools import cache

_TOKEN = re.compile(r"\\[*\\]|.", re.DOTALL)


def fits(pattern: str, text: str) -> bool:
    """Never backtracks, however many stars there are."""
    first, *others = pieces(pattern)
    if not others:
        return text == first
    if not text.startswith(first):
        return False
    at = len(first)
    for piece in others[:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.endswith(others[-1], at)


def escape(text: str) -> str:
    return re.sub(r"[*\\]", r"\\\g<0>", text)


@cache
def pieces(pattern: str) -> tuple[str, ...]:
    """The plain text between the stars."""
    found: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token == "*":
            found.append([])
        else:
            found[-1].append(token[-1])
    return tuple(map("".join, found))
