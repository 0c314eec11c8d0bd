"""Decide whether a failed request is sent again, and after how long."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception

from latchwork.config.settings import ModelSettings
from latchwork.core.events import RetryEvent
from latchwork.core.messages import Reply
from latchwork.providers.base import ProviderError
from latchwork.utils.format import pluralize

_FIRST_WAIT = 0.5
_LONGEST_WAIT = 8.0
_LONGEST_BUSY_WAIT = 30.0
_LONGEST_HINT = 120.0  # A server that is not busy and asks for a longer wait is given up on.
_PATIENCE_WITH_FALLBACK = 4.0  # One refusal should not cost the turn its model and its prompt cache.


@dataclass(frozen=True)
class RetryPolicy:
    """The limits on sending one request again. A busy server is one that is rate-limited or overloaded."""

    max_attempts: int
    busy_seconds: float
    counts_busy_attempts: bool = False

    @classmethod
    def from_settings(cls, settings: ModelSettings) -> "RetryPolicy":
        return cls(settings.max_attempts, settings.retry_for, "max_attempts" in settings.model_fields_set)

    def with_fallback(self) -> "RetryPolicy":
        """Return the policy for a model that another can take over from."""
        return replace(self, busy_seconds=min(self.busy_seconds, _PATIENCE_WITH_FALLBACK))


class RetrySchedule:
    """The failures of one request so far, and the wait that each calls for."""

    def __init__(self, policy: RetryPolicy) -> None:
        self.attempts = 0
        self._policy = policy
        self._counted = 0
        self._busy_until: float | None = None

    def after(self, error: ProviderError, now: float) -> RetryEvent | None:
        """Count a failure at this time of the monotonic clock. Return the retry, or None to give up."""
        policy = self._policy
        self.attempts += 1
        is_counted = policy.counts_busy_attempts or not error.is_busy
        self._counted += is_counted
        if not error.retryable or self._counted >= policy.max_attempts:
            return None
        time_left = None
        if error.is_busy:
            if self._busy_until is None:
                self._busy_until = now + policy.busy_seconds
            time_left = round(self._busy_until - now, 3)  # A wait is in whole milliseconds too.
            hint = error.retry_after or 0
            if hint > time_left or time_left <= 0:
                return None
            wait = min(max(hint, _backoff(self.attempts, _LONGEST_BUSY_WAIT)), time_left)
        else:
            wait = error.retry_after or _backoff(self._counted, _LONGEST_WAIT)
            if wait > _LONGEST_HINT:
                return None
        return RetryEvent(
            self._counted if is_counted else self.attempts,
            policy.max_attempts,
            round(wait, 3),
            error.code,
            error.cause,
            retry_at=round(time.time() + wait, 3),
            give_up_at=None if is_counted or time_left is None else round(time.time() + time_left, 3),
        )


def _backoff(failures: int, longest: float) -> float:
    doubled = min(_FIRST_WAIT * 2.0 ** min(failures - 1, 20), longest)
    return max(_FIRST_WAIT, doubled * random.uniform(0.75, 1.0))


async def with_retries(
    attempt: Callable[[], Awaitable[Reply]], policy: RetryPolicy, on_retry: Callable[[RetryEvent], object]
) -> Reply:
    """Call `attempt` until it returns a reply, or until the policy gives up."""
    schedule = RetrySchedule(policy)
    retry: RetryEvent | None = None

    def should_retry(error: BaseException) -> bool:
        nonlocal retry
        retry = schedule.after(error, time.monotonic()) if isinstance(error, ProviderError) else None
        return retry is not None

    def announce_wait(_state: RetryCallState) -> float:
        assert retry
        on_retry(retry)
        return retry.wait_s

    async def send() -> Reply:
        # Tenacity awaits only what it recognises as a coroutine function, which a lambda is not.
        return await attempt()

    try:
        return await AsyncRetrying(
            retry=retry_if_exception(should_retry), wait=announce_wait, sleep=asyncio.sleep
        )(send)
    except ProviderError as error:
        error.meta["attempts"] = schedule.attempts
        if error.retryable or schedule.attempts > 1:
            error.cause += f" (gave up after {pluralize(schedule.attempts, 'attempt')})"
            error.args = (error.cause,)
        raise
