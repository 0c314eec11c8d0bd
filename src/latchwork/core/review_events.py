"""The events of a plan's review."""

from dataclasses import dataclass
from typing import Literal

from latchwork.core.events import Event

PhaseName = Literal["product", "design", "engineering"]
Severity = Literal["critical", "high", "medium", "low"]
ReviewerId = Literal["a", "b"]


@dataclass(frozen=True)
class ReviewFinding:
    """A problem that a reviewer found in a plan.

    Attributes:
        id: The phase, round, reviewer and number, such as product-1-a2.
        line: The line of the plan that it is about.
        quote: The text of that line at the time of the review.
        state: "open" if it still applies, "disputed" if it objects to the user's own request, or
            "settled" if it was resolved or only repeats a finding that was.
        agrees_with: The ids of other findings about the same problem.
    """

    id: str
    severity: Severity
    line: int
    quote: str
    problem: str
    fix: str
    state: Literal["open", "disputed", "settled"] = "open"
    agrees_with: tuple[str, ...] = ()


class ReviewEvent(Event):
    """The base class of the events of a plan's review."""


@dataclass(frozen=True)
class ReviewPhasesEvent(ReviewEvent):
    """These phases of the review were scheduled to run, or to run again."""

    type = "review_open"
    phases: tuple[PhaseName, ...]


@dataclass(frozen=True)
class ReviewRoundStartEvent(ReviewEvent):
    """The plan was sent to two reviewers. An interrupted round starts again under the same number.

    Attributes:
        hash: The hash of the plan under review.
        models: The models of reviewers a and b.
    """

    type = "review_round"
    phase: PhaseName
    round: int
    hash: str
    models: tuple[str, str]
    same_model: bool


@dataclass(frozen=True)
class ReviewReportEvent(ReviewEvent):
    """A reviewer reported its findings.

    Attributes:
        resolved: The ids of earlier findings that this reviewer considers resolved.
    """

    type = "review_report"
    phase: PhaseName
    round: int
    reviewer: ReviewerId
    model: str
    findings: tuple[ReviewFinding, ...]
    resolved: tuple[str, ...]


@dataclass(frozen=True)
class ReviewerFailedEvent(ReviewEvent):
    """A reviewer stopped without a report.

    Attributes:
        code: The failure's `AGENT_E_*` code.
    """

    type = "review_failure"
    phase: PhaseName
    round: int
    reviewer: ReviewerId
    model: str
    code: str
    cause: str


@dataclass(frozen=True)
class ReviewRoundEndEvent(ReviewEvent):
    """A round ended, because both reviewers have reported or failed.

    Attributes:
        settled: The ids of the earlier findings that this round resolved.
    """

    type = "review_round_end"
    phase: PhaseName
    round: int
    settled: tuple[str, ...]


@dataclass(frozen=True)
class ReviewPhaseEndEvent(ReviewEvent):
    """A phase of the review ended.

    Attributes:
        tasks: The ids of the findings that are still open. They become tasks for the model.
        by: The name of the person who deferred the phase, if someone did.
    """

    type = "review_close"
    phase: PhaseName
    state: Literal["passed", "deferred", "failed"]
    reason: str
    max_rounds: int
    tasks: tuple[str, ...]
    by: str | None = None


@dataclass(frozen=True)
class ReviewItemAcceptedEvent(ReviewEvent):
    """The plan's owner accepted an item that was blocking approval.

    Attributes:
        id: The item's id, as `--accept` takes it.
        hash: The hash of the plan at the time.
    """

    type = "review_accept"
    id: str
    hash: str
    by: str


@dataclass(frozen=True)
class ApprovalHeldEvent(ReviewEvent):
    """An approval did not take effect, because a phase is still open or items are not accepted.

    Attributes:
        hash: The hash of the plan that was approved.
        items: The ids of the items that the owner has yet to accept.
    """

    type = "review_hold"
    hash: str
    by: str
    items: tuple[str, ...]
