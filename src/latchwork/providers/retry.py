"""Trying a request again, for as long as that can help."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from latchwork.messages import Reply
from latchwork.providers.base import ProviderError

FIRST_WAIT = 0.5
LONGEST_WAIT = 8.0
LONGEST_RETRY_AFTER = 120.0


async def with_retries(
    attempt: Callable[[], Awaitable[Reply]],
    max_attempts: int,
    on_retry: Callable[[int, float, ProviderError], None],
) -> Reply:
    """`on_retry` hears the failed attempt's number, the seconds until the next, and the error."""
    retrying = AsyncRetrying(
        retry=retry_if_exception(_worth_retrying),
        stop=stop_after_attempt(max_attempts),
        wait=lambda state: wait_after(state.attempt_number, _error(state)),
        before_sleep=lambda state: on_retry(state.attempt_number, state.upcoming_sleep, _error(state)),
        sleep=asyncio.sleep,
        reraise=True,
    )
    attempts = 0

    async def counted() -> Reply:
        nonlocal attempts
        attempts += 1
        return await attempt()

    try:
        return await retrying(counted)
    except ProviderError as error:
        _explain_giving_up(error, attempts)
        raise


def wait_after(attempt_number: int, error: ProviderError) -> float:
    if error.retry_after is not None:
        return error.retry_after
    ceiling = min(LONGEST_WAIT, FIRST_WAIT * 2.0 ** min(attempt_number - 1, 16))
    return max(FIRST_WAIT, ceiling * random.uniform(0.75, 1.0))


def _worth_retrying(error: BaseException) -> bool:
    return (
        isinstance(error, ProviderError)
        and error.retryable
        and (error.retry_after or 0) <= LONGEST_RETRY_AFTER
    )


def _error(state: RetryCallState) -> ProviderError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, ProviderError)
    return error


def _explain_giving_up(error: ProviderError, attempts: int) -> None:
    error.meta["attempts"] = attempts
    if error.retryable or attempts > 1:
        error.cause += f" (gave up after {attempts} attempt{'' if attempts == 1 else 's'})"
        error.args = (error.cause,)
