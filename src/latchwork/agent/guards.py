"""Small objects that look at each step, and let the loop go on, remind the model, or stop it."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from latchwork.agent.dispatcher import Step
from latchwork.checks.bench import GRACE_ITERATIONS, Bench
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Claimed
from latchwork.messages import Reply, ToolCall
from latchwork.providers.text_calls import looks_like_call
from latchwork.session.conversation import Conversation
from latchwork.tools.finish import Conclude

_TRY_AGAIN = f'agent resume {SESSION} "Try a different approach."'


@dataclass(frozen=True)
class Remind:
    text: str


class Done:
    """The turn is complete."""


Advice = Remind | Done | None


class Guard(Protocol):
    async def review(self, step: Step) -> Advice:
        """Raises AgentError to stop the turn."""


class Refusal:
    async def review(self, step: Step) -> Advice:
        if step.reply.stop == "refusal":
            cause = step.reply.text.strip()[:500] or "the provider gave no reason"
            raise AgentError(Ending.REFUSED, cause, ["reword the task, or name another model with --model"])
        return None


class Truncated:
    LIMIT = 3

    def __init__(self) -> None:
        self._in_a_row = 0

    async def review(self, step: Step) -> Advice:
        self._in_a_row = self._in_a_row + 1 if step.reply.stop == "length" else 0
        if self._in_a_row >= self.LIMIT:
            raise AgentError(
                Ending.TRUNCATED,
                f"{self.LIMIT} replies in a row were cut, and none of their calls was run",
                [
                    "raise model.max_output_tokens, or lower --effort",
                    f'agent resume {SESSION} "Work in smaller steps."',
                ],
            )
        if self._in_a_row and not step.reply.calls:
            return Remind(
                "Your reply was cut at the output limit. Send it again, shorter or in smaller steps."
            )
        return None


class PlainReply:
    """A reply that calls nothing is a claim to be done, unless it is idle. Three idle ones stall."""

    LIMIT = 3

    def __init__(self, tool_names: Collection[str], conclude: Conclude, go_on: str | None) -> None:
        self._go_on = go_on
        self._tool_names = tool_names
        self._conclude = conclude
        self._idle = 0

    async def review(self, step: Step) -> Advice:
        reply = step.reply
        is_plain = not reply.calls and reply.stop == "end"
        if is_plain and (correction := self._correction(reply)):
            self._idle += 1
            if self._idle >= self.LIMIT:
                cause = f"{self.LIMIT} replies in a row did nothing"
                raise AgentError(Ending.STALLED, cause, [_TRY_AGAIN])
            return Remind(correction)
        self._idle = 0
        if not is_plain:
            return None
        objection = await self._conclude(Claimed("complete", reply.text.strip()))
        return Remind(objection) if objection else Done()

    def _correction(self, reply: Reply) -> str | None:
        if not reply.text.strip():
            return self._go_on or "Your reply was empty. Go on with a tool call, or call finish."
        if looks_like_call(reply.text, self._tool_names):
            return "That call was written as text, so it was not run. Make it as a real tool call."
        return self._go_on


class Latched:
    """Once the breaker has latched, counts down the last iterations and then forces the verdict."""

    def __init__(self, bench: Bench, conclude: Conclude, last_text: Callable[[], str]) -> None:
        self._bench = bench
        self._conclude = conclude
        self._last_text = last_text
        self._since = -1

    async def review(self, step: Step) -> Advice:
        if not self._bench.breaker.latched:
            return None
        self._since += 1
        if self._since == 0:
            return Remind(self._bench.latch_message)
        if self._since < GRACE_ITERATIONS:
            return None
        if objection := await self._conclude(Claimed("complete", self._last_text())):
            raise AgentError(Ending.TEST_ITERATION_LIMIT, objection, [f"agent resume {SESSION}"])
        return Done()


class Stuck:
    WARN_AT = 4
    LIMIT = 8
    # Durations, and the numbered logs that long output is spilled to.
    _NOISE = re.compile(
        r"\b(?:\d+m)?\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b|duration_ms:? [\d.]+"
        r"|\(\d+:\d\d:\d\d\)|/latchwork-\w+/\S+\.log"
    )

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._seen: dict[int, str] = {}  # the last call that gave each result
        self._in_a_row = 0

    async def review(self, step: Step) -> Advice:
        if not step.answered:
            return None
        marks = {
            hash((_canonical(call), self._NOISE.sub("", output.text))): call.id
            for call, output in step.answered
        }
        # Fetching again what compaction took away is no repetition.
        repeats = all(self._seen.get(mark) in self._conversation.whole_results for mark in marks)
        self._in_a_row = self._in_a_row + 1 if repeats else 0
        self._seen |= marks
        if self._in_a_row >= self.LIMIT:
            last = step.answered[-1][0].name
            cause = f"{self.LIMIT} iterations in a row only repeated earlier calls, the last one {last}"
            raise AgentError(Ending.STUCK, cause, [_TRY_AGAIN])
        if self._in_a_row == self.WARN_AT:
            return Remind(
                "You are repeating earlier calls and getting the same results, and will be stopped if that"
                " goes on. Try something different, or finish with status blocked."
            )
        return None


class Iterations:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0

    async def review(self, step: Step) -> Advice:
        self._used += 1
        if self._used >= self._limit:
            raise AgentError(
                Ending.MAX_ITERATIONS,
                f"{self._used} of {self._limit} iterations used",
                [f"agent resume {SESSION} --max-iterations {self._limit * 2}"],
                {"max_iterations": self._limit},
            )
        return None


def _canonical(call: ToolCall) -> tuple[str, str]:
    try:
        return call.name, json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.name, call.arguments
