"""Print lines, tables and JSON.

Untrusted text is sanitized, so that it cannot control the terminal, imitate our own lines, or give
commands to a CI runner.
"""

import json
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from latchwork.cli.process import OutputStream
from latchwork.utils.text import printable

GUTTER = "│ "
# Azure, GitHub and TeamCity act on these anywhere in a line.
_RUNNER_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
# GitHub runs a line that starts with two colons, and scripts look for the others.
_MEANINGFUL_LINE = re.compile(r"^(?=[^\S\n]*(?:::|AGENT_RESULT|AGENT_BATCH|error\[AGENT_))", re.MULTILINE)

OutputFormat = Literal["text", "json", "jsonl"]


class OutputOptions(NamedTuple):
    """The choices made by --json, --jsonl, --quiet and --verbose."""

    format: OutputFormat = "text"
    quiet: bool = False
    verbose: bool = False


def print_line(stream: OutputStream, text: str) -> None:
    """Print the text, sanitized, as one line."""
    stream.write_line(one_line(text))


def print_command(stream: OutputStream, text: str) -> None:
    """Print a line that ends in a command to paste."""
    stream.write_line(one_line(text), is_command=True)


def print_note(stream: OutputStream, text: str) -> None:
    print_line(stream, f"note: {text}")


def print_table(stream: OutputStream, rows: Sequence[Sequence[str]], max_width: int | None = None) -> None:
    for line in table_lines(rows, max_width):
        stream.write_line(line)


def table_lines(rows: Sequence[Sequence[str]], max_width: int | None = None) -> list[str]:
    """Return the rows in columns. A cell longer than `max_width` overflows instead of widening its column."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = []
    for column in zip(*cells, strict=True):
        lengths = [len(cell) for cell in column if max_width is None or len(cell) <= max_width]
        widths.append(max(lengths, default=0))
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_json(
    stream: OutputStream, value: object, *, indent: int | None = None, ensure_ascii: bool = False
) -> None:
    stream.write(sanitize_json(json.dumps(value, indent=indent, ensure_ascii=ensure_ascii)) + "\n")


def sanitize(text: str) -> str:
    """Return the text without control sequences, and with CI runners' inline commands broken up."""
    return _RUNNER_COMMAND.sub("# #", printable(text))


def one_line(text: str) -> str:
    """Return the text sanitized, with spaces in place of its line breaks."""
    return " ".join(sanitize(text).splitlines())


def indent_untrusted(text: str) -> str:
    """Return the text sanitized, with a gutter before each line."""
    return "\n".join(f"  {GUTTER}{line}".rstrip() for line in sanitize(text).split("\n"))


def sanitize_for_ci(text: str) -> str:
    """Return the text sanitized, with a gutter before only those lines that a program would act on."""
    return _MEANINGFUL_LINE.sub(GUTTER, sanitize(text))


def sanitize_json(document: str) -> str:
    """Return the same JSON value, with its control characters and CI runners' commands escaped."""
    document = _RUNNER_COMMAND.sub(r"#\\u0023", document)
    return re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", document)
