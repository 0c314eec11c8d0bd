"""A journal as the moments that both reports show. Only a moment's title is in our own words."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from latchwork import events
from latchwork.export.record import Record
from latchwork.messages import Reply
from latchwork.session.records import to_json
from latchwork.wording import CHECK_NAMES, counted, dollars, shortened, subject_of

Tone = Literal["turn", "user", "model", "call", "good", "bad", "warning", "quiet"]

# These are told elsewhere in a report, or through the moment that follows from them.
_UNTOLD = (
    events.SessionStarted,
    events.Briefed,
    events.SnapshotTaken,
    events.Reserved,
    events.Settled,
    events.CallStarted,
    events.ThinkingDropped,
)


@dataclass
class Moment:
    tone: Tone
    title: str
    subject: str = ""  # one line
    text: str = ""
    folded: tuple[tuple[str, str], ...] = ()  # a label and a text, for those who ask
    diff: str = ""
    tokens: int | None = None
    agent: str = ""
    clock: str = ""  # since the turn began


def moments(record: Record) -> Iterator[Moment]:
    began, is_open = record.outcome.began, False
    calls: dict[tuple[str, str], events.CallStarted] = {}
    for event, time in record.entries():
        match event:
            case events.TurnStarted() if not event.agent:
                if is_open:
                    yield from _cut_off(calls, running=False)
                began, is_open = time, True
            case events.Result() if not event.agent:
                is_open = False
            case events.CallStarted():
                calls[event.agent, event.id] = event
        if isinstance(event, _UNTOLD):
            continue
        if isinstance(event, events.CallAnswered):
            moment = _call(event, calls.pop((event.agent, event.result.call_id), None))
        else:
            moment = _moment(event)
        moment.agent, moment.clock = event.agent, _clock(time - began)
        yield moment
    if is_open:
        yield from _cut_off(calls, record.source.running)


def _cut_off(calls: dict[tuple[str, str], events.CallStarted], running: bool) -> Iterator[Moment]:
    for call in calls.values():
        yield Moment("warning", "Call with no result", _subject(call.name, call.arguments), agent=call.agent)
    calls.clear()
    yield Moment("warning", "Still running when exported" if running else "The turn ended with no result")


def _moment(event: events.Event) -> Moment:
    match event:
        case events.TurnStarted():
            return Moment("turn", f"Turn {event.number}", f"{event.mode} mode, {event.model}")
        case events.Instructed():
            return Moment("user", "Instruction", text=event.text)
        case events.Replied():
            return _reply(event.iteration, event.reply)
        case events.Reminded():
            return Moment("quiet", "Told the model", folded=(("Message", event.text),))
        case events.Claimed():
            return Moment("model", f"The model says: {event.status}", event.blocker, event.summary)
        case events.Checked():
            return _check(event)
        case events.Retrying():
            return Moment("warning", f"Attempt {event.attempt} of {event.max_attempts} failed", event.cause)
        case events.FellBack():
            return Moment("warning", "Fell back to", event.fallback, event.cause)
        case events.Compacted():
            title = f"Compacted about {event.tokens_before:,} tokens"
            return Moment("quiet", title, folded=(("Summary", event.summary),))
        case events.GoalChanged():
            return Moment("user", f"Goal {event.state}", event.detail, event.objective)
        case events.CapChanged():
            lifted = ", which lifts the stop" if event.lifts_stop else ""
            by = f"by {event.by}" if event.by else ""
            return Moment("user", f"Money cap set to {dollars(event.max_cost)}{lifted}", by)
        case events.Denied():
            return Moment("bad", "Denied", f"{event.tool} {event.subject}", event.reason)
        case events.Undone():
            return Moment("user", f"Undid changes to {counted(len(event.paths), 'file')}")
        case events.Notice():
            return Moment("warning", "Note", text=event.text)
        case events.Result() if event.error:
            return Moment("bad", f"Ended: {event.status}", event.code or "", event.error.cause)
        case events.Result():
            return Moment(
                "good", f"Ended: {event.status}, {'verified' if event.verified else 'not verified'}"
            )
    fields = {key: value for key, value in json.loads(to_json(event)).items() if key not in ("type", "agent")}
    return Moment("quiet", event.type.replace("_", " ").capitalize(), folded=(("Record", _fields(fields)),))


def _reply(iteration: int, reply: Reply) -> Moment:
    return Moment(
        "model",
        f"Step {iteration}" + ("" if reply.stop == "end" else f" (stopped: {reply.stop})"),
        text=reply.text,
        folded=(("Reasoning", reply.reasoning),),
        tokens=reply.usage.total_tokens if reply.usage else None,
    )


def _call(event: events.CallAnswered, call: events.CallStarted | None) -> Moment:
    result, arguments = event.result, call.arguments if call else ""
    given = _object(arguments)
    return Moment(
        "bad" if result.is_error else "call",
        "Call failed" if result.is_error else "Call",
        _subject(result.name, arguments),
        folded=(("Arguments", arguments if given is None else _fields(given)), ("Result", result.text)),
        diff=event.diff,
    )


def _check(event: events.Checked) -> Moment:
    what = CHECK_NAMES[event.by].capitalize()
    if event.state == "green":
        count = "" if event.passed_count is None else f": {counted(event.passed_count, 'test')}"
        return Moment("good", f"{what} passed{count}", event.command)
    return Moment("bad", f"{what} did not pass", event.command, "\n".join([event.reason, *event.failures]))


def _subject(tool: str, arguments: str) -> str:
    return shortened(f"{tool} {subject_of(arguments)}", 200)


def _object(arguments: str) -> dict[str, Any] | None:
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    return given if isinstance(given, dict) else None


def _fields(fields: dict[str, Any]) -> str:
    """Text keeps its line breaks, which JSON would escape."""
    lines = []
    for key, value in fields.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{key}:\n{text}" if "\n" in text else f"{key}: {text}")
    return "\n".join(lines)


def _clock(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
