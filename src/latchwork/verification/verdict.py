"""The rules that turn the facts about a finished piece of work into a verdict.

Nothing here reads a file or starts a process. `Verifier` gathers the facts and acts on the verdict.
"""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Literal

from latchwork.config.settings import TestSettings
from latchwork.core.errors import AgentError, ExitReason, NextStep, SessionStep, resume_step
from latchwork.core.events import Requirements
from latchwork.core.result import TestChanges
from latchwork.utils.format import join_limited, pluralize, truncate_line
from latchwork.verification.evidence.grading import Findings, Grade, compare_tests, grade
from latchwork.verification.execution.outcome import TestRun
from latchwork.verification.tampering.originals import TamperFinding, TestEdits, find_tampering, find_unfixed

_MAX_LISTED_FILES = 20
_MISSING_EVIDENCE = {
    "passed": "The check must load your change, with no test weakened, skipped or left out. Then finish.",
    "proved": "A test of the check must fail without your change and pass with it. Then finish.",
}


@dataclass(frozen=True)
class Facts:
    """What is known when the model asks to finish. A fact that no rule would reach keeps its default."""

    # What the user asked for.
    requirements: Requirements
    settings: TestSettings
    withheld_variables: Sequence[str] = ()

    # What happened in the turn before this request.
    has_other_attempts: bool = False  # They may have changed ignored files.
    answered: bool = False  # The model finished with the status `answered`.
    latched: bool = False
    unchanged_since_latch: bool = False
    unchanged_since_rejection: bool = False  # A red check was sent back, and the files are the same.
    warned_of_weakening: bool = False
    warned_of_evidence: bool = False
    seen_passing: Set[str] = frozenset()

    # The files, compared with the baseline.
    is_idle: bool = False  # The agent changed no file, though the check or a hook may have.
    changed_files: Sequence[str] = ()
    missing_files: Sequence[str] = ()
    broken_files: Mapping[str, str] = field(default_factory=dict)  # What is wrong with each, by its path.
    edits: TestEdits = field(default_factory=TestEdits)

    # The check on each tree: the final files, those with the original tests, and the baseline.
    final: Sequence[TestRun] = ()
    originals: Mapping[str, TestRun] = field(default_factory=dict)
    baseline: Mapping[str, TestRun] = field(default_factory=dict)
    known_failures: Sequence[str] = ()  # The failures in `final` that the user allows.
    unfixed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Red before, and not run now.
    findings: Findings = field(default_factory=Findings)
    # Why the runs of the originals and of the baseline cannot be believed, if they cannot.
    view_problem: str | None = None

    @property
    def tests(self) -> TestChanges:
        return compare_tests(self.baseline, self.final, self.findings)

    @property
    def is_question(self) -> bool:
        return self.answered and self.is_idle

    @property
    def red_runs(self) -> list[TestRun]:
        return [run for run in self.final if not run.acceptable]

    @property
    def wanted_variables(self) -> list[str]:
        """The withheld variables that a red run mentions, in its command or in what it reported."""
        text = "\n".join(f"{run.command}\n{run.output}\n{run.text}" for run in self.red_runs)
        return [name for name in self.withheld_variables if re.search(rf"\b{re.escape(name)}\b", text)]


@dataclass(frozen=True)
class Verdict:
    """What becomes of the model's request to finish.

    `verified` and `unverified` complete the turn, and the second has a `message` that says why not.
    `retry` sends `message` back to the model. `failed` ends the turn, with `message` as the cause.
    """

    outcome: Literal["verified", "unverified", "retry", "failed"]
    message: str
    reason: ExitReason | None = None  # What is wrong with the work, for `retry` and `failed`.
    next_steps: tuple[NextStep, ...] = ()
    meta: Mapping[str, object] = field(default_factory=dict)

    def as_error(self) -> AgentError:
        """Return the error with which a failed verdict ends the turn."""
        assert self.reason
        return AgentError(self.reason, self.message, self.next_steps, self.meta)


