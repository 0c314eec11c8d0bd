"""Classify a test run as green, red, unknown or unavailable, and describe it for the model."""

import re
import signal
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.core.events import CheckState
from latchwork.utils.format import pluralize
from latchwork.utils.text import printable
from latchwork.verification.execution.parsers.report import MAX_MESSAGES, Report
from latchwork.verification.execution.runners import TestCommand
from latchwork.workspace.shell.shell import CommandResult

_RAN_NO_TEST = "ran no test"
_PYTEST_NO_TESTS = 5


@dataclass(frozen=True)
class TestRun:
    """One run of a test command, with each test's outcome as far as the runner names its tests."""

    __test__ = False  # Despite its name, pytest must not collect this class.

    command: str
    # "unknown" means that the command hid its runner's exit status and report, so the run shows nothing.
    # "unavailable" means that the command or its runner is not installed, so nothing ran.
    state: CheckState
    exit_code: int | None
    text: str  # A report of bounded length for the model, with the failures first.
    reason: str = ""  # Why the run is not green, such as "2 failed" or "timed out".
    runner: str | None = None
    failures: tuple[str, ...] = ()
    passes: frozenset[str] = frozenset()
    skips: frozenset[str] = frozenset()
    passed_count: int | None = None
    duration: float = 0.0
    output: str = ""  # The start and the end of what the command printed.
    unloaded: frozenset[str] = frozenset()  # The failures that are whole files or packages.
    explained: bool = False  # Every runner got to its end, and named a test if it reported a failure.
    refusal: str | None = None  # What the sandbox refused, if the output shows that it refused something.
    only_known_failures: bool = False  # The run is red, but the user allows all of its failures.
    only_flakes: bool = False  # The run is red, but its other failures passed when they were run again.
    timed_out: bool = False
    finished: bool = False  # Every runner gave its closing report, and none stopped early.
    messages: Mapping[str, str] = field(default_factory=dict)  # Only the first failures have theirs.
    loaded: Mapping[str, str] = field(default_factory=dict)  # Each Python module's name, by its file.
    in_view: bool = False  # It ran in a copy of the workspace.
    self_evident: frozenset[str] = frozenset()  # These failed an assertion that names neither folder.

    @property
    def acceptable(self) -> bool:
        return self.state == "green" or self.only_known_failures or self.only_flakes

    @property
    def explained_by_names(self) -> bool:
        """Whether tests ran and every runner got to its end, whatever else then failed the command."""
        return self.finished and bool(self.passes or self.failures)

    @property
    def ran_no_test(self) -> bool:
        return self.reason == _RAN_NO_TEST or (self.runner == "pytest" and self.exit_code == _PYTEST_NO_TESTS)


_RUNNERS_THAT_ALWAYS_REPORT = {"unittest", "django", "go", "cargo", "ctest", "maven"}
_RUNNERS_THAT_MAY_BE_QUIET = {"pytest", "node", "jest", "vitest", "mocha"}
_CANNOT_RUN_STATUSES = {126, 127}
_NOT_INSTALLED = re.compile(
    r": No module named (pytest|django|tox|nox|coverage)$"
    r"|^npm (error|ERR!) ([Mm]issing script|enoent Could not read package.json|could not determine exec)"
    r"|ERR_PNPM_NO_SCRIPT|^error:? (Command|Script not found) \"|Couldn't find a script named"
    r"|^error: Failed to spawn: |^Command not found: "
    r"|^g?make\S*: \*\*\* (No rule to make target .(test|check)'\.|\[.*\] Error 12[67]$)",
    re.MULTILINE,
)
_HIDDEN: tuple[CheckState, str] = (
    "unknown",
    "the command hides the result; run the tests without a pipe or redirection",
)


