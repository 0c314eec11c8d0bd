from collections.abc import Awaitable, Callable

from pydantic import Field

from latchwork.tools.base import Output, Params, Tool, ToolError

MAX_PLAN_CHARACTERS = 200_000


class PlanParams(Params):
    plan: str = Field(max_length=MAX_PLAN_CHARACTERS, description="Markdown, complete in itself")


class ProposePlan(Tool[PlanParams]):
    name = "propose_plan"
    description = "Put your whole plan to the user for approval."
    params = PlanParams
    ends_turn = True

    def __init__(self, propose: Callable[[str], Awaitable[str]]) -> None:
        """`propose` ends the turn by raising, or returns what must be revised first."""
        self._propose = propose

    async def run(self, params: PlanParams) -> Output:
        if not params.plan.strip():
            raise ToolError("The plan is empty.")
        return Output(await self._propose(params.plan.strip()), is_error=True)
