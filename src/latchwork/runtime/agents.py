"""Run an agent on the loop, be it the main agent or a subagent.

Subagents share the turn's budget, and never have more rights than their parent.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from latchwork.agent import guards, prompts
from latchwork.agent.authorization import ToolAuthorizer
from latchwork.agent.budget import Budget
from latchwork.agent.edit_formats.tool_calls import ToolCallFormat
from latchwork.agent.folder_instructions import FolderInstructions
from latchwork.agent.loop import run_loop
from latchwork.agent.model_client import EditFormat, ModelClient, Waiting
from latchwork.agent.tool_executor import ToolExecutor
from latchwork.config.types import format_duration
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import (
    Emit,
    Event,
    FinishRequestEvent,
    ReminderEvent,
    SubagentEndEvent,
    SubagentKind,
    SubagentStartEvent,
    UserPromptEvent,
)
from latchwork.core.messages import Request
from latchwork.providers.factory import ModelHandle
from latchwork.runtime.context import TurnContext
from latchwork.runtime.toolset import build_toolset
from latchwork.session.conversation import cancel_pending_calls
from latchwork.tools.apply_patch import ApplyPatch
from latchwork.tools.base import Finish, FinishHandler, ToolError, Toolset, ToolSource
from latchwork.tools.edits import EditFile
from latchwork.tools.subagents import PreparedSubagent, SpawnSubagent, SubagentTask
from latchwork.utils.format import truncate_middle

MAX_REPORT_CHARACTERS = 12_000

# These errors end the whole turn even if a subagent meets them.
_FATAL_REASONS = (ExitReason.SESSION, ExitReason.EXTENSION, ExitReason.INTERNAL)
_TOO_DEEP = "AGENT_E_TOOL_OFF: subagents.max_depth allows no child here. Do it yourself."


@dataclass(frozen=True)
class Agent:
    """Everything that one agent needs to run on the loop."""

    context: TurnContext
    id: str
    root: Path
    system: str
    toolset: Toolset
    model: ModelHandle
    budget: Budget
    on_finish: FinishHandler
    max_iterations: int
    timeout: float | None
    started: float = field(default_factory=time.monotonic)
    # If this is set, a reply without a call does not end the work, and the model is told this.
    continue_prompt: str | None = None
    extra_guards: Sequence[guards.Guard] = ()
    # This makes the edit format `whole`. An agent without it, such as a reviewer, always uses tools.
    make_whole_format: Callable[[ModelHandle], EditFormat] | None = None
    while_waiting: Waiting = nullcontext

    async def run(self) -> None:
        """Run the agent until its work is accepted. Every other ending is raised."""
        session = self.context.session
        toolset = self._permitted_tools()
        folders = FolderInstructions(self.context.instructions, self.root, session, self.id)
        executor = ToolExecutor(toolset, self._authorizer(), self.context.changes, folders, session, self.id)
        make_format = partial(self._make_format, executor)
        conversation = session.conversations[self.id]
        client = ModelClient(
            self.model, self.budget, conversation, make_format, self._emit, self.while_waiting
        )
        await run_loop(client, executor, self._guards(client), self._emit)

    def _guards(self, client: ModelClient) -> list[guards.Guard]:
        # The guards that can accept the work come before the caps that would cut it short.
        return [
            guards.RefusalGuard(),
            guards.TruncationGuard(),
            guards.PlainReplyGuard(client.correction, self.on_finish),
            *self.extra_guards,
            guards.RepetitionGuard(self.context.session.conversations[self.id]),
            guards.IterationLimit(self.max_iterations),
            guards.LimitWarning(self.budget, self.max_iterations, self.started, self.timeout),
        ]

    def _permitted_tools(self) -> Toolset:
        """Return the toolset without the tools that a rule always denies, which would only cost tokens."""
        toolset = self.toolset.resolved()
        reasons = {}
        for tool in toolset.enabled:
            reason = self.context.permissions.denial_reason(tool.name)
            if reason and not tool.ends_turn:
                reasons[tool.name] = reason
        return toolset.denying(reasons)

    def _authorizer(self) -> ToolAuthorizer:
        context = self.context
        return ToolAuthorizer(
            context.permissions,
            context.request.root,
            self.root,
            self.id,
            context.session.masker,
            self._emit,
            ask=context.settings.permissions.ask,
            prompter=context.prompter,
            hooks=context.hooks,
        )

    def _make_format(self, executor: ToolExecutor, client: ModelClient) -> EditFormat:
        model = client.model
        if model.edit_format == "whole" and self.make_whole_format:
            return self.make_whole_format(model)
        prefix = self._prefix(self._permitted_tools(), model)
        source = self.toolset.source
        next_prefix = partial(self._refresh_tools, source, executor, model) if source else None
        conversation = self.context.session.conversations[self.id]
        return ToolCallFormat(client, prefix, conversation, self.continue_prompt, self._emit, next_prefix)

    def _prefix(self, toolset: Toolset, model: ModelHandle) -> Request:
        # Both ways to edit are always understood, but only one is offered.
        uses_patches = model.edit_format == "patch" and ApplyPatch.name in toolset.names
        hidden = EditFile.name if uses_patches else ApplyPatch.name
        specs = tuple(tool.spec() for tool in toolset.enabled if tool.name != hidden)
        session = self.context.session
        return Request(session.masker.mask(self.system), (), specs, cache_key=session.id + self.id)

    async def _refresh_tools(self, source: ToolSource, executor: ToolExecutor, model: ModelHandle) -> Request:
        """Take up the source's present tools and their guidance, and return the prefix that offers them."""
        await source.refresh()
        toolset = self._permitted_tools()
        executor.offer(toolset)
        session = self.context.session
        told = session.conversations[self.id].topics
        for topic, text in dict.fromkeys(tool.guidance for tool in toolset.enabled if tool.guidance):
            if topic not in told or told[topic].text != session.masker.mask(text):
                self._emit(ReminderEvent(text, topic))
        return self._prefix(toolset, model)

    def _emit(self, event: Event) -> None:
        self.context.session.emit(event, self.id)


