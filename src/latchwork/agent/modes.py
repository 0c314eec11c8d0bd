"""What a mode does during a turn: its reminders, and how it treats the model's request to finish."""

from latchwork.core.errors import AgentError, ExitReason, NextStep, resume_step
from latchwork.core.events import FinishRequestEvent, GoalEvent, ReminderEvent
from latchwork.core.modes import GOAL_AUDIT, Mode
from latchwork.session.session import Session
from latchwork.utils.format import truncate_line
from latchwork.verification.verifier import Verifier


class ModeHandler:
    """Applies a mode that keeps no state of its own."""

    def __init__(self, mode: Mode, session: Session) -> None:
        self._mode = mode
        self._session = session

    def begin(self, previous: Mode | None) -> None:
        """Tell the model about the mode. `previous` is the mode of the turn before."""
        if self._mode.reminder:
            self._remind(self._mode.reminder)
        elif previous and previous != self._mode:
            self._remind(f"The {previous.name} mode is over: work as usual.")

    async def handle_finish(self, verifier: Verifier, request: FinishRequestEvent) -> str | None:
        """Return None if the request ends the turn, or else what the model must do first."""
        if request.status != "blocked":
            return await self._verify(verifier, request)
        if not self._mode.read_only:
            verifier.refuse_if_latched(f"the model gave up: {truncate_line(request.summary, 500)}")
        return self._handle_blocked(request)

    def end(self, error: AgentError | None) -> None:
        """Record how the turn ended."""

    def next_steps(self, error: AgentError) -> list[NextStep]:
        """Return the next steps that this mode adds to those of the error that ended the turn."""
        return []

    async def _verify(self, verifier: Verifier, request: FinishRequestEvent) -> str | None:
        if self._mode.read_only:
            return self._mode.continue_prompt
        return await verifier.verify(answered=request.status == "answered")

    def _handle_blocked(self, request: FinishRequestEvent) -> str:
        """End the turn as blocked. A subclass may instead return what the model must try first."""
        raise AgentError(
            ExitReason.BLOCKED,
            request.summary[:500] or request.blocker or "it gave no reason",
            [resume_step(lead="remove what stops it, then")],
            {"blocker": request.blocker} if request.blocker else {},
        )

    def _remind(self, text: str) -> None:
        self._session.emit(ReminderEvent(text, topic="mode"))


class GoalHandler(ModeHandler):
    """Keeps the goal's state in the journal, and accepts a blocker only once it has been repeated."""

    BLOCKS_NEEDED = 3

    def __init__(self, mode: Mode, session: Session, prompt: str, new_objective: str | None) -> None:
        super().__init__(mode, session)
        self._prompt = prompt
        self._new_objective = new_objective
        if new_objective is None and not session.goal.objective:
            self._new_objective = prompt
        self._blocker: str | None = None
        self._times_blocked = 0

    def begin(self, previous: Mode | None) -> None:
        sentences = ["Goal mode."]
        detail = ""
        if self._new_objective and self._session.goal.objective:
            sentences.append("The user has replaced the earlier objective.")
            detail = "the objective was replaced"
        self._session.emit(GoalEvent("active", self._new_objective or "", detail))
        # The model knows of the previous mode only if that had a reminder.
        if previous and previous.reminder:
            sentences.append(f"The {previous.name} mode is over.")
        objective = self._session.goal.objective
        if objective == self._prompt:
            sentences.append("The task above is the objective.")
        else:
            sentences.append(f"The objective:\n{objective}\n")
        sentences += ["Work until all of it is met; only finish ends the goal.", GOAL_AUDIT]
        self._remind(" ".join(sentences))

    def end(self, error: AgentError | None) -> None:
        if self._session.goal.state != "active":
            return
        if error is None:
            self._session.emit(GoalEvent("complete"))
        elif error.reason is ExitReason.BLOCKED:
            self._session.emit(GoalEvent("blocked", detail=error.reason.title))
        else:
            self._session.emit(GoalEvent("paused", detail=error.reason.title))

    async def _verify(self, verifier: Verifier, request: FinishRequestEvent) -> str | None:
        self._blocker = None
        return await verifier.verify()

    def _handle_blocked(self, request: FinishRequestEvent) -> str:
        key = request.blocker.casefold() or "unnamed"
        if key != self._blocker:
            self._blocker = key
            self._times_blocked = 0
        self._times_blocked += 1
        if self._times_blocked >= self.BLOCKS_NEEDED:
            return super()._handle_blocked(request)
        report = f"blocker {truncate_line(key, 60)!r}, {self._times_blocked} of {self.BLOCKS_NEEDED}"
        self._session.emit(GoalEvent("active", detail=report))
        return f"Recorded: {report}. Look for a way round it. If there is none, report the same key again."
