"""Grade what the runs of the check show about a change. Nothing here reads a file or starts a process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from latchwork.core.result import Evidence, TestChanges
from latchwork.utils.format import join_limited
from latchwork.verification.execution.names import Comparison
from latchwork.verification.execution.outcome import TestRun

LEVELS: tuple[Evidence, ...] = ("none", "review", "passed", "proved")  # The weakest comes first.
_MAX_NAMED = 3


@dataclass(frozen=True)
class Findings:
    """What was found out about a green check, beyond its own outcome."""

    # Why the green says nothing of the patch, as when the tests loaded another copy of the code.
    disbelief: str | None = None

    # A person must look at these.
    is_unsettled: bool = False  # The files changed during every run of the check.
    flaky: Sequence[str] = ()  # They both failed and passed on the final files.
    skipped: Sequence[str] = ()  # They passed at the baseline.
    dropped: Sequence[str] = ()  # They passed at the baseline, and nothing has taken their place.
    never_ran: Sequence[str] = ()  # The turn added them.
    left_red: Sequence[str] = ()  # The turn saw them fail, and the check does not run them.

    has_changes: bool = True
    sources: Sequence[str] = ()  # The changed files that tests can load.
    untested_files: Sequence[str] = ()
    ran_changed_tests: bool = False

    is_compared: bool = False
    proof: Sequence[str] = ()
    flaky_before: Sequence[str] = ()  # They both failed and passed on the baseline's source.
    view_problem: str | None = None  # Why runs in a copy of the workspace cannot be believed.


@dataclass(frozen=True)
class Grade:
    """A level of evidence, and one sentence on why."""

    level: Evidence
    reason: str
    is_believable: bool = True

    @property
    def allows_verified(self) -> bool:
        return self.is_believable and self.level != "review"

    def reaches(self, level: Evidence) -> bool:
        return LEVELS.index(self.level) >= LEVELS.index(level)


def grade(findings: Findings, edited_expectation: str | None = None) -> Grade:
    """Grade a green check. `edited_expectation` says how it depends on edits to the tests, if it does."""
    if findings.disbelief:
        return Grade("none", findings.disbelief, is_believable=False)
    doubt = edited_expectation or _doubt(findings)
    if doubt:
        return Grade("review", doubt)
    if not findings.has_changes:
        return Grade("none", "the check passed, but nothing changed")
    if findings.proof:
        verbs = ("fails", "passes") if len(findings.proof) == 1 else ("fail", "pass")
        return Grade(
            "proved", f"{_listed(findings.proof)} {verbs[0]} without the change and {verbs[1]} with it"
        )
    if findings.sources and set(findings.sources) <= set(findings.untested_files):
        return Grade("none", f"the check passed, but it never loads {_listed(findings.sources)}")
    if findings.sources:
        return Grade("passed", f"the check passed, but {_why_unproved(findings)}")
    if findings.ran_changed_tests:
        return Grade("passed", "only tests changed, and they pass")
    return Grade("none", "the check passed, but it does not use the changed files")


def compare_tests(
    baseline: Mapping[str, TestRun], final: Sequence[TestRun], findings: Findings
) -> TestChanges:
    """Sort the tests by what the work did to them. A failing test that is new counts as broken."""
    fixed, broken, still_failing = list(findings.proof), [], []
    for run in final:
        if run.command not in baseline:
            continue
        comparison = Comparison(baseline[run.command], run)
        if not comparison.before:
            continue
        old = comparison.now_failing("failed")
        still_failing += old
        known = set(old)
        broken += [
            name for name, outcome in comparison.after.items() if outcome == "failed" and name not in known
        ]
        if not all(each.acceptable for each in final):
            # A red turn is not searched for proof, so the baseline alone says what it has fixed.
            fixed += comparison.went("failed", "passed")
    flaky = dict.fromkeys([*findings.flaky, *findings.flaky_before])

    def steady(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in flaky)

    return TestChanges(steady(fixed), steady(broken), steady(still_failing), tuple(flaky))


def _doubt(findings: Findings) -> str | None:
    if findings.is_unsettled:
        return "the files changed during every run of the check"
    if findings.flaky:
        return f"{_listed(findings.flaky)} both failed and passed on the same files"
    if findings.skipped:
        return f"now skipped, having passed before the work: {_listed(findings.skipped)}"
    if findings.dropped:
        return f"no longer run, having passed before the work: {_listed(findings.dropped)}"
    if findings.never_ran:
        return f"added, but not run by the check: {_listed(findings.never_ran)}"
    if findings.left_red:
        return f"{_listed(findings.left_red)} failed during the work, and did not run at the end"
    return None


def _why_unproved(findings: Findings) -> str:
    if not findings.is_compared:
        return "tests.compare is off, so no proof was looked for"
    if findings.view_problem:
        return f"no proof could be looked for: {findings.view_problem}"
    if findings.flaky_before:
        return f"without the change {_listed(findings.flaky_before)} only sometimes fails"
    return "no test fails without the change"


def _listed(names: Sequence[str]) -> str:
    return join_limited(names, _MAX_NAMED)
