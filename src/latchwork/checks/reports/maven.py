"""The totals that Maven's Surefire prints, and the failures listed above them."""

import re

from latchwork.checks.reports.report import Reader

_TOTALS = re.compile(
    r"(?:\[\w+\] )?Tests run: (\d{1,9}), Failures: (\d{1,9}), Errors: (\d{1,9}), Skipped: (\d{1,9})"
    r"(?:, Flakes: \d+)?"
)
_FAILURE = re.compile(r"\[ERROR\] {3}([\w$]+[.>][\w$.>]+)(.*)")


class MavenReader(Reader):
    runner = "maven"
    wakes_on = ("Tests run: ", "No tests to run", "Tests are skipped")

    def read(self, line: str) -> None:
        if totals := _TOTALS.fullmatch(line):
            ran, failures, errors, skipped = map(int, totals.groups())
            self.report.close(ok=not failures + errors, passed=max(0, ran - failures - errors - skipped))
        elif failure := _FAILURE.fullmatch(line):
            self.report.add(failure[1], "failed", failure[1] + failure[2])
        elif line in ("[INFO] No tests to run.", "[INFO] Tests are skipped."):
            self.report.close(ok=True)
