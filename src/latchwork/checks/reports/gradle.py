"""Gradle's console output, which names failures but counts tests only when some fail."""

import re

from latchwork.checks.reports.report import Reader, Report

_TASK = re.compile(r"> Task \S*:(?:test|(?!compile|process)\w+Test)(?: (\S+))?")
_FAILURE = re.compile(r"(\w\S* > .+) FAILED")
_TOTALS = re.compile(r"(\d{1,9}) tests? completed, (\d{1,9}) failed(?:, (\d{1,9}) skipped)?")


class GradleReader(Reader):
    runner = "gradle"
    wakes_on = ("> Task :", " FAILED", " completed, ")
    _ran = False
    _idle = False

    def read(self, line: str) -> None:
        if task := _TASK.fullmatch(line):
            idle = task[1] in ("NO-SOURCE", "SKIPPED")
            self._idle, self._ran = self._idle or idle, self._ran or not idle
        elif failure := _FAILURE.fullmatch(line):
            self.report.add(failure[1], "failed")
        elif totals := _TOTALS.fullmatch(line):
            ran, failed, skipped = map(int, totals.groups("0"))
            self.report.close(ok=not failed, passed=max(0, ran - failed - skipped))

    def finish(self) -> Report:
        if self._idle and not self._ran:
            self.report.close(ok=True)
        return self.report
