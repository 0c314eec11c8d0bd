"""Render an export's reports, in such a way that untrusted text can never become markup.

In HTML the template engine escapes every value. In Markdown such text goes only in code spans and fences.
"""

import base64
import hashlib
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latchwork.core.events import Event, PlanDecisionEvent
from latchwork.core.review_events import ApprovalHeldEvent, ReviewItemAcceptedEvent, ReviewPhaseEndEvent
from latchwork.export.report import CHARGE_COLUMNS, SessionReport, TimelineEntry
from latchwork.session.journal import read_journal
from latchwork.session.plan import Plan
from latchwork.session.review import REVIEWERS, Phase, Review, Round
from latchwork.utils.format import pluralize, truncate_line, truncate_middle
from latchwork.utils.text import printable

if TYPE_CHECKING:
    from jinja2 import Template

# A report shows only the ends of a longer text. The journal has all of it.
_MAX_TEXT_CHARACTERS = 20_000
# report.md is meant for a job summary or a pull request, whose size is limited.
_MARKDOWN_ROWS_AT_EACH_END = 150
_MAX_DIFF_LINES = 1000
_MAX_OPEN_DIFF_LINES = 60

_FILE_HEADER = re.compile(r"^(?=diff --git )", re.MULTILINE)
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}
# The chart stacks these from the bottom up.
_TOKEN_KINDS = {
    "cache_read_tokens": "cache read",
    "cache_write_tokens": "cache write",
    "input_tokens": "input",
    "output_tokens": "output",
}


def html_report(report: SessionReport) -> Iterator[str]:
    """Yield report.html."""
    return html_page(
        "report.html.jinja",
        report=report,
        files=file_diffs(report.patch),
        charge_columns=CHARGE_COLUMNS,
        token_kinds=_TOKEN_KINDS,
        max_diff_lines=_MAX_DIFF_LINES,
    )


def html_page(template: str, **values: object) -> Iterator[str]:
    """Yield a single page that has no script and loads nothing. Every value in it is shown as text."""
    from markupsafe import Markup

    style = (files("latchwork.export") / "templates/report.css").read_text(encoding="utf-8")
    return load_template(template).generate(
        style=Markup(style),
        # The page's content security policy allows this style sheet and nothing else.
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        **values,
    )


