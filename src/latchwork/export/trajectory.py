"""Write a session as a trajectory in ATIF, the format that Harbor reads.

ATIF refuses unknown keys, so whatever it has no field for goes under `extra`. All text comes from the
journal, where it is already masked.
"""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from latchwork.core import events
from latchwork.core.messages import ToolCall, ToolResult
from latchwork.core.result import Result, Spending
from latchwork.session.journal import read_journal
from latchwork.utils.text import parse_json

TRAJECTORY = "trajectory.json"

_SCHEMA_VERSION = "ATIF-v1.8"
_MAX_ARGUMENT_DEPTH = 64  # Some JSON parsers refuse a whole file for one deeply nested value.

_Object = dict[str, Any]
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def trajectory_text(journal_folder: Path) -> Iterator[str]:
    """Yield the text of trajectory.json in parts.

    The main agent's steps are yielded as the journal is read, so a long session needs little memory.
    """
    session = _Session()
    yield f'{{"schema_version":"{_SCHEMA_VERSION}","steps":['
    for event, time in read_journal(journal_folder):
        session.apply(event, time)
        yield from session.main.take_text()
    yield from session.closing_text()


class _AgentSteps:
    """The steps of one agent. A reply's step stays open for its results until the next reply."""

    def __init__(self) -> None:
        self.model: str | None = None
        self.details: _Object = {}
        self.count = 0
        self.total = Spending()
        self._turn: int | None = None
        self._unassigned: list[Spending] = []  # No step accounts for these requests yet.
        self._open: list[_Object] = []
        self._call_ids: set[str] = set()
        self._text: list[str] = []

    def apply(self, event: events.Event, time: float) -> None:
        match event:
            case events.UsageEvent() if event.outcome != "released":
                spending = Spending(event.usage, event.cost_usd)
                self.total += spending
                self._unassigned.append(spending)
            case events.ModelResponseEvent():
                self._add_reply(event, time)
            case events.ToolResultEvent():
                self._add_result(event.result, time)
            case events.TurnStartEvent():
                self._turn = event.number
                self.model = self.model or event.model
                self._unassigned = []  # The last turn's lost replies count only in the totals.
            case events.SystemPromptEvent():
                self._add("system", event.system, time, "system_prompt", tools=event.tools)
            case events.UserPromptEvent():
                text = "\n\n".join(filter(None, (event.context, event.text)))
                self._add("user", text, time, "prompt", images=len(event.images) or None)
            case events.ReminderEvent():
                self._add("system", event.text, time, "reminder", topic=event.topic or None)
            case events.FilesShownEvent():
                self._add("system", event.text, time, "files_shown", paths=event.paths)
            case events.CompactionEvent():
                # Only an agent's step may have metrics, so those of a summary go under `extra`.
                metrics = self._take_metrics() if event.how == "summary" else None
                self._add("system", event.summary, time, "compaction", how=event.how, metrics=metrics)
            case events.SubagentStartEvent():
                self.model = event.model
                self.details.update(kind=event.kind, parent=event.parent or None, task=event.task)
            case events.SubagentEndEvent():
                self.details.update(finished=event.code is None, code=event.code, cause=event.cause or None)

    def link_subagent(self, agent_id: str) -> None:
        """Refer to a subagent from the latest reply. The journal does not say which call started it."""
        if self._open:
            self._observe({"subagent_trajectory_ref": [{"trajectory_id": agent_id}]})

    def take_text(self) -> list[str]:
        """Return the text of the steps that have been closed since the last call."""
        text, self._text = self._text, []
        return text

    def closing_text(self, version: str, total: Spending, **fields: object) -> Iterator[str]:
        """Yield the remaining steps and the other fields, and leave the trajectory's object open."""
        if not self.count:  # ATIF requires a step.
            self._add("system", "", None, "not_started")
        self._close_steps()
        yield from self.take_text()
        totals = {f"total_{name}": value for name, value in _counts(total).items()}
        rest = _present(
            **fields,
            agent=_present(name="latchwork", version=version, model_name=self.model),
            final_metrics={**totals, "total_steps": self.count, "extra": _other_counts(total)},
            extra=_present(**self.details),
        )
        yield "\n]," + _to_json(rest)[1:-1]

    def _add(self, source: str, message: str, time: float | None, kind: str, **extra: object) -> _Object:
        self.count += 1
        step = _present(
            step_id=self.count,
            timestamp=_timestamp(time),
            source=source,
            message=message,
            extra=_present(kind=kind, turn=self._turn, **extra),
        )
        self._open.append(step)
        return step

    def _add_reply(self, event: events.ModelResponseEvent, time: float) -> None:
        self._close_steps()
        reply = event.reply
        step = self._add("agent", reply.text, time, "reply", stop=reply.stop)
        step |= _present(
            model_name=event.model,
            reasoning_content=reply.reasoning or None,
            tool_calls=[_tool_call(call) for call in reply.calls] or None,
            llm_call_count=len(self._unassigned) or None,
            metrics=self._take_metrics(),
        )
        self._call_ids = {call.id for call in reply.calls}

    def _add_result(self, result: ToolResult, time: float) -> None:
        if not self._open:
            self._add("system", "", time, "result")
        # ATIF refuses the id of a call that is not in the same step, as an edited journal may have.
        call_id = result.call_id if result.call_id in self._call_ids else None
        extra = _present(is_error=result.is_error or None, images=len(result.images) or None)
        self._observe(_present(source_call_id=call_id, content=result.text, extra=extra or None))

    def _observe(self, result: _Object) -> None:
        # The first open step is the latest reply, if there has been one.
        self._open[0].setdefault("observation", {"results": []})["results"].append(result)

    def _take_metrics(self) -> _Object | None:
        if not self._unassigned:
            return None
        spending = sum(self._unassigned, Spending())
        self._unassigned = []
        return {**_counts(spending), "extra": _other_counts(spending)}

    def _close_steps(self) -> None:
        for step in self._open:
            self._text.append(("\n" if step["step_id"] == 1 else ",\n") + _to_json(step))
        self._open = []


