"""What one runner said, in terms that all runners share."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

MAX_MESSAGES = 10
MAX_NAMES = 500_000
_MAX_MESSAGE = 8_000
_SEPARATORS = {"pytest": "::", "jest": " > ", "vitest": " > "}  # between a file and a test in it


@dataclass
class Report:
    runner: str
    seen: bool = False  # the runner did start
    finished: bool = False  # and gave its closing report
    ok: bool = True  # which called the run a success
    crashed: bool = False  # a test program died, though the runner carried on
    passed: int = 0
    outcomes: dict[str, str] = field(default_factory=dict)  # by name: passed, failed or skipped
    messages: dict[str, str] = field(default_factory=dict)  # of the first failures
    unloaded: set[str] = field(default_factory=set)  # files and packages that failed as a whole
    _titles: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, outcome: str, message: str = "") -> None:
        """Record a test. Whatever else is said of it, a failure stands."""
        self.seen = True
        self.ok = self.ok and outcome != "failed"
        if self.outcomes.get(name) != "failed" and len(self.outcomes) < MAX_NAMES:
            self.outcomes[name] = outcome
        if outcome == "failed" and ("._FailedTest" in name or _SEPARATORS.get(self.runner, "") not in name):
            self.unloaded.add(name)
        if outcome == "failed" and message:
            self.explain(name, message)

    def explain(self, name: str, text: str) -> None:
        message = self.messages.get(name, "")
        if len(message) < _MAX_MESSAGE and (message or len(self.messages) < MAX_MESSAGES):
            self.messages[name] = f"{message}{text}\n"

    def unique(self, title: str) -> str:
        """Number the second and later tests of one title."""
        if len(self._titles) < MAX_NAMES:
            self._titles[title] += 1
        return title if self._titles[title] < 2 else f"{title} #{self._titles[title]}"

    def close(self, *, ok: bool, passed: int = 0) -> None:
        self.seen = self.finished = True
        self.ok = self.ok and ok
        self.passed += passed


class Reader:
    """Fills a report from a runner's output, a line at a time."""

    runner: ClassVar[str]
    wakes_on: ClassVar[tuple[str, ...]]  # output is not worth reading before one of these is in it

    def __init__(self) -> None:
        self.report = Report(self.runner)

    def read(self, line: str) -> None:
        raise NotImplementedError

    def finish(self) -> Report:
        return self.report


def count(word: str, summary: str) -> int:
    """The number before `word` in a line such as "1 failed, 2 passed"."""
    found = re.search(rf"\b(\d{{1,9}}) {word}", summary)
    return int(found[1]) if found else 0
