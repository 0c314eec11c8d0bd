"""The rules for findings: which agree, which only repeat a settled one, and which are settled."""

import re
from dataclasses import replace

from latchwork.agent.review.changes import changed_lines
from latchwork.agent.review.report import FindingParams, ReportParams
from latchwork.session.review import Phase, Review, Round
from latchwork.session.review_events import Finding, Reported, Reviewer

# The share of their words that two findings must have in common.
_ON_THE_SAME_LINE = 1 / 3
_ANYWHERE = 2 / 3
_WORD = re.compile(r"\w{4,}")


def earlier_findings(phase: Phase) -> dict[str, Finding]:
    """Without those of the round under way: a reviewer never sees its peer's."""
    return {each.id: phase.findings[each.id] for past in phase.rounds if past.ended for each in past.raised}


def record(review: Review, phase: Phase, reviewer: Reviewer, model: str, given: ReportParams) -> Reported:
    number, lines, findings = len(phase.rounds), review.text.split("\n"), []
    for index, each in enumerate(given.findings, 1):
        name = f"{phase.name}-{number}-{reviewer}{index}"
        finding = Finding(name, each.severity, each.line, lines[each.line - 1][:500], each.problem, each.fix)
        findings.append(_placed(finding, each, review, phase))
    return Reported(phase.name, number, reviewer, model, tuple(findings), tuple(given.resolved))


def settled_by(current: Round, phase: Phase) -> tuple[str, ...]:
    """Those that every reviewer who reported calls resolved, and none raises again."""
    raised_again = {name for each in current.raised if each.state == "open" for name in each.agrees_with}
    return tuple(
        name
        for name, finding in earlier_findings(phase).items()
        if finding.state == "open"
        and name not in raised_again
        and current.reports
        and all(name in report.resolved for report in current.reports.values())
    )


def agree(one: Finding, other: Finding) -> bool:
    ours, theirs = _words(one), _words(other)
    needed = _ON_THE_SAME_LINE if one.quote.strip() == other.quote.strip() else _ANYWHERE
    return bool(ours & theirs) and len(ours & theirs) >= needed * len(ours | theirs)


def _placed(finding: Finding, given: FindingParams, review: Review, phase: Phase) -> Finding:
    links = tuple(each.id for each in review.findings if each.id == given.repeats or agree(finding, each))
    if given.disputes_request:
        return replace(finding, state="disputed", agrees_with=links)
    settled_on = [
        phase.settled_on[name] for name in _with_originals(links, phase) if name in phase.settled_on
    ]
    is_live = any(each.id in links for each in earlier_findings(phase).values() if each.state == "open")
    is_news = all(finding.line in changed_lines(text, review.text) for text in settled_on)
    return replace(finding, state="open" if is_news or is_live else "settled", agrees_with=links)


def _with_originals(links: tuple[str, ...], phase: Phase) -> set[str]:
    """To repeat a repeat is to raise what that one raised."""
    repeats = [each for name in links if (each := phase.findings.get(name)) and name not in phase.settled_on]
    return {*links, *(name for each in repeats if each.state == "settled" for name in each.agrees_with)}


def _words(finding: Finding) -> set[str]:
    return set(_WORD.findall(finding.problem.casefold()))
