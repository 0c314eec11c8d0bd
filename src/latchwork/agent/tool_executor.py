"""Run a reply's tool calls. Whatever goes wrong in a tool becomes a result for the model."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from latchwork import __version__
from latchwork.agent.authorization import ToolAuthorizer
from latchwork.agent.folder_instructions import FolderInstructions, named_paths
from latchwork.core.errors import AgentError
from latchwork.core.events import CallDeniedEvent, NoticeEvent, ToolCallEvent, ToolResultEvent
from latchwork.core.messages import Reply, ToolCall, ToolResult, call_subject
from latchwork.session.session import Session
from latchwork.tools.base import Tool, ToolError, ToolOutput, Toolset
from latchwork.utils.concurrency import run_concurrently
from latchwork.utils.format import pluralize
from latchwork.utils.text import clean
from latchwork.workspace.snapshots.tracker import ChangeTracker

TRACEBACKS_FILE = "tracebacks.txt"

_REFUSALS_BY_STOP = {
    "length": "Not run: your reply was cut at the output limit. Write a large file in parts.",
    "refusal": "Not run: the reply was refused.",
}
_OVER_CAP = "Not run: the budget is spent."
_BESIDE_A_FAILURE = "Not run: another call in this same reply failed. See to it first."
_UNSEEN_INSTRUCTIONS = "Not run: you had not seen the instructions for {}. Try again, in line with them."
_SECOND_FINISH = "Not run: only one such call counts in a reply."

CallResult = tuple[ToolCall, ToolOutput]


@dataclass(frozen=True)
class Step:
    """One iteration of the loop: a reply, and the result of each of its calls."""

    reply: Reply
    results: tuple[CallResult, ...]
    finished: bool  # A call that ends the turn has succeeded.


class ToolExecutor:
    """Runs one agent's tool calls, and journals each call and its result."""

    def __init__(
        self,
        toolset: Toolset,
        authorizer: ToolAuthorizer,
        changes: ChangeTracker,
        folders: FolderInstructions,
        session: Session,
        agent_id: str,
    ) -> None:
        self.offer(toolset)
        self._authorizer = authorizer
        self._changes = changes
        self._folders = folders
        self._session = session
        self._conversation = session.conversations[agent_id]
        self._emit = partial(session.emit, agent=agent_id)
        self._on_compacted: dict[str, Callable[[], object]] = {}  # The keys are ids of calls.

    def offer(self, toolset: Toolset) -> None:
        """Use these tools from the next step on."""
        self._toolset = toolset
        self._tools = {tool.name: tool for tool in toolset.enabled}

    async def execute(self, reply: Reply, *, output_limit: int, over_cap: bool) -> Step:
        """Give each call of the reply a result. With `over_cap`, only a call that ends the turn is run."""
        for tool in self._tools.values():
            tool.limit_output(output_limit)
        # No tool may run before the workspace has been recorded.
        await self._changes.baseline()
        for call_id in self._on_compacted.keys() - self._conversation.whole_results:
            on_compacted = self._on_compacted.pop(call_id)
            on_compacted()

        reply_refusal = _REFUSALS_BY_STOP.get(reply.stop)
        ordinary_calls = [call for call in reply.calls if not self._ends_turn(call)]
        refusal = reply_refusal
        if ordinary_calls and over_cap:
            count = pluralize(len(ordinary_calls), "call")
            self._emit(NoticeEvent(f"the reply crossed a cap, so {count} of it did not run"))
            refusal = refusal or _OVER_CAP
        results: list[CallResult] = []
        for batch in self._batches(ordinary_calls):
            results += await self._execute_batch(batch, refusal)

        # A request to finish comes last. It is refused beside a failure that the model has not yet seen.
        refusal = reply_refusal
        if not over_cap and any(output.is_error and self._may_change(call) for call, output in results):
            refusal = refusal or _BESIDE_A_FAILURE
        finished = False
        for call in filter(self._ends_turn, reply.calls):
            [(_, output)] = await self._execute_batch([call], refusal)
            results.append((call, output))
            finished = finished or not output.is_error
            refusal = refusal or _SECOND_FINISH
        if not finished:
            self._folders.tell()
        return Step(reply, tuple(results), finished)

    def _batches(self, calls: Sequence[ToolCall]) -> Iterator[list[ToolCall]]:
        """Yield the calls that may run at once: neighbours that only read, or else a single call."""
        for only_reads, neighbours in groupby(calls, self._only_reads):
            if only_reads:
                yield list(neighbours)
            else:
                yield from ([call] for call in neighbours)

    async def _execute_batch(self, batch: Sequence[ToolCall], refusal: str | None) -> list[CallResult]:
        for call in batch:
            self._emit(ToolCallEvent(call.id, call.name, call.arguments))
        if refusal:
            outputs = [ToolOutput(refusal, is_error=True) for _ in batch]
        else:
            outputs = await run_concurrently([self._run_or_explain(call) for call in batch])
        results = list(zip(batch, outputs, strict=True))
        for call, output in results:
            self._record(call, output)
        return results

    async def _run_or_explain(self, call: ToolCall) -> ToolOutput:
        try:
            return await self._run(call)
        except AgentError as error:
            if self._ends_turn(call):
                is_error = error.reason.status != "pending"
                self._record(call, ToolOutput(f"The turn ended: {error.cause}", is_error))
            raise
        except ToolError as error:
            return ToolOutput(str(error), is_error=True)
        except Exception as error:
            # The model cannot work around a bug in the verdict, so that ends the turn.
            if self._ends_turn(call):
                raise
            self._report_bug(call, error)
            return ToolOutput(f"{call.name} failed: {type(error).__name__}: {error}", is_error=True)

    async def _run(self, call: ToolCall) -> ToolOutput:
        tool = self._find(call)
        params = tool.parse(call.arguments)
        redirected = tool.redirect(params)
        if redirected:
            call = ToolCall(call.id, *redirected)
            tool = self._find(call)
            params = tool.parse(call.arguments)
        paths = named_paths(tool.actions(params))
        # An edit is held back first, so that the user and the hooks are not asked about it twice.
        if tool.writes and not tool.runs_commands and (untold := await self._folders.visit(paths)):
            raise ToolError(_UNSEEN_INSTRUCTIONS.format(", ".join(untold)))
        await self._authorizer.admit(tool, params)
        await self._folders.visit(paths)
        if tool.writes:
            self._changes.note_write()
            if not tool.runs_commands:
                self._changes.start_span()
        output = await tool.run(params)
        return await self._authorizer.after(tool, params, output)

    def _find(self, call: ToolCall) -> Tool[Any]:
        """Return the tool that the call names, or raise `ToolError` to say why it is not offered."""
        if call.name in self._tools:
            return self._tools[call.name]
        if call.name in self._toolset.denied:
            reason = self._toolset.denied[call.name]
            self._emit(CallDeniedEvent(call.name, call_subject(call.arguments), reason))
            raise ToolError(reason)
        unknown = f"There is no tool {call.name!r}. The tools are: {', '.join(self._tools)}."
        raise ToolError(self._toolset.disabled.get(call.name, unknown))

    def _report_bug(self, call: ToolCall, error: Exception) -> None:
        """Add the masked traceback to a file in the session's folder, and tell the user where that is."""
        path = self._session.folder / TRACEBACKS_FILE
        heading = f"latchwork {__version__}, call {call.id} of {call.name}\n"
        text = self._session.masker.mask(clean("".join([heading, *traceback.format_exception(error), "\n"])))
        try:
            with open(path, "a", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
                file.write(text)
        except OSError as unsaved:
            advice = f"its traceback could not be saved: {unsaved.strerror}"
        else:
            advice = f"please report this, with {path}"
        self._emit(NoticeEvent(f"{call.name} raised an unexpected {type(error).__name__}; {advice}"))

    def _record(self, call: ToolCall, output: ToolOutput) -> None:
        if output.on_compacted:
            self._on_compacted[call.id] = output.on_compacted
        result = ToolResult(call.id, call.name, output.text, output.is_error, output.images)
        self._emit(ToolResultEvent(result, output.diff))

    def _only_reads(self, call: ToolCall) -> bool:
        return call.name in self._tools and not self._tools[call.name].writes

    def _may_change(self, call: ToolCall) -> bool:
        return not self._only_reads(call) or self._tools[call.name].delegates

    def _ends_turn(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].ends_turn