class _Session:
    """Hands each event to the agent that it is about, and records how the turns ended."""

    def __init__(self) -> None:
        self.main = _AgentSteps()
        self._subagents: dict[str, _AgentSteps] = {}
        self._id = ""
        self._version = ""
        self._turns: list[_Object] = []

    def apply(self, event: events.Event, time: float) -> None:
        if event.agent and event.agent not in self._subagents:
            self._subagents[event.agent] = _AgentSteps()
        self._subagents.get(event.agent, self.main).apply(event, time)
        match event:
            case events.SessionStartEvent():
                self._id, self._version = event.session, event.version
            case events.TurnStartEvent():
                self._id = event.session  # An import may have changed it.
                self._turns.append({"turn": event.number, "status": "incomplete", "exit_code": None})
            case events.SubagentStartEvent() if event.agent:
                self._subagents.get(event.parent, self.main).link_subagent(event.agent)
            case Result() if self._turns:
                self._turns[-1].update(
                    status=event.status,
                    exit_code=event.exit_code,
                    code=event.code,
                    verified=event.verified,
                    evidence=event.evidence,
                )

    def closing_text(self) -> Iterator[str]:
        self.main.details["turns"] = self._turns
        total = sum((subagent.total for subagent in self._subagents.values()), self.main.total)
        yield from self.main.closing_text(self._version, total, session_id=self._id)
        if self._subagents:
            yield ',"subagent_trajectories":['
            for index, (agent_id, subagent) in enumerate(self._subagents.items()):
                yield f'{"," if index else ""}\n{{"schema_version":"{_SCHEMA_VERSION}","steps":['
                yield from subagent.closing_text(self._version, subagent.total, trajectory_id=agent_id)
                yield "}"
            yield "]"
        yield "}\n"


def _present(**fields: object) -> _Object:
    return {name: value for name, value in fields.items() if value is not None}


def _timestamp(time: float | None) -> str | None:
    try:
        return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    except (ValueError, OverflowError, OSError):
        return None


def _counts(spending: Spending) -> _Object:
    """Return the figures as ATIF defines them: the prompt's tokens include the cached ones."""
    return _present(
        prompt_tokens=spending.usage.prompt_tokens,
        completion_tokens=spending.usage.output_tokens,
        cached_tokens=spending.usage.cache_read_tokens,
        cost_usd=spending.total().cost_usd,
    )


def _other_counts(spending: Spending) -> _Object:
    return {"cache_write_tokens": spending.usage.cache_write_tokens, "estimated": spending.usage.estimated}


def _tool_call(call: ToolCall) -> _Object:
    """Return the call. ATIF requires an object as its arguments, so anything else is wrapped as text."""
    named = {"tool_call_id": call.id, "function_name": call.name}
    try:
        arguments = parse_json(call.arguments or "{}", strict=False)  # The tools parse them in this way.
    except ValueError:
        arguments = None
    if isinstance(arguments, dict) and _is_portable(arguments, _MAX_ARGUMENT_DEPTH):
        return {**named, "arguments": arguments}
    return {**named, "arguments": {"raw": call.arguments}, "extra": {"malformed": True}}


def _is_portable(value: object, depth: int) -> bool:
    """Return whether the value has only finite numbers, and is nested no deeper than `depth`."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_portable(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)
