"""The guards, which the loop asks after each step. One lets it go on, reminds the model, or stops it.

To add a guard, write a class with `after_step` and add it to the list in `runtime/agents.py`.
"""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from latchwork.agent.budget import Budget
from latchwork.agent.tool_executor import Step
from latchwork.core.errors import AgentError, ExitReason, resume_step
from latchwork.core.events import FinishRequestEvent
from latchwork.core.messages import Reply, ToolCall
from latchwork.session.conversation import Conversation
from latchwork.tools.base import FinishHandler
from latchwork.tools.subagents import JobManager
from latchwork.verification.check_runner import GRACE_ITERATIONS, CheckRunner

_TRY_AGAIN = resume_step("Try a different approach.")


@dataclass(frozen=True)
class Remind:
    """Tell the model this, and go on."""

    text: str


class Done:
    """End the turn, because the work has been accepted."""


GuardAction = Remind | Done | None


class Guard(Protocol):
    async def after_step(self, step: Step) -> GuardAction:
        """Return what the loop does next, or None to let it go on. Raise `AgentError` to stop the turn."""


class RefusalGuard:
    """Stops the turn when the model or a content filter refuses."""

    async def after_step(self, step: Step) -> GuardAction:
        if step.reply.stop != "refusal":
            return None
        cause = step.reply.text.strip()[:500] or "the provider gave no reason"
        raise AgentError(ExitReason.REFUSED, cause, ["reword the task, or name another model with --model"])


class TruncationGuard:
    """Asks again for a reply that was cut at the output limit, and stops after several in a row."""

    LIMIT = 3

    def __init__(self) -> None:
        self._in_a_row = 0

    async def after_step(self, step: Step) -> GuardAction:
        if step.reply.stop != "length":
            self._in_a_row = 0
            return None
        self._in_a_row += 1
        if self._in_a_row >= self.LIMIT:
            raise AgentError(
                ExitReason.TRUNCATED,
                f"{self.LIMIT} replies in a row were cut, and none of their calls was run",
                ["raise model.max_output_tokens, or lower --effort", resume_step("Work in smaller steps.")],
            )
        if step.reply.calls:
            return None  # The results of the calls already say that the reply was cut.
        return Remind("Your reply was cut at the output limit. Send it again, shorter or in smaller steps.")


class PlainReplyGuard:
    """Takes a reply without calls as a request to finish, unless it is idle. Several idle ones stall."""

    LIMIT = 3

    def __init__(self, correction: Callable[[Reply], str | None], on_finish: FinishHandler) -> None:
        """Create the guard. `correction` returns what to tell the model of an idle reply, or else None."""
        self._correction = correction
        self._on_finish = on_finish
        self._in_a_row = 0

    async def after_step(self, step: Step) -> GuardAction:
        reply = step.reply
        if reply.calls or reply.stop != "end":
            self._in_a_row = 0
            return None
        correction = self._correction(reply)
        if correction:
            self._in_a_row += 1
            if self._in_a_row >= self.LIMIT:
                cause = f"{self.LIMIT} replies in a row did nothing"
                raise AgentError(ExitReason.STALLED, cause, [_TRY_AGAIN])
            return Remind(correction)
        self._in_a_row = 0
        feedback = await self._on_finish(FinishRequestEvent("complete", reply.text.strip()))
        return Remind(feedback) if feedback else Done()


class JobGuard:
    """Tells the model of each background job that has ended."""

    def __init__(self, jobs: JobManager) -> None:
        self._jobs = jobs

    async def after_step(self, step: Step) -> GuardAction:
        reports = self._jobs.take_new_reports()
        return Remind("\n\n".join(reports)) if reports else None


class BreakerGuard:
    """Counts down the last iterations once the test breaker has latched, and then forces the verdict."""

    def __init__(
        self, check_runner: CheckRunner, force_finish: FinishHandler, conversation: Conversation
    ) -> None:
        self._check_runner = check_runner
        self._force_finish = force_finish
        self._conversation = conversation
        self._latched_steps = 0

    async def after_step(self, step: Step) -> GuardAction:
        if not self._check_runner.breaker.latched:
            return None
        self._latched_steps += 1
        if self._latched_steps == 1:
            return Remind(self._check_runner.latch_message)
        if self._latched_steps <= GRACE_ITERATIONS:
            return None
        feedback = await self._force_finish(FinishRequestEvent("complete", self._conversation.last_text))
        if feedback:
            raise AgentError(ExitReason.TEST_ITERATION_LIMIT, feedback, [resume_step()])
        return Done()


