"""jest's terminal output, for runs that our hook did not reach."""

import re

from latchwork.checks.reports.report import Reader, count

_FILE = re.compile(r" ?(PASS|FAIL) +(.+?)(?: \([\d.]+ m?s\))?")


class JestReader(Reader):
    runner = "jest"
    wakes_on = ("FAIL ", "Test Suites: ")
    _file = ""
    _suites_ok = True

    def read(self, line: str) -> None:
        if file := _FILE.fullmatch(line):
            self._file = file[2].removeprefix("./") if file[1] == "FAIL" else ""
        elif self._file and line.startswith("  ● ") and line != "  ● Console":
            titles = [] if line.endswith("Test suite failed to run") else line[4:].split(" \u203a ")
            self.report.add(" > ".join([self._file, *titles]), "failed")
        elif line.startswith("Test Suites: "):
            self._suites_ok = not count("failed", line)
        elif line.startswith("Tests: ") and line.endswith(" total"):
            self.report.close(ok=self._suites_ok and not count("failed", line), passed=count("passed", line))
