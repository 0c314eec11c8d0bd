"""Find the one place that an edit means, when the model's copy of it is slightly off."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from latchwork.utils.format import truncate
from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.outline import indentation

# Each character maps to exactly one, so that offsets stay valid.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00a0\u202f", " ")
)
_MAX_PLACES = 100_000
_SHOWN_PLACES = 8
_SHOWN_LINES = 12
_SHOWN_WIDTH = 200

_Span = tuple[int, int]


class NothingNearError(FileError):
    """No line of the file is like `old`."""


class Splice(NamedTuple):
    """The replacement of the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


class PlannedEdit(NamedTuple):
    splices: list[Splice]
    ignoring: str | None  # This names what differed from `old`, and is None for an exact match.


def plan_edit(text: str, old: str, new: str, everywhere: bool) -> PlannedEdit:
    """Return the splices that replace `old` with `new`. All texts have LF, and `old` is not empty."""
    for ignoring, spans in _attempts(text, old, everywhere):
        if not spans:
            continue
        if len(spans) > 1 and not everywhere:
            raise FileError(_ambiguous(text, spans, ignoring))
        if ignoring is None:
            splices = [Splice(start, end, new) for start, end in spans]
        else:
            splices = [Splice(start, end, _adapted(text, start, end, old, new)) for start, end in spans]
        return PlannedEdit(splices, ignoring)
    raise _not_found(text, old, new)


def line_number(text: str, offset: int) -> int:
    """Return the line, counted from one, that an offset is on."""
    return text.count("\n", 0, offset) + 1


def plain_punctuation(text: str) -> str:
    """Return the text with curly quotes, dashes and no-break spaces in their ASCII forms."""
    return text.translate(_PLAIN)


def describe_miss(text: str, old: str) -> str:
    """Return a sentence that shows the lines nearest to `old`, or nothing if no line is like it."""
    lines, wanted = text.split("\n"), [line.strip() for line in old.strip().split("\n")]
    first = _nearest(lines, wanted)
    return "" if first is None else f" Nearest, {_excerpt(lines, first - 1, len(wanted) + 2)}"


def _attempts(text: str, old: str, everywhere: bool) -> Iterator[tuple[str | None, list[_Span]]]:
    """Yield what each way of matching ignores and the spans that it finds, the strictest first."""

    def anywhere(haystack: str, needle: str) -> list[_Span]:
        return [(at, at + len(needle)) for at in _find(haystack, needle, len(needle), everywhere)]

    yield None, anywhere(text, old)
    if not old.strip():
        return
    yield "trailing space", _whole_lines(text, old, str.rstrip, everywhere)
    yield "indentation", _whole_lines(text, old, str.strip, everywhere)
    if not (text.isascii() and old.isascii()):
        text, old = plain_punctuation(text), plain_punctuation(old)
        yield "quotes and dashes", anywhere(text, old) or _whole_lines(text, old, str.strip, everywhere)


def _find(text: str, needle: str, step: int, everywhere: bool) -> list[int]:
    found = []
    at = text.find(needle)
    while at >= 0:
        found.append(at)
        if len(found) > _MAX_PLACES:
            raise FileError(f"`old` fits over {_MAX_PLACES:,} places. Make it longer, or use run_command.")
        at = text.find(needle, at + step)
    # A second place that overlaps the first is just as ambiguous.
    if len(found) == 1 and not everywhere and (at := text.find(needle, found[0] + 1)) >= 0:
        found.append(at)
    return found


def _whole_lines(text: str, old: str, trim: Callable[[str], str], everywhere: bool) -> list[_Span]:
    """Return the spans of whole lines that equal those of `old` once each line is trimmed."""
    lines, wanted = text.split("\n"), old.removesuffix("\n").split("\n")
    trimmed = "\n".join(["", *map(trim, lines), ""])
    needle = "\n".join(["", *map(trim, wanted), ""])
    offsets = _find(trimmed, needle, len(needle) - 1, everywhere)
    if not offsets:
        return []
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    spans = []
    line = 0
    for previous, offset in pairwise([0, *offsets]):
        line += trimmed.count("\n", previous, offset)
        end = starts[line + len(wanted)]
        if not old.endswith("\n"):
            end -= 1
        spans.append((starts[line], min(end, len(text))))
    return spans


