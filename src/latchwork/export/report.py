"""The content that the Markdown and HTML reports share: the summary and the timeline."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from latchwork.core import events
from latchwork.core.events import CHECK_NAMES
from latchwork.core.messages import Reply, call_subject
from latchwork.core.result import Result
from latchwork.export.outcome import Accounts, Charge, SessionOutcome
from latchwork.session.journal import read_journal, to_json
from latchwork.utils.format import (
    format_elapsed,
    format_timestamp,
    format_usd,
    pluralize,
    truncate_line,
)
from latchwork.utils.text import parse_json

CHARGE_COLUMNS = ("Request", "Turn", "In", "Cache read", "Cache write", "Out", "Reserved", "Cost", "Outcome")

Tone = Literal["turn", "user", "model", "call", "good", "bad", "warning", "quiet"]

# A report shows these elsewhere, or as part of the entry that follows from them.
_NOT_IN_TIMELINE = (
    events.SessionStartEvent,
    events.SystemPromptEvent,
    events.SnapshotEvent,
    events.BudgetReservedEvent,
    events.UsageEvent,
    events.ToolCallEvent,
    events.ThinkingDroppedEvent,
)

# These are the calls that have no result yet, by agent and call id.
_OpenCalls = dict[tuple[str, str], events.ToolCallEvent]


@dataclass
class TimelineEntry:
    """One step of the timeline. The subject, text, details, diff and agent are untrusted."""

    tone: Tone
    title: str
    subject: str = ""
    text: str = ""
    details: dict[str, str] = field(default_factory=dict)  # These texts are collapsed, each under its label.
    diff: str = ""
    tokens: int | None = None
    agent: str = events.MAIN_AGENT
    clock: str = ""  # This is the time since the turn started.

    @property
    def shown_details(self) -> dict[str, str]:
        return {label: text for label, text in self.details.items() if text.strip()}


@dataclass(frozen=True)
class SessionReport:
    """What the reports say about one session."""

    journal_folder: Path
    outcome: SessionOutcome
    result: Result
    running: bool
    patch: str  # Secrets are masked in this copy.
    changed_files: list[str]
    notes: list[str]

    @property
    def session(self) -> str:
        return self.outcome.session

    @property
    def charges(self) -> list[Charge]:
        return list(self.outcome.accounts.charges.values())

    @property
    def answer_title(self) -> str:
        return "Answer" if self.result.error is None else "The model's last words"

    def subtitle(self) -> str:
        """Return the line that names the model, the mode and the start time."""
        started = f"started {format_timestamp(self.outcome.started_at)}"
        turn = self.outcome.turn
        if turn is None:
            return started
        return f"{self.result.model or turn.model}, {turn.mode} mode, {started}"

    def figures(self) -> dict[str, str]:
        """Return the headline figures by label. They cover the whole session, and have no untrusted text."""
        total = self.outcome.accounts.ledger.session
        return {
            "Verified": "yes" if self.result.verified else "no",
            "Evidence": self.result.evidence,
            "Turns": f"{self.outcome.turn.number if self.outcome.turn else 0:,}",
            "Requests": f"{len(self.charges):,}",
            "Tokens": f"{'about ' if total.usage.estimated else ''}{total.usage.total_tokens:,}",
            "Cost": "not priced" if total.cost is None else format_usd(total.cost),
            "Files changed": f"{len(self.changed_files):,}",
            "Last turn": format_elapsed(self.result.duration_s),
        }

    def sections(self) -> dict[str, str]:
        """Return the untrusted text of each section that is not empty, by title."""
        result, prompt, objective = self.result, self.outcome.prompt, self.outcome.goal.objective
        checks = []
        for check in result.checks:
            checks.append(f"{'passed' if check.passed else 'FAILED'}: {check.command}")
            checks.extend(f"  {failure}" for failure in check.failures)
            if check.output and not check.passed:
                checks += ["  its last output:", *(f"    {line}" for line in check.output.splitlines())]
        lines_by_title = {
            "Why it stopped": _error_lines(result),
            "Evidence": _evidence_lines(result),
            "Checks": checks,
            self.answer_title: [result.answer],
            "Task": [] if prompt == objective else [prompt],
            "Objective": [objective],
            "Edited tests": result.edited_tests,
            "Known failures": result.known_failures,
            "Denied calls": [f"{call.tool} {call.subject}: {call.reason}" for call in result.denied_calls],
            "Money": _money_lines(self.outcome.accounts),
            "Notes": self.notes,
        }
        texts = {title: "\n".join(lines) for title, lines in lines_by_title.items()}
        return {title: text for title, text in texts.items() if text.strip()}

    def charge_rows(self) -> Iterator[list[str]]:
        """Yield each request's cells under `CHARGE_COLUMNS`. They have no untrusted text."""
        for charge in self.charges:
            usage = charge.usage
            counts = (
                usage.input_tokens,
                usage.cache_read_tokens,
                usage.cache_write_tokens,
                usage.output_tokens,
            )
            numbers = [f"{number:,}" for number in (charge.reserved.request, charge.turn, *counts)]
            yield [*numbers, _amount(charge.reserved.cost_usd), _amount(charge.cost), charge.outcome]

    def timeline(self) -> Iterator[TimelineEntry]:
        """Yield the timeline's entries, reading the journal one record at a time."""
        turn_started_at = self.outcome.started_at
        in_turn = False
        calls: _OpenCalls = {}
        for event, time in read_journal(self.journal_folder):
            match event:
                case events.TurnStartEvent() if not event.agent:
                    if in_turn:
                        yield from _unfinished_turn_entries(calls, running=False)
                        calls.clear()
                    turn_started_at, in_turn = time, True
                case Result() if not event.agent:
                    in_turn = False
                case events.ToolCallEvent():
                    calls[event.agent, event.id] = event
            if isinstance(event, _NOT_IN_TIMELINE):
                continue
            if isinstance(event, events.ToolResultEvent):
                entry = _call_entry(event, calls.pop((event.agent, event.result.call_id), None))
            else:
                entry = _event_entry(event)
            if entry.tone == "model" and entry.text.strip() == self.result.answer.strip():
                entry.text = ""  # The answer has a section of its own.
            entry.agent = event.agent
            entry.clock = _format_clock(time - turn_started_at)
            yield entry
        if in_turn:
            yield from _unfinished_turn_entries(calls, self.running)


