"""The output of `cargo test`, whose JSON form needs a nightly compiler."""

import re

from latchwork.checks.reports.report import MAX_NAMES, Reader, Report, count

_BINARY = re.compile(r" +Running (?:unittests )?(\S.*) \(.*/([^/]+)-[0-9a-f]+\)")
_DOCS = re.compile(r" +Doc-tests (\S+)")
_START = re.compile(r"running \d+ tests?")
_TEST = re.compile(r"test (.+?)(?: - should panic| - compile fail| - compile)? \.\.\. (ok|FAILED|ignored)\b")
_PRINTED = re.compile(r"---- (.+) stdout ----")
_DOC_LINE = re.compile(r"(.*?) ?\(line (\d{1,9})\)")
_OUTCOMES = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}


class CargoReader(Reader):
    runner = "cargo"
    wakes_on = (" Running ", "running ", "test result: ", "error: test failed", "could not compile")

    def __init__(self) -> None:
        super().__init__()
        self._target = ""
        self._open = 0  # test programs that started and gave no result
        self._outcomes: dict[str, str] = {}
        self._printed = Report(self.runner)
        self._failing = ""

    def read(self, line: str) -> None:
        if line.startswith("test result: "):
            self._name_tests()
            self._open = max(0, self._open - 1)
            self.report.close(ok=line.startswith("test result: ok"), passed=count("passed", line))
        elif printed := _PRINTED.fullmatch(line):
            self._failing = printed[1]
            self._record(printed[1], "failed" if not self._outcomes.get(printed[1]) else "")
        elif self._failing:
            if line == "failures:":
                self._failing = ""
            elif line and "RUST_BACKTRACE" not in line:
                self._printed.explain(self._failing, line)
        elif test := _TEST.match(line):
            self._record(test[1], _OUTCOMES[test[2]])
        elif binary := _BINARY.fullmatch(line):
            self._begin(f"{binary[2]} {binary[1]}")
        elif docs := _DOCS.fullmatch(line):
            self._begin(f"{docs[1]} doc")
        elif _START.fullmatch(line):
            self._open += 1
        elif line.startswith(("error: test failed", "error: could not compile")):
            self.report.seen, self.report.ok = True, False

    def _record(self, test: str, outcome: str) -> None:
        if outcome and len(self._outcomes) < MAX_NAMES:
            self._outcomes[test] = outcome

    def _begin(self, target: str) -> None:
        self._name_tests()
        self._target = self.report.unique(target) + "::"

    def _name_tests(self) -> None:
        # A doc test is named by its line, which edits move; its rank within the item stays.
        for title, _, test in sorted((*_without_line(test), test) for test in self._outcomes):
            message = self._printed.messages.get(test, "")
            self.report.add(self.report.unique(self._target + title), self._outcomes[test], message)
        self._outcomes, self._printed, self._failing = {}, Report(self.runner), ""

    def finish(self) -> Report:
        self._name_tests()
        self.report.seen = self.report.seen or bool(self._target and self._open)
        self.report.finished = self.report.finished and not self._open
        return self.report


def _without_line(test: str) -> tuple[str, int]:
    doc = _DOC_LINE.fullmatch(test)
    return (doc[1], int(doc[2])) if doc else (test, 0)
