"""The result of a turn, which exists however the turn ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

from latchwork.core.errors import AgentError, ExitReason, Status, render_steps
from latchwork.core.events import CallDeniedEvent, Event
from latchwork.core.messages import Usage

Evidence = Literal["none", "review", "passed", "proved"]


@dataclass(frozen=True)
class UsageTotal:
    """The tokens and the cost of several requests. The four counts add up to `total_tokens`.

    Attributes:
        estimated: Whether any count is an estimate, because a server reported none.
        cost_usd: The cost, or None if a model has no known price or nothing was used.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    total_tokens: int = 0
    estimated: bool = False
    cost_usd: float | None = None


@dataclass(frozen=True)
class Spending:
    """The tokens and the cost of some requests."""

    usage: Usage = field(default_factory=Usage)
    cost: Decimal | None = Decimal(0)  # This is None if any of the requests has no known price.

    def __add__(self, other: "Spending") -> "Spending":
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Spending(self.usage + other.usage, cost)

    def total(self) -> UsageTotal:
        cost = None if self.cost is None or not self.usage.total_tokens else float(self.cost)
        return UsageTotal(**vars(self.usage), total_tokens=self.usage.total_tokens, cost_usd=cost)


@dataclass(frozen=True)
class Attempt:
    """How one attempt of a run ended.

    Attributes:
        session: The attempt's session, whose changes `agent diff` shows. It is None with `--no-session`.
        failing_tests: How many tests failed on its final files, if it failed and that is known.
        usage: The tokens and the cost of all its turns.
    """

    session: str | None
    model: str | None
    exit_code: int
    code: str | None
    evidence: Evidence
    failing_tests: int | None
    usage: UsageTotal


@dataclass(frozen=True)
class CheckResult:
    """The last run of one command of the check.

    Attributes:
        failures: The names of the tests that failed, where the runner reports names.
        output: The last lines that the command printed.
    """

    command: str
    passed: bool
    failures: tuple[str, ...]
    output: str = ""


@dataclass(frozen=True)
class TestChanges:
    """What the work did to the tests, by their names. A check that names none is one test.

    Attributes:
        fixed: They fail on the baseline's source, and pass now. In a green check, they are the proof.
        broken: They fail now, and did not at the baseline.
        still_failing: They failed at the baseline too.
        flaky: They both failed and passed on the same files.
    """

    __test__ = False  # Despite its name, pytest must not collect this class.

    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    still_failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()


@dataclass(frozen=True)
class ErrorInfo:
    """The reason why a turn did not succeed.

    Attributes:
        title: A fixed description of the error's code.
        cause: What happened in this run.
        next_steps: What to try next. A step that is a command can be run as it is.
        meta: Details for programs. Its keys depend on the code.
    """

    title: str
    cause: str
    next_steps: tuple[str, ...]
    meta: dict[str, Any]


@dataclass(frozen=True)
class Result(Event):
    """The outcome of a turn. It is the turn's last event, and the object that `--json` prints.

    Attributes:
        version: The version of this object's format.
        status: "completed" exactly when `exit_code` is 0. Otherwise it is the kind of ending.
        code: The `AGENT_E_*` code, or None on success.
        exit_code: The status that the `agent` command exits with.
        session: The session's id, or None if no session was started.
        model: The model in use at the end, which is the fallback model if that took over.
        answer: The model's final answer, or its last text if it was stopped. If a plan is waiting
            for approval, this is the plan.
        iterations: The number of the main agent's replies in this turn.
        duration_s: The turn's duration in seconds.
        usage: The tokens and the cost of this turn, including subagents and reviewers.
        usage_by_model: The same figures for each model.
        verified: Whether the check passed on the final files. A turn without a check can complete
            and not be verified.
        checks: The last run of each command of the check.
        changed_files: The files that differ from the baseline, relative to the workspace. The
            baseline is the start of the session or its last completed turn. A file that only the check
            or a hook wrote is left out.
        edited_tests: The changed files that are existing tests or configure the test runner.
        known_failures: The tests that still fail and that `--allow-known-failures` permitted.
        denied_calls: The tool calls that were refused in this turn.
        error: The reason why the turn did not succeed, or None on success.
        evidence: What the check shows about the change: "none", "review", "passed" or "proved".
        evidence_reason: One sentence that says why.
        untested_files: The changed source files that the check is known not to load.
        tests: How the tests compare with the baseline.
        workspace: The folder that the session works in.
        base_commit: The commit that the session's patch applies to, or None if there is none.
        commit: The commit that `--commit` or `--branch` made, or None if none was made.
        attempts: Each attempt, if the run allowed more than one. The usage is then that of them all, and
            the other fields describe the attempt whose work is in place.
    """

    type = "result"
    version: int = 1
    status: Status = "completed"
    code: str | None = None
    exit_code: int = 0
    session: str | None = None
    model: str | None = None
    answer: str = ""
    iterations: int = 0
    duration_s: float = 0.0
    usage: UsageTotal = field(default_factory=UsageTotal)
    usage_by_model: dict[str, UsageTotal] = field(default_factory=dict)
    verified: bool = False
    checks: tuple[CheckResult, ...] = ()
    changed_files: tuple[str, ...] = ()
    edited_tests: tuple[str, ...] = ()
    known_failures: tuple[str, ...] = ()
    denied_calls: tuple[CallDeniedEvent, ...] = ()
    error: ErrorInfo | None = None
    evidence: Evidence = "none"
    evidence_reason: str = "the turn has no verdict on its final files"
    untested_files: tuple[str, ...] = ()
    tests: TestChanges = field(default_factory=TestChanges)
    workspace: str | None = None
    base_commit: str | None = None
    commit: str | None = None
    attempts: tuple[Attempt, ...] = ()

    def raise_for_status(self) -> None:
        """Raise `AgentError` unless the exit code is 0."""
        if self.code and self.error:
            reason = ExitReason.from_code(self.code)
            raise AgentError(reason, self.error.cause, self.error.next_steps, self.error.meta)


def with_error(result: Result, error: AgentError, resume_flags: Sequence[str] = ()) -> Result:
    """Return the result of a turn that ended with this error.

    `resume_flags` are added to every next step that resumes the session.
    """
    steps = render_steps(error.next_steps, result.session, resume_flags)
    return replace(
        result,
        status=error.reason.status,
        code=error.code,
        exit_code=error.exit_code,
        verified=False,
        error=ErrorInfo(error.reason.title, error.cause, steps, error.meta),
    )
