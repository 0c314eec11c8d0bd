"""Read the output of the Python and JavaScript runners, for runs that their plugins did not reach."""

import re

from latchwork.verification.execution.parsers.report import OutputParser, count_of


class PytestParser(OutputParser):
    runner = "pytest"
    trigger_strings = (
        "test session starts",
        "short test summary",
        "ed in ",
        " error",
        " warning",
        "no tests ran",
    )
    _FAILURE = re.compile(r"(?:FAILED|ERROR) (\S[^\[]*?(?:\[.*?\])?)(?: - (.*))?")
    _TOTALS = re.compile(r"=* ?((?:\d+ [a-z ]+,? )+|no tests ran )in [\d.]+s( \([\d:]+\))? ?=*")
    _OUTCOMES = ("passed", "failed", "skipped", "deselected", "error", "no tests ran")
    _in_summary = False

    def parse_line(self, line: str) -> None:
        if "= test session starts =" in line:
            self.report.started = True
            self.report.finished = False
        elif line.startswith("!") and ("Interrupted: " in line or "stopping after " in line):
            self.report.partial = True
        elif "= short test summary info =" in line:
            self._in_summary = True
        elif self._in_summary and (failure := self._FAILURE.fullmatch(line)):
            self.report.add(failure[1], "failed")
        elif self._TOTALS.fullmatch(line) and any(word in line for word in self._OUTCOMES):
            self._in_summary = False
            failed = count_of("failed", line) + count_of("error", line)
            self.report.close(ok=not failed, passed=count_of("passed", line))


class UnittestParser(OutputParser):
    runner = "unittest"
    _SEPARATOR = "=" * 70
    trigger_strings = (_SEPARATOR, "Ran ")
    _FAILURE = re.compile(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([\w.]+)\)")
    _RAN = re.compile(r"Ran (\d{1,9}) tests? in [\d.]+s")
    _RESULT = re.compile(r"(OK|FAILED|NO TESTS RAN)( \(.*\))?")
    _after_separator = False
    _current_failure: str | None = None
    _tests_run: int | None = None

    def parse_line(self, line: str) -> None:
        if self._after_separator and (failure := self._FAILURE.match(line)):
            self._current_failure = self._test_id(failure[1], failure[2])
            self.report.add(self._current_failure, "failed")
        elif ran := self._RAN.fullmatch(line):
            self._tests_run = int(ran[1])
            self._current_failure = None
        elif self._tests_run is not None and self._RESULT.fullmatch(line):
            not_passed = sum(map(int, re.findall(r"=(\d{1,9})", line)))
            self.report.close(ok=not line.startswith("FAILED"), passed=max(0, self._tests_run - not_passed))
            self._tests_run = None
        elif self._current_failure and line.strip("=-"):
            self.report.add_message(self._current_failure, line)
        self._after_separator = line == self._SEPARATOR

    @staticmethod
    def _test_id(method: str, location: str) -> str:
        if method.startswith(("setUp", "tearDown")):
            return f"{method} ({location})"
        # Before Python 3.11, the location does not include the method.
        return location if location.endswith(f".{method}") else f"{location}.{method}"


class NodeParser(OutputParser):
    """Parses both the TAP and the spec format of `node --test`."""

    runner = "node"
    trigger_strings = ("not ok ", "# pass ", "\u2139 pass ")
    _TAP_FAILURE = re.compile(r" *not ok \d+ - (.*)")
    _SPEC_FAILURE = re.compile(r"✖ (.*) \([\d.]+ms\)")
    _TOTAL = re.compile(r"(?:#|\u2139) (pass|fail|cancelled) (\d{1,9})")
    _passed = 0
    _in_spec_failures = False

    def parse_line(self, line: str) -> None:
        failure_pattern = self._SPEC_FAILURE if self._in_spec_failures else self._TAP_FAILURE
        if line == "✖ failing tests:":
            self._in_spec_failures = True
        elif failure := failure_pattern.fullmatch(line):
            if "# TODO" not in line:
                self.report.add(self.report.unique_name(failure[1]), "failed")
        elif total := self._TOTAL.fullmatch(line):
            if total[1] == "pass":
                self._passed = int(total[2])
            else:
                self.report.close(ok=total[2] == "0", passed=self._passed)
                self._passed = 0


class JestParser(OutputParser):
    runner = "jest"
    trigger_strings = ("FAIL ", "Test Suites: ")
    _FILE = re.compile(r" ?(PASS|FAIL) +(.+?)(?: \([\d.]+ m?s\))?")
    _failing_file: str | None = None
    _suites_ok = True

    def parse_line(self, line: str) -> None:
        if file := self._FILE.fullmatch(line):
            self._failing_file = file[2].removeprefix("./") if file[1] == "FAIL" else None
        elif self._failing_file and line.startswith("  ● ") and line != "  ● Console":
            titles = [] if line.endswith("Test suite failed to run") else line[4:].split(" \u203a ")
            self.report.add(" > ".join([self._failing_file, *titles]), "failed")
        elif line.startswith("Test Suites: "):
            self._suites_ok = not count_of("failed", line)
        elif line.startswith("Tests: ") and line.endswith(" total"):
            ok = self._suites_ok and not count_of("failed", line)
            self.report.close(ok=ok, passed=count_of("passed", line))


class VitestParser(OutputParser):
    runner = "vitest"
    trigger_strings = ("⎯ Failed ", " Test Files  ")
    _FAILURE = re.compile(r" FAIL  (.+?)(?: \[ .* \])?")
    _TOTALS = re.compile(r" +(Test Files|Tests|Errors)  (\d+ [a-z].*|no tests)")

    def parse_line(self, line: str) -> None:
        if failure := self._FAILURE.fullmatch(line):
            self.report.add(failure[1], "failed")
        elif totals := self._TOTALS.fullmatch(line):
            ok = not count_of("failed", line) and not count_of("error", line)
            self.report.close(ok=ok, passed=count_of("passed", line) if totals[1] == "Tests" else 0)


class MochaParser(OutputParser):
    """Parses the totals and the list of failures that end most of mocha's formats."""

    runner = "mocha"
    trigger_strings = (" passing (",)
    _PASSING = re.compile(r"  (\d{1,9}) passing \(\d+\w+\)")
    _FAILING = re.compile(r"  (\d{1,9}) failing")
    _FAILURE = re.compile(r"  \d+\) (.*)")
    _failures_left = 0
    _titles: tuple[str, ...] = ()

    def parse_line(self, line: str) -> None:
        if passing := self._PASSING.fullmatch(line):
            self.report.close(ok=True, passed=int(passing[1]))
        elif self.report.finished and (failing := self._FAILING.fullmatch(line)):
            self.report.ok = False
            self._failures_left = int(failing[1])
        elif self._failures_left and (failure := self._FAILURE.fullmatch(line)):
            self._failures_left -= 1
            self._titles = ()
            self._add_title(failure[1])
        elif self._titles:
            self._add_title(line.strip())

    def _add_title(self, title: str) -> None:
        """Take one level of a failure's name. Each has a line of its own, and the last ends in a colon."""
        self._titles = (*self._titles[:20], title)
        if title.endswith(":"):
            self.report.add(self.report.unique_name(" > ".join(self._titles)[:-1]), "failed")
            self._titles = ()