class RepetitionGuard:
    """Warns and then stops a model that only repeats its calls and gets the same results."""

    WARN_AT = 4
    LIMIT = 8
    # Durations and the names of log files differ between runs that are otherwise the same.
    _NOISE = re.compile(
        r"\b(?:\d+m)?\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds?)\b|duration_ms:? [\d.]+"
        r"|\(\d+:\d\d:\d\d\)|/latchwork-\w+/\S+\.log"
    )

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._last_call_ids: dict[int, str] = {}  # The keys are hashes of a call with its result.
        self._in_a_row = 0

    async def after_step(self, step: Step) -> GuardAction:
        if not step.results:
            return None
        call_ids = {
            hash((call.name, _sorted_arguments(call), self._NOISE.sub("", output.text))): call.id
            for call, output in step.results
        }
        # Fetching a result again is no repetition if compaction has dropped it.
        still_visible = self._conversation.whole_results
        is_repeat = all(self._last_call_ids.get(key) in still_visible for key in call_ids)
        self._in_a_row = self._in_a_row + 1 if is_repeat else 0
        self._last_call_ids |= call_ids
        if self._in_a_row >= self.LIMIT:
            last, _ = step.results[-1]
            cause = f"{self.LIMIT} iterations in a row only repeated earlier calls, the last one {last.name}"
            raise AgentError(ExitReason.STUCK, cause, [_TRY_AGAIN])
        if self._in_a_row == self.WARN_AT:
            return Remind(
                "You are repeating earlier calls and getting the same results, and will be stopped if that"
                " goes on. Try something different, or finish with status blocked."
            )
        return None


def _sorted_arguments(call: ToolCall) -> str:
    try:
        return json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return call.arguments


class IterationLimit:
    """Stops the turn at the iteration cap."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0

    async def after_step(self, step: Step) -> GuardAction:
        self._used += 1
        if self._used < self._limit:
            return None
        raise AgentError(
            ExitReason.MAX_ITERATIONS,
            f"{self._used} of {self._limit} iterations used",
            [resume_step("--max-iterations", self._limit * 2)],
            {"max_iterations": self._limit},
        )


class LimitWarning:
    """Warns the model once when any cap draws near, so that it can wrap up."""

    _NEAR_SHARE = 0.8
    _LAST_REQUESTS = 3  # Requests grow, so a few of them can take more than the last fifth.

    def __init__(self, budget: Budget, max_iterations: int, started: float, timeout: float | None) -> None:
        self._budget = budget
        self._max_iterations = max_iterations
        self._started = started
        self._timeout = timeout
        self._iterations = 0
        self._has_warned = False
        self._last_spent = self._spent_shares()

    async def after_step(self, step: Step) -> GuardAction:
        if self._has_warned:
            return None
        self._iterations += 1
        cap = self._near_cap()
        self._last_spent = self._spent_shares()
        if cap is None:
            return None
        self._has_warned = True
        return Remind(f"The {cap} cap is near. Wrap up: leave the work sound, and say what is left.")

    def _near_cap(self) -> str | None:
        """Return the name of a cap that is near, if there is one."""
        has_one_left = self._iterations == self._max_iterations - 1
        if has_one_left or self._iterations / self._max_iterations >= self._NEAR_SHARE:
            return "iteration"
        for cap, share in self._spent_shares().items():
            last_step = share - self._last_spent[cap]
            if share >= self._NEAR_SHARE or share + last_step * self._LAST_REQUESTS >= 1:
                return cap
        if self._timeout and (time.monotonic() - self._started) / self._timeout >= self._NEAR_SHARE:
            return "time"
        return None

    def _spent_shares(self) -> dict[str, float]:
        ledger = self._budget.ledger
        return {
            "token": max(pool.used / pool.limit for pool in self._budget.pools),
            "money": float((ledger.spent + ledger.unknown) / ledger.cap) if ledger.cap else 0,
        }
