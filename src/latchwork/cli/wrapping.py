"""Fit a line to a terminal's width without breaking it in the middle of a word."""

import re

from rich.cells import cell_len, chop_cells

# Spaces at a line's end are stripped before these are used, or the search takes quadratic time.
_WORD = re.compile(r"( *)([^ ]+)")
# All from the first quote to the last is one word, so that no space is added to an argument.
_SHELL_WORD = re.compile(r"( *)([^ ']*'.*'[^ ]*|[^ ]+)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_GUTTER = re.compile(r" *│ ")
_BEFORE_LAST_COLUMN = re.compile(r".*\S {2,}(?=\S)")


def wrap(line: str, width: int, hang: str = "  ") -> str:
    """Break the line into rows. Each further row repeats a gutter, or is indented like a table's last column.

    Without either, it is indented by `hang` more than the first.
    """
    line = line.expandtabs()
    if _width(line) <= width:
        return line
    gutter = _GUTTER.match(line)
    lead = gutter[0] if gutter else ""
    columns = _BEFORE_LAST_COLUMN.match(line[: width * 2 // 3])
    if gutter:
        indent = lead
    elif columns:
        indent = " " * _width(columns[0])
    else:
        indent = " " * min(len(line) - len(line.lstrip(" ")), width // 2) + hang
    rows: list[str] = []
    row = lead
    for space, word in _WORD.findall(line.rstrip(" "), len(lead)):
        if row != lead and _width(row + space + word) > width:
            rows.append(row)
            row, space = indent if gutter or _width(indent + word) <= width else hang, ""
        if gutter and _width(row + space + word) > width:
            # The terminal would put the rest of a long word where the gutter belongs.
            *whole, word = chop_cells(space + word, max(width - len(lead), 2))
            rows += [lead + piece for piece in whole]
            space = ""
        row += space + word
    return "\n".join([*rows, row])


def pad(line: str, width: int) -> str:
    """Add spaces so that the terminal's own wrapping falls between words. The line can still be pasted."""
    pieces, column = [], 0
    for space, word in _SHELL_WORD.findall(line.rstrip(" ")):
        if column + len(space) + _width(word) > width >= _width(word) and column:
            space = " " * (width - column or 1)
        pieces.append(space + word)
        column = (column + _width(pieces[-1]) - 1) % width + 1
    return "".join(pieces)


def _width(text: str) -> int:
    return cell_len(_COLOUR.sub("", text))
