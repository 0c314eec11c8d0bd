"""Small helpers for the sentences that people and the model read."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

CHECK_NAMES = {
    "model": "tests",
    "verdict": "check",
    "baseline": "check before the work",
    "originals": "check with the original tests",
}
_SUBJECTS = ("command", "pattern", "glob", "path", "url", "status", "action", "id")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def shortened(text: str, width: int) -> str:
    """On one line."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def dollars(amount: Decimal) -> str:
    """Exact, with at least the cents."""
    whole, _, fraction = f"{amount.normalize():f}".partition(".")
    return f"${whole}.{fraction.ljust(2, '0')}"


def ends_of(text: str, characters: int) -> str:
    """The start and the end, if the whole is longer than that."""
    if len(text) <= characters:
        return text
    head = characters // 2
    return f"{text[:head]}\n[…]\n{text[len(text) - (characters - head) :]}"


def subject_of(arguments: str) -> str:
    """What a tool call is about, from its JSON arguments."""
    try:
        given = json.loads(arguments)
        return shortened(" ".join(str(given[key]) for key in _SUBJECTS if given.get(key)), 160)
    except (ValueError, AttributeError, RecursionError):
        return ""


def format_cost(cost: float) -> str:
    """In cents, or finer where that would make a real cost look like none."""
    return f"{cost:.2f}" if cost >= 0.1 or not cost else f"{max(cost, 1e-6):.6f}".rstrip("0").ljust(4, "0")


def when(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def elapsed(seconds: float) -> str:
    if not 60 <= seconds < 2**35:
        return f"{seconds:.1f}s"
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes}m{second:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def clipped(line: str, width: int) -> str:
    return line[:width] + "..." * (len(line) > width)
