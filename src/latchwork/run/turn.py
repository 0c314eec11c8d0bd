"""One turn, from its first record to its result."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from latchwork.agent import prompt
from latchwork.agent.dispatcher import answer_the_rest
from latchwork.agent.modes import DiscussMode, GoalMode, Mode
from latchwork.checks.demands import fix_demands, require_programs
from latchwork.checks.swap import recover
from latchwork.crash import as_agent_error
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import (
    ChildEnded,
    Demands,
    Instructed,
    Notice,
    PlanProposed,
    Reminded,
    Result,
    TurnStarted,
)
from latchwork.run import extending
from latchwork.run.lead import lead
from latchwork.run.order import Order
from latchwork.run.site import Site
from latchwork.session.result import with_error
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.stopping import Stopper
from latchwork.text import clean
from latchwork.wording import counted
from latchwork.workspace.processes import end_survivors
from latchwork.workspace.snapshots import Change, Snapshots, Versions

_LAST_SNAPSHOT_SECONDS = 30
_LAST_HOOK_SECONDS = 3


async def run_turn(order: Order, session: Session, store: Store, stopper: Stopper) -> Result:
    """Every ending is returned as a result, with the journal whole and no child left."""
    async with AsyncExitStack() as resources:
        turn = Turn(order, session, store, resources)
        error = None
        try:
            await stopper.guard(turn.run())
        except Exception as caught:
            error = as_agent_error(caught)
        try:
            await turn.wind_down(error)
        except Exception as caught:
            error = error or as_agent_error(caught)
        result = turn.result(error)
        await turn.call_end_hooks(result, stopper)
    return result


def _mode_for(order: Order, session: Session) -> Mode:
    match order.config.settings.mode:
        case "goal":
            return GoalMode(session, order.prompt, order.objective)
        case "plan":
            from latchwork.agent.planning import PlanMode

            # Beside a plan of the user's own, the prompt says what it is for, and asks for no new one.
            wrote_plan = any(isinstance(event, PlanProposed) for event in order.opening)
            return PlanMode(session, has_instruction=bool(order.prompt) and not wrote_plan)
        case "discuss":
            return DiscussMode(session)
    return Mode(session)


class Turn:
    def __init__(self, order: Order, session: Session, store: Store, resources: AsyncExitStack) -> None:
        self._order = order
        self._session = session
        self._store = store
        self._resources = resources
        self._mode = _mode_for(order, session)
        self._site: Site | None = None
        self._changed: list[Change] = []

    async def run(self) -> None:
        await self._clear_up_after_crash()
        skills = extending.skills(self._order, self._session.emit)
        demands = await self._begin(skills)
        self._site = site = Site(
            self._order, self._mode, demands, skills, self._session, self._store, self._resources
        )
        history = self._session.history
        site.changes.begin(history.snapshot, self._originals() if history.owes_originals else None)
        self._order.models.close_with(self._resources)
        await self._call_start_hooks(site)
        if not self._mode.read_only:
            await require_programs(demands, site.shell, self._session.emit)
            await site.verdict.prepare()
            if briefing := site.verdict.briefing():
                self._session.emit(Reminded(briefing, topic="known failures"))
        site.outside_tools = await extending.outside_tools(site, self._resources)
        async with AsyncExitStack() as children:
            await lead(site, children)

    async def wind_down(self, error: AgentError | None) -> None:
        self._mode.end(error)
        if self._site is None:
            return
        await self._site.shell.stop_background()
        if error:
            answer_the_rest(self._session.conversation, f"the turn ended ({error.cause})", self._session.emit)
        try:
            async with asyncio.timeout(_LAST_SNAPSHOT_SECONDS):
                self._changed = await self._site.changes.end()
        except TimeoutError:
            raise AgentError(Ending.SESSION, "the workspace's last snapshot took too long") from None

    def result(self, error: AgentError | None) -> Result:
        session = self._session
        result = Result(
            session=session.id,
            model=self._order.models.main.in_use.name,
            duration_s=round(time.monotonic() - self._order.started, 2),
        )
        if self._site:
            result = replace(
                self._site.verdict.complete(result, self._changed),
                answer=session.plan.text
                if error and error.ending.status == "pending"
                else session.conversation.last_text,
                iterations=session.conversation.iterations,
                usage=session.ledger.turn.total(),
                usage_by_model={name: part.total() for name, part in session.ledger.by_model.items()},
                changed_files=tuple(change.path for change in self._changed),
                denied_calls=tuple(session.history.denied),
            )
        if error is None:
            return result
        if error.ending.worth_retrying or error.ending.status == "cancelled":
            error.next_steps.append(f"agent resume {SESSION}")
        again = self._order.forgotten_flags
        error.next_steps = [
            step + again if step.startswith("agent resume") else step for step in error.next_steps
        ]
        if self._changed:
            error.cause += f"; {counted(len(self._changed), 'file')} changed and kept"
            error.next_steps.append(f"agent undo {SESSION}")
        return with_error(result, error)

    async def call_end_hooks(self, result: Result, stopper: Stopper) -> None:
        """The result stands, whatever they do. After a stop they get only a moment."""
        if self._site and self._site.hooks:
            firing = self._site.hooks.fire("turn_end", {"result": result})
            with suppress(AgentError, TimeoutError, OSError):
                await (
                    asyncio.wait_for(firing, _LAST_HOOK_SECONDS) if stopper.reason else stopper.guard(firing)
                )

    def _originals(self) -> Versions:
        from latchwork.session.originals import read_originals

        return read_originals(self._session.folder)

    async def _call_start_hooks(self, site: Site) -> None:
        if site.hooks is None:
            return
        await site.changes.baseline()
        if reason := await site.hooks.fire(
            "turn_start", {"mode": self._mode.name, "prompt": self._order.prompt}
        ):
            self._session.emit(Reminded(f"The user's hook stopped that turn before it began: {reason}"))
            raise AgentError(
                Ending.EXTENSION, f"a turn_start hook blocked the turn: {reason}", meta={"hook": "turn_start"}
            )

    async def _clear_up_after_crash(self) -> None:
        session = self._session
        history = session.history
        # An export of a run that is still alive has no result either.
        was_killed = history.turn and history.result is None and not history.imported
        if was_killed and (ended := end_survivors(session.id)):
            session.emit(
                Notice(f"the last turn was killed; {ended} of its processes lived on, and were ended")
            )
        if history.workspace != clean(str(self._order.root)):
            await Snapshots(self._order.root, self._store.snapshots, session.id).take_over(
                Path(history.workspace)
            )
        if put_back := await recover(self._order.root, self._store.snapshots):
            session.emit(Notice(put_back))
        for agent, conversation in list(session.conversations.items()):
            answer_the_rest(conversation, "the run was killed", partial(session.emit, agent=agent))
            if agent:
                session.emit(ChildEnded(Ending.INTERRUPTED.code, "the run was killed", ""), agent)

    async def _begin(self, skills: str) -> Demands:
        order, session, earlier = self._order, self._session, self._session.history.turn
        demands = fix_demands(order.root, order.demands, earlier.demands if earlier else None)
        context = (
            prompt.describe_demands(demands, read_only=self._mode.read_only)
            if self._mode.ends_by_claim
            else ""
        )
        is_first = not session.conversation.messages
        if is_first:
            context = await prompt.opening_context(order.root, skills, context, session.emit)
        elif earlier and (earlier.demands, earlier.mode) == (demands, self._mode.name):
            context = ""
        session.emit(
            TurnStarted(
                session=session.id,
                number=earlier.number + 1 if earlier else 1,
                workspace=str(order.root),
                model=order.models.main.name,
                mode=self._mode.name,
                demands=demands,
                config=order.config.remembered(order.models.main.name),
            )
        )
        for event in order.opening:
            session.emit(event)
        about_plan = prompt.plan_news(order.opening, session.plan.briefing)
        if order.prompt or is_first or not (about_plan or session.plan.state in ("proposed", "rejected")):
            session.emit(
                Instructed(
                    order.prompt or ("It is in the plan below." if about_plan else prompt.CARRY_ON),
                    context,
                    order.images,
                )
            )
        elif context:
            session.emit(Instructed("", context))
        self._mode.begin(earlier.mode if earlier else "")
        if about_plan:
            session.emit(Reminded(about_plan, topic="plan"))
        return demands
