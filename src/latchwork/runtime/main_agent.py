"""Assemble the main agent, and run it."""

from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from latchwork.agent import prompts
from latchwork.agent.budget import Budget, TokenPool
from latchwork.agent.guards import BreakerGuard, Guard, JobGuard
from latchwork.agent.model_client import EditFormat
from latchwork.agent.modes import ModeHandler
from latchwork.core.events import MAIN_AGENT, PlanProposedEvent
from latchwork.providers.factory import ModelHandle
from latchwork.runtime.agents import Agent, SubagentManager
from latchwork.runtime.completion import CompletionHandler
from latchwork.runtime.context import TurnContext
from latchwork.runtime.toolset import build_toolset
from latchwork.tools.base import Finish, Toolset
from latchwork.tools.subagents import JobManager, JobTool, RunInBackground, SpawnSubagent

if TYPE_CHECKING:
    from latchwork.planning.mode import PlanSubmitter

_JOBS_OFF = "AGENT_E_TOOL_OFF: jobs are off; the user can pass --set jobs.enabled=true."
_NOT_PLANNING = "AGENT_E_TOOL_OFF: propose_plan is only for --mode plan. {instead}, then call finish."


async def run_main_agent(context: TurnContext, mode_handler: ModeHandler, external_tools: Toolset) -> None:
    """Run the main agent until its work is accepted. Every other ending is raised."""
    request, session, mode, settings = context.request, context.session, context.mode, context.settings
    pool = TokenPool(settings.limits.max_tokens, used=request.tokens_used)
    budget = Budget(session.ledger, [pool], session.emit, shared=request.shared_budget)
    toolset = build_toolset(context, context.workspace, external_tools)
    subagents = SubagentManager(context, external_tools, MAIN_AGENT, request.root, toolset, budget)
    toolset = toolset.adding(SpawnSubagent(subagents.prepare))

    submitter = None
    if mode.ends_with_plan:
        from latchwork.planning.mode import ProposePlan

        submitter = _plan_submitter(context, external_tools, budget)
        toolset = toolset.adding(ProposePlan(submitter.propose))
    else:
        instead = "Answer the question" if mode.read_only else "Do the work itself"
        toolset = toolset.disabling({"propose_plan": _NOT_PLANNING.format(instead=instead)})

    guards: list[Guard] = []
    jobs = None
    if settings.jobs.enabled and not context.permissions.denial_reason(SpawnSubagent.name):
        jobs = JobManager(subagents.prepare, settings.jobs.max, session.emit)
        toolset = toolset.adding(RunInBackground(jobs), JobTool(jobs))
        guards.append(JobGuard(jobs))
    else:
        toolset = toolset.disabling({RunInBackground.name: _JOBS_OFF, JobTool.name: _JOBS_OFF})

    completion = CompletionHandler(context, mode_handler, jobs.stop if jobs else None)
    toolset = toolset.adding(Finish(completion.handle_finish))
    if not mode.read_only:
        guards.append(BreakerGuard(context.check_runner, completion.force_finish, session.conversation))

    for tool in toolset.enabled:
        tool.on_turn_start()
    agent = Agent(
        context=context,
        id=MAIN_AGENT,
        root=request.root,
        system=prompts.system_prompt(context.standing_instructions),
        toolset=toolset,
        model=request.models.main,
        budget=budget,
        on_finish=completion.handle_finish,
        continue_prompt=mode.continue_prompt,
        max_iterations=settings.limits.max_iterations,
        started=request.started,
        timeout=settings.limits.timeout,
        extra_guards=guards,
        make_whole_format=partial(_whole_format, context),
        while_waiting=partial(_watch_for_user_edits, context, jobs),
    )
    async with AsyncExitStack() as cleanup:
        if jobs:
            cleanup.push_async_callback(jobs.stop)
        if submitter:
            # Beside a plan that the user wrote, the prompt says what it is for and asks for no new one.
            user_wrote_plan = any(isinstance(event, PlanProposedEvent) for event in request.initial_events)
            await submitter.resume(has_instruction=bool(request.prompt) and not user_wrote_plan)
        await agent.run()


def _watch_for_user_edits(
    context: TurnContext, jobs: JobManager | None
) -> AbstractAsyncContextManager[object]:
    """Return a context in which any change is the user's, so that it is neither set aside nor committed."""
    request = context.request
    is_needed = (request.attempts or request.commit) and not context.mode.read_only
    if not is_needed or context.workspace.shell.busy or (jobs and jobs.is_busy):
        return nullcontext()
    return context.changes.paused()


def _plan_submitter(context: TurnContext, external_tools: Toolset, budget: Budget) -> "PlanSubmitter":
    from latchwork.planning.mode import PlanSubmitter

    if not context.settings.review.enabled:
        return PlanSubmitter(context.session, review=None)
    from latchwork.planning.review.orchestrator import ReviewOrchestrator
    from latchwork.runtime.reviewers import ReviewPanel

    session = context.session
    panel = ReviewPanel(context, external_tools, budget)
    orchestrator = ReviewOrchestrator(session.plan, context.settings.review, panel.run_round, session.emit)
    return PlanSubmitter(session, orchestrator.advance)


def _whole_format(context: TurnContext, model: ModelHandle) -> EditFormat:
    from latchwork.agent.edit_formats.project import ProjectView
    from latchwork.agent.edit_formats.whole import WholeFileFormat

    def may_read(path: str) -> bool:
        return context.permissions.decide("read_file", {"path": path}).kind != "deny"

    return WholeFileFormat(
        model=model,
        session=context.session,
        mode=context.mode,
        requirements=context.requirements,
        check_runner=context.check_runner,
        project=ProjectView(
            context.workspace.files, context.changes, may_read, context.settings.tests.guarded_paths
        ),
        standing_instructions=context.standing_instructions,
        project_instructions=context.instructions,
    )
