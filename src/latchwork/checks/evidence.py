"""From everything that a run left behind to green, red, unknown or unavailable."""

import re
import signal
from dataclasses import dataclass

from latchwork.checks.invocation import Invocation
from latchwork.checks.reports.report import Report
from latchwork.events import State
from latchwork.workspace.shell import CommandResult

_ALWAYS_REPORT = {"pytest", "unittest", "node", "jest", "vitest", "go", "cargo"}
_CANNOT_RUN = {126, 127}
_NOT_INSTALLED = re.compile(
    r": No module named (pytest|tox|nox|coverage)$"
    r"|^npm (error|ERR!) ([Mm]issing script|enoent Could not read package.json|could not determine exec)"
    r"|ERR_PNPM_NO_SCRIPT|^error:? (Command|Script not found) \"|Couldn't find a script named"
    r"|^error: Failed to spawn: |^Command not found: "
    r"|^g?make\S*: \*\*\* (No rule to make target .(test|check)'\.|\[.*\] Error 12[67]$)",
    re.MULTILINE,
)
_HIDDEN: tuple[State, str] = (
    "unknown",
    "the command hides the result; run the tests without a pipe or redirection",
)


@dataclass(frozen=True)
class Evidence:
    invocation: Invocation
    result: CommandResult
    statuses: list[int]  # of the runners themselves, where the line hides them
    recorded: list[Report]  # by our hooks, so whole whatever became of the output
    printed: list[Report]

    @property
    def reports(self) -> list[Report]:
        return self.recorded + self.printed

    @property
    def passed(self) -> int | None:
        counted = [report.passed for report in self.reports if report.finished]
        return sum(counted) if counted else None

    @property
    def explained(self) -> bool:
        """Whether the named failures are all that went wrong, as far as the runners tell."""
        return not self.result.timed_out and all(
            report.finished and not report.crashed and (report.ok or "failed" in report.outcomes.values())
            for report in self.reports
        )

    def named(self, outcome: str) -> list[str]:
        """The tests with this outcome. One that failed in any report has no other."""
        outcomes: dict[str, str] = {}
        for report in self.reports:
            outcomes |= {name: new for name, new in report.outcomes.items() if outcomes.get(name) != "failed"}
        return [name for name in outcomes if outcomes[name] == outcome]


def judge(evidence: Evidence) -> tuple[State, str]:
    """The state, and the reason if it is not green."""
    result, invocation = evidence.result, evidence.invocation
    if result.timed_out:
        return "red", "timed out"
    if failures := evidence.named("failed"):
        return "red", f"{len(failures)} failed"
    own = [status for status in evidence.statuses if status not in (0, 128 + signal.SIGPIPE)]
    if _is_unavailable(evidence, own):
        return "unavailable", "not installed"
    if own and not (invocation.stops_reading and invocation.hides_output):
        return "red", f"exit status {own[0]}"
    if result.exit_code and not invocation.hides_status:
        return "red", f"exit status {result.exit_code}"
    if not all(report.ok for report in evidence.reports):
        return "red", "the runner reported a failure"
    if any(evidence.statuses):
        return _HIDDEN  # perhaps only because its reader went away
    if result.exit_code:
        return _HIDDEN if evidence.statuses else ("red", f"exit status {result.exit_code}")
    return _judge_success(evidence)


def _is_unavailable(evidence: Evidence, own: list[int]) -> bool:
    if evidence.reports or not (evidence.result.exit_code or own):
        return False
    statuses = {evidence.result.exit_code, *own}
    return bool(statuses & _CANNOT_RUN or _NOT_INSTALLED.search(evidence.result.output))


def _judge_success(evidence: Evidence) -> tuple[State, str]:
    """Nothing said that the run failed. Did anything show that it passed?"""
    invocation = evidence.invocation
    has_status = not invocation.hides_status or (invocation.observable and bool(evidence.statuses))
    # Where output is cut, what is missing from it proves nothing.
    is_whole = not invocation.hides_output or bool(evidence.recorded and not evidence.printed)
    is_silent = not evidence.reports and bool(invocation.runners & _ALWAYS_REPORT)
    if is_silent or not all(report.finished for report in evidence.reports):
        return ("red", "ended without its closing report") if is_whole else _HIDDEN
    if evidence.passed == 0:
        return ("red", "ran no test") if is_whole else _HIDDEN
    reported = {report.runner for report in evidence.reports}
    if has_status or (is_whole and invocation.runners and invocation.runners <= reported):
        return "green", ""
    return _HIDDEN
