"""Decide which phase of a review is due, and run it to its next stop."""

import re
from collections.abc import Awaitable, Callable

from latchwork.config.settings import ReviewSettings
from latchwork.core.errors import ExitReason
from latchwork.core.events import Emit
from latchwork.core.review_events import (
    PhaseName,
    ReviewerFailedEvent,
    ReviewPhaseEndEvent,
    ReviewPhasesEvent,
    ReviewRoundEndEvent,
)
from latchwork.planning.review import prompts
from latchwork.planning.review.findings import settled_by
from latchwork.session.plan import Plan
from latchwork.session.review import REVIEWERS, Phase, Review, Round
from latchwork.utils.format import pluralize

_INTERFACE = re.compile(
    r"\b(?:ui|ux|gui|tui|user interfaces?|front-?ends?|css|stylesheets?|buttons?|dialogs?|modals?|menus?"
    r"|screens?|widgets?|tooltips?|sidebars?|toolbars?|checkbox(?:es)?|drop-?downs?|dashboards?"
    r"|(?:web|landing|login|settings|home) ?pages?)\b"
    r"|\w\.(?:html?|scss|[jt]sx|vue|svelte|xaml|qml|storyboard)\b",
    re.IGNORECASE,
)


def touches_interface(plan: str) -> bool:
    """Return whether the plan mentions a user interface."""
    return _INTERFACE.search(plan) is not None


def phases_due(review: Review, settings: ReviewSettings) -> tuple[PhaseName, ...]:
    """Return the phases to open now.

    Engineering follows every other phase, so none opens unless engineering has a round left.
    """
    *others, engineering = review.phases.values()
    if sum(round_.ended or round_.is_answered for round_ in engineering.rounds) >= settings.max_rounds:
        return ()
    due = [
        phase.name
        for phase in others
        if _is_wanted(phase, review, settings) and _is_due(phase, review, settings.max_rounds)
    ]
    if due or _is_due(engineering, review, settings.max_rounds):
        due.append(engineering.name)
    return tuple(due)


def _is_wanted(phase: Phase, review: Review, settings: ReviewSettings) -> bool:
    if settings.phases:
        return phase.name in settings.phases
    # Design first runs on the plan that the product phase leaves, which may have lost its interface.
    product_has_closed = review.phases["product"].closed is not None
    return phase.name == "product" or (product_has_closed and touches_interface(review.text))


def _is_due(phase: Phase, review: Review, max_rounds: int) -> bool:
    if phase.state == "open" or phase.rounds_used >= max_rounds:
        return False
    if phase.closed is None:
        return True
    if phase.state == "deferred":
        return max_rounds > phase.closed.max_rounds
    return review.changed_by_owner or (phase.may_retry and phase.failure_id not in review.accepted)


# This starts or resumes the phase's round, and returns once each reviewer has reported or failed.
RunRound = Callable[[Review, Phase], Awaitable[None]]


class ReviewOrchestrator:
    """Opens and closes the phases and rounds of a plan's review. All of its state is in the journal."""

    def __init__(self, plan: Plan, settings: ReviewSettings, run_round: RunRound, emit: Emit) -> None:
        self._plan = plan
        self._settings = settings
        self._run_round = run_round
        self._emit = emit

    async def advance(self) -> str | None:
        """Run the review on. Return what the author must revise, or None once the owner is to decide."""
        review = self._plan.under_review()
        while True:
            due = phases_due(review, self._settings)
            if due:
                self._emit(ReviewPhasesEvent(due))
            phase = review.open_phase
            if phase is None:
                return None
            if phase.under_way:
                await self._continue_round(phase.under_way, phase, review)
                continue
            phase_end = self._phase_end(phase, review)
            if phase_end:
                self._emit(phase_end)
            elif phase.open_findings and not phase.revised:
                return prompts.for_author(phase)
            else:
                await self._run_round(review, phase)

    async def _continue_round(self, current: Round, phase: Phase, review: Review) -> None:
        """Run the reviewers that the round still waits for, or else end it."""
        started = current.started
        # Both reviewers of a round must see the same plan.
        is_outdated = started.hash != review.hash and current.is_answered
        if current.awaited and not is_outdated:
            await self._run_round(review, phase)
            return
        code, cause = ExitReason.INTERRUPTED.code, "the plan was replaced before it had reported"
        for reviewer in current.awaited:
            model = started.models[REVIEWERS.index(reviewer)]
            self._emit(ReviewerFailedEvent(phase.name, started.round, reviewer, model, code, cause))
        self._emit(ReviewRoundEndEvent(phase.name, started.round, settled_by(current, phase)))

    def _phase_end(self, phase: Phase, review: Review) -> ReviewPhaseEndEvent | None:
        """Return the event that ends a phase between rounds, or None if it goes on."""
        max_rounds = self._settings.max_rounds
        tasks = tuple(finding.id for finding in phase.open_findings)
        has_reviewed_this_plan = phase.ran and phase.rounds[-1].started.hash == review.hash
        if has_reviewed_this_plan and not phase.rounds[-1].reports:
            return ReviewPhaseEndEvent(phase.name, "failed", "neither reviewer reported", max_rounds, tasks)
        if has_reviewed_this_plan and not tasks:
            return ReviewPhaseEndEvent(phase.name, "passed", "no finding is open", max_rounds, tasks)
        if phase.rounds_used >= max_rounds:
            reason = f"its cap is {pluralize(max_rounds, 'round')}"
            return ReviewPhaseEndEvent(phase.name, "deferred", reason, max_rounds, tasks)
        return None