def _adapted(text: str, start: int, end: int, old: str, new: str) -> str:
    """Return `new` in the file's indentation. Lines that it repeats from `old` stay as the file has them."""
    found = text[start:end]
    if found.count("\n") < old.count("\n"):  # The file ends before the final newline of `old`.
        new = new.removesuffix("\n")
    pairs = list(zip(old.removesuffix("\n").split("\n"), found.split("\n"), strict=False))
    kept: defaultdict[str, deque[str]] = defaultdict(deque)
    levels: dict[str, str] = {}
    for sent, actual in pairs:
        kept[sent].append(actual)
        if sent.strip() and levels.setdefault(indentation(sent), indentation(actual)) != indentation(actual):
            place = _excerpt(text.split("\n"), line_number(text, start) - 1, len(pairs))
            raise FileError(f"`old` is nested differently from the file. Copy it exactly from {place}")
    lines = new.split("\n")
    reindent = _reindenter(levels, lines)
    adapted = [kept[line].popleft() if kept[line] else reindent(line) for line in lines]
    if not lines[-1]:
        adapted[-1] = ""  # What follows a final newline is not a line, so it gets no indentation.
    return "\n".join(adapted)


def _reindenter(levels: dict[str, str], new_lines: list[str]) -> Callable[[str], str]:
    """Return a function that gives a line of `new` the file's indentation.

    `levels` maps each indentation in `old` to the file's. Other depths are scaled from those.
    """
    if all(sent == actual for sent, actual in levels.items()):
        return lambda line: line
    low, high = min(levels, key=len), max(levels, key=len)
    deeper = [indentation(line) for line in new_lines if line.strip() and len(indentation(line)) > len(low)]
    unit = (levels[high] or high)[:1]
    if len(high) > len(low):
        scale = (len(levels[high]) - len(levels[low])) / (len(high) - len(low))
    elif low and levels[low] and low[0] != unit:
        scale = len(levels[low]) / len(low)
    elif deeper and deeper[0][0] != unit:
        scale = 1 / (min(map(len, deeper)) - len(low)) if unit == "\t" else 4
    else:
        scale = 1

    def reindent(line: str) -> str:
        if not line.strip():
            return line
        indent = indentation(line)
        width = len(levels[low]) + round((len(indent) - len(low)) * scale)
        return levels.get(indent, unit * width) + line[len(indent) :]

    return reindent


def _ambiguous(text: str, spans: list[_Span], ignoring: str | None) -> str:
    places = ", ".join(str(line_number(text, start)) for start, _ in spans[:_SHOWN_PLACES])
    if len(spans) > _SHOWN_PLACES:
        places += ", ..."
    how = f" ignoring {ignoring}" if ignoring else ""
    return f"`old` fits {len(spans)} places{how} (lines {places}). Add nearby lines to it, or set `all`."


def _not_found(text: str, old: str, new: str) -> FileError:
    message = "`old` not found."
    if len(new.strip()) > 10 and new not in old and (at := text.find(new)) >= 0:
        message += f" `new` is already at line {line_number(text, at)}."
    nearest = describe_miss(text, old)
    return FileError(message + nearest) if nearest else NothingNearError(message)


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """Return the index of the line at which the wanted lines most likely start."""
    # Each line that they share with the file votes for a start, and longer lines count more.
    positions = {line: index for index, line in enumerate(wanted) if len(line) > 3}
    votes: Counter[int] = Counter()
    for index, line in enumerate(map(str.strip, lines)):
        if line in positions:
            votes[index - positions[line]] += len(line)
    if votes:
        return votes.most_common(1)[0][0]
    # No line is shared, so look for the one that has most pieces of the longest wanted line.
    longest = max(wanted, key=len)
    probe = longest[:_SHOWN_WIDTH]
    pieces = {probe[at : at + 4] for at in range(0, len(probe) - 3, max(1, len(probe) // 12))}
    scores = Counter(index for piece in pieces for index, line in enumerate(lines) if piece in line)
    best = min(scores, key=lambda index: (-scores[index], index), default=None)
    if best is None or scores[best] * 4 < len(pieces):
        return None
    return best - wanted.index(longest)


def _excerpt(lines: list[str], first: int, count: int) -> str:
    first = max(first, 0)
    shown = lines[first : first + min(count, _SHOWN_LINES)]
    body = "\n".join(truncate(line, _SHOWN_WIDTH) for line in shown)
    return f"line {first + 1} on:\n{body}"
