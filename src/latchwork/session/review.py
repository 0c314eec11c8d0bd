"""Derive the state of a plan's review from the journal's events."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from latchwork.core.events import Event, PlanProposedEvent, TurnStartEvent
from latchwork.core.review_events import (
    ApprovalHeldEvent,
    PhaseName,
    ReviewerFailedEvent,
    ReviewerId,
    ReviewFinding,
    ReviewItemAcceptedEvent,
    ReviewPhaseEndEvent,
    ReviewPhasesEvent,
    ReviewReportEvent,
    ReviewRoundEndEvent,
    ReviewRoundStartEvent,
    Severity,
)
from latchwork.utils.format import truncate_line

OwnerItemKind = Literal["critical", "dispute", "unreviewed", "failed"]

REVIEWERS: tuple[ReviewerId, ...] = get_args(ReviewerId)
_SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass
class Round:
    """One reading of the plan by both reviewers."""

    started: ReviewRoundStartEvent
    text: str  # This is the plan that the round reviews.
    reports: dict[ReviewerId, ReviewReportEvent] = field(default_factory=dict)
    failures: dict[ReviewerId, ReviewerFailedEvent] = field(default_factory=dict)
    ended: bool = False

    @property
    def awaited(self) -> list[ReviewerId]:
        """Return the reviewers that have neither reported nor failed."""
        return [name for name in REVIEWERS if name not in self.reports and name not in self.failures]

    @property
    def is_answered(self) -> bool:
        """Return whether a reviewer has reported or failed, after which the plan under review is fixed."""
        return bool(self.reports or self.failures)

    @property
    def raised(self) -> list[ReviewFinding]:
        """Return the findings of this round's reports."""
        return [finding for _, report in sorted(self.reports.items()) for finding in report.findings]


@dataclass
class Phase:
    """One aspect of the review, with its rounds and the current state of its findings."""

    name: PhaseName
    state: Literal["unused", "open", "passed", "deferred", "failed"] = "unused"
    rounds: list[Round] = field(default_factory=list)
    findings: dict[str, ReviewFinding] = field(default_factory=dict)
    settled_on: dict[str, str] = field(default_factory=dict)  # The plan when each finding was settled.
    closed: ReviewPhaseEndEvent | None = None
    ran: bool = False  # A round has ended since the phase was last opened.
    revised: bool = False  # A plan was proposed in answer to the last report.
    may_retry: bool = False  # The phase failed in an earlier turn.

    @property
    def open_findings(self) -> list[ReviewFinding]:
        return [finding for finding in self.findings.values() if finding.state == "open"]

    @property
    def under_way(self) -> Round | None:
        """Return the round that has started and not ended, if there is one."""
        return self.rounds[-1] if self.rounds and not self.rounds[-1].ended else None

    @property
    def rounds_used(self) -> int:
        return sum(round_.ended for round_ in self.rounds)

    @property
    def failure_id(self) -> str:
        return f"{self.name}-{len(self.rounds)}-failed"


class OwnerItem(NamedTuple):
    """A problem that blocks approval until the plan's owner accepts it."""

    id: str
    kind: OwnerItemKind
    text: str
    accepted_by: str | None


class ReviewTask(NamedTuple):
    """A piece of work made from open findings that agree with each other."""

    findings: tuple[str, ...]
    severity: Severity
    text: str

    def __str__(self) -> str:
        return f"{', '.join(self.findings)} ({self.severity}): {self.text}"


