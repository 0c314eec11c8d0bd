"""Words for events, shared by the terminal and the plain display."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from latchwork import events
from latchwork.cli import safe
from latchwork.wording import counted, dollars, listed, shortened, subject_of

Style = Literal["plain", "quiet", "call", "good", "bad", "warning", "badge", "diff"]

_MAX_DIFF_LINES = 40
_CHECK_NAMES = {
    "model": "tests",
    "verdict": "check",
    "baseline": "check before the work",
    "originals": "check with the original tests",
}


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
                yield _said(f"started: {shortened(event.task, 100)}", "quiet")
            case events.ChildEnded():
                yield (
                    _said(f"stopped, {event.code}: {shortened(event.cause, 160)}", "bad")
                    if event.code
                    else _said("done", "good")
                )
            case events.PlanProposed():
                yield _said(f"[PLAN] {event.hash[:12]} proposed by the {event.author}", "badge")
            case events.PlanDecided():
                decision = "sent back" if event.decision == "revise" else event.decision
                yield _said(f"[PLAN] {event.hash[:12]} {decision} by {event.by}", "badge")
            case events.TurnStarted():
                yield from _opening(event)
            case events.Replied(reply=reply):
                if self._verbose and reply.reasoning.strip():
                    yield _quoted(reply.reasoning, "quiet")
                self._possible_answer = "" if reply.calls or event.agent else reply.text
                if reply.calls and reply.text.strip():
                    yield _quoted(reply.text)
            case events.Reminded():
                if self._possible_answer.strip():
                    yield _quoted(self._possible_answer)
                self._possible_answer = ""
                if not event.topic:
                    yield _said(
                        f"told the model: {shortened(event.text.partition(chr(10))[0], 120)}", "quiet"
                    )
                if self._verbose and "\n" in event.text:
                    yield _quoted(event.text.partition("\n")[2], "quiet")
            case events.CallStarted():
                yield _said(f"→ {shortened(event.name, 64)} {subject_of(event.arguments)}".rstrip(), "call")
            case events.CallAnswered():
                yield from self._answer(event)
            case events.Checked():
                yield _check(event)
            case events.Retrying():
                attempt = f"attempt {event.attempt} of {event.max_attempts} failed"
                yield _said(
                    f"retry in {event.wait_s:.1f}s, {attempt}: {shortened(event.cause, 200)}", "warning"
                )
            case events.GoalChanged():
                yield _said(f"[GOAL] {event.state}{': ' if event.detail else ''}{event.detail}", "badge")
            case events.Compacted():
                how = "summarised earlier steps" if event.how == "summary" else "cut old tool output"
                yield _said(f"compacted about {event.tokens_before:,} tokens: {how}", "quiet")
            case events.FellBack():
                yield _said(f"falling back to {event.fallback}: {shortened(event.cause, 200)}", "warning")
            case events.CapChanged():
                by = f", by {event.by}" if event.by else ""
                lifted = "; the stop is lifted" if event.lifts_stop else ""
                yield _said(f"money cap: {dollars(event.max_cost)}{by}{lifted}", "quiet")
            case events.Notice():
                yield _said(f"note: {event.text}", "warning")

    def _answer(self, event: events.CallAnswered) -> Iterator[Line]:
        result = event.result
        if event.diff and self._diffs:
            lines = event.diff.rstrip("\n").split("\n")
            hunks = lines[next((index for index, line in enumerate(lines) if line.startswith("@@")), 0) :]
            more = [f"… {len(hunks) - _MAX_DIFF_LINES} more lines"] if len(hunks) > _MAX_DIFF_LINES else []
            yield _quoted("\n".join(hunks[:_MAX_DIFF_LINES] + more), "diff")
        elif self._verbose:
            yield _quoted(result.text, "quiet")
        elif result.is_error and result.text.strip():
            # A command says how it ended on its last line; a refusal says why on its first.
            lines = result.text.strip().splitlines()
            yield _quoted(shortened(lines[-1] if lines[-1].startswith("[") else lines[0], 200), "bad")


def _opening(event: events.TurnStarted) -> Iterator[Line]:
    turn = f", turn {event.number}" if event.number > 1 else ""
    yield _said(f"session {event.session}{turn}, {event.model}, in {event.workspace}", "quiet")
    if event.mode in ("plan", "discuss"):
        yield _said(f"[{event.mode.upper()}] read-only; no check is run", "badge")
        return
    demands = event.demands
    source = f"detected from {demands.check_source}" if demands.check_detected else demands.check_source
    for command in demands.checks_in_force:
        yield _said(f"check: {command} ({source})", "quiet")
    if not demands.checks_in_force:
        yield _said(f"check: none ({'--no-verify' if demands.no_verify else 'none was detected'})", "quiet")


def _check(event: events.Checked) -> Line:
    what = _CHECK_NAMES[event.by]
    where = f"{shortened(event.command, 80)}, {event.duration_s:.1f}s"
    if event.state == "green":
        count = "" if event.passed_count is None else f": {counted(event.passed_count, 'test')}"
        return _said(f"✓ {what} passed{count} ({where})", "good")
    names = f": {listed(event.failures, 3)}" if event.failures else ""
    return _said(f"✗ {what} did not pass, {event.reason}{names} ({where})", "bad")


def _said(text: str, style: Style) -> Line:
    return Line(safe.one_line(text), style)


def _quoted(text: str, style: Style = "plain") -> Line:
    return Line(safe.behind_gutter(text.strip("\n")), style)