@dataclass(frozen=True)
class RawTestOutput:
    """Everything that a test command left behind, before it is classified."""

    command: TestCommand
    result: CommandResult
    statuses: list[int]  # The exit statuses of the runners themselves, where the line hides them.
    recorded: list[Report]  # These come from files, so they are whole whatever became of the output.
    printed: list[Report]
    expects_junit: bool = False  # The user has said that the check's runner writes JUnit files.
    lacks_plugins: bool = False  # They failed, so a runner that was told to print nothing leaves no report.
    loaded: Mapping[str, str] = field(default_factory=dict)

    @property
    def reports(self) -> list[Report]:
        return self.recorded + self.printed

    @property
    def passed_count(self) -> int | None:
        """How many tests passed, or None if no runner got as far as saying so."""
        counts = [report.passed for report in self.reports if report.finished]
        return sum(counts) if counts else None

    @property
    def explained(self) -> bool:
        """Whether the named failures are all that went wrong, as far as the runners tell."""
        return not self.result.timed_out and all(
            report.finished and not report.partial and (report.ok or "failed" in report.outcomes.values())
            for report in self.reports
        )

    @property
    def unloaded(self) -> set[str]:
        """The files and packages that failed before any of their tests ran."""
        names = {name for report in self.reports for name in report.unloaded}
        tests = sorted(name for report in self.reports for name in report.outcomes) if names else []
        prefixes = {name: (f"{name}::", f"{name} > ", f"{name}.Test") for name in names}
        return {name for name in names if not any(_has_prefix(tests, prefix) for prefix in prefixes[name])}

    def tests_that(self, outcome: str) -> list[str]:
        """Return the names of the tests with this outcome. One that failed in any report has no other."""
        outcomes: dict[str, str] = {}
        for report in self.reports:
            for name, reported in report.outcomes.items():
                if outcomes.get(name) != "failed":
                    outcomes[name] = reported
        return [name for name in outcomes if outcomes[name] == outcome]


def _has_prefix(sorted_names: list[str], prefix: str) -> bool:
    index = bisect_left(sorted_names, prefix)
    return index < len(sorted_names) and sorted_names[index].startswith(prefix)


def classify_test_run(raw: RawTestOutput) -> tuple[CheckState, str]:
    """Return the run's state, and the reason if it is not green."""
    result, command = raw.result, raw.command
    if result.timed_out:
        return "red", "timed out"
    failures = raw.tests_that("failed")
    if failures:
        return "red", _count_failures(raw, len(failures))
    error_statuses = [status for status in raw.statuses if status not in (0, 128 + signal.SIGPIPE)]
    if _is_unavailable(raw, error_statuses):
        return "unavailable", "not installed"
    if error_statuses and not (command.stops_reading and command.hides_output):
        return "red", f"exit status {error_statuses[0]}"
    if result.exit_code and not command.hides_status:
        return "red", f"exit status {result.exit_code}"
    if not all(report.ok for report in raw.reports):
        return "red", "the runner reported a failure"
    if any(raw.statuses):
        return _HIDDEN  # The runner may have failed only because its reader went away.
    if result.exit_code:
        return _HIDDEN if raw.statuses else ("red", f"exit status {result.exit_code}")
    return _classify_apparent_success(raw)


def _count_failures(raw: RawTestOutput, failures: int) -> str:
    """Count the failures. A file that did not load is counted apart, as it may hold any number of tests."""
    unloaded = len(raw.unloaded)
    parts = []
    if failures > unloaded:
        parts.append(f"{failures - unloaded} failed")
    if unloaded:
        is_go = all(report.runner == "go" for report in raw.reports if report.unloaded)
        parts.append(f"{pluralize(unloaded, 'package' if is_go else 'file')} did not load")
    if failures == unloaded and not raw.passed_count and not raw.tests_that("passed"):
        parts.append("no test ran")
    return ", ".join(parts)


def _is_unavailable(raw: RawTestOutput, error_statuses: list[int]) -> bool:
    if raw.reports or not (raw.result.exit_code or error_statuses):
        return False
    statuses = {raw.result.exit_code, *error_statuses}
    return bool(statuses & _CANNOT_RUN_STATUSES or _NOT_INSTALLED.search(raw.result.output))


def _classify_apparent_success(raw: RawTestOutput) -> tuple[CheckState, str]:
    """Classify a run that showed no failure. It is green only if something showed that it passed."""
    command = raw.command
    has_status = not command.hides_status or (command.is_observable and bool(raw.statuses))
    # Where the output is cut, what is missing from it proves nothing.
    is_whole = not command.hides_output or bool(raw.recorded and not raw.printed)
    for report in raw.reports:
        if report.problem:
            return "red", report.problem
    if raw.expects_junit and command.runners and not raw.reports:
        return "red", "wrote no file that tests.reports names"
    must_report = _RUNNERS_THAT_ALWAYS_REPORT | (set() if raw.lacks_plugins else _RUNNERS_THAT_MAY_BE_QUIET)
    is_silent = not raw.reports and bool(command.runners & must_report)
    if is_silent or not all(report.finished for report in raw.reports):
        return ("red", "ended without its closing report") if is_whole else _HIDDEN
    if raw.passed_count == 0:
        return ("red", _RAN_NO_TEST) if is_whole else _HIDDEN
    reported_runners = {report.runner for report in raw.reports}
    if has_status or (is_whole and command.runners and command.runners <= reported_runners):
        return "green", ""
    return _HIDDEN


