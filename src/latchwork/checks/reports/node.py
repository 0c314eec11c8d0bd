"""The TAP and spec output of `node --test`, for runs that our reporter did not reach."""

import re

from latchwork.checks.reports.report import Reader

_TAP_FAILURE = re.compile(r" *not ok \d+ - (.*)")
_SPEC_FAILURE = re.compile(r"✖ (.*) \([\d.]+ms\)")
_TOTAL = re.compile(r"(?:#|\u2139) (pass|fail|cancelled) (\d{1,9})")


class NodeReader(Reader):
    runner = "node"
    wakes_on = ("not ok ", "# pass ", "\u2139 pass ")
    _passed = 0
    _in_failures = False

    def read(self, line: str) -> None:
        if line == "✖ failing tests:":
            self._in_failures = True
        elif failure := (_SPEC_FAILURE if self._in_failures else _TAP_FAILURE).fullmatch(line):
            if "# TODO" not in line:
                self.report.add(self.report.unique(failure[1]), "failed")
        elif total := _TOTAL.fullmatch(line):
            if total[1] == "pass":
                self._passed = int(total[2])
            else:
                self.report.close(ok=total[2] == "0", passed=self._passed)
                self._passed = 0
