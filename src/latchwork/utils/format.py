"""Format numbers, lists and long text for people and for the model."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

MAX_LAST_LINES = 20
_MAX_LINE_WIDTH = 240


def pluralize(number: int, noun: str) -> str:
    """Return a count with its noun, such as `1 file` or `1,200 files`."""
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"


def join_limited(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names with commas, and count the rest."""
    shown = ", ".join(names[:most])
    if len(names) <= most:
        return shown
    return f"{shown} and {len(names) - most:,} more"


def truncate(text: str, width: int) -> str:
    """Cut the text to `width` characters, the last of which is an ellipsis if anything is lost."""
    return text if len(text) <= width else text[: width - 1] + "…"


def truncate_line(text: str, width: int) -> str:
    """Collapse the text to one line, and cut that to `width` characters."""
    return truncate(" ".join(text[: width * 4].split()), width)


def truncate_middle(text: str, characters: int) -> str:
    """Keep this many characters from the start and the end of the text, and mark the gap."""
    if len(text) <= characters:
        return text
    head = characters // 2
    tail = characters - head
    return f"{text[:head]}\n[…]\n{text[len(text) - tail :]}"


def last_lines(output: str) -> str:
    """Return the end of a command's output, without blank lines, short enough to go with an error."""
    lines = [line.rstrip() for line in output.split("\n") if line.strip()]
    return "\n".join(truncate(line, _MAX_LINE_WIDTH) for line in lines[-MAX_LAST_LINES:])


def truncate_bytes(text: str, size: int) -> str:
    """Return the longest start of the text that takes at most `size` bytes in UTF-8."""
    return text[:size].encode()[:size].decode(errors="ignore")


def format_usd(amount: Decimal) -> str:
    """Format an exact amount of dollars, with at least two decimals."""
    whole, _, fraction = f"{amount.normalize():f}".partition(".")
    return f"${whole}.{fraction.ljust(2, '0')}"


def format_cost(cost: float) -> str:
    """Format a cost to the cent, or finer where that would make a real cost look like none."""
    if cost == 0 or cost >= 0.1:
        return f"{cost:.2f}"
    return f"{max(cost, 1e-6):.6f}".rstrip("0").ljust(4, "0")


def format_timestamp(time: float) -> str:
    """Format a Unix time to the minute, in UTC."""
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def format_elapsed(seconds: float) -> str:
    """Format a duration as `4.2s`, `3m05s` or `1h20m`."""
    # An imported journal may hold an infinite or absurd duration, which cannot be split up.
    if not 60 <= seconds < 2**35:
        return f"{seconds:.1f}s"
    minutes, second = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{second:02}s"
    return f"{minutes // 60}h{minutes % 60:02}m"
