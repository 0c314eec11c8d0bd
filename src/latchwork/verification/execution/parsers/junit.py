"""Read the JUnit XML files of a run: those of Maven and Gradle, and those that `tests.reports` names."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from latchwork.utils.text import clean
from latchwork.verification.execution.parsers.report import MAX_LINE_LENGTH, Report
from latchwork.verification.execution.runners import TestCommand
from latchwork.verification.project import GRADLE_MANIFESTS, GRADLE_SETTINGS

MAX_FILE_BYTES = 16 * 2**20
_MAX_MESSAGE_LENGTH = 6_000
_MAX_TITLE_WORDS = 12
# Each build tool's output folder, and the reports in it.
_BUILD_REPORTS = {
    "target": ("maven", ("surefire-reports/TEST-*.xml", "failsafe-reports/TEST-*.xml")),
    "build": ("gradle", ("test-results/*/TEST-*.xml", "test-results/*/binary/results.bin")),
}
_BUILD_FILES = ("pom.xml", *GRADLE_MANIFESTS)
_FOLDERS_WITHOUT_MODULES = {"node_modules", "site-packages", "__pycache__", *_BUILD_REPORTS}
_FRAMEWORK_FRAME = re.compile(r"^\s+at (?:app//)?(?:org\.junit|junit|java|jdk|sun|org\.gradle)\..*\n?", re.M)
_CONFIGURED = "junit"


class Case(NamedTuple):
    """One test of a JUnit file."""

    group: str  # The class, or else the suite.
    title: str
    outcome: str
    message: str

    @property
    def name(self) -> str:
        repeats_group = self.title == self.group or self.title.startswith(
            (f"{self.group} ", f"{self.group}.")
        )
        name = f"{self.group}.{self.title}" if self.group and not repeats_group else self.title
        return clean(name)[:MAX_LINE_LENGTH]


def parse_junit(data: bytes) -> list[Case]:
    """Return the tests in a JUnit file. Raise ValueError, with the reason, if it cannot be read."""
    from xml.etree import ElementTree

    from junitparser import JUnitXml, JUnitXmlError, Skipped

    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        # Left to itself junitparser would use lxml if installed, whose entities may read other files.
        root: Any = ElementTree.fromstring(data.lstrip())
        if root.tag == "testsuites" and root.find("testcase") is not None:
            root.tag = "testsuite"  # Node puts tests straight under the root, which is then a suite.
        tests = [(suite.name, test) for suite in JUnitXml.fromroot(root) for test in suite]
    except (ElementTree.ParseError, JUnitXmlError, LookupError, ValueError, RecursionError) as error:
        raise ValueError("is not JUnit XML") from error
    cases = []
    for suite_name, test in tests:
        faults = [result for result in test.result if not isinstance(result, Skipped)]
        # GoogleTest and ctest mark a disabled test only by its status.
        is_disabled = test._elem.get("status") in ("disabled", "notrun")
        outcome = "failed" if faults else "skipped" if test.is_skipped or is_disabled else "passed"
        message = "\n".join(_describe(fault.message or "", fault.text or "") for fault in faults)
        cases.append(Case(test.classname or suite_name or "", test.name or "", outcome, message))
    return cases


def _describe(summary: str, detail: str) -> str:
    detail = _FRAMEWORK_FRAME.sub("", detail[: 4 * _MAX_MESSAGE_LENGTH])
    return (detail if summary in detail else f"{summary}\n{detail}").strip()[:_MAX_MESSAGE_LENGTH]


class _File(NamedTuple):
    runner: str
    stamp: tuple[int, int, int, int]  # Any write changes this, whatever the file system's clock says.


class JUnitFiles:
    """Notes the files that exist before a run, so that only those which the run writes are read after it."""

    def __init__(self, root: Path, command: TestCommand, globs: Sequence[str]) -> None:
        self._root = root.resolve()
        self._command = command
        self._globs = globs
        self._before = self._find()

    def add_to(
        self, recorded: list[Report], printed: list[Report], up_to_date: Collection[str]
    ) -> tuple[list[Report], list[Report]]:
        """Return the recorded and the printed reports, with the files' in place of those that they repeat.

        `up_to_date` are the Gradle tasks that wrote nothing because their earlier files still apply.
        """
        paths: dict[str, list[Path]] = {}
        for path, file in sorted(self._find().items()):
            if self._before.get(path) != file or (file.runner == "gradle" and _is_from(path, up_to_date)):
                paths.setdefault(file.runner, []).append(path)
        for tool in ("maven", "gradle"):
            own_output = next((report for report in printed if report.runner == tool), None)
            report = _read_build_reports(tool, paths.get(tool, []), own_output)
            if report:
                recorded = [*recorded, report]
                printed = [other for other in printed if other is not own_output]
        if _CONFIGURED in paths:
            report = self._read_configured(paths[_CONFIGURED], [*recorded, *printed])
            if report.started:
                recorded = [*recorded, report]
                printed = [other for other in printed if not _has_same_totals(other, report)]
        return recorded, printed

    def _read_configured(self, paths: Sequence[Path], others: Sequence[Report]) -> Report:
        report = Report(_CONFIGURED)
        known = _KnownTests(others)
        for path in paths:
            try:
                cases = _read(path)
            except ValueError as error:
                report.started = True
                report.problem = f"its report {clean(os.path.relpath(path, self._root))} {error}"
                continue
            if not known.include(cases):
                _add_cases(report, cases)
        report.finished = report.started and not report.problem
        return report

    def _find(self) -> dict[Path, _File]:
        runners = dict.fromkeys(self._configured_paths(), _CONFIGURED)
        runners |= {path: tool for tool, path in self._build_reports()}
        files = {}
        for path, runner in runners.items():
            with suppress(OSError):
                status = path.stat()
                if stat.S_ISREG(status.st_mode):
                    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                    files[path] = _File(runner, stamp)
        return files

    def _configured_paths(self) -> list[Path]:
        if not self._globs:
            return []
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE
        names = glob.glob(list(self._globs), flags=flags, root_dir=self._root, limit=0)
        return [Path(os.path.realpath(self._root / name)) for name in names]

    def _build_reports(self) -> Iterator[tuple[str, Path]]:
        """Yield the reports of each build tool that the command may start."""
        wanted = {name: tool for name, tool in _BUILD_REPORTS.items() if self._command.may_start(tool[0])}
        if not wanted:
            return
        # A member of a build is tested from the build's root, which may be above the workspace.
        visited = (Path(os.path.normpath(self._root / folder)) for folder in self._command.folders)
        outside = [
            top for top in visited if not top.is_relative_to(self._root) and _has_any(top, _BUILD_FILES)
        ]
        for top in {self._root, *outside}:
            for folder, subfolders, _ in os.walk(top):
                for name in wanted.keys() & subfolders:
                    tool, patterns = wanted[name]
                    yield from ((tool, path) for glob in patterns for path in Path(folder, name).glob(glob))
                subfolders[:] = [
                    name for name in subfolders if name not in _FOLDERS_WITHOUT_MODULES and name[0] != "."
                ]


def _has_any(folder: Path, names: Iterable[str]) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in names)


def _is_from(report: Path, tasks: Collection[str]) -> bool:
    """Return whether one of these Gradle tasks, such as `:app:test`, wrote the report."""
    results = report.parent.parent if report.suffix == ".bin" else report.parent
    project = results.parents[2]
    if any(task.endswith(f":{project.name}:{results.name}") for task in tasks):
        return True
    is_root = _has_any(project, GRADLE_SETTINGS) or not _has_any(project.parent, GRADLE_MANIFESTS)
    return is_root and f":{results.name}" in tasks


def _read(path: Path) -> list[Case]:
    try:
        with path.open("rb") as file:
            return parse_junit(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error


def _add_cases(report: Report, cases: Sequence[Case]) -> None:
    for case in cases:
        report.add(report.unique_name(case.name), case.outcome, case.message)
    report.close(ok=True, passed=sum(case.outcome == "passed" for case in cases))


def _read_build_reports(tool: str, paths: Sequence[Path], printed: Report | None) -> Report | None:
    """Return the report that a build tool's files give, or None if its output says more than they do."""
    report = Report(tool)
    binary_results = [path for path in paths if path.suffix == ".bin"]
    for path in paths:
        if path.suffix == ".bin":
            continue
        try:
            _add_cases(report, _read(path))
        except ValueError:
            if printed and printed.finished:
                return None
            # Nobody asked for this file, so it must not fail the check. The exit status decides.
            report.close(ok=True, passed=1)
            report.partial = True
    # A Gradle task that found no test writes no XML, and leaves its own file of results empty.
    with suppress(OSError):
        if binary_results and not any(path.stat().st_size for path in binary_results):
            report.close(ok=True)
    if not report.started:
        return None
    if printed:
        if not printed.ok and report.ok:
            return None  # A module that failed keeps its reports somewhere else.
        report.partial = report.partial or printed.partial
    return report


