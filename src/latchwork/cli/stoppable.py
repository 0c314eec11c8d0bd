"""Run a command's asynchronous work so that a signal cancels it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from latchwork.cli.process import CliContext
from latchwork.runtime.cancellation import CancelToken

T = TypeVar("T")


def run_stoppable(context: CliContext, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run `work` in an event loop, and raise the error of a signal or a lost reader that came meanwhile.

    `Stopped` must not be raised inside the loop, which would swallow it, or lose a callback and hang.
    """
    token = CancelToken()
    with context.forwarding_stops(token.stop):
        outcome = asyncio.run(token.run(work()))
    if token.error:
        raise token.error
    return outcome
