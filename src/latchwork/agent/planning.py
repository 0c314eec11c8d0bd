"""Plan mode: read-only, and ended only by a plan that then waits for its owner."""

import shlex
from collections.abc import Awaitable, Callable
from typing import Any

from latchwork.agent.modes import Mode
from latchwork.checks.verdict import Verdict
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Claimed, PlanProposed, Reminded
from latchwork.paths import user_name
from latchwork.session.plan import plan_hash
from latchwork.session.session import Session
from latchwork.tools.base import Tool
from latchwork.tools.propose_plan import ProposePlan


class PlanMode(Mode):
    name = "plan"
    read_only = True
    ends_by_claim = False
    go_on = "Plan mode ends only through propose_plan. Go on looking, or call it with your whole plan."

    def __init__(self, session: Session, *, has_instruction: bool) -> None:
        super().__init__(session)
        self._plan = session.plan
        self._has_instruction = has_instruction
        # Returns what the author must revise, or None once the review is over.
        self.reviewed_by: Callable[[], Awaitable[str | None]] | None = None

    def begin(self, earlier: str) -> None:
        self._remind(
            "Plan mode: nothing can be changed yet. Look at what you need, then call propose_plan with the"
            " steps, the files that they touch, and how the result will be tested."
        )

    def tools(self) -> list[Tool[Any]]:
        return [ProposePlan(self._propose)]

    async def before_work(self) -> None:
        if self._plan.review and self._plan.review.approval_held:
            raise self._pending()
        if self._has_instruction:
            return
        if self._plan.state == "rejected":
            step = f'agent resume {SESSION} "Say what the next plan should do differently."'
            raise AgentError(
                Ending.PLAN_REJECTED, f"plan {self._plan.hash[:12]} will not be carried out", [step]
            )
        if self._plan.state == "proposed":
            self._emit(Reminded(await self._submit()))

    def end(self, error: AgentError | None) -> None:
        review = self._plan.review
        if error and error.ending is Ending.SPEND_CAP and review and review.open_phase:
            from latchwork.agent.review.owner import defer_step

            error.next_steps.append(defer_step())

    async def _judge(self, verdict: Verdict, claim: Claimed) -> str | None:
        return self.go_on

    async def _propose(self, text: str) -> str:
        text = self._session.masker.mask(text)
        self._emit(PlanProposed(text, plan_hash(text), "model"))
        return await self._submit()

    async def _submit(self) -> str:
        """Hands the plan to its owner, unless there is something for its author to revise first."""
        if self.reviewed_by and (findings := await self.reviewed_by()):
            return findings
        raise self._pending()

    def _pending(self) -> AgentError:
        by = f"--by {shlex.quote(user_name())}"
        pending = AgentError(
            Ending.APPROVAL_PENDING,
            f"plan {self._plan.hash[:12]} is proposed, and nothing has been changed",
            [
                f"agent resume {SESSION} --approve {by}",
                f'agent resume {SESSION} --reject "what to change" {by}',
            ],
            {"plan_hash": self._plan.hash},
        )
        if self._plan.review:
            from latchwork.agent.review.owner import explain_wait

            explain_wait(pending, self._plan.review)
        return pending
