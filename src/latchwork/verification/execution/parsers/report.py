"""A runner's report in terms that all runners share, and how one is filled from output or a file."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from latchwork.utils.text import clean, parse_json

MAX_MESSAGES = 10
MAX_NAMES = 500_000
MAX_LINE_LENGTH = 2_000
_MAX_MESSAGE_LENGTH = 8_000
_MAX_LINE_BYTES = 1_000_000
# What these runners put between the name of a file and that of a test in it.
_SEPARATORS = {"pytest": "::", "jest": " > ", "vitest": " > "}
# With these runners one name is one test, however often it is reported.
_RUNNERS_WITH_UNIQUE_NAMES = ("pytest", "unittest")


@dataclass
class Report:
    """What one runner said about one run. Its size is bounded, however much the runner says."""

    runner: str
    started: bool = False
    finished: bool = False  # The runner gave its closing report.
    ok: bool = True  # The runner has reported no failure.
    partial: bool = False  # Some tests may not have run, as a program died or the runner stopped early.
    problem: str = ""  # Why the report could not be read, if it could not.
    passed: int = 0
    outcomes: dict[str, str] = field(default_factory=dict)  # "passed", "failed" or "skipped", by name.
    messages: dict[str, str] = field(default_factory=dict)  # Only the first failures keep theirs.
    unloaded: set[str] = field(default_factory=set)  # The files and packages that failed as a whole.
    _titles: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, outcome: str, message: str | None = None) -> None:
        """Record a test's outcome. A failure is never replaced by a later outcome."""
        self.started = True
        if self.outcomes.get(name) != "failed" and len(self.outcomes) < MAX_NAMES:
            self.outcomes[name] = outcome
        if outcome != "failed":
            return
        self.ok = False
        names_only_a_file = self.runner in _SEPARATORS and _SEPARATORS[self.runner] not in name
        if names_only_a_file or "._FailedTest" in name:
            self.unloaded.add(name)
        if message:
            self.add_message(name, message)

    def add_message(self, name: str, text: str) -> None:
        """Append a line to the message of a failed test, if there is room."""
        message = self.messages.get(name, "")
        if len(message) < _MAX_MESSAGE_LENGTH and (message or len(self.messages) < MAX_MESSAGES):
            self.messages[name] = f"{message}{text}\n"

    def unique_name(self, title: str) -> str:
        """Return the title, with a number added if an earlier test had it too."""
        if len(self._titles) < MAX_NAMES:
            self._titles[title] += 1
        return title if self._titles[title] < 2 else f"{title} #{self._titles[title]}"

    def close(self, *, ok: bool, passed: int = 0) -> None:
        """Record a closing report. A runner may give several, such as one for each package."""
        self.started = self.finished = True
        self.ok = self.ok and ok
        self.passed += passed


class OutputParser(ABC):
    """Fills a report from one runner's output, a line at a time."""

    runner: ClassVar[str]
    trigger_strings: ClassVar[tuple[str, ...]]  # Parsing starts at the first line that has one of these.

    def __init__(self) -> None:
        self.report = Report(self.runner)

    def feed(self, text: str) -> None:
        """Parse some whole lines."""
        for line in text.split("\n"):
            self.parse_line(line[:MAX_LINE_LENGTH].rstrip())

    @abstractmethod
    def parse_line(self, line: str) -> None:
        """Add what the line says to the report."""

    def finish(self) -> Report:
        """Return the report, once the output has ended."""
        return self.report


def count_of(word: str, summary: str) -> int:
    """Return the number before `word` in a line such as "1 failed, 2 passed"."""
    match = re.search(rf"\b(\d{{1,9}}) {word}", summary)
    return int(match[1]) if match else 0


def read_reports(folder: Path, root: Path) -> list[Report]:
    """Return the reports that the plugins wrote to `folder`. `root` is the workspace."""
    paths = [path for path in sorted(folder.glob("*.jsonl")) if path.is_file()]
    reports = [_read_report(path, root.resolve()) for path in paths]
    return [report for report in reports if report.started]


def _read_report(path: Path, root: Path) -> Report:
    report = Report(runner="")  # The file's first record names the runner.
    for record in _read_records(path):
        if "start" in record:
            report.runner = str(record["start"])
            report.started = True
        elif "end" in record:
            report.close(ok=record["end"] is True)
            report.partial = record.get("stopped") is True and not report.ok
        elif record.get("outcome") in ("passed", "failed", "skipped"):
            _add_test(report, record, root)
    report.passed = list(report.outcomes.values()).count("passed")
    return report


def _read_records(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(OSError), path.open("rb") as file:
        while line := file.readline(_MAX_LINE_BYTES):
            try:
                record = parse_json(line)
            except ValueError:
                continue  # A runner that is killed leaves half a line.
            if isinstance(record, dict):
                yield record


def _add_test(report: Report, record: dict[str, Any], root: Path) -> None:
    name = _test_name(record, report.runner, root)
    is_whole_file = not record.get("name")
    if not is_whole_file and report.runner not in _RUNNERS_WITH_UNIQUE_NAMES:
        name = report.unique_name(name)
    report.add(name, record["outcome"], str(record.get("message", "")))
    if is_whole_file and record["outcome"] == "failed":
        report.unloaded.add(name)


def _test_name(record: dict[str, Any], runner: str, root: Path) -> str:
    """Return the test's name, with its file relative to the workspace wherever the runner was started."""
    parts = []
    if record.get("file"):
        parts.append(os.path.relpath(root / str(record["file"]).replace("\0", ""), root))
    if record.get("name"):
        parts.append(str(record["name"]))
    return clean(_SEPARATORS.get(runner, " > ").join(parts))
