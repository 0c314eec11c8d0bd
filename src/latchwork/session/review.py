"""A plan's review and where it stands, folded from the journal's events."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from latchwork.events import Event, PlanProposed, TurnStarted
from latchwork.session.review_events import (
    ApprovalHeld,
    Finding,
    ItemAccepted,
    PhaseClosed,
    PhaseName,
    PhasesOpened,
    Reported,
    Reviewer,
    ReviewerFailed,
    RoundEnded,
    RoundStarted,
    Severity,
)
from latchwork.wording import shortened

ItemKind = Literal["critical", "dispute", "unreviewed", "failed"]

REVIEWERS: tuple[Reviewer, ...] = get_args(Reviewer)
_SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass
class Round:
    started: RoundStarted
    text: str  # the plan that it reviews
    reports: dict[Reviewer, Reported] = field(default_factory=dict)
    failures: dict[Reviewer, ReviewerFailed] = field(default_factory=dict)
    ended: bool = False

    @property
    def awaited(self) -> list[Reviewer]:
        return [each for each in REVIEWERS if each not in self.reports and each not in self.failures]

    @property
    def is_answered(self) -> bool:
        """By one reviewer at least, so that it cannot start again on another plan."""
        return bool(self.reports or self.failures)

    @property
    def raised(self) -> list[Finding]:
        return [finding for _, report in sorted(self.reports.items()) for finding in report.findings]


@dataclass
class Phase:
    name: PhaseName
    state: Literal["unused", "open", "passed", "deferred", "failed"] = "unused"
    rounds: list[Round] = field(default_factory=list)
    findings: dict[str, Finding] = field(default_factory=dict)  # as they now stand
    settled_on: dict[str, str] = field(default_factory=dict)  # the plan as it was when each was settled
    closed: PhaseClosed | None = None
    ran: bool = False  # a round has ended since it was last opened
    revised: bool = False  # a plan was proposed in answer to its last report
    may_retry: bool = False  # it failed in an earlier turn

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings.values() if finding.state == "open"]

    @property
    def under_way(self) -> Round | None:
        return self.rounds[-1] if self.rounds and not self.rounds[-1].ended else None

    @property
    def rounds_used(self) -> int:
        return sum(each.ended for each in self.rounds)

    @property
    def failure_id(self) -> str:
        return f"{self.name}-{len(self.rounds)}-failed"


class Item(NamedTuple):
    """Something that only the owner can let pass."""

    id: str
    kind: ItemKind
    text: str
    accepted_by: str | None


class Task(NamedTuple):
    """Open findings that agree, as one piece of work."""

    findings: tuple[str, ...]
    severity: Severity
    text: str

    def __str__(self) -> str:
        return f"{', '.join(self.findings)} ({self.severity}): {self.text}"


class Review:
    def __init__(self, text: str, digest: str) -> None:
        self.text, self.hash = text, digest
        self.phases = {name: Phase(name) for name in get_args(PhaseName)}
        self.accepted: dict[str, str] = {}  # who accepted each item
        self.changed_by_owner = False  # or for the owner, and no review of that change has begun
        self.approval_held = False  # in this turn

    @property
    def open_phase(self) -> Phase | None:
        return next((phase for phase in self.phases.values() if phase.state == "open"), None)

    @property
    def rounds(self) -> list[Round]:
        return [each for phase in self.phases.values() for each in phase.rounds]

    @property
    def findings(self) -> list[Finding]:
        return [finding for phase in self.phases.values() for finding in phase.findings.values()]

    @property
    def change_id(self) -> str:
        return f"change-{self.hash[:8]}"

    @property
    def items(self) -> list[Item]:
        found = []
        for each in self.findings:
            if each.state == "disputed":
                found.append(self._item(each.id, "dispute", f"disputes your request: {each.problem}"))
            elif each.state == "open" and each.severity == "critical":
                found.append(self._item(each.id, "critical", f"critical, and still open: {each.problem}"))
        for phase in self.phases.values():
            if phase.state == "failed":
                text = f"both {phase.name} reviewers failed, so that phase is incomplete"
                found.append(self._item(phase.failure_id, "failed", text))
        if not any(each.reports and each.started.hash == self.hash for each in self.rounds):
            found.append(
                self._item(self.change_id, "unreviewed", "no round has reviewed the plan as it stands")
            )
        return found

    @property
    def unaccepted(self) -> list[Item]:
        return [item for item in self.items if item.accepted_by is None]

    @property
    def tasks(self) -> list[Task]:
        """Gravest first."""
        groups: list[list[Finding]] = []
        for phase in self.phases.values():
            for finding in phase.open_findings if phase.state != "open" else ():
                linked = [group for group in groups if any(_are_linked(finding, each) for each in group)]
                groups = [group for group in groups if group not in linked]
                groups.append([*(each for group in linked for each in group), finding])
        return sorted(map(_task, groups), key=lambda task: _SEVERITIES.index(task.severity))

    def apply(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self.approval_held = False
                for phase in self.phases.values():
                    phase.may_retry = phase.state == "failed"
            case PlanProposed():
                self._revise(event)
            case PhasesOpened():
                self.changed_by_owner = False
                for name in event.phases:
                    self.phases[name].state, self.phases[name].ran = "open", False
            case RoundStarted():
                self._start_round(event)
            case Reported() | ReviewerFailed() | RoundEnded():
                _follow_round(self.phases[event.phase], event)
            case PhaseClosed():
                self._close(event)
            case ItemAccepted():
                self.accepted[event.id] = event.by
                self.changed_by_owner &= event.id != self.change_id
            case ApprovalHeld():
                self.approval_held = True

    def _item(self, name: str, kind: ItemKind, text: str) -> Item:
        return Item(name, kind, shortened(text, 400), self.accepted.get(name))

    def _revise(self, event: PlanProposed) -> None:
        if event.hash != self.hash and (event.author == "user" or self.open_phase is None):
            self.changed_by_owner = True
        self.text, self.hash = event.text, event.hash
        for phase in self.phases.values():
            # The model has been given only the open phase's findings; the owner has seen them all.
            phase.revised |= phase is self.open_phase or event.author == "user"

    def _start_round(self, event: RoundStarted) -> None:
        phase = self.phases[event.phase]
        self.changed_by_owner = False
        if again := phase.under_way:
            again.started, again.text = event, self.text
        else:
            phase.rounds.append(Round(event, self.text))

    def _close(self, event: PhaseClosed) -> None:
        phase = self.phases[event.phase]
        phase.state, phase.closed, phase.may_retry = event.state, event, False
        if cut_short := phase.under_way:
            cut_short.ended = True
        if event.by:  # whoever defers wants no phase opened again behind their back
            self.changed_by_owner = False
            for each in self.phases.values():
                each.may_retry = False


def _follow_round(phase: Phase, event: Reported | ReviewerFailed | RoundEnded) -> None:
    if (current := phase.under_way) is None:
        return
    match event:
        case Reported():
            current.reports[event.reviewer] = event
            phase.findings |= {finding.id: finding for finding in event.findings}
            phase.revised = False
        case ReviewerFailed():
            current.failures[event.reviewer] = event
        case RoundEnded():
            current.ended = phase.ran = True
            for name in filter(phase.findings.__contains__, event.settled):
                phase.findings[name] = replace(phase.findings[name], state="settled")
                phase.settled_on[name] = current.text


def _are_linked(one: Finding, other: Finding) -> bool:
    return one.id in other.agrees_with or other.id in one.agrees_with


def _task(group: list[Finding]) -> Task:
    texts = dict.fromkeys(f"{each.problem} Fix: {each.fix}" for each in group)
    severity = min((each.severity for each in group), key=_SEVERITIES.index)
    return Task(tuple(each.id for each in group), severity, " / ".join(texts))