@dataclass(frozen=True)
class _Subagent:
    """A task that has been checked against the parent's rights."""

    id: str
    kind: SubagentKind
    task: SubagentTask
    root: Path
    tool_names: frozenset[str] | None  # None stands for every tool, even one that appears later.


@dataclass(frozen=True)
class SubagentManager:
    """Starts the subagents of one parent, within that parent's folder, tools and budget."""

    context: TurnContext
    external_tools: Toolset
    parent_id: str
    root: Path
    toolset: Toolset  # These are the main agent's tools that a subagent can have too.
    budget: Budget
    tool_names: frozenset[str] | None = None  # If this is set, the parent has only these.
    depth: int = 1
    # Each depth has its own slots, or else parents that wait for their children could take them all.
    slots_by_depth: dict[int, asyncio.Semaphore] = field(default_factory=dict)

    def prepare(self, kind: SubagentKind, task: SubagentTask) -> PreparedSubagent:
        """Give the task an id, or raise `ToolError` if it asks for more than the parent has."""
        root = (self.root / (task.root or ".")).resolve()
        is_inside = root.is_relative_to(self.root) and ".git" not in root.relative_to(self.root).parts
        if not (is_inside and root.is_dir()):
            raise ToolError(f"The root {task.root!r} is not a folder inside your workspace.")
        tool_names = self.tool_names if task.tools is None else self._check_tools(task.tools)
        subagent = _Subagent(self.context.session.new_child_id(kind), kind, task, root, tool_names)
        return PreparedSubagent(subagent.id, partial(self._run_when_free, subagent))

    def _check_tools(self, requested: Sequence[str]) -> frozenset[str]:
        """Return the requested names, or raise `ToolError` if the parent lacks one of those tools."""
        available = {*self.toolset.resolved().names, SpawnSubagent.name}
        if self.tool_names is not None:
            available &= self.tool_names
        names = frozenset(requested) - {Finish.name}
        if not names <= available:
            unavailable = ", ".join(sorted(names - available))
            raise ToolError(
                f"A child cannot have {unavailable}. Choose from: {', '.join(sorted(available))}."
            )
        return names

    async def _run_when_free(self, subagent: _Subagent) -> SubagentEndEvent:
        context = self.context
        slots = asyncio.Semaphore(context.settings.subagents.max_concurrency)
        async with self.slots_by_depth.setdefault(self.depth, slots):
            model = context.request.models.main.in_use.name
            start = SubagentStartEvent(subagent.kind, self.parent_id, subagent.task.task, model)
            with self.budget.child_at_work():
                return await supervise(context, subagent.id, start, partial(self._run, subagent))

    async def _run(self, subagent: _Subagent) -> None:
        context, limits, task = self.context, self.context.settings.subagents, subagent.task
        emit = partial(context.session.emit, agent=subagent.id)
        emit(UserPromptEvent(task.task, await self._describe_context(subagent.root)))
        # A task may lower the caps, but not raise them.
        max_tokens = min(task.max_tokens or limits.max_tokens, limits.max_tokens)
        max_iterations = min(task.max_iterations or limits.max_iterations, limits.max_iterations)
        budget = self.budget.for_child(max_tokens, emit)
        on_finish = partial(_accept_finish, emit)
        async with AsyncExitStack() as resources:
            # The result of a check that ran beside the subagent must not be reused.
            resources.callback(context.changes.note_write)
            workspace = context.workspace.narrowed_to(subagent.root, resources)
            toolset = self._with_spawn_tool(
                build_toolset(context, workspace, self.external_tools), subagent, budget
            )
            if subagent.tool_names is not None:
                toolset = toolset.only(subagent.tool_names)
            agent = Agent(
                context=context,
                id=subagent.id,
                root=subagent.root,
                system=prompts.system_prompt(context.standing_instructions),
                toolset=toolset.adding(Finish(on_finish)),
                model=context.request.models.main,
                budget=budget,
                on_finish=on_finish,
                max_iterations=max_iterations,
                timeout=limits.timeout,
            )
            await agent.run()

    async def _describe_context(self, root: Path) -> str:
        context, workspace = self.context, self.context.workspace
        policy = workspace.policy.narrowed_to(root)
        surroundings = await prompts.describe_surroundings(root, policy, workspace.shell)
        return prompts.subagent_context(
            context.instructions, root, context.skills, surroundings, read_only=context.mode.read_only
        )

    def _with_spawn_tool(self, toolset: Toolset, subagent: _Subagent, budget: Budget) -> Toolset:
        """Let the subagent start subagents of its own, if its tools and its depth allow that."""
        max_depth = self.context.settings.subagents.max_depth
        may_spawn = subagent.tool_names is None or SpawnSubagent.name in subagent.tool_names
        if not may_spawn or self.depth >= max_depth:
            return toolset.disabling({SpawnSubagent.name: _TOO_DEEP})
        manager = replace(
            self,
            parent_id=subagent.id,
            root=subagent.root,
            tool_names=subagent.tool_names,
            budget=budget,
            depth=self.depth + 1,
        )
        return toolset.adding(SpawnSubagent(manager.prepare))