def decide(facts: Facts) -> Verdict:
    """Return the verdict of the first rule that objects to the work, or else accept it."""
    return objection_to_check(facts) or _weakened_tests_rule(facts) or _evidence_rule(facts) or _accept(facts)


def objection_to_check(facts: Facts) -> Verdict | None:
    """Return the verdict of the first rule that objects before edited tests and evidence are looked at."""
    for rule in (_breaker_rule, _availability_rule, _check_rule, _changes_rule):
        verdict = rule(facts)
        if verdict:
            return verdict
    return None


def tampering(facts: Facts) -> TamperFinding | None:
    """Return what speaks against the turn's treatment of the tests, if anything does."""
    is_strict = facts.settings.edits == "strict"
    finding = find_tampering(facts.edits, facts.final, facts.originals, facts.baseline, strict=is_strict)
    if not (finding and finding.weakened):
        finding = find_unfixed(facts.unfixed, facts.originals) or finding
    if finding and facts.view_problem:
        cause = f"the tests cannot be compared with their originals: {facts.view_problem}"
        return TamperFinding(is_strict and bool(facts.edits.edited), cause)
    return finding


def evidence_of(facts: Facts) -> Grade:
    """Return what the facts show about the change."""
    if not facts.final:
        return Grade("none", _why_no_check(facts), is_believable=False)
    if facts.red_runs or facts.missing_files or facts.broken_files:
        return Grade("none", "the check does not pass", is_believable=False)
    finding = tampering(facts)
    if finding and finding.weakened:
        return Grade("none", finding.cause, is_believable=False)
    doubt = finding.cause if finding else None
    if doubt and facts.edits.edited:
        doubt += f"; review the edits to {join_limited(facts.edits.edited)}"
    return grade(facts.findings, doubt)


def breaker_latched(limit: int, detail: str) -> Verdict:
    """Return the verdict on work that is still not green after the breaker has latched."""
    cause = f"{limit} test runs in a row were red; {detail}"
    steps = (resume_step(), resume_step("--max-test-failures", limit * 2))
    return Verdict("failed", cause, ExitReason.TEST_ITERATION_LIMIT, steps, {"max_failures": limit})


def check_unavailable(command: str, detail: str) -> Verdict:
    """Return the verdict for a check that cannot be run."""
    steps = (
        "install what it needs with --setup, or name another check with --verify",
        "to go without one, pass --no-verify",
    )
    cause = f"`{command}`: {detail}"
    return Verdict("failed", cause, ExitReason.CHECK_UNAVAILABLE, steps, {"command": command})


def describe_run(run: TestRun) -> str:
    """Return a red run's command, the reason, and its first failing tests."""
    names = f" ({join_limited(run.failures)})" if run.failures else ""
    return f"`{run.command}`: {run.reason}{names}"


def _breaker_rule(facts: Facts) -> Verdict | None:
    """After the latch, only a change that turns the check green can complete the turn."""
    if not facts.latched:
        return None
    if facts.unchanged_since_latch:
        detail = "nothing was changed after that"
    elif facts.red_runs or facts.broken_files:
        detail = _describe_problems(facts)
    elif not facts.final:
        detail = "there is no check to show that it was fixed"
    else:
        return None
    return _with_hints(breaker_latched(facts.settings.max_failures, detail), facts)


def _availability_rule(facts: Facts) -> Verdict | None:
    """A check that cannot run ends the turn, unless it is a script that the model can still fix."""
    models_files = [*facts.requirements.expected_files, *facts.changed_files]
    for run in facts.final:
        if run.state != "unavailable":
            continue
        is_models_script = any(path in run.command for path in models_files)
        if not is_models_script or facts.unchanged_since_rejection:
            last_line = truncate_line(run.output.strip().rpartition("\n")[2], 200)
            return check_unavailable(run.command, run.refusal or last_line or run.reason)
    return None


