"""Run work concurrently, and control what a cancellation does to it."""

import asyncio
import fcntl
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import IO, Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


async def run_concurrently(work: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run all the work at once. On a failure or a cancellation, all of it has ended before this raises."""
    if len(work) == 1:
        return [await work[0]]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as failures:
        raise first_error(failures) from None
    return [task.result() for task in tasks]


async def run_both(first: Coroutine[Any, Any, T], second: Coroutine[Any, Any, U]) -> tuple[T, U]:
    """Do as `run_concurrently` does, for two results of different types."""
    results: list[Any] = await run_concurrently([first, second])
    return results[0], results[1]


def first_error(error: BaseException) -> BaseException:
    """Return the first error inside any nesting of exception groups, or `error` itself if it is no group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


async def run_to_completion(work: Coroutine[Any, Any, T], on_cancel: Callable[[], object] | None = None) -> T:
    """Run `work` to its end even if the caller is cancelled, and only then let the cancellation through."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
            if on_cancel:
                on_cancel()
    if cancelled and not task.cancelled():
        raise cancelled from task.exception()
    return task.result()


async def run_abandonable(work: Callable[[], T]) -> T:
    """Run blocking work that changes nothing, such as reading a pipe, in a thread that nobody waits for.

    Unlike with `asyncio.to_thread`, a read that never returns does not keep the program from exiting.
    """
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(outcome)


def try_lock(lock: IO[bytes]) -> bool:
    """Take the lock, unless another process has it."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # This file system has no locks.
    return True