async def supervise(
    context: TurnContext, agent_id: str, start: SubagentStartEvent, run: Callable[[], Awaitable[None]]
) -> SubagentEndEvent:
    """Run a subagent under its time cap, and journal its start and its end.

    An error that stops it is reported in the returned event, unless it must end the whole turn.
    """
    session, timeout = context.session, context.settings.subagents.timeout
    emit = partial(session.emit, agent=agent_id)
    emit(start)
    conversation = session.conversations[agent_id]
    code: str | None
    code, cause = ExitReason.INTERRUPTED.code, "it was cancelled"
    try:
        async with asyncio.timeout(timeout):
            await run()
        code, cause = None, ""
    except TimeoutError:
        code, cause = ExitReason.TIMEOUT.code, f"its {format_duration(timeout or 0)} ran out"
    except AgentError as error:
        code, cause = error.code, error.cause
        if error.reason in _FATAL_REASONS:
            raise
    finally:
        cancel_pending_calls(conversation, "the child was stopped", emit)
        report = truncate_middle(conversation.last_text, MAX_REPORT_CHARACTERS)
        end = emit(SubagentEndEvent(code, cause, report))
    return end


async def _accept_finish(emit: Emit, request: FinishRequestEvent) -> None:
    """Let a subagent finish without a check, because the verdict is taken once on the whole work."""
    emit(request)
    if request.status == "blocked":
        raise AgentError(ExitReason.BLOCKED, request.blocker or "it could not go on")
