import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from latchwork.events import Claimed
from latchwork.tools.base import Output, Params, Tool

# Returns None if the claim ends the turn, or else what the model must do first.
Conclude = Callable[[Claimed], Awaitable[str | None]]


def _as_text(summary: object) -> object:
    """Asked for a JSON answer, a model may pass the value itself."""
    return summary if isinstance(summary, str) else json.dumps(summary)


class FinishParams(Params):
    status: Literal["complete", "answered", "blocked"]
    summary: Annotated[str, BeforeValidator(_as_text)] = Field(
        description="for the user: what you did, the answer, or what stops you"
    )
    blocker: str | None = Field(None, description="if blocked, a short key for the cause")


class Finish(Tool[FinishParams]):
    name = "finish"
    description = "End your work. answered: the task was a question. blocked: it cannot be done honestly."
    params = FinishParams
    ends_turn = True

    def __init__(self, conclude: Conclude) -> None:
        self._conclude = conclude

    async def run(self, params: FinishParams) -> Output:
        claim = Claimed(params.status, params.summary.strip(), (params.blocker or "").strip())
        objection = await self._conclude(claim)
        return Output(objection, is_error=True) if objection else Output("Accepted.")
