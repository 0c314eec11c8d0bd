"""Small helpers for the sentences that people and the model read."""

import json
from collections.abc import Sequence
from decimal import Decimal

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
