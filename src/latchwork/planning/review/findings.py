"""The tool that reports a reviewer's findings, and the rules for which of them agree or repeat."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from difflib import unified_diff
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints

from latchwork.core.review_events import ReviewerId, ReviewFinding, ReviewReportEvent, Severity
from latchwork.session.review import Phase, Review, Round
from latchwork.tools.base import Params, Tool, ToolError, ToolOutput

MAX_FINDINGS = 20
_MAX_LINES_TO_ALIGN = 1000  # The time that difflib takes grows much faster than its input.

# Two findings agree if they have this share of their words in common.
_AGREEMENT_ON_SAME_LINE = 1 / 3
_AGREEMENT_ANYWHERE = 2 / 3
_WORD = re.compile(r"\w{4,}")

_Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class FindingParams(Params):
    severity: Annotated[Severity, BeforeValidator(lambda value: str(value).strip().lower())]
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

    def __init__(
        self, line_count: int, previous_ids: Collection[str], on_report: Callable[[ReportParams], object]
    ) -> None:
        self._line_count = line_count
        self._previous_ids = previous_ids
        self._on_report = on_report

    async def run(self, params: ReportParams) -> ToolOutput:
        if any(not 1 <= finding.line <= self._line_count for finding in params.findings):
            raise ToolError(f"The plan's lines are 1 to {self._line_count}. Send the report again.")
        repeated = [finding.repeats for finding in params.findings if finding.repeats]
        unknown = {*params.resolved, *repeated}.difference(self._previous_ids)
        if unknown:
            raise ToolError(f"There is no earlier finding {min(unknown)!r}. Send the report again.")
        self._on_report(params)
        return ToolOutput("Recorded.")


def previous_findings(phase: Phase) -> dict[str, ReviewFinding]:
    """Return the findings of the phase's ended rounds by id, so that no reviewer sees its peer's."""
    raised = [finding for round_ in phase.rounds if round_.ended for finding in round_.raised]
    return {finding.id: phase.findings[finding.id] for finding in raised}


def report_event(
    review: Review, phase: Phase, reviewer: ReviewerId, model: str, report: ReportParams
) -> ReviewReportEvent:
    """Return the event for a report, in which each finding has its id, its links and its state."""
    round_number = len(phase.rounds)
    lines = review.text.split("\n")
    findings = []
    for number, params in enumerate(report.findings, 1):
        finding_id = f"{phase.name}-{round_number}-{reviewer}{number}"
        quote = lines[params.line - 1][:500]
        finding = ReviewFinding(finding_id, params.severity, params.line, quote, params.problem, params.fix)
        findings.append(_linked(finding, params, review, phase))
    resolved = tuple(report.resolved)
    return ReviewReportEvent(phase.name, round_number, reviewer, model, tuple(findings), resolved)


def settled_by(current: Round, phase: Phase) -> tuple[str, ...]:
    """Return the open findings that every report of this round calls resolved, and none raises again."""
    if not current.reports:
        return ()
    raised_again: set[str] = set()
    for finding in current.raised:
        if finding.state == "open":
            raised_again.update(finding.agrees_with)
    return tuple(
        finding.id
        for finding in previous_findings(phase).values()
        if finding.state == "open"
        and finding.id not in raised_again
        and all(finding.id in report.resolved for report in current.reports.values())
    )


def _linked(finding: ReviewFinding, params: FindingParams, review: Review, phase: Phase) -> ReviewFinding:
    """Return the finding with the ids of those that it agrees with, and the state that follows from them."""
    links = tuple(
        other.id for other in review.findings if other.id == params.repeats or _agree(finding, other)
    )
    finding = replace(finding, agrees_with=links)
    if params.disputes_request:
        return replace(finding, state="disputed")
    if any(other.id in links and other.state == "open" for other in previous_findings(phase).values()):
        return replace(finding, state="open")
    # A settled finding can be raised again only if its line has changed since.
    for finding_id in _with_originals(links, phase):
        plan_when_settled = phase.settled_on.get(finding_id)
        if plan_when_settled is not None and finding.line not in changed_lines(
            plan_when_settled, review.text
        ):
            return replace(finding, state="settled")
    return replace(finding, state="open")


def _with_originals(links: tuple[str, ...], phase: Phase) -> set[str]:
    """Return the linked ids, and for each that was itself a settled repeat, the ids that it repeated."""
    finding_ids = set(links)
    for finding_id in links:
        finding = phase.findings.get(finding_id)
        if finding and finding.state == "settled" and finding_id not in phase.settled_on:
            finding_ids.update(finding.agrees_with)
    return finding_ids


def _agree(first: ReviewFinding, second: ReviewFinding) -> bool:
    first_words, second_words = _words(first), _words(second)
    shared = first_words & second_words
    is_same_line = first.quote.strip() == second.quote.strip()
    needed = _AGREEMENT_ON_SAME_LINE if is_same_line else _AGREEMENT_ANYWHERE
    return bool(shared) and len(shared) >= needed * len(first_words | second_words)


def _words(finding: ReviewFinding) -> set[str]:
    return set(_WORD.findall(finding.problem.casefold()))


@lru_cache(maxsize=8)
def changed_lines(before: str, after: str) -> frozenset[int]:
    """Return the numbers of the lines of `after` that are new, or are beside a place where lines went."""
    old, new = before.split("\n"), after.split("\n")
    in_old, in_new = set(old), set(new)
    changed = {number for number, line in enumerate(new, 1) if line not in in_old}
    # Collect each pair of kept lines that had removed lines between them. None is the text's start or end.
    kept = [(index, line) for index, line in enumerate(old) if line in in_new]
    joined = set()
    for (upper_index, upper), (lower_index, lower) in pairwise([(-1, None), *kept, (len(old), None)]):
        if lower_index > upper_index + 1:
            joined.add((upper, lower))
    for number, pair in enumerate(pairwise([None, *new, None])):
        if pair in joined:
            changed |= {number, number + 1}
    return frozenset(changed)


def diff(before: str, after: str) -> str:
    """Return a unified diff of two plans or, for very long ones, just the removed and the added lines."""
    old, new = before.split("\n"), after.split("\n")
    if max(len(old), len(new)) <= _MAX_LINES_TO_ALIGN:
        lines = list(unified_diff(old, new, lineterm="", n=1))
        return "\n".join(lines[2:])  # The first two lines would name the files.
    in_old, in_new = set(old), set(new)
    removed = [f"-{line}" for line in old if line not in in_new]
    added = [f"+{line}" for line in new if line not in in_old]
    return "\n".join(removed + added)
