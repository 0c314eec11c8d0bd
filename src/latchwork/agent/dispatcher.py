"""Answers a reply's tool calls. Whatever goes wrong in a tool is a result for the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from latchwork import collector
from latchwork.agent.concurrency import side_by_side
from latchwork.agent.gate import Gate
from latchwork.checks.changes import Changes
from latchwork.errors import AgentError
from latchwork.events import CallAnswered, CallStarted, Denied, Emit, Notice
from latchwork.messages import Reply, ToolCall, ToolResult
from latchwork.session.conversation import Conversation
from latchwork.tools.base import Output, Tool, Toolbox, ToolError
from latchwork.wording import counted, subject_of

_NOT_RUN = {
    "length": "Not run: your reply was cut at the output limit. Write a large file in parts.",
    "refusal": "Not run: the reply was refused.",
}
_OVER_CAP = "Not run: the budget is spent."
_BESIDE_A_FAILURE = "Not run: another call in this same reply failed. See to it first."

Answered = tuple[ToolCall, Output]


@dataclass(frozen=True)
class Step:
    """One iteration: a reply, and what came of each of its calls."""

    reply: Reply
    answered: tuple[Answered, ...]
    ended: bool


class Dispatcher:
    def __init__(self, toolbox: Toolbox, gate: Gate, changes: Changes, emit: Emit) -> None:
        self._toolbox = toolbox
        self._tools = {tool.name: tool for tool in toolbox.offered}
        self._gate = gate
        self._changes = changes
        self._emit = emit

    async def answer(self, reply: Reply, *, over_cap: bool) -> Step:
        collector.resume()  # the start is over
        await self._changes.baseline()  # no tool may run before the workspace is on record
        cut = _NOT_RUN.get(reply.stop)
        work = [call for call in reply.calls if not self._ends_turn(call)]
        if work and over_cap:
            self._emit(Notice(f"the reply crossed a cap, so {counted(len(work), 'call')} of it did not run"))
        answered: list[Answered] = []
        for only_reads, calls in groupby(work, self._only_reads):
            for batch in [list(calls)] if only_reads else [[call] for call in calls]:
                answered += await self._take_up(batch, cut or (_OVER_CAP if over_cap else None))

        # A claim to be done is judged last, and not at all if it was made blind to a failure.
        failed = not over_cap and any(output.is_error and self._acts(call) for call, output in answered)
        refusal, ended = cut or (_BESIDE_A_FAILURE if failed else None), False
        for call in filter(self._ends_turn, reply.calls):
            answered += await self._take_up([call], refusal)
            ended |= not answered[-1][1].is_error
            refusal = refusal or "Not run: only one such call counts in a reply."
        return Step(reply, tuple(answered), ended)

    async def _take_up(self, batch: Sequence[ToolCall], refusal: str | None) -> list[Answered]:
        for call in batch:
            self._emit(CallStarted(call.id, call.name, call.arguments))
        if refusal:
            outputs = [Output(refusal, is_error=True)] * len(batch)
        else:
            outputs = await side_by_side([self._run(call) for call in batch])
        answered = list(zip(batch, outputs, strict=True))
        for call, output in answered:
            self._record(call, output)
        return answered

    async def _run(self, call: ToolCall) -> Output:
        try:
            tool = self._find(call)
            params = tool.parse(call.arguments)
            await self._gate.admit(tool, params)
            if tool.writes:
                self._changes.note_write()
            return await self._gate.after(tool, params, await tool.run(params))
        except AgentError as stop:
            if self._ends_turn(call):
                self._record(
                    call, Output(f"The turn ended: {stop.cause}", is_error=stop.ending.status != "pending")
                )
            raise
        except ToolError as error:
            return Output(str(error), is_error=True)
        except Exception as error:
            if self._ends_turn(call):
                raise  # a verdict that broke is our bug, and nothing that the model can mend
            return Output(f"{call.name} failed: {type(error).__name__}: {error}", is_error=True)

    def _find(self, call: ToolCall) -> Tool[Any]:
        if tool := self._tools.get(call.name):
            return tool
        if reason := self._toolbox.forbidden.get(call.name):
            self._emit(Denied(call.name, subject_of(call.arguments), reason))
            raise ToolError(reason)
        unknown = f"There is no tool {call.name!r}. The tools are: {', '.join(self._tools)}."
        raise ToolError(self._toolbox.withheld.get(call.name, unknown))

    def _record(self, call: ToolCall, output: Output) -> None:
        self._emit(
            CallAnswered(
                ToolResult(call.id, call.name, output.text, output.is_error, output.images), output.diff
            )
        )

    def _only_reads(self, call: ToolCall) -> bool:
        return call.name in self._tools and not self._tools[call.name].writes

    def _acts(self, call: ToolCall) -> bool:
        return not self._only_reads(call) or self._tools[call.name].delegates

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