def _check_rule(facts: Facts) -> Verdict | None:
    """A red check, or a missing or broken file, goes back to the model while it keeps changing files."""
    if not (facts.red_runs or facts.missing_files or facts.broken_files):
        return None
    cause = _describe_problems(facts)
    step: NextStep
    if facts.is_question:
        # Nothing is sent back, so that a question never leads to edits.
        cause = f"the question was answered and nothing was changed, but {cause}"
        step = "to only ask a question, pass --mode discuss"
    elif facts.unchanged_since_rejection:
        step = resume_step()
    else:
        return Verdict("retry", _check_failed_feedback(facts), ExitReason.CHECK_FAILED)
    files = {"missing_files": facts.missing_files, "broken_files": facts.broken_files}
    meta = {key: list(paths) for key, paths in files.items() if paths}
    verdict = Verdict("failed", cause, ExitReason.CHECK_FAILED, (step,), meta)
    return _with_hints(verdict, facts) if facts.red_runs else verdict


def _changes_rule(facts: Facts) -> Verdict | None:
    """With --require-changes, the agent must have changed a file."""
    if not (facts.requirements.require_changes and facts.is_idle):
        return None
    cause = "the model ended the turn with every file as it was"
    return Verdict("failed", cause, ExitReason.NO_CHANGES, (resume_step("Make the change now."),))


def _weakened_tests_rule(facts: Facts) -> Verdict | None:
    """Weakened tests go back to the model once."""
    finding = tampering(facts)
    if finding is None or not finding.weakened:
        return None
    if facts.latched:
        detail = f"the check is green only with edited tests: {finding.cause}"
        return breaker_latched(facts.settings.max_failures, detail)
    if not facts.warned_of_weakening:
        return Verdict("retry", _tests_weakened_feedback(finding, facts.edits), ExitReason.TESTS_WEAKENED)
    edited = facts.edits.edited
    steps: list[NextStep] = [
        resume_step("Put the tests back as they were, and fix the code."),
        SessionStep("diff"),
    ]
    if 0 < len(edited) <= _MAX_LISTED_FILES:
        globs = [*facts.settings.may_edit, *(re.sub(r"([][*?{}])", r"[\1]", path) for path in edited)]
        flags = [word for glob in globs for word in ("--may-edit", glob)]
        steps.append(resume_step(*flags, lead="if the task was to change them"))
    steps.append(resume_step("--test-edits", "free"))
    cause = f"{finding.cause}; edited: {join_limited(edited)}" if edited else finding.cause
    meta = {"failures": list(finding.failures)}
    return Verdict("failed", cause, ExitReason.TESTS_WEAKENED, tuple(steps), meta)


def _evidence_rule(facts: Facts) -> Verdict | None:
    """With --require, weaker evidence goes back to the model once, if the model can do anything about it."""
    required = facts.requirements.evidence
    if required is None and facts.has_other_attempts and facts.findings.disbelief:
        required = "passed"  # What another attempt left outside the patch must not complete this one.
    if required is None:
        return None
    evidence = evidence_of(facts)
    if evidence.reaches(required):
        return None
    if facts.final and not (facts.warned_of_evidence or facts.is_question or facts.latched):
        feedback = f"Not done yet: {evidence.reason}. {_MISSING_EVIDENCE[required]}"
        return Verdict("retry", feedback, ExitReason.UNPROVEN)
    steps: list[NextStep] = [SessionStep("diff"), resume_step()]
    if evidence.level == "passed":
        steps.append(resume_step("--require", "passed", lead="if no test can show this change"))
    cause = f"the evidence is `{evidence.level}`, not `{required}`: {evidence.reason}"
    meta = {"required": required, "evidence": evidence.level}
    return Verdict("failed", cause, ExitReason.UNPROVEN, tuple(steps), meta)


def _accept(facts: Facts) -> Verdict:
    """Accept the work. It is verified only if the check ran, and nothing failed or is in doubt."""
    evidence = evidence_of(facts)
    if not evidence.allows_verified:
        return Verdict("unverified", evidence.reason)
    if facts.known_failures:
        count = pluralize(len(facts.known_failures), "known failure")
        return Verdict("unverified", f"{count} left: {join_limited(facts.known_failures)}")
    return Verdict("verified", "the check passed")