def _evidence_lines(result: Result) -> list[str]:
    """Return what the check has shown, and what the work did to each test."""
    if not result.checks:
        return []
    tests = result.tests
    names_by_heading = {
        "fixed": tests.fixed,
        "broken": tests.broken,
        "failing before too": tests.still_failing,
        "flaky": tests.flaky,
        "not loaded by the check": result.untested_files,
    }
    lines = [f"{result.evidence}: {result.evidence_reason}"]
    for heading, names in names_by_heading.items():
        if names:
            lines += [f"{heading}:", *(f"  {name}" for name in names)]
    return lines


def _error_lines(result: Result) -> list[str]:
    error = result.error
    if error is None:
        return []
    steps = [f"next: {step}" for step in error.next_steps]
    return [f"{result.code}: {error.title}", f"cause: {error.cause}", *steps]


def _money_lines(accounts: Accounts) -> list[str]:
    ledger = accounts.ledger
    if ledger.cap is None:
        return []
    history = []
    for turn, change in accounts.caps:
        how = "set" if change.previous is None else f"changed from {format_usd(change.previous)}"
        by = f" by {change.by}" if change.by else ""
        history.append((turn, f"cap {how} to {format_usd(change.max_cost)}{by}"))
    for stop in accounts.stops:
        lifted = f"lifted by {stop.lifted.by}" if stop.lifted else "not lifted"
        history.append((stop.turn, f"stopped at the cap of {_amount(stop.cap)}; {lifted}"))
    totals = {
        "cap": ledger.cap,
        "spent": ledger.spent,
        "reserved": ledger.reserved,
        "unknown": ledger.unknown,
    }
    return [
        ", ".join(f"{name} {format_usd(amount)}" for name, amount in totals.items()),
        *(f"turn {turn}: {what}" for turn, what in sorted(history, key=lambda line: line[0])),
    ]


def _amount(amount: Decimal | None) -> str:
    return "-" if amount is None else format_usd(amount)


def _unfinished_turn_entries(calls: _OpenCalls, running: bool) -> Iterator[TimelineEntry]:
    for call in calls.values():
        yield TimelineEntry(
            "warning", "Call with no result", _call_subject(call.name, call.arguments), agent=call.agent
        )
    yield TimelineEntry(
        "warning", "Still running when exported" if running else "The turn ended with no result"
    )


