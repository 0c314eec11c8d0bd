"""Wires the settings into one turn. This is the only place that knows every part."""

import asyncio
import hashlib
import shutil
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from latchwork.agent import guards, prompt
from latchwork.agent.budget import Budget
from latchwork.agent.conclusion import conclude
from latchwork.agent.dispatcher import Dispatcher, answer_the_rest
from latchwork.agent.endpoint import Endpoint
from latchwork.agent.loop import run_loop
from latchwork.agent.requester import Requester
from latchwork.checks.bench import Bench
from latchwork.checks.breaker import Breaker
from latchwork.checks.changes import Changes
from latchwork.checks.demands import fix_demands, require_programs
from latchwork.checks.verdict import Verdict
from latchwork.config.layers import Config
from latchwork.crash import as_agent_error
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import CheckResult, Demands, Instructed, Result, TurnStarted
from latchwork.messages import Request
from latchwork.providers.choose import Choice
from latchwork.session.result import with_error
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.stopping import Stopper
from latchwork.tools.base import Tool
from latchwork.tools.edit_file import EditFile
from latchwork.tools.finish import Finish
from latchwork.tools.read_file import ReadFile
from latchwork.tools.run_command import RunCommand
from latchwork.tools.run_tests import RunTests
from latchwork.tools.search import Search
from latchwork.tools.write_file import WriteFile
from latchwork.wording import counted
from latchwork.workspace.files import Files
from latchwork.workspace.shell import Shell
from latchwork.workspace.snapshots import Snapshots

_LAST_SNAPSHOT_SECONDS = 30


@dataclass(frozen=True)
class Order:
    """What the user asked of this turn."""

    root: Path
    config: Config
    choice: Choice
    prompt: str
    demands: Demands
    started: float  # by the monotonic clock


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
    return turn.result(error)


class Turn:
    def __init__(self, order: Order, session: Session, store: Store, resources: AsyncExitStack) -> None:
        self._order, self._session, self._settings = order, session, order.config.settings
        root, emit, history = order.root, session.emit, session.history
        self._earlier = history.turn
        self._demands = fix_demands(root, order.demands, history.turn.demands if history.turn else None)
        self._changed: tuple[str, ...] = ()
        self._began = False

        scratch = Path(tempfile.mkdtemp(prefix="latchwork-"))
        resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        self._endpoint = Endpoint(order.choice, self._settings.model)
        resources.push_async_callback(self._endpoint.aclose)
        self._shell = Shell(root, scratch, marker=session.id)
        resources.push_async_callback(self._shell.aclose)
        self._changes = Changes(Snapshots(root, store.snapshots, session.id), emit)
        breaker = Breaker(self._settings.tests.max_failures)
        self._bench = Bench(self._shell, self._demands.checks_in_force, breaker, self._changes, emit)
        self._verdict = Verdict(root, self._demands, self._bench, self._changes, history, emit)
        self._conclude = partial(conclude, self._verdict, emit)

    async def run(self) -> None:
        session, emit = self._session, self._session.emit
        tools = self._tools()
        prefix = Request(
            prompt.system_prompt(emit), (), tuple(tool.spec() for tool in tools), cache_key=session.id
        )
        answer_the_rest(session.conversation, "the run was killed", emit)
        await self._begin(prefix)
        for tool in tools:
            tool.on_turn_start()
        if not self._demands.check_detected:
            await require_programs(self._bench.checks, self._shell)
        budget = Budget(session.ledger, self._settings.limits.max_tokens, emit)
        requester = Requester(self._endpoint, prefix, session.conversation, budget, emit)
        await run_loop(requester, Dispatcher(tools, self._changes, emit), self._guards(tools), emit)

    async def wind_down(self, error: AgentError | None) -> None:
        await self._shell.stop_background()
        if error:
            answer_the_rest(self._session.conversation, f"the turn ended ({error.cause})", self._session.emit)
        try:
            async with asyncio.timeout(_LAST_SNAPSHOT_SECONDS):
                self._changed = tuple(change.path for change in await self._changes.end())
        except TimeoutError:
            raise AgentError(Ending.SESSION, "the workspace's last snapshot took too long") from None

    def result(self, error: AgentError | None) -> Result:
        session = self._session
        result = Result(session=session.id, duration_s=round(time.monotonic() - self._order.started, 2))
        if self._began:
            result = replace(
                result,
                answer=session.conversation.last_text,
                iterations=session.conversation.iterations,
                usage=session.ledger.turn.total(),
                usage_by_model={name: part.total() for name, part in session.ledger.by_model.items()},
                verified=self._verdict.verified,
                checks=tuple(
                    CheckResult(run.command, run.state == "green", run.failures)
                    for run in self._bench.last_check
                ),
                changed_files=self._changed,
            )
        if error is None:
            return result
        if self._changed:
            error.cause += f"; {counted(len(self._changed), 'file')} changed and kept"
        if error.ending.worth_retrying or error.ending.status == "cancelled":
            error.next_steps.append(f"agent resume {SESSION}")
        return with_error(result, error)

    def _tools(self) -> list[Tool[Any]]:
        files = Files(self._order.root)
        timeout = self._settings.limits.command_timeout
        return [
            ReadFile(files),
            WriteFile(files),
            EditFile(files),
            Search(files),
            RunCommand(self._shell, self._bench, timeout),
            RunTests(self._bench, timeout),
            Finish(self._conclude),
        ]

    def _guards(self, tools: list[Tool[Any]]) -> list[guards.Guard]:
        """In order: what can still end the turn well comes before the caps that would cut it short."""
        return [
            guards.Refusal(),
            guards.Truncated(),
            guards.PlainReply([tool.name for tool in tools], self._conclude),
            guards.Latched(self._bench, self._conclude, lambda: self._session.conversation.last_text),
            guards.Stuck(),
            guards.Iterations(self._settings.limits.max_iterations),
        ]

    async def _begin(self, prefix: Request) -> None:
        order, session, earlier = self._order, self._session, self._earlier
        if earlier is None or not session.conversation.messages:
            context = await prompt.opening_context(order.root, self._demands, session.emit)
        else:
            context = prompt.describe_demands(self._demands) if self._demands != earlier.demands else ""
        session.emit(
            TurnStarted(
                session=session.id,
                number=earlier.number + 1 if earlier else 1,
                workspace=str(order.root),
                model=order.choice.name,
                demands=self._demands,
                config=order.config.remembered(order.choice.name),
                prefix=hashlib.sha256(repr(prefix).encode()).hexdigest()[:16],
            )
        )
        self._began = True
        session.emit(Instructed(order.prompt or prompt.CARRY_ON, context))
        self._changes.begin(session.history.snapshot)
