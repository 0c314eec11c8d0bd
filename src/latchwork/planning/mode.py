"""Plan mode, which is read-only and ends only with a plan that waits for its owner."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from latchwork.agent.modes import ModeHandler
from latchwork.core.errors import AgentError, ExitReason, NextStep, resume_step
from latchwork.core.events import PlanProposedEvent, ReminderEvent
from latchwork.session.plan import MAX_PLAN_CHARACTERS, plan_hash
from latchwork.session.session import Session
from latchwork.tools.base import Params, Tool, ToolError, ToolOutput
from latchwork.utils.paths import user_name


class PlanParams(Params):
    plan: str = Field(max_length=MAX_PLAN_CHARACTERS, description="Markdown, complete in itself")


class ProposePlan(Tool[PlanParams]):
    name = "propose_plan"
    description = "Put your whole plan to the user for approval."
    params = PlanParams
    ends_turn = True

    def __init__(self, propose: Callable[[str], Awaitable[str]]) -> None:
        """Create the tool. `propose` ends the turn by raising, or returns what must be revised first."""
        self._propose = propose

    async def run(self, params: PlanParams) -> ToolOutput:
        if not params.plan.strip():
            raise ToolError("The plan is empty.")
        return ToolOutput(await self._propose(params.plan.strip()), is_error=True)


class PlanHandler(ModeHandler):
    """Adds a way out to a turn that meets the money cap in the middle of a review."""

    def next_steps(self, error: AgentError) -> list[NextStep]:
        review = self._session.plan.review
        if not (error.reason is ExitReason.SPEND_CAP and review and review.open_phase):
            return []
        from latchwork.planning.review.summary import defer_step

        return [defer_step()]


class PlanSubmitter:
    """Takes a plan through its review, if it has one, and then to its owner."""

    def __init__(self, session: Session, review: Callable[[], Awaitable[str | None]] | None) -> None:
        """Create the submitter. `review` returns what the author must revise, or None once it is over."""
        self._session = session
        self._plan = session.plan
        self._review = review

    async def resume(self, *, has_instruction: bool) -> None:
        """Deal with the plan that the session already has. This raises if the model has nothing to do."""
        if self._plan.review and self._plan.review.approval_held:
            raise self._approval_pending()
        if has_instruction:
            return
        if self._plan.state == "rejected":
            cause = f"plan {self._plan.hash[:12]} will not be carried out"
            step = resume_step("Say what the next plan should do differently.")
            raise AgentError(ExitReason.PLAN_REJECTED, cause, [step])
        if self._plan.state == "proposed":
            self._session.emit(ReminderEvent(await self._submit()))

    async def propose(self, text: str) -> str:
        """Record the model's plan, and return what it must revise. Otherwise end the turn by raising."""
        text = self._session.masker.mask(text)
        self._session.emit(PlanProposedEvent(text, plan_hash(text), "model"))
        return await self._submit()

    async def _submit(self) -> str:
        if self._review:
            findings = await self._review()
            if findings:
                return findings
        raise self._approval_pending()

    def _approval_pending(self) -> AgentError:
        by = ("--by", user_name())
        cause = f"plan {self._plan.hash[:12]} is proposed, and nothing has been changed"
        steps = [resume_step("--approve", *by)]
        meta: dict[str, object] = {"plan_hash": self._plan.hash}
        review = self._plan.review
        if review:
            from latchwork.planning.review import summary

            cause += summary.approval_conditions(review)
            steps = summary.approval_steps(review)
            meta |= summary.as_meta(review)
        steps.append(resume_step("--reject", "what to change", *by))
        return AgentError(ExitReason.APPROVAL_PENDING, cause, steps, meta)