@cache
def load_template(name: str) -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    def finalize(value: object) -> object:
        is_text = isinstance(value, str) and not isinstance(value, Markup)
        return _displayable(str(value)) if is_text else value

    environment = Environment(
        loader=PackageLoader("latchwork.export"),
        autoescape=True,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(pluralize=pluralize, thousands="{:,}".format, hunk_lines=_hunk_lines)
    environment.filters["markdown"] = lambda text: Markup(_render_markdown(text))
    environment.globals.update(diff_classes=_DIFF_CLASSES)
    return environment.get_template(name)


def _render_markdown(text: str) -> str:
    """Return a model's Markdown as HTML. Its own tags, links and images stay text."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("js-default").disable(["link", "autolink", "image", "reference"])
    tokens = parser.parse(_displayable(text))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h4"  # A heading must not pass for one of the report's own.
        token.attrs.pop("style", None)  # A table's alignment is a style, which the page's policy forbids.
    rendered: str = parser.renderer.render(tokens, parser.options, {})
    return rendered


def file_diffs(patch: str) -> Iterator["FileDiff"]:
    return (_parse_file_diff(part) for part in _FILE_HEADER.split(patch) if part)


def _displayable(text: str) -> str:
    return printable(truncate_middle(text, _MAX_TEXT_CHARACTERS))


@dataclass(frozen=True)
class FileDiff:
    name: str
    labels: list[str]
    lines: list[str]

    @property
    def starts_open(self) -> bool:
        return 0 < len(self.lines) <= _MAX_OPEN_DIFF_LINES

    def count(self, sign: str) -> int:
        return sum(line.startswith(sign) for line in self.lines)


def _parse_file_diff(patch: str) -> FileDiff:
    header, _, body = patch.partition("\n")
    # The patch has no renames, so the header names the same path twice.
    both_names = header.removeprefix("diff --git ")
    name = both_names[len(both_names) // 2 + 1 :].replace("b/", "", 1)
    before_marker, marker, _ = body.partition("GIT binary patch\n")
    is_binary = bool(marker) and "\n@@" not in before_marker
    labels = []
    if body.startswith("new file"):
        labels.append("new")
    elif body.startswith("deleted file"):
        labels.append("deleted")
    if is_binary:
        labels.append("binary")
    if body.startswith("old mode"):
        labels.append("mode changed")
    return FileDiff(name, labels, [] if is_binary else _hunk_lines(body))


def _hunk_lines(diff: str) -> list[str]:
    """Return a diff's lines from its first hunk on."""
    _, marker, rest = f"\n{diff}".partition("\n@@")
    return f"@@{rest}".rstrip("\n").split("\n") if marker else []


def markdown_report(report: SessionReport) -> Iterator[str]:
    """Yield report.md."""
    yield f"# Session {code_span(report.session)}: {report.result.status}\n\n"
    yield f"{code_span(report.subtitle())}\n\n"
    figures = report.figures()
    yield _table_heading(list(figures)) + _table_row(figures.values())
    for title, text in report.sections().items():
        yield f"\n## {title}\n\n{fenced(text)}"
    if report.patch:
        yield "\n## Changes\n\n" + fenced("\n".join(report.changed_files))
        yield "\n" + fenced(report.patch, "diff")
    yield "\n## Timeline\n\n"
    yield from _first_and_last(map(_timeline_item, report.timeline()), "- {:,} more are in report.html\n")
    if report.charges:
        yield f"\n## Requests\n\n{_table_heading(CHARGE_COLUMNS)}"
        yield from _first_and_last(map(_table_row, report.charge_rows()), "| {:,} more in ledger.json |\n")


def code_span(text: str) -> str:
    """Return the start of the text as a Markdown code span that the text cannot close."""
    line = printable(truncate_line(text, 200)).replace("\n", " ").strip()
    if not line:
        return ""
    ticks = "`" * (_longest_backtick_run(line) + 1)
    padding = " " if "`" in line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    """Return the text as a Markdown code block that the text cannot close."""
    text = _displayable(text).strip("\n")
    fence = "`" * max(3, _longest_backtick_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}\n"


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _timeline_item(entry: TimelineEntry) -> str:
    parts = [entry.clock]
    if entry.agent:
        parts.append(f"({code_span(entry.agent)})")
    parts.append(f"**{entry.title}**" if entry.tone in ("turn", "good", "bad") else entry.title)
    if entry.tokens is not None:
        parts.append(f"({entry.tokens:,} tokens)")
    parts += [code_span(entry.subject), code_span(entry.text)]
    return f"- {' '.join(part for part in parts if part)}\n"


def _first_and_last(lines: Iterator[str], gap: str) -> Iterator[str]:
    """Yield the lines at both ends, with `gap` between them giving the number left out."""
    yield from islice(lines, _MARKDOWN_ROWS_AT_EACH_END)
    last: deque[str] = deque(maxlen=_MARKDOWN_ROWS_AT_EACH_END)
    remaining = 0
    for line in lines:
        last.append(line)
        remaining += 1
    if remaining > len(last):
        yield gap.format(remaining - len(last))
    yield from last


def _table_heading(names: Sequence[str]) -> str:
    return _table_row(names) + _table_row(["---"] * len(names))


def _table_row(cells: Iterable[str]) -> str:
    # GitHub renders the text between two dollar signs as mathematics.
    return f"| {' | '.join(cells)} |\n".replace("$", r"\$")


@dataclass
class ReviewedPlan:
    """A plan's review, with the plan's last state and its owner's decisions."""

    review: Review
    state: str
    decisions: list[dict[str, Any]] = field(default_factory=list)


def read_reviews(journal_folder: Path) -> list[ReviewedPlan]:
    """Return each plan of the session that was reviewed."""
    plan = Plan()
    reviewed: list[ReviewedPlan] = []
    for event, _ in read_journal(journal_folder):
        plan.apply(event)
        if plan.review is None:
            continue
        if not reviewed or reviewed[-1].review is not plan.review:
            reviewed.append(ReviewedPlan(plan.review, plan.state))
        reviewed[-1].state = plan.state
        if decision := _decision_document(event, plan.hash):
            reviewed[-1].decisions.append(decision)
    return reviewed


def review_document(plans: Sequence[ReviewedPlan]) -> dict[str, Any]:
    """Return the content of review.json."""
    return {"reviews": [_plan_document(plan) for plan in plans]}


def review_report(plans: Sequence[ReviewedPlan]) -> str:
    """Return review.md."""
    return "\n".join(block for plan in plans for block in _plan_blocks(plan))


def _decision_document(event: Event, plan_hash: str) -> dict[str, Any] | None:
    match event:
        case PlanDecisionEvent():
            what, about = str(event.decision), ""
        case ReviewItemAcceptedEvent():
            what, about = "accepted", event.id
        case ApprovalHeldEvent():
            what, about = "approval held", ", ".join(event.items)
        case ReviewPhaseEndEvent() if event.by:
            what, about = "deferred", f"{event.phase}: {event.reason}"
        case _:
            return None
    return {"decision": what, "about": about, "by": event.by, "plan_hash": plan_hash}


def _plan_document(reviewed: ReviewedPlan) -> dict[str, Any]:
    review = reviewed.review
    return {
        "plan": {"hash": review.hash, "state": reviewed.state, "text": review.text},
        "phases": [
            {
                "name": phase.name,
                "state": phase.state,
                "reason": _closing_reason(phase),
                "rounds": list(map(_round_document, phase.rounds)),
            }
            for phase in review.phases.values()
        ],
        "findings": list(map(asdict, review.findings)),
        "tasks": [task._asdict() for task in review.tasks],
        "items": [item._asdict() for item in review.items],
        "decisions": reviewed.decisions,
    }


def _closing_reason(phase: Phase) -> str:
    return phase.closed.reason if phase.closed and phase.state != "open" else ""


def _round_document(round_: Round) -> dict[str, Any]:
    started = round_.started
    reviewers = []
    for name, model in zip(REVIEWERS, started.models, strict=True):
        outcome: dict[str, Any] = {"outcome": "unfinished"}
        if report := round_.reports.get(name):
            raised = [finding.id for finding in report.findings]
            outcome = {
                "model": report.model,
                "outcome": "reported",
                "findings": raised,
                "resolved": report.resolved,
            }
        elif failure := round_.failures.get(name):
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


def _plan_blocks(reviewed: ReviewedPlan) -> Iterator[str]:
    review = reviewed.review
    yield f"# Review of plan {code_span(review.hash[:12])}: {reviewed.state}\n"
    sections = {
        "Items for the owner": [
            f"{item.id}: {item.text}" + (f" (accepted by {item.accepted_by})" if item.accepted_by else "")
            for item in review.items
        ],
        "Tasks": list(map(str, review.tasks)),
        "Decisions": [_decision_line(decision) for decision in reviewed.decisions],
    }
    for title, lines in sections.items():
        yield f"## {title}\n"
        if not lines:
            yield "None.\n"
        yield from map(fenced, lines)
    for phase in review.phases.values():
        yield f"## {phase.name.title()}: {'not run' if phase.state == 'unused' else phase.state}\n"
        if reason := _closing_reason(phase):
            yield f"{code_span(reason)}\n"
        for round_ in phase.rounds:
            yield from _round_blocks(round_, phase)
    yield f"## The plan\n\n{fenced(review.text)}"


def _decision_line(decision: dict[str, Any]) -> str:
    plan = decision["plan_hash"][:12]
    return f"{decision['decision']} by {decision['by']}, on plan {plan} {decision['about']}".rstrip()


def _round_blocks(round_: Round, phase: Phase) -> Iterator[str]:
    yield f"### Round {round_.started.round}, on plan {code_span(round_.started.hash[:12])}\n"
    if round_.started.same_model:
        yield "Both reviewers were the same model.\n"
    for reviewer in _round_document(round_)["reviewers"]:
        summary = reviewer["outcome"]
        if summary == "reported":
            summary = f"findings: {len(reviewer['findings'])}"
        elif summary == "failed":
            summary = f"**failed**, {code_span(reviewer['code'])} {code_span(reviewer['cause'])}"
        yield f"Reviewer {reviewer['reviewer']}, {code_span(reviewer['model'])}: {summary}\n"
    for reported in round_.raised:
        finding = phase.findings[reported.id]  # This has the finding's current state.
        links = f", agrees with {code_span(', '.join(finding.agrees_with))}" if finding.agrees_with else ""
        yield f"{code_span(finding.id)}: **{finding.severity}**, {finding.state}{links}\n"
        yield fenced(f"line {finding.line}: {finding.quote}\nproblem: {finding.problem}\nfix: {finding.fix}")