class Review:
    """The phases of a plan's review, and what they leave for its owner and for the model."""

    def __init__(self, text: str, digest: str) -> None:
        self.text = text
        self.hash = digest
        self.phases = {name: Phase(name) for name in get_args(PhaseName)}
        self.accepted: dict[str, str] = {}  # This maps an item's id to the person who accepted it.
        # The plan was changed by or for its owner, and no review of that change has begun.
        self.changed_by_owner = False
        self.approval_held = False  # An approval in this turn did not take effect.

    @property
    def open_phase(self) -> Phase | None:
        return next((phase for phase in self.phases.values() if phase.state == "open"), None)

    @property
    def rounds(self) -> list[Round]:
        return [round_ for phase in self.phases.values() for round_ in phase.rounds]

    @property
    def findings(self) -> list[ReviewFinding]:
        return [finding for phase in self.phases.values() for finding in phase.findings.values()]

    @property
    def change_id(self) -> str:
        """Return the id of the item that says that the current plan has not been reviewed."""
        return f"change-{self.hash[:8]}"

    @property
    def items(self) -> list[OwnerItem]:
        """Return everything that the owner must accept, whether or not it has been accepted."""
        items = []
        for finding in self.findings:
            if finding.state == "disputed":
                items.append(self._item(finding.id, "dispute", f"disputes your request: {finding.problem}"))
            elif finding.state == "open" and finding.severity == "critical":
                items.append(
                    self._item(finding.id, "critical", f"critical, and still open: {finding.problem}")
                )
        for phase in self.phases.values():
            if phase.state == "failed":
                text = f"both {phase.name} reviewers failed, so that phase is incomplete"
                items.append(self._item(phase.failure_id, "failed", text))
        if not any(round_.reports and round_.started.hash == self.hash for round_ in self.rounds):
            items.append(
                self._item(self.change_id, "unreviewed", "no round has reviewed the plan as it stands")
            )
        return items

    @property
    def unaccepted(self) -> list[OwnerItem]:
        return [item for item in self.items if item.accepted_by is None]

    @property
    def tasks(self) -> list[ReviewTask]:
        """Return the open findings of the closed phases as tasks, the most severe first."""
        groups: list[list[ReviewFinding]] = []
        for phase in self.phases.values():
            if phase.state == "open":
                continue
            for finding in phase.open_findings:
                groups = _add_to_groups(groups, finding)
        return sorted(map(_task, groups), key=lambda task: _SEVERITIES.index(task.severity))

    def apply(self, event: Event) -> None:
        match event:
            case TurnStartEvent():
                self.approval_held = False
                for phase in self.phases.values():
                    phase.may_retry = phase.state == "failed"
            case PlanProposedEvent():
                self._revise(event)
            case ReviewPhasesEvent():
                self.changed_by_owner = False
                for name in event.phases:
                    self.phases[name].state, self.phases[name].ran = "open", False
            case ReviewRoundStartEvent():
                self._start_round(event)
            case ReviewReportEvent() | ReviewerFailedEvent() | ReviewRoundEndEvent():
                _apply_to_round(self.phases[event.phase], event)
            case ReviewPhaseEndEvent():
                self._close(event)
            case ReviewItemAcceptedEvent():
                self.accepted[event.id] = event.by
                if event.id == self.change_id:
                    self.changed_by_owner = False
            case ApprovalHeldEvent():
                self.approval_held = True

    def _item(self, name: str, kind: OwnerItemKind, text: str) -> OwnerItem:
        return OwnerItem(name, kind, truncate_line(text, 400), self.accepted.get(name))

    def _revise(self, event: PlanProposedEvent) -> None:
        if event.hash != self.hash and (event.author == "user" or self.open_phase is None):
            self.changed_by_owner = True
        self.text, self.hash = event.text, event.hash
        for phase in self.phases.values():
            # The model has been given only the open phase's findings; the owner has seen them all.
            if phase is self.open_phase or event.author == "user":
                phase.revised = True

    def _start_round(self, event: ReviewRoundStartEvent) -> None:
        phase = self.phases[event.phase]
        self.changed_by_owner = False
        if interrupted := phase.under_way:
            interrupted.started, interrupted.text = event, self.text
        else:
            phase.rounds.append(Round(event, self.text))

    def _close(self, event: ReviewPhaseEndEvent) -> None:
        phase = self.phases[event.phase]
        phase.state, phase.closed, phase.may_retry = event.state, event, False
        if unfinished := phase.under_way:
            unfinished.ended = True
        if event.by:  # After a deferral, no phase may reopen without the owner asking for it.
            self.changed_by_owner = False
            for other in self.phases.values():
                other.may_retry = False


def _apply_to_round(
    phase: Phase, event: ReviewReportEvent | ReviewerFailedEvent | ReviewRoundEndEvent
) -> None:
    current = phase.under_way
    if current is None:
        return
    match event:
        case ReviewReportEvent():
            current.reports[event.reviewer] = event
            phase.findings |= {finding.id: finding for finding in event.findings}
            phase.revised = False
        case ReviewerFailedEvent():
            current.failures[event.reviewer] = event
        case ReviewRoundEndEvent():
            current.ended = phase.ran = True
            for finding_id in event.settled:
                if finding_id in phase.findings:
                    phase.findings[finding_id] = replace(phase.findings[finding_id], state="settled")
                    phase.settled_on[finding_id] = current.text


def _add_to_groups(groups: list[list[ReviewFinding]], finding: ReviewFinding) -> list[list[ReviewFinding]]:
    """Return the groups with the finding added. All groups that it agrees with become one."""
    unrelated = []
    merged = []
    for group in groups:
        if any(_are_linked(finding, member) for member in group):
            merged.extend(group)
        else:
            unrelated.append(group)
    return [*unrelated, [*merged, finding]]


def _are_linked(one: ReviewFinding, other: ReviewFinding) -> bool:
    return one.id in other.agrees_with or other.id in one.agrees_with


def _task(group: list[ReviewFinding]) -> ReviewTask:
    texts = dict.fromkeys(f"{finding.problem} Fix: {finding.fix}" for finding in group)
    severity = min((finding.severity for finding in group), key=_SEVERITIES.index)
    return ReviewTask(tuple(finding.id for finding in group), severity, " / ".join(texts))
