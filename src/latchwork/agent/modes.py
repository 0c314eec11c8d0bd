"""A mode is what is allowed, what the model is reminded of, and what ends a turn."""

from typing import Any, ClassVar

from latchwork.checks.verdict import Verdict
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Claimed, GoalChanged, Reminded
from latchwork.session.session import Session
from latchwork.tools.base import Tool
from latchwork.wording import shortened


class Mode:
    """`act`, which the others vary."""

    name: ClassVar[str] = "act"
    may_ask: ClassVar[bool] = True
    read_only: ClassVar[bool] = False
    ends_by_claim: ClassVar[bool] = True
    # Where this is set, a reply that calls nothing is idle and gets this, rather than ending the turn.
    go_on: ClassVar[str | None] = None

    def __init__(self, session: Session) -> None:
        self._session = session
        self._emit = session.emit

    def begin(self, earlier: str) -> None:
        """`earlier` is the mode of the turn before, if there was one."""
        if earlier not in ("", self.name):
            self._remind(f"The {earlier} mode is over: work as usual.")

    def tools(self) -> list[Tool[Any]]:
        return []

    async def before_work(self) -> None:
        """May end the turn before any request, by raising."""

    async def conclude(self, verdict: Verdict, claim: Claimed) -> str | None:
        """Returns None if the claim ends the turn, or else what the model must do first."""
        if claim.status == "blocked":
            if not self.read_only:
                verdict.refuse_if_latched(f"the model gave up: {shortened(claim.summary, 500)}")
            return self._blocked(claim)
        return await self._judge(verdict, claim)

    def end(self, error: AgentError | None) -> None:
        """Hears how the turn ended."""

    async def _judge(self, verdict: Verdict, claim: Claimed) -> str | None:
        return await verdict.judge(answered=claim.status == "answered")

    def _blocked(self, claim: Claimed) -> str:
        raise AgentError(
            Ending.BLOCKED,
            claim.summary[:500] or claim.blocker or "it gave no reason",
            [f"remove what stops it, then: agent resume {SESSION}"],
            {"blocker": claim.blocker} if claim.blocker else {},
        )

    def _remind(self, text: str) -> None:
        self._emit(Reminded(text, topic="mode"))


class DiscussMode(Mode):
    name = "discuss"
    read_only = True

    def begin(self, earlier: str) -> None:
        self._remind("Discuss mode: nothing can be changed. Look at what you need, and answer the user.")

    async def _judge(self, verdict: Verdict, claim: Claimed) -> str | None:
        return None


class GoalMode(Mode):
    name = "goal"
    may_ask = False
    BLOCKS_NEEDED = 3
    _AUDIT = (
        "Before you finish as complete, hold each part of the objective against evidence that you have seen"
        " (a test, a command's output, a file), and give that evidence, part by part, in the summary"
        " (or beside it, if the summary must be JSON)."
    )
    go_on = f"Only finish ends a goal. Go on towards the objective with a tool call. {_AUDIT}"

    def __init__(self, session: Session, prompt: str, new_objective: str | None) -> None:
        super().__init__(session)
        self._prompt = prompt
        self._new_objective = new_objective or ("" if session.goal.objective else prompt)
        self._blockers: list[str] = []  # the same key, as often as it has come in a row

    def begin(self, earlier: str) -> None:
        replaced = bool(self._new_objective and self._session.goal.objective)
        self._emit(
            GoalChanged("active", self._new_objective, "the objective was replaced" if replaced else "")
        )
        objective = self._session.goal.objective
        stated = (
            "The task above is the objective."
            if objective == self._prompt
            else f"The objective:\n{objective}\n"
        )
        opening = "Goal mode. The user has replaced the earlier objective." if replaced else "Goal mode."
        opening += "" if earlier in ("", "act", self.name) else f" The {earlier} mode is over."
        self._remind(
            f"{opening} {stated} Work until all of it is met; only finish ends the goal. {self._AUDIT}"
        )

    def end(self, error: AgentError | None) -> None:
        if self._session.goal.state != "active":
            return
        if error is None:
            self._emit(GoalChanged("complete"))
        else:
            self._emit(
                GoalChanged(
                    "blocked" if error.ending is Ending.BLOCKED else "paused", detail=error.ending.title
                )
            )

    async def _judge(self, verdict: Verdict, claim: Claimed) -> str | None:
        self._blockers = []
        return await verdict.judge()

    def _blocked(self, claim: Claimed) -> str:
        key = claim.blocker.casefold() or "unnamed"
        self._blockers = [*self._blockers, key] if key in self._blockers else [key]
        count = len(self._blockers)
        if count >= self.BLOCKS_NEEDED:
            super()._blocked(claim)
        report = f"blocker {shortened(key, 60)!r}, {count} of {self.BLOCKS_NEEDED}"
        self._emit(GoalChanged("active", detail=report))
        return f"Recorded: {report}. Look for a way round it. If there is none, report the same key again."
