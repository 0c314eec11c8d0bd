"""Answers a reply's tool calls. Whatever goes wrong in a tool is a result for the model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pydantic import ValidationError

from latchwork.agent.concurrency import side_by_side
from latchwork.agent.gate import Gate
from latchwork.checks.changes import Changes
from latchwork.errors import AgentError
from latchwork.events import CallAnswered, CallStarted, Emit
from latchwork.messages import Reply, ToolCall, ToolResult
from latchwork.session.conversation import Conversation
from latchwork.tools.base import Output, Params, Tool, ToolError

_NOT_RUN = {
    "length": "Not run: your reply was cut at the output limit. Write a large file in parts.",
    "refusal": "Not run: the reply was refused.",
}


@dataclass(frozen=True)
class Step:
    """One iteration: a reply, and what came of each of its calls."""

    reply: Reply
    answered: tuple[tuple[ToolCall, Output], ...]
    ended: bool


class Dispatcher:
    def __init__(self, tools: Sequence[Tool[Any]], gate: Gate, changes: Changes, emit: Emit) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._gate = gate
        self._changes = changes
        self._emit = emit
        self._write_failed = False

    async def answer(self, reply: Reply, *, over_cap: bool) -> Step:
        await self._changes.baseline()  # no tool may run before the workspace is on record
        self._write_failed = False
        answered: list[tuple[ToolCall, Output]] = []

        async def take_up(batch: Sequence[ToolCall], refusal: str | None) -> None:
            for call in batch:
                self._emit(CallStarted(call.id, call.name, call.arguments))
            for call, output in zip(batch, await self._run_batch(batch, refusal), strict=True):
                self._emit(
                    CallAnswered(ToolResult(call.id, call.name, output.text, output.is_error), output.diff)
                )
                answered.append((call, output))

        cut = _NOT_RUN.get(reply.stop)
        work = [call for call in reply.calls if not self._ends_turn(call)]
        for writes, calls in groupby(work, self._writes):
            for batch in [[call] for call in calls] if writes else [list(calls)]:
                await take_up(batch, cut or ("Not run: the budget is spent." if over_cap else None))

        # A claim to be done is judged last, on the tree that the reply's other calls left.
        refusal = cut or (
            "Not run: a change in this same reply failed. See to it first." if self._write_failed else None
        )
        ended = False
        for call in filter(self._ends_turn, reply.calls):
            await take_up([call], refusal)
            ended |= not answered[-1][1].is_error
            refusal = refusal or "Not run: only one such call counts in a reply."
        return Step(reply, tuple(answered), ended)

    async def _run_batch(self, batch: Sequence[ToolCall], refusal: str | None) -> list[Output]:
        if refusal:
            return [Output(refusal, is_error=True)] * len(batch)
        if len(batch) == 1:
            return [await self._run(batch[0])]
        return await side_by_side([self._run(call) for call in batch])

    async def _run(self, call: ToolCall) -> Output:
        try:
            tool = self._tools.get(call.name)
            if tool is None:
                raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self._tools)}.")
            params = _parse(tool, call.arguments)
            await self._gate.admit(tool, params)
            self._changes.writes += tool.writes
            return await tool.run(params)
        except AgentError:
            raise
        except ToolError as error:
            problem = str(error)
        except Exception as error:
            if self._ends_turn(call):
                raise  # a verdict that broke is our bug, and nothing that the model can mend
            problem = f"{call.name} failed: {type(error).__name__}: {error}"
        self._write_failed |= self._writes(call)
        return Output(problem, is_error=True)

    def _writes(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].writes

    def _ends_turn(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].ends_turn


def answer_the_rest(conversation: Conversation, why: str, emit: Emit) -> None:
    """Give a result to each call that a stop or a crash left without one."""
    for call in list(conversation.unanswered.values()):
        if call.id in conversation.started:
            text = f"Interrupted: {why}. It may have had some effect, and was not run again."
        else:
            text = f"Not run: {why}."
        emit(CallAnswered(ToolResult(call.id, call.name, text, is_error=True)))


def _parse(tool: Tool[Any], arguments: str) -> Params:
    try:
        given = json.loads(arguments or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Send the call again.") from None
    if not isinstance(given, dict):
        raise ToolError("The arguments must be a JSON object. Send the call again.")
    try:
        # Some models fill every optional argument with null.
        params: Params = tool.params.model_validate(
            {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]
        )
        raise ToolError(
            f"Bad arguments ({problems}). {tool.name} takes: {', '.join(tool.params.model_fields)}."
        ) from None
    return params