def _event_entry(event: events.Event) -> TimelineEntry:
    match event:
        case events.TurnStartEvent():
            return TimelineEntry("turn", f"Turn {event.number}", f"{event.mode} mode, {event.model}")
        case events.UserPromptEvent():
            return TimelineEntry("user", "Instruction", text=event.text)
        case events.ModelResponseEvent():
            return _reply_entry(event.iteration, event.reply)
        case events.ReminderEvent():
            return TimelineEntry("quiet", "Told the model", details={"Message": event.text})
        case events.FinishRequestEvent():
            return TimelineEntry("model", f"The model says: {event.status}", event.blocker, event.summary)
        case events.CheckEvent():
            return _check_entry(event)
        case events.RetryEvent():
            return TimelineEntry("warning", f"Attempt {event.attempt} of a request failed", event.cause)
        case events.FallbackEvent():
            return TimelineEntry("warning", "Fell back to", event.fallback, event.cause)
        case events.CompactionEvent():
            title = f"Compacted about {event.tokens_before:,} tokens"
            return TimelineEntry("quiet", title, details={"Summary": event.summary})
        case events.GoalEvent():
            return TimelineEntry("user", f"Goal {event.state}", event.detail, event.objective)
        case events.CostCapEvent():
            lifted = ", which lifts the stop" if event.lifts_stop else ""
            by = f"by {event.by}" if event.by else ""
            return TimelineEntry("user", f"Money cap set to {format_usd(event.max_cost)}{lifted}", by)
        case events.CallDeniedEvent():
            return TimelineEntry("bad", "Denied", f"{event.tool} {event.subject}", event.reason)
        case events.UndoEvent():
            return TimelineEntry("user", f"Undid changes to {pluralize(len(event.paths), 'file')}")
        case events.NoticeEvent():
            return TimelineEntry("warning", "Note", text=event.text)
        case Result() if event.error:
            return TimelineEntry("bad", f"Ended: {event.status}", event.code or "", event.error.cause)
        case Result():
            return TimelineEntry(
                "good", f"Ended: {event.status}, {'verified' if event.verified else 'not verified'}"
            )
    fields = {key: value for key, value in parse_json(to_json(event)).items() if key not in ("type", "agent")}
    return TimelineEntry(
        "quiet", event.type.replace("_", " ").capitalize(), details={"Record": _format_fields(fields)}
    )


def _reply_entry(iteration: int, reply: Reply) -> TimelineEntry:
    return TimelineEntry(
        "model",
        f"Step {iteration}" + ("" if reply.stop == "end" else f" (stopped: {reply.stop})"),
        text=reply.text,
        details={"Reasoning": reply.reasoning},
        tokens=reply.usage.total_tokens if reply.usage else None,
    )


def _call_entry(event: events.ToolResultEvent, call: events.ToolCallEvent | None) -> TimelineEntry:
    result = event.result
    arguments = call.arguments if call else ""
    return TimelineEntry(
        "bad" if result.is_error else "call",
        "Call failed" if result.is_error else "Call",
        _call_subject(result.name, arguments),
        details={"Arguments": _format_arguments(arguments), "Result": result.text},
        diff=event.diff,
    )


def _check_entry(event: events.CheckEvent) -> TimelineEntry:
    what = CHECK_NAMES[event.by].capitalize()
    if event.state == "green":
        count = "" if event.passed_count is None else f": {pluralize(event.passed_count, 'test')}"
        return TimelineEntry("good", f"{what} passed{count}", event.command)
    return TimelineEntry(
        "bad", f"{what} did not pass", event.command, "\n".join([event.reason, *event.failures])
    )


def _call_subject(tool: str, arguments: str) -> str:
    return truncate_line(f"{tool} {call_subject(arguments)}", 200)


def _format_arguments(arguments: str) -> str:
    try:
        parsed = parse_json(arguments)
    except ValueError:
        return arguments
    return _format_fields(parsed) if isinstance(parsed, dict) else arguments


def _format_fields(fields: dict[str, Any]) -> str:
    """Return the fields as `key: value` lines. A text keeps the line breaks that JSON would escape."""
    lines = []
    for key, value in fields.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{key}:\n{text}" if "\n" in text else f"{key}: {text}")
    return "\n".join(lines)


def _format_clock(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
