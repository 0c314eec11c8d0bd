"""An agent's children. They run the same loop, draw on its budget, and never have more rights."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from latchwork.agent import prompt
from latchwork.agent.budget import Budget, TokenPool
from latchwork.agent.concurrency import side_by_side
from latchwork.agent.dispatcher import answer_the_rest
from latchwork.agent.sender import Sender
from latchwork.config.values import format_duration
from latchwork.errors import AgentError, Ending
from latchwork.events import ChildEnded, ChildKind, ChildStarted, Claimed, Emit, Instructed
from latchwork.run.seat import Seat
from latchwork.run.site import Site
from latchwork.tools.base import Tool, ToolError
from latchwork.tools.finish import Finish
from latchwork.tools.spawn_subagent import SpawnSubagent, Task
from latchwork.wording import ends_of

_ENDS_THE_TURN = (Ending.SESSION, Ending.EXTENSION, Ending.INTERNAL)
_LONGEST_REPORT = 12_000


@dataclass(frozen=True)
class Crew:
    site: Site
    parent: str
    root: Path
    tool_names: frozenset[str]  # the most that a child may have
    budget: Budget
    depth: int = 1
    # By depth, or a parent that waits for its children would keep them from starting.
    slots: dict[int, asyncio.Semaphore] = field(default_factory=dict)

    def tool(self) -> Tool[Any]:
        return SpawnSubagent(self._run_all)

    def prepare(
        self, kind: ChildKind, task: Task
    ) -> tuple[str, Callable[[], Coroutine[Any, Any, ChildEnded]]]:
        root = (self.root / (task.root or "")).resolve()
        if (
            not (root.is_relative_to(self.root) and root.is_dir())
            or ".git" in root.relative_to(self.root).parts
        ):
            raise ToolError(f"The root {task.root!r} is not a folder inside your workspace.")
        names = self.tool_names if task.tools is None else frozenset(task.tools) - {Finish.name}
        if beyond := sorted(names - self.tool_names):
            raise ToolError(
                f"A child cannot have {', '.join(beyond)}. Choose from: {', '.join(sorted(self.tool_names))}."
            )
        name = self.site.session.new_child_id(kind)
        return name, partial(
            self._run, name, kind, task, replace(self, parent=name, root=root, tool_names=names)
        )

    async def _run_all(self, tasks: Sequence[Task]) -> list[ChildEnded]:
        prepared = [self.prepare("subagent", task) for task in tasks]  # none starts unless all can
        return await side_by_side([work() for _, work in prepared])

    async def _run(self, name: str, kind: ChildKind, task: Task, own: "Crew") -> ChildEnded:
        site, caps = self.site, self.site.settings.subagents
        async with self.slots.setdefault(self.depth, asyncio.Semaphore(caps.max_concurrency)):
            started = ChildStarted(kind, self.parent, task.task, site.order.models.main.in_use.name)
            return await supervise(site, name, started, partial(self._work, name, task, own))

    async def _work(self, name: str, task: Task, own: "Crew") -> None:
        site, caps = self.site, self.site.settings.subagents
        emit = partial(site.session.emit, agent=name)
        emit(
            Instructed(
                task.task,
                prompt.child_context(
                    site.order.root,
                    own.root,
                    site.skills if own.root == site.order.root else "",
                    site.mode.read_only,
                ),
            )
        )
        pool = TokenPool(min(task.max_tokens or caps.max_tokens, caps.max_tokens))
        budget = Budget(self.budget.ledger, [*self.budget.pools, pool], emit, self.budget.settled)
        conclude = partial(_conclude, emit)
        async with AsyncExitStack() as resources:
            resources.callback(site.changes.note_write)  # no check that ran beside it is reused
            toolbox = site.work_tools(own.root, resources)
            if SpawnSubagent.name in own.tool_names and self.depth < caps.max_depth:
                toolbox += [replace(own, budget=budget, depth=self.depth + 1).tool()]
            else:
                toolbox.withheld[SpawnSubagent.name] = (
                    "AGENT_E_TOOL_OFF: subagents.max_depth allows no child here. Do it yourself."
                )
            toolbox = toolbox.only(own.tool_names)
            toolbox += [Finish(conclude)]
            await Seat(
                site=site,
                agent=name,
                root=own.root,
                system=site.system_prompt,
                toolbox=toolbox,
                sender=Sender(site.order.models.main, budget, emit),
                conclude=conclude,
                go_on=None,
                max_iterations=min(task.max_iterations or caps.max_iterations, caps.max_iterations),
                started=time.monotonic(),
                timeout=caps.timeout,
            ).work()


async def supervise(
    site: Site, name: str, started: ChildStarted, work: Callable[[], Coroutine[Any, Any, None]]
) -> ChildEnded:
    """Runs a child under its time cap. Its stop is its parent's news, not the end of the turn."""
    session, timeout = site.session, site.settings.subagents.timeout
    emit = partial(session.emit, agent=name)
    emit(started)
    conversation = session.conversations[name]
    stop: AgentError | None = AgentError(Ending.INTERRUPTED, "it was cancelled")
    try:
        async with asyncio.timeout(timeout):
            await work()
        stop = None
    except TimeoutError:
        stop = AgentError(Ending.TIMEOUT, f"its {format_duration(timeout or 0)} ran out")
    except AgentError as error:
        stop = error
        if error.ending in _ENDS_THE_TURN:
            raise
    finally:
        answer_the_rest(conversation, "the child was stopped", emit)
        text = ends_of(conversation.last_text, _LONGEST_REPORT)
        ended = emit(ChildEnded(stop.ending.code if stop else None, stop.cause if stop else "", text))
    return ended


async def _conclude(emit: Emit, claim: Claimed) -> None:
    """A child's word needs no check: the verdict is taken on the whole work."""
    emit(claim)
    if claim.status == "blocked":
        raise AgentError(Ending.BLOCKED, claim.blocker or "it could not go on")
