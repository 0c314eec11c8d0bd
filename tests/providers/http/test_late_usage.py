"""Token counts that come at the very end of a stream."""

import pytest

from latchwork.core.messages import Usage
from tests.support.server_clients import chunk, connect, stream

pytestmark = pytest.mark.anyio


async def test_the_usage_beside_an_error_is_kept():
    last = {"error": {"message": "no more"}, "usage": {"prompt_tokens": 40, "completion_tokens": 7}}
    async with connect("openai-compatible", stream(chunk("length", content="Hel"), last)) as client:
        assert (await client.send()).usage == Usage(40, 7)


@pytest.mark.parametrize(("recount", "usage"), [(200, Usage(200, 9)), (0, Usage(50, 9, 9000))])
async def test_a_cache_count_of_zero_applies_only_if_the_prompt_is_counted_again(recount, usage):
    first = {"input_tokens": 50, "cache_read_input_tokens": 9000}
    last = {"input_tokens": recount, "cache_read_input_tokens": 0, "output_tokens": 9}
    events = stream(
        {"type": "message_start", "message": {"usage": first}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        {"type": "message_stop"},
    )
    async with connect("anthropic", events) as client:
        assert (await client.send()).usage == usage
