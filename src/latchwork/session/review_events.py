"""The events of a plan's review. Only a session that holds one imports them."""

from dataclasses import dataclass
from typing import Literal

from latchwork.events import Event

PhaseName = Literal["product", "design", "engineering"]
Severity = Literal["critical", "high", "medium", "low"]
Reviewer = Literal["a", "b"]


@dataclass
class Finding:
    id: str  # phase, round, reviewer and number: product-1-a2
    severity: Severity
    line: int
    quote: str  # that line of the plan, as it then stood
    problem: str
    fix: str
    # Disputed: it objects to the user's request. Settled: it only raises a settled one again.
    state: Literal["open", "disputed", "settled"] = "open"
    agrees_with: tuple[str, ...] = ()


class PhasesOpened(Event, name="review_open"):
    """These phases are to run, or to run again."""

    phases: tuple[PhaseName, ...]


class RoundStarted(Event, name="review_round"):
    """Reviewers are sent the plan with this hash. After a stop, the same round starts again."""

    phase: PhaseName
    round: int
    hash: str
    models: tuple[str, str]
    same_model: bool


class Reported(Event, name="review_report"):
    """One reviewer's findings, and the earlier ones that it holds to be resolved."""

    phase: PhaseName
    round: int
    reviewer: Reviewer
    model: str
    findings: tuple[Finding, ...]
    resolved: tuple[str, ...]


class ReviewerFailed(Event, name="review_failure"):
    """A reviewer gave no report."""

    phase: PhaseName
    round: int
    reviewer: Reviewer
    model: str
    code: str
    cause: str


class RoundEnded(Event, name="review_round_end"):
    """Both reviewers have reported or failed, and these earlier findings are now settled."""

    phase: PhaseName
    round: int
    settled: tuple[str, ...]


class PhaseClosed(Event, name="review_close"):
    """A phase ends, and its open findings become tasks. It has a name if the owner deferred it."""

    phase: PhaseName
    state: Literal["passed", "deferred", "failed"]
    reason: str
    max_rounds: int
    tasks: tuple[str, ...]
    by: str | None = None


class ItemAccepted(Event, name="review_accept"):
    """The owner lets the plan go ahead in spite of this item."""

    id: str
    hash: str
    by: str


class ApprovalHeld(Event, name="review_hold"):
    """An approval did not take effect, as a phase is open or these items are not accepted."""

    hash: str
    by: str
    items: tuple[str, ...]
