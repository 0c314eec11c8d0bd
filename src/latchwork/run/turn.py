"""One turn, from its first record to its result."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from latchwork.agent.dispatcher import answer_the_rest
from latchwork.checks.demands import require_programs
from latchwork.crash import as_agent_error
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import (
    Reminded,
    Result,
)
from latchwork.run import extending, opening
from latchwork.run.lead import lead
from latchwork.run.order import Order
from latchwork.run.site import Site
from latchwork.session.result import with_error
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.stopping import Stopper
from latchwork.wording import counted
from latchwork.workspace.snapshots import Change, Versions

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


class Turn:
    def __init__(self, order: Order, session: Session, store: Store, resources: AsyncExitStack) -> None:
        self._order = order
        self._session = session
        self._store = store
        self._resources = resources
        self._mode = opening.mode_for(order, session)
        self._site: Site | None = None
        self._changed: list[Change] = []

    async def run(self) -> None:
        await opening.clear_up(self._order.root, self._session, self._store)
        skills = extending.skills(self._order, self._session.emit)
        demands = await opening.begin(self._order, self._session, self._mode, skills)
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
