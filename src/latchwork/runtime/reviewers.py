"""Run the reviewers of one round of a plan's review. They are subagents that can only read."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from latchwork.agent.budget import Budget, RequestEstimate, Reservation, TokenCapError
from latchwork.agent.tokens import FEWEST_BYTES_PER_TOKEN, input_tokens
from latchwork.core.errors import AgentError, resume_step
from latchwork.core.events import MAIN_AGENT, FinishRequestEvent, SubagentStartEvent, UserPromptEvent
from latchwork.core.messages import Request, UserMessage
from latchwork.core.review_events import ReviewerFailedEvent, ReviewerId, ReviewRoundStartEvent
from latchwork.planning.review import findings, prompts
from latchwork.planning.review.findings import ReportParams, ReportReview
from latchwork.providers.factory import ModelHandle
from latchwork.runtime.agents import Agent, supervise
from latchwork.runtime.context import TurnContext
from latchwork.runtime.toolset import build_toolset
from latchwork.session.review import REVIEWERS, Phase, Review
from latchwork.tools.base import Toolset
from latchwork.tools.commands import RunCommand
from latchwork.tools.read_file import ReadFile
from latchwork.tools.search import Search
from latchwork.utils.concurrency import run_concurrently

_TOOLS = (ReadFile.name, Search.name, RunCommand.name)


@dataclass(frozen=True)
class ReviewPanel:
    """The two reviewers of a turn, who draw on the turn's budget."""

    context: TurnContext
    external_tools: Toolset
    budget: Budget

    async def run_round(self, review: Review, phase: Phase) -> None:
        """Start or resume the phase's round, and return once each reviewer has reported or failed."""
        awaited = phase.under_way.awaited if phase.under_way else REVIEWERS
        async with AsyncExitStack() as resources:
            reviewers = [Reviewer(self, review, phase, reviewer_id, resources) for reviewer_id in awaited]
            advances = await self._reserve([reviewer.first_request() for reviewer in reviewers])
            budgets = []
            for reviewer, advance in zip(reviewers, advances, strict=True):
                budget = self.budget.for_child(self._max_tokens, reviewer.emit, advance)
                resources.callback(budget.release_advance)
                budgets.append(budget)
            self._journal_start(review, phase)
            # A reviewer that reaches a cap does not cancel the other one, whose request is already paid for.
            cap_errors = await run_concurrently(
                [reviewer.run(budget) for reviewer, budget in zip(reviewers, budgets, strict=True)]
            )
        for error in cap_errors:
            if error:
                raise error

    def model_of(self, reviewer_id: ReviewerId) -> ModelHandle:
        models = self.context.request.models
        return models.main if reviewer_id == "a" else models.reviewer

    @property
    def _max_tokens(self) -> int:
        return self.context.settings.subagents.max_tokens

    async def _reserve(self, estimates: Sequence[RequestEstimate]) -> list[Reservation]:
        """Reserve the first request of every reviewer or of none, within the token cap of subagents."""
        joint = self.budget.for_child(self._max_tokens * len(estimates), self.context.session.emit)
        try:
            return await joint.reserve_together(estimates)
        except TokenCapError as error:
            if self.budget.is_exhausted_by(error):
                raise
            step = resume_step("--set", f"subagents.max_tokens={max(self._max_tokens * 2, 2_000_000)}")
            raise AgentError(error.reason, error.cause, [step], error.meta) from error

    def _journal_start(self, review: Review, phase: Phase) -> None:
        first, second = (self.model_of(reviewer_id).in_use.name for reviewer_id in REVIEWERS)
        number = phase.rounds_used + 1
        self.context.session.emit(
            ReviewRoundStartEvent(phase.name, number, review.hash, (first, second), first == second)
        )


class Reviewer:
    """One reviewer in one round."""

    def __init__(
        self,
        panel: ReviewPanel,
        review: Review,
        phase: Phase,
        reviewer_id: ReviewerId,
        resources: AsyncExitStack,
    ) -> None:
        context, root = panel.context, panel.context.request.root
        self._context = context
        self._turn_budget = panel.budget
        self._review = review
        self._phase = phase
        self._reviewer_id = reviewer_id
        self._model = panel.model_of(reviewer_id)
        self._agent_id = context.session.new_child_id("reviewer")
        self.emit = partial(context.session.emit, agent=self._agent_id)
        self._cap_error: AgentError | None = None
        self._prompt = UserPromptEvent(
            prompts.for_reviewer(phase, context.session.plan.instructions, review.text),
            "\n\n".join(context.instructions.for_root(root)),
        )
        toolset = build_toolset(context, context.workspace.narrowed_to(root, resources), panel.external_tools)
        report = ReportReview(review.text.count("\n") + 1, findings.previous_findings(phase), self._record)
        self._toolset = toolset.only(_TOOLS).adding(report)

    def first_request(self) -> RequestEstimate:
        """Estimate the reviewer's first request."""
        text = self._context.session.masker.mask(f"{self._prompt.context}\n\n{self._prompt.text}")
        specs = tuple(tool.spec() for tool in self._toolset.enabled)
        request = Request(prompts.SYSTEM, (UserMessage(text),), specs)
        return RequestEstimate(self._model.in_use, input_tokens(request, FEWEST_BYTES_PER_TOKEN))

    async def run(self, budget: Budget) -> AgentError | None:
        """Run the reviewer until it reports or fails.

        If one of the turn's caps stops it, return that error. It has then not failed, and a resume runs it.
        """
        phase, current = self._phase, self._phase.rounds[-1]
        number = current.started.round
        task = f"{phase.name} review, round {number}, reviewer {self._reviewer_id}"
        start = SubagentStartEvent("reviewer", MAIN_AGENT, task, self._model.in_use.name)
        end = await supervise(self._context, self._agent_id, start, partial(self._run_agent, budget))
        budget.release_advance()
        if end.code and not self._cap_error and self._reviewer_id not in current.reports:
            model = self._model.in_use.name
            self._context.session.emit(
                ReviewerFailedEvent(phase.name, number, self._reviewer_id, model, end.code, end.cause)
            )
        return self._cap_error

    async def _run_agent(self, budget: Budget) -> None:
        limits = self._context.settings.subagents
        self.emit(self._prompt)
        agent = Agent(
            context=self._context,
            id=self._agent_id,
            root=self._context.request.root,
            system=prompts.SYSTEM,
            toolset=self._toolset,
            model=self._model,
            budget=budget,
            on_finish=_ask_for_report,
            max_iterations=limits.max_iterations,
            timeout=limits.timeout,
            continue_prompt=prompts.CONTINUE_PROMPT,
        )
        try:
            await agent.run()
        except AgentError as error:
            if self._turn_budget.is_exhausted_by(error):
                self._cap_error = error
            raise

    def _record(self, report: ReportParams) -> None:
        model = self._model.in_use.name
        event = findings.report_event(self._review, self._phase, self._reviewer_id, model, report)
        self._context.session.emit(event)


async def _ask_for_report(_request: FinishRequestEvent) -> str:
    return prompts.CONTINUE_PROMPT
