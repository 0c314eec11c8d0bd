import asyncio

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import ExitReason
from latchwork.providers.base import ProviderError
from latchwork.providers.retrying import RetryPolicy, RetrySchedule, with_retries
from tests.support.server import cut, forever, http_error, say
from tests.support.server_clients import connect

pytestmark = pytest.mark.anyio

USUAL = RetryPolicy.from_settings(ModelSettings())


def waits(policy, **failure):
    """Return each wait until the policy gives up on a server that always fails so."""
    schedule, found = RetrySchedule(policy), []
    error = ProviderError(ExitReason.PROVIDER, "", retryable=True, **failure)
    while retry := schedule.after(error, sum(found)):
        found.append(retry.wait_s)
    return found


def test_an_ordinary_failure_gets_six_attempts_in_seconds():
    found = waits(USUAL)
    assert all(0.75 * most <= wait <= most for wait, most in zip(found, (0.5, 1, 2, 4, 8), strict=True))
    assert found != waits(USUAL)


def test_a_busy_server_is_waited_for_ten_minutes():
    found = waits(USUAL, is_busy=True)
    assert (sum(found), max(found) <= 30) == (pytest.approx(600, abs=0.1), True)


def test_less_than_a_millisecond_of_patience_is_not_waited_out():
    schedule, error = (
        RetrySchedule(USUAL),
        ProviderError(ExitReason.PROVIDER, "", retryable=True, is_busy=True),
    )
    assert schedule.after(error, 0)
    assert schedule.after(error, 599.9999) is None


def test_the_wait_is_the_longer_of_the_hint_and_the_back_off():
    found = waits(USUAL, is_busy=True, retry_after=5)
    assert (found[:4], found[6] > 20) == ([5] * 4, True)
    assert waits(USUAL, is_busy=True, retry_after=180) == [180] * 3


def test_a_hint_past_the_limit_is_not_waited_for():
    assert waits(USUAL, is_busy=True, retry_after=601) == waits(USUAL, retry_after=121) == []


def test_attempts_that_the_user_has_set_count_for_a_busy_server_too():
    assert len(waits(RetryPolicy.from_settings(ModelSettings(max_attempts=6)), is_busy=True)) == 5


def test_a_fallback_takes_over_within_seconds():
    assert sum(waits(USUAL.with_fallback(), is_busy=True)) < 4.1
    assert waits(USUAL.with_fallback(), is_busy=True, retry_after=20) == []


def test_a_long_overload_does_not_use_up_the_attempts_for_other_failures():
    schedule = RetrySchedule(USUAL)
    for second in range(10):
        retry = schedule.after(ProviderError(ExitReason.PROVIDER, "", retryable=True, is_busy=True), second)
        assert retry.give_up_at > retry.retry_at
    retry = schedule.after(ProviderError(ExitReason.PROVIDER, "", retryable=True), 10)
    assert (retry.attempt, retry.give_up_at) == (1, None)


async def give_up(step, policy=USUAL):
    retries = []
    async with connect("openai", forever(step)) as client:
        with pytest.raises(ProviderError) as caught:
            await with_retries(client.send, policy, retries.append)
    assert len(client.server.requests) == len(retries) + 1
    return caught.value, [(retry.attempt, retry.wait_s) for retry in retries]


async def test_a_lasting_failure_gets_a_capped_number_of_attempts_each_shown():
    error, retries = await give_up(http_error(500), RetryPolicy(4, 600))
    assert retries == [(1, 0.001), (2, 0.001), (3, 0.001)]
    assert error.reason is ExitReason.PROVIDER and "after 4 attempts" in error.cause


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (http_error(401), ExitReason.AUTH),
        (http_error(429, {"error": {"type": "insufficient_quota"}}), ExitReason.QUOTA),
        (http_error(429, headers={"retry-after": "259200"}), ExitReason.QUOTA),
        (http_error(429, headers={"retry-after": "601"}), ExitReason.RATE_LIMITED),
    ],
)
async def test_what_waiting_cannot_mend_stops_at_once(step, ending):
    error, retries = await give_up(step)
    assert (error.reason, retries) == (ending, [])


async def test_the_reply_after_a_cut_holds_nothing_of_the_fragment():
    async with connect("anthropic", cut(say("wrong answer")), say("right")) as client:
        assert (await with_retries(client.send, USUAL, lambda _: None)).text == "right"


async def test_cancellation_ends_the_wait():
    waiting = asyncio.Event()
    async with connect("openai", forever(http_error(503, headers={"retry-after": "100"}))) as client:
        task = asyncio.create_task(with_retries(client.send, USUAL, lambda _: waiting.set()))
        await waiting.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert len(client.server.requests) == 1
