"""The tool that ends a reviewer's work."""

from collections.abc import Callable, Collection
from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from latchwork.session.review_events import Severity
from latchwork.tools.base import Output, Params, Tool, ToolError

MAX_FINDINGS = 20

_Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class FindingParams(Params):
    severity: Annotated[Severity, BeforeValidator(lambda given: str(given).strip().lower())]
    line: int = Field(description="of the plan; for something missing, where it belongs")
    problem: _Sentence
    fix: _Sentence
    disputes_request: bool | None = Field(None, description="it objects to what the user asked for")
    repeats: str | None = Field(None, description="the id of an earlier finding that this raises again")


class ReportParams(Params):
    findings: list[FindingParams] = Field(max_length=MAX_FINDINGS, description="empty if there are none")
    resolved: list[str] = Field([], description="ids of earlier findings that the plan now resolves")


class ReportReview(Tool[ReportParams]):
    name = "report_review"
    description = "End your review with your findings."
    params = ReportParams
    ends_turn = True

    def __init__(self, lines: int, earlier: Collection[str], take: Callable[[ReportParams], object]) -> None:
        self._lines = lines
        self._earlier = earlier
        self._take = take

    async def run(self, params: ReportParams) -> Output:
        if any(not 1 <= each.line <= self._lines for each in params.findings):
            raise ToolError(f"The plan's lines are 1 to {self._lines}. Send the report again.")
        named = {*params.resolved, *(each.repeats for each in params.findings if each.repeats)}
        if unknown := sorted(named.difference(self._earlier)):
            raise ToolError(f"There is no earlier finding {unknown[0]!r}. Send the report again.")
        self._take(params)
        return Output("Recorded.")
