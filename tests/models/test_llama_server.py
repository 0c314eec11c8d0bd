"""Each wire against a server that we did not write."""

import contextlib
from dataclasses import replace

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import ExitReason
from latchwork.core.messages import Reply, Request, ToolCall, ToolResult, ToolSpec, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import open_model
from latchwork.providers.resolve import resolve_model
from tests.models.support import QUESTION, Heard
from tests.support.programs import needs

pytestmark = [pytest.mark.model, pytest.mark.anyio, needs("llama-server")]


@pytest.fixture(params=["openai-compatible", "anthropic", "openai"])
async def model(request, server_url):
    settings = ModelSettings(name=f"{request.param}/tiny", base_url=server_url)
    async with contextlib.aclosing(open_model(resolve_model(settings, {}), settings)) as opened:
        yield opened


async def test_a_reply_streams_with_its_usage(model):
    heard = Heard()

    reply = await model.send(QUESTION, heard)

    assert "Paris" in reply.text
    assert len(heard.fragments) > 1
    assert "".join(heard.fragments) == reply.text
    assert reply.usage.prompt_tokens > 0 < reply.usage.output_tokens
    assert not reply.usage.estimated


async def test_a_tool_result_reaches_the_model(model):
    tool = ToolSpec("look_up", "Look it up.", {"type": "object", "properties": {"what": {"type": "string"}}})
    call = Reply(calls=(ToolCall("call_1", "look_up", '{"what": "France"}'),))

    async def prompt_tokens(result):
        messages = (*QUESTION.messages, call, ToolResult("call_1", "look_up", result))
        reply = await model.send(replace(QUESTION, messages=messages, tools=(tool,)), Heard())
        return reply.usage.prompt_tokens

    assert await prompt_tokens("Paris" + " word" * 20) == await prompt_tokens("Paris") + 20


async def test_a_prompt_past_the_window_is_an_overflow(model):
    with pytest.raises(ProviderError) as caught:
        await model.send(Request("", (UserMessage(" word" * 3000),)), Heard())

    assert caught.value.reason is ExitReason.CONTEXT_OVERFLOW
