"""Words for events, shared by the terminal and the plain display."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from latchwork import events
from latchwork.cli import safe
from latchwork.session.plan import REVIEW_EVENTS
from latchwork.wording import CHECK_NAMES, counted, dollars, listed, shortened, subject_of

Style = Literal["plain", "quiet", "call", "good", "bad", "warning", "badge", "diff"]

_MAX_DIFF_LINES = 40


class Line(NamedTuple):
    text: str  # safe to show; it may hold several lines
    style: Style = "plain"


class Narrator:
    def __init__(self, *, verbose: bool, diffs: bool) -> None:
        self._verbose = verbose
        self._diffs = diffs or verbose
        # A reply that calls nothing is probably the answer, which belongs on stdout alone.
        self._possible_answer = ""

    def lines(self, event: events.Event) -> Iterator[Line]:
        for line in self._lines(event):
            is_ours = not line.text.startswith(" ")
            yield (
                line._replace(text=f"[{safe.one_line(event.agent)}] {line.text}")
                if event.agent and is_ours
                else line
            )

    def _lines(self, event: events.Event) -> Iterator[Line]:
        match event:
            case events.ChildStarted():
                yield said(f"started: {shortened(event.task, 100)}", "quiet")
            case events.ChildEnded():
                yield (
                    said(f"stopped, {event.code}: {shortened(event.cause, 160)}", "bad")
                    if event.code
                    else said("done", "good")
                )
            case events.PlanProposed():
                yield said(f"[PLAN] {event.hash[:12]} proposed by the {event.author}", "badge")
            case events.PlanDecided():
                decision = "sent back" if event.decision == "revise" else event.decision
                yield said(f"[PLAN] {event.hash[:12]} {decision} by {event.by}", "badge")
            case events.TurnStarted():
                yield from _opening(event)
            case events.Replied(reply=reply):
                if self._verbose and reply.reasoning.strip():
                    yield quoted(reply.reasoning, "quiet")
                self._possible_answer = "" if reply.calls or event.agent else reply.text
                if reply.calls and reply.text.strip():
                    yield quoted(reply.text)
            case events.Reminded():
                if self._possible_answer.strip():
                    yield quoted(self._possible_answer)
                self._possible_answer = ""
                if not event.topic:
                    yield said(f"told the model: {shortened(event.text.partition(chr(10))[0], 120)}", "quiet")
                if self._verbose and "\n" in event.text:
                    yield quoted(event.text.partition("\n")[2], "quiet")
            case events.CallStarted():
                yield said(f"→ {shortened(event.name, 64)} {subject_of(event.arguments)}".rstrip(), "call")
            case events.CallAnswered():
                yield from self._answer(event)
            case events.Checked():
                yield _check(event)
            case events.Retrying():
                attempt = f"attempt {event.attempt} of {event.max_attempts} failed"
                yield said(
                    f"retry in {event.wait_s:.1f}s, {attempt}: {shortened(event.cause, 200)}", "warning"
                )
            case events.GoalChanged():
                yield said(f"[GOAL] {event.state}{': ' if event.detail else ''}{event.detail}", "badge")
            case events.Compacted():
                how = "summarised earlier steps" if event.how == "summary" else "cut old tool output"
                yield said(f"compacted about {event.tokens_before:,} tokens: {how}", "quiet")
            case events.FellBack():
                yield said(f"falling back to {event.fallback}: {shortened(event.cause, 200)}", "warning")
            case events.CapChanged():
                by = f", by {event.by}" if event.by else ""
                lifted = "; the stop is lifted" if event.lifts_stop else ""
                yield said(f"money cap: {dollars(event.max_cost)}{by}{lifted}", "quiet")
            case events.Notice():
                yield said(f"note: {event.text}", "warning")
            case _ if event.type.startswith(REVIEW_EVENTS):
                from latchwork.cli.review_narration import review_lines

                yield from review_lines(event)

    def _answer(self, event: events.CallAnswered) -> Iterator[Line]:
        result = event.result
        if event.diff and self._diffs:
            lines = event.diff.rstrip("\n").split("\n")
            hunks = lines[next((index for index, line in enumerate(lines) if line.startswith("@@")), 0) :]
            more = [f"… {len(hunks) - _MAX_DIFF_LINES} more lines"] if len(hunks) > _MAX_DIFF_LINES else []
            yield quoted("\n".join(hunks[:_MAX_DIFF_LINES] + more), "diff")
        elif self._verbose:
            yield quoted(result.text, "quiet")
        elif result.is_error and result.text.strip():
            # A command says how it ended on its last line; a refusal says why on its first.
            lines = result.text.strip().splitlines()
            yield quoted(shortened(lines[-1] if lines[-1].startswith("[") else lines[0], 200), "bad")


def _opening(event: events.TurnStarted) -> Iterator[Line]:
    turn = f", turn {event.number}" if event.number > 1 else ""
    yield said(f"session {event.session}{turn}, {event.model}, in {event.workspace}", "quiet")
    if event.mode in ("plan", "discuss"):
        yield said(f"[{event.mode.upper()}] read-only; no check is run", "badge")
        return
    demands = event.demands
    source = f"detected from {demands.check_source}" if demands.check_detected else demands.check_source
    for command in demands.checks_in_force:
        yield said(f"check: {command} ({source})", "quiet")
    if not demands.checks_in_force:
        yield said(f"check: none ({'--no-verify' if demands.no_verify else 'none was detected'})", "quiet")


def _check(event: events.Checked) -> Line:
    what = CHECK_NAMES[event.by]
    where = f"{shortened(event.command, 80)}, {event.duration_s:.1f}s"
    if event.state == "green":
        count = "" if event.passed_count is None else f": {counted(event.passed_count, 'test')}"
        return said(f"✓ {what} passed{count} ({where})", "good")
    names = f": {listed(event.failures, 3)}" if event.failures else ""
    return said(f"✗ {what} did not pass, {event.reason}{names} ({where})", "bad")


def said(text: str, style: Style) -> Line:
    return Line(safe.one_line(text), style)


def quoted(text: str, style: Style = "plain") -> Line:
    return Line(safe.behind_gutter(text.strip("\n")), style)
