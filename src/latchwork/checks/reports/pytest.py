"""pytest's terminal output, for runs that our plugin did not reach."""

import re

from latchwork.checks.reports.report import Reader, count

_NAMED = re.compile(r"(?:FAILED|ERROR) (\S[^\[]*?(?:\[.*?\])?)(?: - (.*))?")
_SUMMARY = re.compile(r"=* ?((?:\d+ [a-z ]+,? )+|no tests ran )in [\d.]+s( \([\d:]+\))? ?=*")
_OUTCOMES = ("passed", "failed", "skipped", "deselected", "error", "no tests ran")


class PytestReader(Reader):
    runner = "pytest"
    wakes_on = ("test session starts", "short test summary", "ed in ", " error", " warning", "no tests ran")
    _in_summary = False

    def read(self, line: str) -> None:
        if "= test session starts =" in line:
            self.report.seen, self.report.finished = True, False
        elif "= short test summary info =" in line:
            self._in_summary = True
        elif self._in_summary and (named := _NAMED.fullmatch(line)):
            self.report.add(named[1], "failed")
        elif _SUMMARY.fullmatch(line) and any(word in line for word in _OUTCOMES):
            self._in_summary = False
            failed = count("failed", line) + count("error", line)
            self.report.close(ok=not failed, passed=count("passed", line))
