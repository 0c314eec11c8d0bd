"""Takes a review from wherever the journal says that it stands to its next stop."""

from collections.abc import Awaitable, Callable

from latchwork.agent.review import prompts
from latchwork.agent.review.findings import settled_by
from latchwork.agent.review.schedule import phases_due
from latchwork.config.settings import ReviewSettings
from latchwork.errors import Ending
from latchwork.events import Emit
from latchwork.session.plan import Plan
from latchwork.session.review import Phase, Review, Round
from latchwork.session.review_events import PhaseClosed, PhasesOpened, ReviewerFailed, RoundEnded
from latchwork.wording import counted

# Starts the phase's round, or takes it up again. Returns once each reviewer has reported or failed.
SendReviewers = Callable[[Review, Phase], Awaitable[None]]


class Conductor:
    def __init__(self, plan: Plan, settings: ReviewSettings, send: SendReviewers, emit: Emit) -> None:
        self._plan = plan
        self._settings = settings
        self._send = send
        self._emit = emit

    async def advance(self) -> str | None:
        """What the author must revise, or None once the plan is its owner's to decide."""
        review = self._plan.under_review()
        while True:
            if due := phases_due(review, self._settings):
                self._emit(PhasesOpened(due))
            if (phase := review.open_phase) is None:
                return None
            if (current := phase.under_way) and self._is_over(current, review):
                self._end_round(current, phase)
            elif closing := self._closing(phase, review):
                self._emit(closing)
            elif phase.open_findings and not phase.revised and not current:
                return prompts.for_author(phase)
            else:
                await self._send(review, phase)

    def _is_over(self, current: Round, review: Review) -> bool:
        """Both reviewers of a round must have had the same plan."""
        is_overtaken = current.started.hash != review.hash and current.is_answered
        return is_overtaken or not current.awaited

    def _end_round(self, current: Round, phase: Phase) -> None:
        started = current.started
        for reviewer in current.awaited:
            model, cause = started.models[reviewer == "b"], "the plan was replaced before it had reported"
            self._emit(
                ReviewerFailed(phase.name, started.round, reviewer, model, Ending.INTERRUPTED.code, cause)
            )
        self._emit(RoundEnded(phase.name, started.round, settled_by(current, phase)))

    def _closing(self, phase: Phase, review: Review) -> PhaseClosed | None:
        most, left = self._settings.max_rounds, tuple(each.id for each in phase.open_findings)
        if phase.under_way:
            return None
        if phase.ran and phase.rounds[-1].started.hash == review.hash:
            if not phase.rounds[-1].reports:
                return PhaseClosed(phase.name, "failed", "neither reviewer reported", most, left)
            if not left:
                return PhaseClosed(phase.name, "passed", "no finding is open", most, left)
        if phase.rounds_used >= most:
            return PhaseClosed(phase.name, "deferred", f"its cap is {counted(most, 'round')}", most, left)
        return None
