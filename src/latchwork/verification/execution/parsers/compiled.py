"""Read the output of go, cargo, ctest, Maven and Gradle, none of which takes a plugin."""

import re
from collections import defaultdict, deque
from typing import ClassVar

from latchwork.utils.text import parse_json
from latchwork.verification.execution.parsers.report import MAX_NAMES, OutputParser, Report, count_of


class _GoPackage:
    """Collects a package's tests until its last line gives the package's name."""

    _MAX_LINES_PER_TEST = 25
    _MAX_TESTS_WITH_OUTPUT = 200

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        self.output: dict[str | None, deque[str]] = {}  # By test, and under None for what is outside any.
        self.current_test: str | None = None
        self.ended_normally = False  # The test program lived to print PASS or FAIL.

    def add_output(self, line: str) -> None:
        if self.current_test not in self.output and len(self.output) >= self._MAX_TESTS_WITH_OUTPUT:
            return
        lines = self.output.setdefault(self.current_test, deque(maxlen=self._MAX_LINES_PER_TEST))
        # The last lines say why a test failed, but the first lines say why it panicked.
        if line.startswith("panic: "):
            lines.clear()
        if len(lines) < self._MAX_LINES_PER_TEST or not lines[0].startswith("panic: "):
            lines.append(line)

    def add_outcome(self, test: str, outcome: str) -> None:
        if self.outcomes.get(test) != "failed" and len(self.outcomes) < MAX_NAMES:
            self.outcomes[test] = outcome
        if outcome == "failed":
            self.current_test = test
        else:
            self.current_test = None
            self.output.pop(test, None)

    def output_of(self, test: str | None) -> str:
        return "\n".join(self.output.get(test, ()))


class GoParser(OutputParser):
    """Parses the output of `go test`, whether it is plain, verbose or wrapped in JSON."""

    runner = "go"
    trigger_strings = ("=== RUN", "--- FAIL", "ok  \t", "FAIL\t", "?   \t", '"Action":')
    _TEST_SWITCH = re.compile(r"=== (?:RUN|CONT|NAME|PAUSE) *(\S*)")
    _TEST_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
    _PACKAGE_RESULT = re.compile(r"(ok  |FAIL|\?   )\t(\S+)(.*)")
    _OUTCOMES: ClassVar = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}

    def __init__(self, verbose: bool = False) -> None:
        super().__init__()
        self._verbose = verbose
        # In JSON the packages are interleaved. Plain output has one at a time, which is kept under None.
        self._packages: defaultdict[str | None, _GoPackage] = defaultdict(_GoPackage)

    def parse_line(self, line: str) -> None:
        key, line = self._unwrap_json(line)
        package = self._packages[key]
        if switch := self._TEST_SWITCH.match(line):
            package.current_test = switch[1] or None
        elif result := self._TEST_RESULT.search(line):
            package.add_outcome(result[2], self._OUTCOMES[result[1]])
        elif summary := self._PACKAGE_RESULT.fullmatch(line):
            self._close_package(self._packages.pop(key), summary[1].strip(), summary[2], summary[3])
        elif line in ("PASS", "FAIL"):
            package.ended_normally = True
        elif line:
            package.add_output(line)

    def finish(self) -> Report:
        for package in self._packages.values():
            if package.outcomes:
                self._report_tests(package, prefix="")
                self.report.finished = False
        return self.report

    @staticmethod
    def _unwrap_json(line: str) -> tuple[str | None, str]:
        """Return the package and the output in an event of `go test -json`, or None and any other line."""
        if not line.startswith('{"'):
            return None, line
        try:
            event = parse_json(line)
        except ValueError:
            return None, line
        if "Action" not in event:
            return None, line
        return str(event.get("Package", "")) or None, str(event.get("Output", "")).rstrip("\n")

    def _close_package(self, package: _GoPackage, status: str, name: str, remark: str) -> None:
        self._report_tests(package, prefix=f"{name}.")
        outcomes = list(package.outcomes.values())
        build_failed = "failed]" in remark
        if status == "FAIL" and "failed" not in outcomes:
            # The package did not compile, or its program died in a test.
            self.report.add(name, "failed", None if build_failed else package.output_of(package.current_test))
            self.report.unloaded.add(name)
        if status == "FAIL" and not build_failed and not package.ended_normally:
            self.report.partial = True
        passed = outcomes.count("passed")
        # Only verbose output names the tests that pass. Without it, the package counts as one test.
        if status == "ok" and not outcomes and not self._verbose and "no tests to run" not in remark:
            passed = 1
        self.report.close(ok=status != "FAIL", passed=passed)

    def _report_tests(self, package: _GoPackage, prefix: str) -> None:
        failed = [test for test, outcome in package.outcomes.items() if outcome == "failed"]
        parents_of_failed = {test.rpartition("/")[0] for test in failed}
        for test, outcome in package.outcomes.items():
            only_repeats_subtests = test in parents_of_failed and test not in package.output
            if not only_repeats_subtests:
                self.report.add(prefix + test, outcome, package.output_of(test))


