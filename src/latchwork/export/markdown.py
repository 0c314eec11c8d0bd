"""report.md. Other people's text goes only in code spans and fences, where nothing is markup."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from latchwork.export import facts
from latchwork.export.record import Record
from latchwork.export.timeline import Moment, moments
from latchwork.text import printable
from latchwork.wording import ends_of, shortened

# It is meant for a job summary or a pull request, which take only so much.
_MOST_CHARACTERS = 20_000
_ROWS_AT_EACH_END = 150


def markdown_report(record: Record) -> Iterator[str]:
    yield f"# Session {span(record.outcome.session)}: {record.result.status}\n\n"
    yield f"{span(facts.setting(record))}\n\n"
    figures = facts.figures(record)
    yield _heading_rows(list(figures)) + _row(figures.values())
    for title, text in facts.sections(record):
        yield f"\n## {title}\n\n{fenced(text)}"
    if record.shown_patch:
        yield f"\n## Changes\n\n{fenced(chr(10).join(record.source.changed_files))}"
        yield f"\n{fenced(record.shown_patch, 'diff')}"
    yield "\n## Timeline\n\n"
    yield from _ends(map(_line, moments(record)), "- {:,} more are in report.html\n")
    if charges := record.outcome.accounts.charges.values():
        yield f"\n## Requests\n\n{_heading_rows(list(facts.CHARGE_COLUMNS))}"
        yield from _ends((_row(facts.charge_row(each)) for each in charges), "| {:,} more in ledger.json |\n")


def span(text: str) -> str:
    line = printable(shortened(text, 200)).replace("\n", " ").strip()
    ticks = "`" * (_longest_run(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}" if line else ""


def fenced(text: str, language: str = "text") -> str:
    text = printable(ends_of(text, _MOST_CHARACTERS)).strip("\n")
    fence = "`" * max(3, _longest_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}\n"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _line(moment: Moment) -> str:
    parts = [
        moment.clock,
        f"({span(moment.agent)})" if moment.agent else "",
        f"**{moment.title}**" if moment.tone in ("turn", "good", "bad") else moment.title,
        "" if moment.tokens is None else f"({moment.tokens:,} tokens)",
        span(moment.subject),
        span(moment.text),
    ]
    return f"- {' '.join(filter(None, parts))}\n"


def _ends(lines: Iterator[str], gap: str) -> Iterator[str]:
    yield from islice(lines, _ROWS_AT_EACH_END)
    last = deque(enumerate(lines), _ROWS_AT_EACH_END)
    if last and (left_out := last[0][0]):
        yield gap.format(left_out)
    yield from (line for _, line in last)


def _heading_rows(names: list[str]) -> str:
    return _row(names) + _row(["---"] * len(names))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n".replace("$", r"\$")  # a pair of them would be mathematics