_MAX_SUMMARY_LENGTH = 6_000
_MAX_MESSAGE_LENGTH = 1_500
_MAX_NAME_LENGTH = 200
_MAX_LISTED_FAILURES = 20
_NODE_FRAME = re.compile(r"\s+at .*(node_modules/|node:|/hooks/preload\.cjs|<anonymous>\)$)")
_UNITTEST_FRAME = re.compile(r'^  File "[^"\n]*/unittest/\w+\.py", line .*\n(?:    .*\n){0,4}', re.MULTILINE)


def summarise(
    raw: RawTestOutput, state: CheckState, reason: str, log: Path | None, limit: int, root: Path
) -> str:
    """Describe the run for the model in at most `limit` characters. A green run gets a single line."""
    headline = _headline(raw, state, reason)
    if state == "green":
        return headline
    footer = f"Full output: {log}" if log else ""
    room = max(0, min(limit, _MAX_SUMMARY_LENGTH) - len(headline) - len(footer) - 2)
    parts = [headline, _failure_details(raw, room, root), footer]
    return "\n".join(part for part in parts if part)[:limit]


def _headline(raw: RawTestOutput, state: CheckState, reason: str) -> str:
    parts = []
    if reason:
        parts.append(reason)
    if raw.passed_count:
        parts.append(f"{raw.passed_count} passed")
    skipped = raw.tests_that("skipped")
    if skipped:
        parts.append(f"{len(skipped)} skipped")
    return f"{state}: {', '.join(parts) or 'exit status 0'}"


def _failure_details(raw: RawTestOutput, room: int, root: Path) -> str:
    """Return the failures with their messages, and the output's two ends if those do not explain the run."""
    failures = raw.tests_that("failed")
    messages = {name: text for report in raw.reports for name, text in report.messages.items()}
    lines: list[str] = []
    unloaded = raw.unloaded
    for name in failures[:_MAX_LISTED_FAILURES]:
        remark = " (did not load, so none of its tests ran)" if name in unloaded else ""
        lines.append(f"FAILED {printable(name)[:_MAX_NAME_LENGTH]}{remark}")
        if name in messages and sum(map(len, lines)) < room // 2:
            lines.append(_keep_ends(_tidy_traceback(messages[name], root), _MAX_MESSAGE_LENGTH))
    if len(failures) > _MAX_LISTED_FAILURES:
        lines.append(f"and {len(failures) - _MAX_LISTED_FAILURES} more")
    is_partial = any(report.partial for report in raw.reports)
    if is_partial and failures:
        lines.append("Part of the run stopped early, so other tests may not have run.")
    text = "\n".join(lines)[:room]
    lacks_a_message = any(name not in messages for name in failures[:MAX_MESSAGES])
    if not failures or lacks_a_message or is_partial or raw.result.timed_out:
        output = _tidy_traceback(raw.result.output, root)
        text += "\n" + _keep_ends(output, min(room - len(text) - 1, _MAX_SUMMARY_LENGTH // 2))
    return text.strip("\n")


def _tidy_traceback(text: str, root: Path) -> str:
    """Drop the runner's own frames and blank lines, and name files relative to the workspace."""
    text = _UNITTEST_FRAME.sub("", printable(text)).replace(f'  File "{root}/', '  File "')
    return "\n".join(line for line in text.split("\n") if line.strip() and not _NODE_FRAME.match(line))


def _keep_ends(text: str, limit: int) -> str:
    """Cut the middle out of a long text. Twice as much of its end is kept, as the error is usually there."""
    marker = "\n[...]\n"
    if len(text) <= limit:
        return text
    third = (limit - len(marker)) // 3
    return text[:third] + marker + text[-2 * third :] if third > 0 else ""