def _has_same_totals(printed: Report, junit: Report) -> bool:
    """Return whether a runner's output, which may name only failures, is about the same tests as the file."""
    failures = [list(report.outcomes.values()).count("failed") for report in (printed, junit)]
    is_whole = printed.finished and not printed.partial
    return is_whole and (printed.passed, printed.ok, failures[0]) == (junit.passed, junit.ok, failures[1])


class _KnownTests:
    """The tests that other reports name. A JUnit file spells a name its own way, but ends it the same."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self._has_failure = not all(report.ok for report in reports)
        self._endings: set[str] = set()
        for report in reports:
            for name in report.outcomes:
                words = self._last_words(re.sub(r" #\d+$", "", name))
                self._endings.update(" ".join(words[start:]) for start in range(len(words)))

    def include(self, cases: Sequence[Case]) -> bool:
        """Return whether a file with these tests only repeats what is known."""
        if not cases or (not self._has_failure and any(case.outcome == "failed" for case in cases)):
            return False
        # A file that did not load is named differently by every format, so failures are not compared.
        compared = [case for case in cases if case.outcome == "passed"] or cases
        return all(" ".join(self._last_words(case.title)) in self._endings for case in compared)

    @staticmethod
    def _last_words(name: str) -> list[str]:
        return re.findall(r"\w+", name)[-_MAX_TITLE_WORDS:]
