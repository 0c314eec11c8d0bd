"""Turn events into lines of text, for a live turn and for a transcript."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from latchwork.cli.output.printing import (
    indent_untrusted,
    one_line,
)
from latchwork.cli.output.result import attempt_lines, error_lines, result_line, usage_lines
from latchwork.core import events, review_events
from latchwork.core.attempt_events import AttemptEndEvent, HandoverEvent, SetAsideEvent
from latchwork.core.events import CHECK_NAMES
from latchwork.core.messages import call_subject
from latchwork.core.modes import mode_named
from latchwork.core.result import Result
from latchwork.session.journal import read_journal
from latchwork.utils.format import format_usd, join_limited, pluralize, truncate_line

LineStyle = Literal["plain", "quiet", "call", "good", "bad", "warning", "badge", "diff"]

_MAX_DIFF_LINES = 40
_LONG_WAIT_SECONDS = 10
_LAST_WORDS = "the model's last words:"


class OutputLine(NamedTuple):
    text: str  # This is sanitized, and may have several lines.
    style: LineStyle = "plain"
    is_quoted: bool = False


class EventFormatter:
    """Turns the events of one turn into lines for the user."""

    def __init__(self, *, verbose: bool, diffs: bool) -> None:
        self._verbose = verbose
        self._diffs = diffs or verbose
        # A reply that calls nothing is probably the answer, which belongs on stdout alone.
        self._possible_answer = ""
        self._shows_files = False

    def lines(self, event: events.Event) -> Iterator[OutputLine]:
        """Yield the event's lines. A subagent's status lines start with its id."""
        for line in self._lines(event):
            if event.agent and not line.is_quoted:
                yield line._replace(text=f"[{one_line(event.agent)}] {line.text}")
            else:
                yield line

    def _lines(self, event: events.Event) -> Iterator[OutputLine]:
        match event:
            case events.SubagentStartEvent():
                yield status_line(f"started: {truncate_line(event.task, 100)}", "quiet")
            case events.SubagentEndEvent() if event.code:
                yield status_line(f"stopped, {event.code}: {truncate_line(event.cause, 160)}", "bad")
            case events.SubagentEndEvent():
                yield status_line("done", "good")
            case events.PlanProposedEvent():
                yield status_line(f"[PLAN] {event.hash[:12]} proposed by the {event.author}", "badge")
            case events.PlanDecisionEvent():
                decision = "sent back" if event.decision == "revise" else event.decision
                yield status_line(f"[PLAN] {event.hash[:12]} {decision} by {event.by}", "badge")
            case events.TurnStartEvent():
                yield from _turn_start_lines(event)
            case AttemptEndEvent():
                yield status_line(f"[ATTEMPT {event.number}] failed with {event.code}", "badge")
                self._possible_answer, self._shows_files = "", False
            case SetAsideEvent():
                yield status_line(f"its work is set aside; copies go to {event.folder}", "quiet")
            case HandoverEvent() if any(other.number > event.number for other in event.others):
                yield status_line(f"[ATTEMPT {event.number}] was the best, so its work is put back", "badge")
            case events.ModelResponseEvent():
                yield from self._reply_lines(event)
            case events.ReminderEvent():
                yield from self._reminder_lines(event)
            case events.FilesShownEvent():
                self._shows_files = True
                yield status_line(f"showing the model: {join_limited(event.paths) or 'no files'}", "quiet")
                if self._verbose:
                    yield quoted_block(event.text, "quiet")
            case events.ToolCallEvent():
                yield status_line(
                    f"→ {truncate_line(event.name, 64)} {call_subject(event.arguments)}".rstrip(), "call"
                )
            case events.ToolResultEvent():
                yield from self._tool_result_lines(event)
            case events.SetupEvent():
                where = f"{truncate_line(event.command, 80)}, {event.duration_s:.1f}s"
                yield status_line(f"✓ set-up done ({where})", "good")
            case events.CheckEvent():
                yield _check_line(event)
            case events.RetryEvent():
                yield _retry_line(event)
            case events.GoalEvent():
                detail = f": {event.detail}" if event.detail else ""
                yield status_line(f"[GOAL] {event.state}{detail}", "badge")
            case events.CompactionEvent():
                how = "summarised earlier steps" if event.how == "summary" else "cut old tool output"
                yield status_line(f"compacted about {event.tokens_before:,} tokens: {how}", "quiet")
            case events.FallbackEvent():
                yield status_line(
                    f"falling back to {event.fallback}: {truncate_line(event.cause, 200)}", "warning"
                )
            case events.CostCapEvent():
                by = f", by {event.by}" if event.by else ""
                lifted = "; the stop is lifted" if event.lifts_stop else ""
                yield status_line(f"money cap: {format_usd(event.max_cost)}{by}{lifted}", "quiet")
            case events.NoticeEvent():
                yield status_line(f"note: {event.text}", "warning")
            case review_events.ReviewEvent():
                yield from _review_lines(event)

    def _reply_lines(self, event: events.ModelResponseEvent) -> Iterator[OutputLine]:
        reply = event.reply
        if self._verbose and reply.reasoning.strip():
            yield quoted_block(reply.reasoning, "quiet")
        self._possible_answer = "" if reply.calls or event.agent else reply.text
        # A reply of whole files is shown as the diffs of its writes.
        if reply.calls and reply.text.strip() and (self._verbose or not self._shows_files):
            yield quoted_block(reply.text)

    def _reminder_lines(self, event: events.ReminderEvent) -> Iterator[OutputLine]:
        # The turn goes on, so the last reply was not the answer after all.
        if self._possible_answer.strip():
            yield quoted_block(self._possible_answer)
        self._possible_answer = ""
        first_line, line_break, rest = event.text.partition("\n")
        if not event.topic:
            yield status_line(f"told the model: {truncate_line(first_line, 120)}", "quiet")
        if self._verbose and line_break:
            yield quoted_block(rest, "quiet")

    def _tool_result_lines(self, event: events.ToolResultEvent) -> Iterator[OutputLine]:
        result = event.result
        if event.diff and self._diffs:
            yield quoted_block(_shorten_diff(event.diff), "diff")
        elif self._verbose:
            yield quoted_block(result.text, "quiet")
        elif result.is_error and result.text.strip():
            # A command says how it ended on its last line; a refusal says why on its first.
            lines = result.text.strip().splitlines()
            yield quoted_block(
                truncate_line(lines[-1] if lines[-1].startswith("[") else lines[0], 200), "bad"
            )


def _shorten_diff(diff: str) -> str:
    """Return the start of the diff, without the header before its first hunk."""
    lines = diff.rstrip("\n").split("\n")
    first_hunk = next((index for index, line in enumerate(lines) if line.startswith("@@")), 0)
    lines = lines[first_hunk:]
    if len(lines) > _MAX_DIFF_LINES:
        lines[_MAX_DIFF_LINES:] = [f"… {len(lines) - _MAX_DIFF_LINES} more lines"]
    return "\n".join(lines)


def _turn_start_lines(event: events.TurnStartEvent) -> Iterator[OutputLine]:
    if event.max_attempts > 1:
        yield status_line(f"[ATTEMPT {event.attempt}] of at most {event.max_attempts}", "badge")
    turn = f", turn {event.number}" if event.number > 1 else ""
    yield status_line(f"session {event.session}{turn}, {event.model}, in {event.workspace}", "quiet")
    if mode_named(event.mode).read_only:
        yield status_line(f"[{event.mode.upper()}] read-only; no check is run", "badge")
        return
    requirements = event.demands
    sources = {suite.command: suite.source for suite in requirements.suites}
    for command in requirements.checks_in_force:
        source = sources.get(command, requirements.check_source)
        if requirements.check_detected:
            source = f"detected from {source}"
        yield status_line(f"check: {command} ({source})", "quiet")
    if not requirements.checks_in_force:
        reason = "--no-verify" if requirements.no_verify else "none was detected"
        yield status_line(f"check: none ({reason})", "quiet")


def _retry_line(event: events.RetryEvent) -> OutputLine:
    wait = f"retry in {event.wait_s:.1f}s"
    if event.retry_at and (event.give_up_at or event.wait_s >= _LONG_WAIT_SECONDS):
        wait += f" (waiting until {_clock(event.retry_at)})"
    limit = f"attempt {event.attempt} of {event.max_attempts} failed"
    if event.give_up_at:
        limit = f"attempt {event.attempt} failed, giving up at {_clock(event.give_up_at)}"
    return status_line(f"{wait}, {limit}: {truncate_line(event.cause, 200)}", "warning")


def _clock(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds).strftime("%H:%M:%S")
    except (ValueError, OverflowError, OSError):  # An exported journal may have any number.
        return "an unknown time"


def _check_line(event: events.CheckEvent) -> OutputLine:
    what = CHECK_NAMES[event.by]
    where = f"{truncate_line(event.command, 80)}, {event.duration_s:.1f}s"
    # Red is no bad news in a run of other files than the final ones, and green is no good news.
    is_of_the_work = event.by in ("model", "verdict", "originals")
    style: LineStyle
    if event.state == "green":
        count = "" if event.passed_count is None else f": {pluralize(event.passed_count, 'test')}"
        mark, style = ("✓", "good") if is_of_the_work else ("·", "quiet")
        return status_line(f"{mark} {what} passed{count} ({where})", style)
    names = f": {join_limited(event.failures, 3)}" if event.failures else ""
    mark, style = ("✗", "bad") if is_of_the_work else ("·", "quiet")
    return status_line(f"{mark} {what} did not pass, {event.reason}{names} ({where})", style)


def status_line(text: str, style: LineStyle) -> OutputLine:
    """Return a line of our own, which may contain untrusted words."""
    return OutputLine(one_line(text), style)


def quoted_block(text: str, style: LineStyle = "plain") -> OutputLine:
    """Return untrusted text behind a gutter."""
    return OutputLine(indent_untrusted(text.strip("\n")), style, is_quoted=True)


def _review_lines(event: events.Event) -> Iterator[OutputLine]:
    match event:
        case review_events.ReviewPhasesEvent():
            yield status_line(f"[REVIEW] to run: {', '.join(event.phases)}", "badge")
        case review_events.ReviewRoundStartEvent():
            models = f"{event.models[0]} twice" if event.same_model else " and ".join(event.models)
            yield status_line(f"[REVIEW] {event.phase}, round {event.round}: {models}", "badge")
        case review_events.ReviewReportEvent():
            yield status_line(
                f"reviewer {event.reviewer}: {pluralize(len(event.findings), 'finding')}", "plain"
            )
            for finding in event.findings:
                state = "" if finding.state == "open" else f", {finding.state}"
                links = f", agrees with {join_limited(finding.agrees_with, 3)}" if finding.agrees_with else ""
                about = f"{finding.id} ({finding.severity}, line {finding.line}{state}{links})"
                yield quoted_block(f"{about}: {truncate_line(finding.problem, 200)}")
        case review_events.ReviewerFailedEvent():
            yield status_line(
                f"reviewer {event.reviewer} failed, {event.code}: {truncate_line(event.cause, 160)}", "bad"
            )
        case review_events.ReviewRoundEndEvent() if event.settled:
            yield status_line(f"settled: {join_limited(event.settled, 10)}", "good")
        case review_events.ReviewPhaseEndEvent():
            by = f" by {event.by}" if event.by else ""
            tasks = f"; {pluralize(len(event.tasks), 'finding')} left as tasks" if event.tasks else ""
            yield status_line(
                f"[REVIEW] {event.phase} {event.state}{by}: {truncate_line(event.reason, 160)}{tasks}",
                "badge",
            )
        case review_events.ReviewItemAcceptedEvent():
            yield status_line(f"[REVIEW] {event.id} accepted by {event.by}", "badge")
        case review_events.ApprovalHeldEvent():
            yield status_line(f"[REVIEW] the approval by {event.by} does not take effect yet", "badge")


def transcript(folder: Path, running: bool) -> Iterator[str]:
    """Yield the sanitized lines of `agent show` for the journal in `folder`."""
    from latchwork.export.outcome import SessionOutcome  # A run starts faster without it.

    outcome = SessionOutcome()
    formatter = EventFormatter(verbose=False, diffs=True)
    for event, time in read_journal(folder):
        if isinstance(event, events.TurnStartEvent) and outcome.turn and not event.agent:
            if outcome.unfinished:
                yield from _no_result_lines(outcome.result(running=False))
            formatter = EventFormatter(verbose=False, diffs=True)
            yield ""
        outcome.apply(event, time)
        for line in formatter.lines(event):
            yield line.text
        if not event.agent:
            yield from _transcript_only_lines(event)
    if outcome.unfinished:
        yield from _no_result_lines(outcome.result(running))


def _transcript_only_lines(event: events.Event) -> Iterator[str]:
    """Yield the lines for the events that a running turn does not show as progress."""
    match event:
        case events.UserPromptEvent():
            yield from ("instruction:", indent_untrusted(event.text), "")
        case events.UndoEvent():
            yield f"undone: changes to {pluralize(len(event.paths), 'file')}"
        case events.ImportEvent():
            yield one_line(f"imported from {event.source}")
        case Result():
            yield from _result_lines(event)


def _result_lines(result: Result) -> Iterator[str]:
    if result.answer:
        yield from (_LAST_WORDS if result.error else "answer:", indent_untrusted(result.answer))
    yield from attempt_lines(result)
    yield from usage_lines(result)
    # In an export, even the code and the id are untrusted.
    if error := error_lines(result):
        yield from (one_line(error[0]), *error[1:])
    yield one_line(result_line(result))


def _no_result_lines(partial: Result) -> Iterator[str]:
    assert partial.error
    if partial.answer:
        yield from (_LAST_WORDS, indent_untrusted(partial.answer))
    yield from usage_lines(partial)
    yield f"this turn has no result: {partial.error.cause}"