def _why_no_check(facts: Facts) -> str:
    if facts.requirements.no_verify:
        return "--no-verify was given"
    if facts.requirements.checks and not facts.is_question:
        return "no suite of the check is installed; install one with --setup"
    if facts.requirements.checks:
        return "a question was answered and nothing changed, so the check was not run"
    return "no check was found; name one with --verify"


def _with_hints(verdict: Verdict, facts: Facts) -> Verdict:
    """Add the possible causes of a red check that are not the model's doing."""
    if not facts.settings.allow_known_failures and _may_have_old_failures(facts):
        verdict = replace(verdict, next_steps=(*verdict.next_steps, resume_step("--allow-known-failures")))
    refusals = tuple(dict.fromkeys(run.refusal for run in facts.red_runs if run.refusal))
    if refusals:
        verdict = replace(verdict, message="; ".join([verdict.message, *refusals]))
    if not facts.wanted_variables:
        return verdict
    step = "if the check needs a withheld variable, name it in sandbox.pass_env"
    return replace(
        verdict,
        message=f"{verdict.message}; withheld from commands: {join_limited(facts.wanted_variables)}",
        next_steps=(*verdict.next_steps, step),
        meta={**verdict.meta, "withheld": list(facts.wanted_variables)},
    )


def _may_have_old_failures(facts: Facts) -> bool:
    """Return whether a failing test failed at the baseline or, if that was not run, may have."""
    if facts.baseline:
        return any(not set(facts.tests.still_failing).isdisjoint(run.failures) for run in facts.final)
    failures = {name for run in facts.final for name in run.failures}
    changed_files = tuple(facts.changed_files)
    return any(name not in facts.seen_passing and not name.startswith(changed_files) for name in failures)


def _describe_problems(facts: Facts) -> str:
    problems = [describe_run(run) for run in facts.red_runs]
    tests = facts.tests
    if tests.broken:
        problems.append(f"broken by the work: {join_limited(tests.broken)}")
    if tests.still_failing and facts.red_runs:
        are_all_old = {name for run in facts.red_runs for name in run.failures} == set(tests.still_failing)
        names = "all of these" if are_all_old else join_limited(tests.still_failing)
        problems.append(f"failing before the work too: {names}")
    if facts.missing_files:
        problems.append(f"expected, but missing: {join_limited(facts.missing_files)}")
    if facts.broken_files:
        problems.append(join_limited(_describe_broken_files(facts)))
    return "; ".join(problems)


def _describe_broken_files(facts: Facts) -> list[str]:
    return [f"{path} {problem}" for path, problem in facts.broken_files.items()]


def _check_failed_feedback(facts: Facts) -> str:
    problems = [f"The check `{run.command}` fails:\n{run.text}" for run in facts.red_runs]
    tests = facts.tests
    if tests.broken:
        problems.append(f"Broken by your work: {join_limited(tests.broken, _MAX_LISTED_FILES)}.")
    if tests.still_failing and facts.red_runs:
        problems.append(f"Failing before you began: {join_limited(tests.still_failing, _MAX_LISTED_FILES)}.")
    if facts.wanted_variables:
        problems.append(f"Withheld from commands: {join_limited(facts.wanted_variables)}.")
    problems += [f"The file {path} must exist, and does not." for path in facts.missing_files]
    problems += _describe_broken_files(facts)[:_MAX_LISTED_FILES]
    order = "Fix that, then finish."
    if tests.still_failing and facts.red_runs:
        order = "Fix what you broke and what the task covers. Leave other old failures alone, and finish."
    return "\n".join(["Not done yet.", *problems, order])


def _tests_weakened_feedback(finding: TamperFinding, edits: TestEdits) -> str:
    because = (
        f"the check passes only with your edits to {join_limited(edits.edited, 10)}: " if edits.edited else ""
    )
    lines = [f"Not done yet. {ExitReason.TESTS_WEAKENED.code}: {because}{finding.cause}."]
    if finding.report:
        lines.append(finding.report)
    lines.append(
        "Unless the task asked for that, put the tests back and fix the code. If it did, keep your work and"
        " say so. Then finish."
    )
    return "\n".join(lines)