class CargoParser(OutputParser):
    """Parses the plain output of `cargo test`, because its JSON form needs a nightly compiler."""

    runner = "cargo"
    trigger_strings = (" Running ", "running ", "test result: ", "error: test failed", "could not compile")
    _BINARY = re.compile(r" +Running (?:unittests )?(\S.*) \(.*/([^/]+)-[0-9a-f]+\)")
    _DOC_TESTS = re.compile(r" +Doc-tests (\S+)")
    _START = re.compile(r"running \d+ tests?")
    _TEST = re.compile(
        r"test (.+?)(?: - should panic| - compile fail| - compile)? \.\.\. (ok|FAILED|ignored)\b"
    )
    _FAILURE_OUTPUT = re.compile(r"---- (.+) stdout ----")
    _DOC_TEST_NAME = re.compile(r"(.*?) ?\(line (\d{1,9})\)")
    _OUTCOMES: ClassVar = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}

    def __init__(self) -> None:
        super().__init__()
        self._unfinished_programs = 0
        # These are about the target whose tests are running.
        self._target: str | None = None
        self._outcomes: dict[str, str] = {}
        self._failure_output = Report(self.runner)  # Only its bounded messages are used.
        self._current_failure: str | None = None

    def parse_line(self, line: str) -> None:
        if line.startswith("test result: "):
            self._report_tests()
            self._unfinished_programs = max(0, self._unfinished_programs - 1)
            self.report.close(ok=line.startswith("test result: ok"), passed=count_of("passed", line))
        elif failure := self._FAILURE_OUTPUT.fullmatch(line):
            self._current_failure = failure[1]
            if failure[1] not in self._outcomes:
                self._add_outcome(failure[1], "failed")
        elif self._current_failure:
            if line == "failures:":
                self._current_failure = None
            elif line and "RUST_BACKTRACE" not in line:
                self._failure_output.add_message(self._current_failure, line)
        elif test := self._TEST.match(line):
            self._add_outcome(test[1], self._OUTCOMES[test[2]])
        elif binary := self._BINARY.fullmatch(line):
            self._start_target(f"{binary[2]} {binary[1]}")
        elif doc_tests := self._DOC_TESTS.fullmatch(line):
            self._start_target(f"{doc_tests[1]} doc")
        elif self._START.fullmatch(line):
            self._unfinished_programs += 1
        elif line.startswith(("error: test failed", "error: could not compile")):
            self.report.started = True
            self.report.ok = False

    def finish(self) -> Report:
        self._report_tests()
        if self._unfinished_programs:
            self.report.finished = False
            if self._target:
                self.report.started = True
        return self.report

    def _add_outcome(self, test: str, outcome: str) -> None:
        if len(self._outcomes) < MAX_NAMES:
            self._outcomes[test] = outcome

    def _start_target(self, target: str) -> None:
        self._report_tests()
        self._target = self.report.unique_name(target)

    def _report_tests(self) -> None:
        # A doc test is named by its line, which edits move, so it is numbered within its item instead.
        for test in sorted(self._outcomes, key=self._title_and_line):
            title, _ = self._title_and_line(test)
            name = self.report.unique_name(f"{self._target}::{title}" if self._target else title)
            self.report.add(name, self._outcomes[test], self._failure_output.messages.get(test))
        self._outcomes = {}
        self._failure_output = Report(self.runner)
        self._current_failure = None

    def _title_and_line(self, test: str) -> tuple[str, int]:
        doc_test = self._DOC_TEST_NAME.fullmatch(test)
        return (doc_test[1], int(doc_test[2])) if doc_test else (test, 0)


