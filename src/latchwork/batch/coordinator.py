"""Run a batch's targets a few at a time, lease them their money, and record how each ended."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from latchwork.batch.channel import STOP_TIMEOUT, Channel, Executor, Job, Message
from latchwork.batch.folder import STOPS_THE_BATCH
from latchwork.batch.packing import unpack
from latchwork.batch.pool import Lease, Record
from latchwork.batch.state import BatchState
from latchwork.core.errors import AgentError, ExitReason, as_agent_error
from latchwork.runtime.cancellation import CancelToken
from latchwork.utils.format import pluralize

_OVERDUE_AFTER = 4  # A target whose turn has not ended this many seconds after its time cap is killed.
_OUT_OF_MONEY = AgentError(ExitReason.SPEND_CAP, "its money ran out", ["raise --max-cost"])


@dataclass
class RunningTarget:
    started: float
    activity: str = "starting"
    channel: Channel | None = None
    has_leased: bool = False


class BatchListener(Protocol):
    """Is told of a batch's progress."""

    def ended(self, row: Record) -> None: ...

    def notice(self, text: str) -> None: ...


class Batch:
    """One start of a batch."""

    def __init__(
        self, state: BatchState, names: Sequence[str], make_job: Callable[[str], Job], listener: BatchListener
    ) -> None:
        self.state = state
        self.queue = deque(names)
        self.running: dict[str, RunningTarget] = {}
        self.durations: list[float] = []  # These are of the targets that have ended in this start.
        self.stopped_by: AgentError | None = None  # Once this is set, no further target starts.
        self._make_job = make_job
        self._listener = listener
        self._interruption: AgentError | None = None
        self._deadline: asyncio.Timeout | None = None

    async def run(self, executor: Executor, jobs: int, token: CancelToken) -> None:
        """Run the targets until none is left, or something stops the batch."""
        watcher = asyncio.create_task(self._interrupt_on(token))
        workers = [self._work(executor) for _ in range(min(jobs, len(self.queue)))]
        try:
            async with asyncio.timeout(None) as self._deadline:
                await asyncio.gather(*workers)
        except TimeoutError:
            self._listener.notice(f"the targets that did not stop within {STOP_TIMEOUT} s were killed")
        finally:
            self._deadline = None
            watcher.cancel()

    def ending(self) -> AgentError | None:
        """Return the error that the command ends with, unless every target has completed."""
        if self._interruption and self._interruption.reason.status == "cancelled":
            return self._interruption
        tally, stop = self.state.tally(), self.stopped_by
        if tally.completed == tally.targets:
            return None
        cause = (
            f"of {pluralize(tally.targets, 'target')}, {tally.failed:,} failed and {tally.pending:,} pending"
        )
        steps = [*stop.next_steps] if stop else []
        if tally.pending:
            steps.append("run the same command to go on with those that are pending")
        if tally.failed:
            steps.append("add --retry-failed to resume those that failed")
        if stop is None:
            return AgentError(ExitReason.BATCH_INCOMPLETE, cause, steps)
        cause = f"{cause}; the batch was stopped because {stop.cause}"
        return AgentError(ExitReason.BATCH_INCOMPLETE, cause, steps, {"stopped_by": stop.code})

    async def _interrupt_on(self, token: CancelToken) -> None:
        self._interrupt(await token.stopped())

    def _interrupt(self, error: AgentError) -> None:
        """Have every running target stop, so that the next start can resume it."""
        if self._interruption:
            return
        self.stopped_by = self._interruption = error
        for target in self.running.values():
            self._tell_to_stop(target)
        if self._deadline:
            self._deadline.reschedule(asyncio.get_running_loop().time() + STOP_TIMEOUT)

    def _tell_to_stop(self, target: RunningTarget) -> None:
        error = self._interruption
        if error and target.channel:
            reason = error.reason if error.reason.status == "cancelled" else ExitReason.TERMINATED
            cause = f"the batch was stopped: {error.cause}"
            target.channel.send({"type": "stop", "code": reason.code, "cause": cause})

    async def _work(self, executor: Executor) -> None:
        while self.queue and not self.stopped_by:
            name = self.queue.popleft()
            self.running[name] = RunningTarget(time.monotonic())
            try:
                await self._run_target(name, executor)
            except Exception as error:  # The batch's own folder or its executor has failed.
                self._interrupt(as_agent_error(error))
            finally:
                del self.running[name]

    async def _run_target(self, name: str, executor: Executor) -> None:
        target = self.running[name]
        channel = target.channel = await executor.start(self._make_job(name))
        self._tell_to_stop(target)
        try:
            async with asyncio.timeout(None) as overdue:
                while (message := await channel.receive()) and message["type"] != "result":
                    self._handle(name, message, overdue)
                    self._answer_leases()
        except TimeoutError:
            self._listener.notice(f"{name} was stuck past its time cap, and was killed; a restart resumes it")
            return
        finally:
            await channel.aclose()
            self.state.pool.abandon(name)
            self._answer_leases()
        if message:
            self._end(name, message)
        elif not self._interruption:
            self._listener.notice(f"the process of {name} died; the same command resumes it")

    def _handle(self, name: str, message: Message, overdue: asyncio.Timeout) -> None:
        pool = self.state.pool
        match message["type"]:
            case "start":  # A cluster starts a target again if its worker dies.
                pool.abandon(name)
                overdue.reschedule(None)
                self._tell_to_stop(self.running[name])
            case "deadline":
                now, seconds = asyncio.get_running_loop().time(), message["seconds"]
                overdue.reschedule(None if seconds is None else now + seconds + _OVERDUE_AFTER)
            case "activity":
                self.running[name].activity = message["text"]
            case "lease":
                wanted, least = Decimal(message["wanted"]), Decimal(message["least"])
                pool.ask(Lease(message["id"], name, message["model"], wanted, least))
            case "settle":
                cost = None if message["cost"] is None else Decimal(message["cost"])
                pool.settle(message["id"], cost, message["tokens"], lost=message["lost"])
            case "rate_limit":
                self._pause(message["model"], message["seconds"])

    def _pause(self, model: str, seconds: float) -> None:
        loop, pool = asyncio.get_running_loop(), self.state.pool
        if pool.paused_until.get(model, 0) <= loop.time():
            self._listener.notice(f"{model} is rate-limited, so every target waits {seconds:.1f} s")
        pool.pause(model, loop.time() + seconds)
        loop.call_later(seconds + 0.01, self._end_pause)

    def _end_pause(self) -> None:
        try:
            self._answer_leases()
        except AgentError as error:
            self._interrupt(error)

    def _answer_leases(self) -> None:
        if self._interruption:
            return
        for lease, amount, stopped_by in self.state.pool.answers(asyncio.get_running_loop().time()):
            target = self.running[lease.target]
            assert target.channel
            granted = None if amount is None else str(amount)
            target.channel.send(
                {"type": "answer", "id": lease.id, "amount": granted, "stopped_by": stopped_by}
            )
            # A long conversation may not fit while a new one still does.
            if stopped_by == "batch" and not target.has_leased:
                self.stopped_by = self.stopped_by or _OUT_OF_MONEY
            target.has_leased |= amount is not None

    def _end(self, name: str, message: Message) -> None:
        result, folder = message["result"], self.state.folder
        if message["export"]:
            with folder.coded_errors():
                unpack(message["export"], folder.root / name)
        if result["status"] == "cancelled":
            return
        self.durations.append(time.monotonic() - self.running[name].started)
        self._listener.ended(self.state.end(name, result))
        if result["code"] in STOPS_THE_BATCH and not self.stopped_by:
            error = result["error"]
            cause = f"{name} ended with {result['code']}: {error['cause']}"
            steps = [step for step in error["next_steps"] if not step.startswith("agent ")]
            self.stopped_by = AgentError(ExitReason.from_code(result["code"]), cause, steps)
