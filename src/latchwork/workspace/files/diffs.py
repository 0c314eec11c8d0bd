"""Make a short unified diff of one change, for the person watching."""

from collections.abc import Iterator

from latchwork.utils.format import truncate

_CONTEXT = 2
_COMPARED_LINES = 300  # difflib is quadratic at best, so it sees only the start of a change.
_SHOWN_LINES = 120
_SHOWN_WIDTH = 300
_BLOCK = 65536
_MARGIN = 8  # This is more lines than any context.


def unified_diff(name: str, before: str, after: str) -> str:
    """Return the diff between two texts, cut to a readable length. It is empty if their lines are equal."""
    # A list of lines takes several times the memory of their text, so what is far off is dropped first.
    start = _far_from_change(before, after)
    lines_above = before.count("\n", 0, start)
    before, after = before[start:], after[start:]
    end = max(_far_from_change(before[::-1], after[::-1]) - 1, 0)  # The last line keeps its newline.
    old, new = _lines(before[: len(before) - end]), _lines(after[: len(after) - end])
    if old == new:
        return ""
    skipped = max(_common_start(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    tail = max(_common_start(old[:_CONTEXT:-1], new[:_CONTEXT:-1]) - _CONTEXT, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    body = list(_hunks(old, new, lines_above + skipped))
    shown = [truncate(line, _SHOWN_WIDTH) for line in body[:_SHOWN_LINES]]
    if len(body) > _SHOWN_LINES or max(len(old), len(new)) > _COMPARED_LINES:
        shown.append("\\ The rest of the change is not shown")
    return "\n".join([f"--- a/{name}", f"+++ b/{name}", *shown, ""])


def _far_from_change(one: str, other: str) -> int:
    """Return the length of some whole lines that both start with, well short of any difference."""
    at = 0
    while len(block := one[at : at + _BLOCK]) == _BLOCK and other.startswith(block, at):
        at += _BLOCK
    for _ in range(_MARGIN):
        at = max(one.rfind("\n", 0, at), 0)
    return at + 1 if at else 0


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _common_start(old: list[str], new: list[str]) -> int:
    for index, (old_line, new_line) in enumerate(zip(old, new, strict=False)):
        if old_line != new_line:
            return index
    return min(len(old), len(new))


def _hunks(old: list[str], new: list[str], skipped: int) -> Iterator[str]:
    import difflib

    matcher = difflib.SequenceMatcher(None, old[:_COMPARED_LINES], new[:_COMPARED_LINES])
    groups = list(matcher.get_grouped_opcodes(_CONTEXT))
    if len(groups) > 1 and max(len(old), len(new)) > _COMPARED_LINES:
        groups.pop()  # It may only reflect where the comparison stopped.
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_range(first[1], last[2], skipped)} +{_range(first[3], last[4], skipped)} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                yield from (" " + line for line in old[old_start:old_end])
            else:
                yield from ("-" + line for line in old[old_start:old_end])
                yield from ("+" + line for line in new[new_start:new_end])


def _range(start: int, end: int, skipped: int) -> str:
    # Lines count from one, but an empty range names the line before it.
    first = start + 1 if end > start else start
    return f"{skipped + first},{end - start}"
