"""Signals, the time cap, a lost reader and a cancelled caller all stop a turn through one token."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from latchwork.config.types import format_duration
from latchwork.core.errors import AgentError, ExitReason, resume_step

T = TypeVar("T")


def timeout_error(timeout: float) -> AgentError:
    """Return the error for a turn whose time cap, of this many seconds, has run out."""
    return AgentError(
        ExitReason.TIMEOUT,
        f"the turn's {format_duration(timeout)} ran out",
        [resume_step("--timeout", format_duration(timeout * 2))],
        {"timeout_s": timeout},
    )


class CancelToken:
    """Cancels the work that runs under it, and remembers why."""

    def __init__(self) -> None:
        self.error: AgentError | None = None
        self._task: asyncio.Task[Any] | None = None

    def stop(self, error: AgentError) -> None:
        """Cancel the work. Only the first call counts, and a signal handler or any thread may make it."""
        if self.error is None:
            self.error = error
            task = self._task
            if task:
                task.get_loop().call_soon_threadsafe(task.cancel)

    def interrupt(self) -> None:
        """Stop because the task that started the run was cancelled."""
        self.stop(AgentError(ExitReason.INTERRUPTED, "the caller cancelled the run"))

    async def stopped(self) -> AgentError:
        """Wait for the stop, and return its error. No other work may run under the token meanwhile."""
        self._task = asyncio.current_task()
        try:
            if self.error is None:
                await asyncio.Future()
        except asyncio.CancelledError:
            if self.error is None:
                raise
        finally:
            self._task = None
        assert self.error
        return self.error

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work`, or raise the error that stopped it. What the caller does next is not cancelled."""
        task = asyncio.create_task(work)
        self._task = task
        if self.error:
            task.cancel()
        try:
            return await task
        except asyncio.CancelledError:
            # An event loop that shuts down cancels every task itself.
            self.interrupt()
            assert self.error
            raise self.error from None
        finally:
            self._task = None
