"""unittest's terminal output, for runs that our hook did not reach, such as Django's."""

import re

from latchwork.checks.reports.report import Reader

_NAMED = re.compile(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([\w.]+)\)")
_RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.]+s")
_VERDICT = re.compile(r"(OK|FAILED|NO TESTS RAN)( \(.*\))?")
_RULE = "=" * 70


class UnittestReader(Reader):
    runner = "unittest"
    wakes_on = (_RULE, "Ran ")
    _previous = ""
    _failing = ""
    _ran: int | None = None

    def read(self, line: str) -> None:
        if self._previous == _RULE and (named := _NAMED.match(line)):
            self._failing = _test_id(named[1], named[2])
            self.report.add(self._failing, "failed")
        elif ran := _RAN.fullmatch(line):
            self._ran, self._failing = int(ran[1]), ""
        elif self._ran is not None and _VERDICT.fullmatch(line):
            others = sum(map(int, re.findall(r"=(\d{1,9})", line)))
            self.report.close(ok=not line.startswith("FAILED"), passed=max(0, self._ran - others))
            self._ran = None
        elif self._failing and line.strip("=-"):
            self.report.explain(self._failing, line)
        self._previous = line


def _test_id(method: str, place: str) -> str:
    if method.startswith(("setUp", "tearDown")):
        return f"{method} ({place})"
    return place if place.endswith(f".{method}") else f"{place}.{method}"  # the latter before Python 3.11
