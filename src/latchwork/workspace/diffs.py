"""A short unified diff of one change, for the person watching."""

from collections.abc import Iterator

from latchwork.wording import clipped

_CONTEXT = 2
_COMPARED_LINES = 300  # difflib is quadratic at best, so it only sees the start of a change
_SHOWN_LINES = 120
_SHOWN_WIDTH = 300
_BLOCK = 65536
_MARGIN = 8  # lines; more than any context


def unified_diff(name: str, before: str, after: str) -> str:
    # A list of lines takes several times the memory of their text, so what is far off goes first.
    start = _far_from_change(before, after)
    lines_above, before, after = before.count("\n", 0, start), before[start:], after[start:]
    end = max(_far_from_change(before[::-1], after[::-1]) - 1, 0)  # the last line left keeps its end
    old, new = _lines(before[: len(before) - end]), _lines(after[: len(after) - end])
    if old == new:
        return ""
    skipped = max(_shared(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    tail = max(_shared(old[:_CONTEXT:-1], new[:_CONTEXT:-1]) - _CONTEXT, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    body = list(_hunks(old, new, lines_above + skipped))
    shown = [clipped(line, _SHOWN_WIDTH) for line in body[:_SHOWN_LINES]]
    if len(body) > _SHOWN_LINES or max(len(old), len(new)) > _COMPARED_LINES:
        shown.append("\\ The rest of the change is not shown")
    return "\n".join([f"--- a/{name}", f"+++ b/{name}", *shown, ""])


def _far_from_change(one: str, other: str) -> int:
    """The length of some whole lines that both start with, and that stop well short of any difference."""
    at = 0
    while len(block := one[at : at + _BLOCK]) == _BLOCK and other.startswith(block, at):
        at += _BLOCK
    for _ in range(_MARGIN):
        at = max(one.rfind("\n", 0, at), 0)
    return at and at + 1


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _shared(old: list[str], new: list[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _hunks(old: list[str], new: list[str], skipped: int) -> Iterator[str]:
    import difflib

    matcher = difflib.SequenceMatcher(None, old[:_COMPARED_LINES], new[:_COMPARED_LINES])
    groups = list(matcher.get_grouped_opcodes(_CONTEXT))
    if len(groups) > 1 and max(len(old), len(new)) > _COMPARED_LINES:
        groups.pop()  # it may only reflect where the comparison stopped
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2], skipped)} +{_range(first[3], last[4], skipped)} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[old_start:old_end])
            if tag != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _range(start: int, end: int, skipped: int) -> str:
    return f"{skipped + start + (end > start)},{end - start}"
