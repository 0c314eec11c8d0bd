"""vitest's terminal output, for runs that our reporter did not reach."""

import re

from latchwork.checks.reports.report import Reader, count

_FAILURE = re.compile(r" FAIL  (.+?)(?: \[ .* \])?")
_TOTAL = re.compile(r" +(Test Files|Tests|Errors)  (\d+ [a-z].*|no tests)")


class VitestReader(Reader):
    runner = "vitest"
    wakes_on = ("⎯ Failed ", " Test Files  ")

    def read(self, line: str) -> None:
        if failure := _FAILURE.fullmatch(line):
            self.report.add(failure[1], "failed")
        elif total := _TOTAL.fullmatch(line):
            ok = not count("failed", line) and not count("error", line)
            self.report.close(ok=ok, passed=count("passed", line) if total[1] == "Tests" else 0)
