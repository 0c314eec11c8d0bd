"""Signals, the time cap and a lost reader all stop a turn in one way: by cancelling it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from latchwork.errors import AgentError

T = TypeVar("T")


class Stopper:
    def __init__(self) -> None:
        self.reason: AgentError | None = None
        self._task: asyncio.Task[Any] | None = None

    def stop(self, reason: AgentError) -> None:
        """Safe to call from a signal handler. The first reason stands."""
        if self.reason is None:
            self.reason = reason
            if task := self._task:
                task.get_loop().call_soon_threadsafe(task.cancel)

    async def guard(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` until it ends or is stopped. What the caller does afterwards is not cancelled."""
        task = asyncio.create_task(work)
        self._task = task
        if self.reason:
            task.cancel()
        try:
            return await task
        except asyncio.CancelledError:
            if self.reason is None:
                raise
            raise self.reason from None
        finally:
            self._task = None
