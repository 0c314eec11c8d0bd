"""review.json and review.md. Other people's text goes only in code spans and fences."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from latchwork.events import Event, PlanDecided
from latchwork.export.markdown import fenced, span
from latchwork.export.record import Record
from latchwork.session.plan import Plan
from latchwork.session.review import REVIEWERS, Phase, Review, Round
from latchwork.session.review_events import ApprovalHeld, ItemAccepted, PhaseClosed


@dataclass
class _Reviewed:
    review: Review
    state: str = ""  # the plan's
    decisions: list[dict[str, Any]] = field(default_factory=list)


def review_document(record: Record) -> dict[str, Any] | None:
    """None if no plan was reviewed."""
    reviews = [_document(each) for each in _reviews(record)]
    return {"reviews": reviews} if reviews else None


def review_report(record: Record) -> str | None:
    return "\n".join(part for each in _reviews(record) for part in _report(each)) or None


def _reviews(record: Record) -> list[_Reviewed]:
    plan = Plan()
    found: list[_Reviewed] = []
    for event, _ in record.entries():
        plan.apply(event)
        if plan.review is None:
            continue
        if not found or found[-1].review is not plan.review:
            found.append(_Reviewed(plan.review))
        found[-1].state = plan.state
        if decision := _decision(event, plan.hash):
            found[-1].decisions.append(decision)
    return found


def _decision(event: Event, digest: str) -> dict[str, Any] | None:
    match event:
        case PlanDecided():
            what, about = str(event.decision), ""
        case ItemAccepted():
            what, about = "accepted", event.id
        case ApprovalHeld():
            what, about = "approval held", ", ".join(event.items)
        case PhaseClosed() if event.by:
            what, about = "deferred", f"{event.phase}: {event.reason}"
        case _:
            return None
    return {"decision": what, "about": about, "by": event.by, "plan_hash": digest}


def _document(reviewed: _Reviewed) -> dict[str, Any]:
    review = reviewed.review
    return {
        "plan": {"hash": review.hash, "state": reviewed.state, "text": review.text},
        "phases": [
            {
                "name": phase.name,
                "state": phase.state,
                "reason": _reason(phase),
                "rounds": list(map(_round, phase.rounds)),
            }
            for phase in review.phases.values()
        ],
        "findings": list(map(asdict, review.findings)),
        "tasks": [task._asdict() for task in review.tasks],
        "items": [item._asdict() for item in review.items],
        "decisions": reviewed.decisions,
    }


def _reason(phase: Phase) -> str:
    return phase.closed.reason if phase.closed and phase.state != "open" else ""


def _round(past: Round) -> dict[str, Any]:
    started, reviewers = past.started, []
    for name, model in zip(REVIEWERS, started.models, strict=True):
        outcome: dict[str, Any] = {"outcome": "unfinished"}
        if report := past.reports.get(name):
            raised = [each.id for each in report.findings]
            outcome = {
                "model": report.model,
                "outcome": "reported",
                "findings": raised,
                "resolved": report.resolved,
            }
        elif failure := past.failures.get(name):
            outcome = {
                "model": failure.model,
                "outcome": "failed",
                "code": failure.code,
                "cause": failure.cause,
            }
        reviewers.append({"reviewer": name, "model": model, **outcome})
    return {
        "round": started.round,
        "plan_hash": started.hash,
        "same_model": started.same_model,
        "reviewers": reviewers,
    }


def _report(reviewed: _Reviewed) -> Iterator[str]:
    review = reviewed.review
    yield f"# Review of plan {span(review.hash[:12])}: {reviewed.state}\n"
    sections = {
        "Items for the owner": [
            f"{item.id}: {item.text}" + (f" (accepted by {item.accepted_by})" if item.accepted_by else "")
            for item in review.items
        ],
        "Tasks": list(map(str, review.tasks)),
        "Decisions": [
            f"{each['decision']} by {each['by']}, on plan {each['plan_hash'][:12]} {each['about']}".rstrip()
            for each in reviewed.decisions
        ],
    }
    for title, lines in sections.items():
        yield f"## {title}\n"
        yield from map(fenced, lines) if lines else ["None.\n"]
    for phase in review.phases.values():
        yield f"## {phase.name.title()}: {'not run' if phase.state == 'unused' else phase.state}\n"
        if reason := _reason(phase):
            yield f"{span(reason)}\n"
        for past in phase.rounds:
            yield from _round_report(past, phase)
    yield f"## The plan\n\n{fenced(review.text)}"


def _round_report(past: Round, phase: Phase) -> Iterator[str]:
    yield f"### Round {past.started.round}, on plan {span(past.started.hash[:12])}\n"
    if past.started.same_model:
        yield "Both reviewers were the same model.\n"
    for each in _round(past)["reviewers"]:
        told = each["outcome"]
        if told == "reported":
            told = f"findings: {len(each['findings'])}"
        elif told == "failed":
            told = f"**failed**, {span(each['code'])} {span(each['cause'])}"
        yield f"Reviewer {each['reviewer']}, {span(each['model'])}: {told}\n"
    for finding in (phase.findings[each.id] for each in past.raised):
        links = f", agrees with {span(', '.join(finding.agrees_with))}" if finding.agrees_with else ""
        yield f"{span(finding.id)}: **{finding.severity}**, {finding.state}{links}\n"
        yield fenced(f"line {finding.line}: {finding.quote}\nproblem: {finding.problem}\nfix: {finding.fix}")
