import asyncio

import pytest

from latchwork.errors import Ending
from latchwork.providers.base import ProviderError
from latchwork.providers.retry import wait_after, with_retries
from tests.support.server import cut, forever, http_error, say
from tests.support.server_clients import connect

pytestmark = pytest.mark.anyio


async def give_up(step, max_attempts=6):
    retries = []
    async with connect("openai", forever(step)) as client:
        with pytest.raises(ProviderError) as caught:
            await with_retries(client.send, max_attempts, lambda *heard: retries.append(heard[:2]))
    assert len(client.server.requests) == len(retries) + 1
    return caught.value, retries


@pytest.mark.parametrize(("status", "ending"), [(500, Ending.PROVIDER), (429, Ending.RATE_LIMITED)])
async def test_a_lasting_failure_gets_a_capped_number_of_attempts_each_shown(status, ending):
    error, retries = await give_up(http_error(status), 4)
    assert retries == [(1, 0.001), (2, 0.001), (3, 0.001)]
    assert error.ending is ending and "after 4 attempts" in error.cause


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (http_error(401), Ending.AUTH),
        (http_error(429, {"error": {"type": "insufficient_quota"}}), Ending.QUOTA),
        (http_error(429, headers={"retry-after": "259200"}), Ending.QUOTA),
        (http_error(429, headers={"retry-after": "121"}), Ending.RATE_LIMITED),
    ],
)
async def test_what_a_short_wait_cannot_mend_stops_at_once(step, ending):
    error, retries = await give_up(step)
    assert (error.ending, retries) == (ending, [])


async def test_the_reply_after_a_cut_holds_nothing_of_the_fragment():
    async with connect("anthropic", cut(say("wrong answer")), say("right")) as client:
        assert (await with_retries(client.send, 2, lambda *_: None)).text == "right"


async def test_cancellation_ends_the_wait():
    waiting = asyncio.Event()
    async with connect("openai", forever(http_error(503, headers={"retry-after": "100"}))) as client:
        task = asyncio.create_task(with_retries(client.send, 6, lambda *_: waiting.set()))
        await waiting.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert len(client.server.requests) == 1


@pytest.mark.parametrize(("attempt", "low", "high"), [(2, 0.75, 1), (3, 1.5, 2), (5, 6, 8), (5000, 6, 8)])
def test_waits_double_up_to_eight_seconds_with_jitter(attempt, low, high):
    waits = {wait_after(attempt, ProviderError(Ending.PROVIDER, "")) for _ in range(20)}
    assert low <= min(waits) < max(waits) <= high
