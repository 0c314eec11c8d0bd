"""Sends a round's reviewers: children on the one loop, journal and ledger, who can only read."""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial

from latchwork.agent import estimate
from latchwork.agent.budget import Budget, Need, Reservation, TokenPool
from latchwork.agent.concurrency import side_by_side
from latchwork.agent.endpoint import Endpoint
from latchwork.agent.planning import PlanMode
from latchwork.agent.prompt import project_instructions
from latchwork.agent.review import findings, prompts
from latchwork.agent.review.conductor import Conductor
from latchwork.agent.review.report import ReportParams, ReportReview
from latchwork.agent.sender import Sender
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import ChildStarted, Claimed, Instructed
from latchwork.messages import Request, UserMessage
from latchwork.run.crew import supervise
from latchwork.run.seat import Seat
from latchwork.run.site import Site
from latchwork.session.review import REVIEWERS, Phase, Review
from latchwork.session.review_events import Reviewer, ReviewerFailed, RoundStarted
from latchwork.tools.read_file import ReadFile
from latchwork.tools.run_command import RunCommand
from latchwork.tools.search import Search

_TOOLS = (ReadFile.name, Search.name, RunCommand.name)


def attach_review(site: Site, budget: Budget) -> None:
    assert isinstance(site.mode, PlanMode)
    send = partial(_send_reviewers, site, budget)
    site.mode.reviewed_by = Conductor(
        site.session.plan, site.settings.review, send, site.session.emit
    ).advance


async def _send_reviewers(site: Site, budget: Budget, review: Review, phase: Phase) -> None:
    models, current = site.order.models, phase.under_way
    endpoints: dict[Reviewer, Endpoint] = {"a": models.main, "b": models.reviewer}
    async with AsyncExitStack() as resources:
        panel = [
            _Panellist(site, review, phase, reviewer, endpoints[reviewer], resources)
            for reviewer in (current.awaited if current else REVIEWERS)
        ]
        held = await _reserve(site, budget, [each.need() for each in panel])
        with ExitStack() as unsent:
            senders = [each.sender(budget, first) for each, first in zip(panel, held, strict=True)]
            for sender in senders:
                unsent.callback(sender.release_unused)
            first, second = (endpoints[reviewer].in_use.name for reviewer in REVIEWERS)
            site.session.emit(
                RoundStarted(phase.name, phase.rounds_used + 1, review.hash, (first, second), first == second)
            )
            # One that meets the turn's cap does not cut the other short: that request is paid for.
            caps_met = await side_by_side(
                [each.sit(sender) for each, sender in zip(panel, senders, strict=True)]
            )
    if cap := next(filter(None, caps_met), None):
        raise cap


async def _reserve(site: Site, budget: Budget, needs: Sequence[Need]) -> list[Reservation]:
    """For all or for none, and for each no more than a child may use."""
    each = site.settings.subagents.max_tokens
    jointly = Budget(
        budget.ledger, [*budget.pools, TokenPool(each * len(needs))], budget.emit, budget.settled
    )
    try:
        return await jointly.reserve(*needs)
    except AgentError as error:
        if not _is_turns_cap(error, budget):
            error.next_steps = [
                f"agent resume {SESSION} --set subagents.max_tokens={max(each * 2, 2_000_000)}"
            ]
        raise


def _is_turns_cap(error: AgentError, budget: Budget) -> bool:
    return error.ending is Ending.SPEND_CAP or (
        error.ending is Ending.TOKEN_BUDGET and error.meta["max_tokens"] == budget.pools[0].limit
    )


class _Panellist:
    """One reviewer in one round."""

    def __init__(
        self,
        site: Site,
        review: Review,
        phase: Phase,
        reviewer: Reviewer,
        endpoint: Endpoint,
        resources: AsyncExitStack,
    ) -> None:
        self._site = site
        self._review = review
        self._phase = phase
        self._reviewer = reviewer
        self._endpoint = endpoint
        self._name = site.session.new_child_id("reviewer")
        self._emit = partial(site.session.emit, agent=self._name)
        self._cap_met: AgentError | None = None
        self._task = Instructed(
            prompts.for_reviewer(phase, site.session.plan.instructions, review.text),
            "\n\n".join(project_instructions(site.order.root, site.order.root, lambda _already_told: None)),
        )
        report = ReportReview(review.text.count("\n") + 1, findings.earlier_findings(phase), self._take)
        self._toolbox = site.work_tools(site.order.root, resources).only(_TOOLS)
        self._toolbox += [report]

    def need(self) -> Need:
        message = UserMessage(self._site.session.masker.mask(f"{self._task.context}\n\n{self._task.text}"))
        request = Request(prompts.SYSTEM, (message,), tuple(tool.spec() for tool in self._toolbox.offered))
        return Need(self._endpoint.in_use, estimate.input_tokens(request, estimate.FEWEST_BYTES_PER_TOKEN))

    def sender(self, budget: Budget, first: Reservation) -> Sender:
        pool = TokenPool(self._site.settings.subagents.max_tokens, reserved=first.tokens)
        own = Budget(budget.ledger, [*budget.pools, pool], self._emit, budget.settled)
        return Sender(self._endpoint, own, self._emit, first)

    async def sit(self, sender: Sender) -> AgentError | None:
        """Returns the turn's cap, if that is what stopped it. It has then not failed, and is sent again."""
        phase, current = self._phase, self._phase.rounds[-1]
        number = current.started.round
        task = f"{phase.name} review, round {number}, reviewer {self._reviewer}"
        started = ChildStarted("reviewer", "", task, sender.endpoint.name)
        ended = await supervise(self._site, self._name, started, partial(self._work, sender))
        sender.release_unused()
        if ended.code and not self._cap_met and self._reviewer not in current.reports:
            self._site.session.emit(
                ReviewerFailed(
                    phase.name, number, self._reviewer, sender.endpoint.name, ended.code, ended.cause
                )
            )
        return self._cap_met

    async def _work(self, sender: Sender) -> None:
        caps = self._site.settings.subagents
        self._emit(self._task)
        try:
            await Seat(
                site=self._site,
                agent=self._name,
                root=self._site.order.root,
                system=prompts.SYSTEM,
                toolbox=self._toolbox,
                sender=sender,
                conclude=_is_no_report,
                go_on=prompts.GO_ON,
                max_iterations=caps.max_iterations,
                started=time.monotonic(),
                timeout=caps.timeout,
            ).work()
        except AgentError as error:
            self._cap_met = error if _is_turns_cap(error, sender.budget) else None
            raise

    def _take(self, given: ReportParams) -> None:
        model = self._endpoint.in_use.name
        self._site.session.emit(findings.record(self._review, self._phase, self._reviewer, model, given))


async def _is_no_report(_claim: Claimed) -> str:
    return prompts.GO_ON
