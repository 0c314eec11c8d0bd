"""How two versions of a plan differ."""

from difflib import unified_diff
from functools import lru_cache
from itertools import pairwise

_MOST_LINES_TO_ALIGN = 1000  # difflib's time grows much faster than its input


@lru_cache(maxsize=8)
def changed_lines(before: str, after: str) -> frozenset[int]:
    """The lines of `after` that are new, and those beside a place where lines were only taken out."""
    old, new = before.split("\n"), after.split("\n")
    known, kept = set(old), set(new)
    changed = {number for number, line in enumerate(new, 1) if line not in known}
    remaining = [(index, line) for index, line in enumerate(old) if line in kept]
    ends = [(-1, None), *remaining, (len(old), None)]
    joined = {(one, other) for (at, one), (then, other) in pairwise(ends) if then > at + 1}
    for number, pair in enumerate(pairwise([None, *new, None])):
        if pair in joined:
            changed |= {number, number + 1}
    return frozenset(changed)


def diff(before: str, after: str) -> str:
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) <= _MOST_LINES_TO_ALIGN:
        return "\n".join(list(unified_diff(old, new, lineterm="", n=1))[2:])
    known, kept = set(old), set(new)
    removed = [f"-{line}" for line in old if line not in kept]
    return "\n".join([*removed, *(f"+{line}" for line in new if line not in known)])