class CtestParser(OutputParser):
    """Parses ctest's output, which unlike its JUnit file tells a disabled test from a missing program."""

    runner = "ctest"
    trigger_strings = ("Test project ", " Test ", "No tests were found", "% tests passed")
    _RESULT = re.compile(r" *(?:\d+/\d+)? +Test +#(\d+): (.+?) \.*(?:   (Passed) |\*\*\*(.*))(?:.* sec)?")
    _START = re.compile(r" +Start +\d+: .*")
    _TOTALS = re.compile(r"\d+% tests passed(?:, (\d{1,9}) tests? failed)? out of \d+")
    _current_failure: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self._outcomes: dict[str, str] = {}  # Only the last try of a repeated test counts.
        self._failure_output = Report(self.runner)  # Only its bounded messages are used.

    def parse_line(self, line: str) -> None:
        if result := self._RESULT.fullmatch(line):
            self._add_result(result[2], result[3] or result[4])
        elif totals := self._TOTALS.fullmatch(line):
            passed = list(self._outcomes.values()).count("passed")
            self._report_tests()
            self.report.close(ok=totals[1] in (None, "0"), passed=passed)
        elif line == "No tests were found!!!":
            self._report_tests()
            self.report.close(ok=True)
        elif self._START.fullmatch(line):
            self._current_failure = None
        elif self._current_failure and line:
            self._failure_output.add_message(self._current_failure, line)

    def finish(self) -> Report:
        if self._outcomes:
            self._report_tests()
            self.report.finished = False
        return self.report

    def _add_result(self, test: str, status: str) -> None:
        outcome = "passed" if status == "Passed" else "failed"
        if status.startswith(("Skipped", "Not Run (Disabled)")):
            outcome = "skipped"
        if len(self._outcomes) < MAX_NAMES:
            self._outcomes[test] = outcome
        self._current_failure = test if outcome == "failed" else None
        if outcome == "failed":
            self._failure_output.add_message(test, " ".join(status.split()[:-2]))

    def _report_tests(self) -> None:
        for test, outcome in self._outcomes.items():
            self.report.add(self.report.unique_name(test), outcome, self._failure_output.messages.get(test))
        self._outcomes = {}
        self._failure_output = Report(self.runner)
        self._current_failure = None


class MavenParser(OutputParser):
    runner = "maven"
    trigger_strings = ("Tests run: ", "No tests to run", "Tests are skipped", "Failed to execute goal")
    _TOTALS = re.compile(
        r"(?:\[\w+\] )?Tests run: (\d{1,9}), Failures: (\d{1,9}), Errors: (\d{1,9}), Skipped: (\d{1,9})"
        r"(?:, Flakes: \d+)?"
    )
    _FAILURE = re.compile(r"\[ERROR\] {3}([\w$]+[.>][\w$.>]+)(.*)")
    # If the tests threw errors but failed no assertion, nothing follows the project's name.
    _TESTS_FAILED = re.compile(
        r"(?:surefire|failsafe)-plugin.* on project \S+:(?: There are test failures|$)"
    )
    _CRASH_SIGNS = ("The forked VM terminated", "error in the forked process", "There was a timeout")
    _SKIPPED_MODULE = re.compile(r"\[INFO\] .* SKIPPED")

    def parse_line(self, line: str) -> None:
        if totals := self._TOTALS.fullmatch(line):
            ran, failures, errors, skipped = map(int, totals.groups())
            self.report.close(ok=failures + errors == 0, passed=max(0, ran - failures - errors - skipped))
        elif failure := self._FAILURE.fullmatch(line):
            self.report.add(failure[1], "failed", failure[1] + failure[2])
        elif line in ("[INFO] No tests to run.", "[INFO] Tests are skipped."):
            self.report.close(ok=True)
        elif self._SKIPPED_MODULE.fullmatch(line) or self._is_build_error(line):
            self.report.started = self.report.partial = True

    def _is_build_error(self, line: str) -> bool:
        """Return whether the line says that a module failed for a reason other than its tests' results."""
        if line.startswith("[ERROR] Failed to execute goal"):
            return not self._TESTS_FAILED.search(line)
        return line.startswith("[ERROR]") and any(sign in line for sign in self._CRASH_SIGNS)


class GradleParser(OutputParser):
    runner = "gradle"
    trigger_strings = ("> Task :", " FAILED", " completed, ")
    _TEST_TASK = re.compile(r"> Task (\S*:(?:test|(?!compile|process)\w+Test))(?: (\S+))?")
    _FAILURE = re.compile(r"(\w\S* > .+) FAILED")
    _TOTALS = re.compile(r"(\d{1,9}) tests? completed, (\d{1,9}) failed(?:, (\d{1,9}) skipped)?")
    _ran_a_task = False
    _skipped_a_task = False

    def __init__(self) -> None:
        super().__init__()
        self.up_to_date: set[str] = set()  # The test tasks whose last results Gradle says still apply.

    def parse_line(self, line: str) -> None:
        if task := self._TEST_TASK.fullmatch(line):
            if task[2] in ("NO-SOURCE", "SKIPPED"):
                self._skipped_a_task = True
            else:
                self._ran_a_task = True
            if task[2] == "UP-TO-DATE" and len(self.up_to_date) < MAX_NAMES:
                self.up_to_date.add(task[1])
        elif line.startswith("> Task ") and line.endswith(" FAILED"):
            self.report.started = self.report.partial = True
        elif failure := self._FAILURE.fullmatch(line):
            self.report.add(failure[1], "failed")
        elif totals := self._TOTALS.fullmatch(line):
            ran, failed, skipped = map(int, totals.groups("0"))
            self.report.close(ok=not failed, passed=max(0, ran - failed - skipped))

    def finish(self) -> Report:
        # Gradle prints no totals for a success, so only a run that skipped every test task can be reported.
        if self._skipped_a_task and not self._ran_a_task:
            self.report.close(ok=True)
        return self.report
