"""The owner's decisions about a plan and its review, turned into events for the journal."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from latchwork.config.settings import ReviewSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import Event, PlanDecisionEvent, PlanProposedEvent
from latchwork.core.modes import Mode
from latchwork.core.review_events import ApprovalHeldEvent, ReviewItemAcceptedEvent, ReviewPhaseEndEvent
from latchwork.session.plan import MAX_PLAN_CHARACTERS, Plan, plan_hash
from latchwork.utils.format import join_limited, truncate_line

if TYPE_CHECKING:
    from latchwork.session.review import Review


@dataclass(frozen=True)
class Decision:
    """What one command decides. `by` is None if no name was given and nobody is at a terminal."""

    approve: bool = False
    reject: bool = False
    accept: Sequence[str] = ()
    defer_review: bool = False
    by: str | None = None

    def decider(self) -> str:
        """Return the name of whoever decides, or raise if there is none."""
        if self.by is None:
            steps = ["add --by with the name of whoever decides"]
            raise AgentError(ExitReason.USAGE, "with no terminal, a decision needs --by NAME", steps)
        return self.by


def user_plan(text: str) -> PlanProposedEvent:
    """Return the event for a plan that the user wrote."""
    text = text.strip()
    if not 0 < len(text) <= MAX_PLAN_CHARACTERS:
        raise AgentError(ExitReason.USAGE, f"--plan-file must hold 1 to {MAX_PLAN_CHARACTERS:,} characters")
    return PlanProposedEvent(text, plan_hash(text), "user")


def decision_events(
    decision: Decision,
    plan: Plan,
    replacement: PlanProposedEvent | None,
    mode: Mode,
    settings: ReviewSettings,
    prompt: str,
) -> list[Event]:
    """Return the events that a decision adds at the turn's start, or raise if it cannot be made."""
    events: list[Event] = []
    waiting_hash = plan.hash if plan.state == "proposed" else None
    if replacement:
        events.append(replacement)
        waiting_hash = replacement.hash

    # Once a review has begun, switching it off does not take its items away.
    is_under_review = plan.review_is_live or bool(waiting_hash and settings.enabled)
    decides_review = bool(decision.accept) or decision.defer_review
    if decides_review and not is_under_review:
        raise AgentError(
            ExitReason.USAGE, "no plan is under review, so no phase is open and there is no item"
        )
    if decides_review or (decision.approve and waiting_hash and is_under_review):
        events += review_events(decision, plan, events, settings, prompt)
    if is_held(events):
        return events

    if decision.approve or decision.reject:
        if waiting_hash is None:
            raise AgentError(ExitReason.USAGE, "no plan is waiting for a decision in this session")
        if decision.approve:
            events.append(PlanDecisionEvent(waiting_hash, "approved", decision.decider()))
        elif prompt:
            events.append(PlanDecisionEvent(waiting_hash, "revise", decision.decider()))
        else:
            events.append(PlanDecisionEvent(waiting_hash, "rejected", decision.decider()))
    elif waiting_hash and not mode.read_only:
        cause = f"a plan is waiting, so --mode {mode.name} needs a decision"
        raise AgentError(ExitReason.USAGE, cause, ["add --approve, or --reject it first"])
    return events


def is_held(events: Sequence[Event]) -> bool:
    """Return whether the review keeps this command's approval from taking effect."""
    return any(isinstance(event, ApprovalHeldEvent) for event in events)


def review_events(
    decision: Decision, plan: Plan, preceding: Sequence[Event], settings: ReviewSettings, reason: str
) -> list[Event]:
    """Return the deferral, the acceptances and the held approval that a decision amounts to.

    Each is applied to a copy of the plan, because it changes what the next one may do.
    """
    by = decision.decider()
    plan = deepcopy(plan)
    for event in preceding:
        plan.apply(event)
    review = plan.under_review()
    events: list[Event] = []
    if decision.defer_review:
        events.append(_deferral(review, settings, reason, by))
        review.apply(events[-1])
    for item_id in _items_to_accept(decision.accept, review):
        events.append(ReviewItemAcceptedEvent(item_id, review.hash, by))
        review.apply(events[-1])
    if decision.approve and (review.open_phase or review.unaccepted):
        events.append(ApprovalHeldEvent(review.hash, by, tuple(item.id for item in review.unaccepted)))
    return events


def _deferral(review: "Review", settings: ReviewSettings, reason: str, by: str) -> ReviewPhaseEndEvent:
    phase = review.open_phase
    if phase is None:
        raise AgentError(ExitReason.USAGE, "no phase of review is open, so there is nothing to defer")
    if not reason:
        raise AgentError(ExitReason.USAGE, "--defer-review needs a reason", ["give the reason as the prompt"])
    tasks = tuple(finding.id for finding in phase.open_findings)
    return ReviewPhaseEndEvent(phase.name, "deferred", reason, settings.max_rounds, tasks, by)


def _items_to_accept(arguments: Sequence[str], review: "Review") -> list[str]:
    """Return the items that `--accept` names and that are not yet accepted. Raise for an unknown one."""
    item_ids = dict.fromkeys(name.strip().lower() for argument in arguments for name in argument.split(","))
    known = [item.id for item in review.items]
    for item_id in item_ids:
        if item_id not in known:
            hint = f"the items are {join_limited(known, 20)}" if known else "it has none"
            raise AgentError(
                ExitReason.USAGE, f"the review has no item {truncate_line(item_id, 60)!r}; {hint}"
            )
    return [item_id for item_id in item_ids if item_id not in review.accepted]
