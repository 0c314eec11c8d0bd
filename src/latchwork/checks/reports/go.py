"""The output of `go test`: plain, verbose or wrapped in JSON."""

import json
import re
from collections import defaultdict, deque

from latchwork.checks.reports.report import MAX_NAMES, Reader, Report

_SWITCH = re.compile(r"=== (?:RUN|CONT|NAME|PAUSE) *(\S*)")
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")
_OUTCOMES = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_KEPT_LINES = 25
_KEPT_TESTS = 200


class _Package:
    """A package's tests, held until its last line gives its name."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        self.printed: dict[str, deque[str]] = {}
        self.current = ""
        self.concluded = False  # its test program lived to print a verdict

    def note(self, line: str) -> None:
        if self.current in self.printed or len(self.printed) < _KEPT_TESTS:
            lines = self.printed.setdefault(self.current, deque(maxlen=_KEPT_LINES))
            # The last lines say why a test failed, but the first lines say why it panicked.
            if line.startswith("panic: "):
                lines.clear()
            if len(lines) < _KEPT_LINES or not lines[0].startswith("panic: "):
                lines.append(line)

    def record(self, test: str, outcome: str) -> None:
        if self.outcomes.get(test) != "failed" and len(self.outcomes) < MAX_NAMES:
            self.outcomes[test] = outcome
        self.current = test if outcome == "failed" else ""
        if outcome != "failed":
            self.printed.pop(test, None)


class GoReader(Reader):
    runner = "go"
    wakes_on = ("=== RUN", "--- FAIL", "ok  \t", "FAIL\t", "?   \t", '"Action":')

    def __init__(self, verbose: bool = False) -> None:
        super().__init__()
        self._verbose = verbose  # if so, a package that names no test ran none
        self._packages: defaultdict[str, _Package] = defaultdict(_Package)  # JSON interleaves them

    def read(self, line: str) -> None:
        key, line = _unwrap(line) if line.startswith('{"') else ("", line)
        package = self._packages[key]
        if switch := _SWITCH.match(line):
            package.current = switch[1]
        elif result := _RESULT.search(line):
            package.record(result[2], _OUTCOMES[result[1]])
        elif summary := _PACKAGE.fullmatch(line):
            self._close(self._packages.pop(key), summary[1].strip(), summary[2], summary[3])
        elif line in ("PASS", "FAIL"):
            package.concluded = True
        elif line:
            package.note(line)

    def _close(self, package: _Package, status: str, name: str, remark: str) -> None:
        self._name_tests(package, f"{name}.")
        outcomes = list(package.outcomes.values())
        if status == "FAIL" and "failed" not in outcomes:  # it did not compile, or died in a test
            printed = () if "failed]" in remark else package.printed.get(package.current, ())
            self.report.add(name, "failed", "\n".join(printed))
            self.report.unloaded.add(name)
        self.report.crashed |= status == "FAIL" and "failed]" not in remark and not package.concluded
        unnamed = status == "ok" and not outcomes and not self._verbose and "no tests to run" not in remark
        self.report.close(ok=status != "FAIL", passed=outcomes.count("passed") + unnamed)

    def _name_tests(self, package: _Package, prefix: str) -> None:
        failed = (test for test, outcome in package.outcomes.items() if outcome == "failed")
        parents = {test.rpartition("/")[0] for test in failed}
        for test, outcome in package.outcomes.items():
            if test not in parents or test in package.printed:  # else it only repeats its subtests
                self.report.add(prefix + test, outcome, "\n".join(package.printed.get(test, ())))

    def finish(self) -> Report:
        for package in self._packages.values():
            if package.outcomes:
                self._name_tests(package, "")
                self.report.finished = False
        return self.report


def _unwrap(line: str) -> tuple[str, str]:
    """The package and the line of output in an event of `go test -json`."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return "", line
    if "Action" not in event:
        return "", line
    return str(event.get("Package", "")), str(event.get("Output", "")).rstrip("\n")
