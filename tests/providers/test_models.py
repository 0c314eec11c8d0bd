"""The table of models, and the requests and replies that depend on it."""

import asyncio
import json
from decimal import Decimal

import httpx
import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.messages import Reply, Request, ToolCall, ToolResult
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import open_model
from latchwork.providers.models import EFFORTS, MODELS, ModelFacts, find_facts, find_row
from latchwork.providers.resolve import resolve_model
from tests.support.server import call, calls, forever, http_error, raw, say
from tests.support.server_clients import TASK, Client, chunk, connect

pytestmark = pytest.mark.anyio

# Compaction leaves a reply like this one, without its reasoning or signatures.
COMPACTED = (Reply("", (ToolCall("c1", "read_file", "{}"),)), ToolResult("c1", "read_file", "x"))
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
COUNTS = {"prompt_tokens": 100, "completion_tokens": 9}
USAGE = {"choices": [], "usage": COUNTS}


def refusal(message):
    return http_error(400, {"error": {"message": message}})


def ending_in_done(*events):
    return raw(b"".join(b"data: %s\n\n" % json.dumps(each).encode() for each in events) + b"data: [DONE]\n\n")


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("anthropic/claude-sonnet-5.5", "claude-sonnet-5-5"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("claude-opus-4-5@20251101", "claude-opus-4-5"),
        ("databricks-claude-opus-5", "claude-opus-5"),
        ("openai.gpt-6.1-terra-2026-10-01", "gpt-6.1-terra"),
        ("moonshotai/Kimi-K3.1-Pro", "kimi-k3.1-pro"),
        ("deepseek/deepseek-v4-pro-0813:nitro", "deepseek-v4-pro"),
        ("models/gemini-3.8-flash", "gemini-3.8-flash"),
    ],
)
def test_a_name_finds_its_row_whatever_the_host_adds(name, row):
    assert find_row(name) is MODELS[row]


def test_every_row_is_found_by_its_own_name():
    assert all(find_row(name) is facts for name, facts in MODELS.items())


def test_a_model_without_a_row_has_its_familys_dialect_and_no_price():
    for name in ("claude-sonnet-5-7", "gpt-6.2-sol-pro", "gemini-5", "kimi-k4"):
        facts = find_facts(name)
        assert (facts.price, bool(facts.dialect or facts.takes_custom_tools)) == (None, True)
    assert find_facts("qwen3:8b") == ModelFacts()


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        *(("anthropic", f"claude-{name}") for name in ("haiku-4-5", "opus-4-6", "opus-5", "opus-5-6")),
        *(("openai", name) for name in ("gpt-4.1", "gpt-5.2", "gpt-6.2-sol")),
        *(("openrouter", name) for name in ("gemini-4-argon", "kimi-k3", "gpt-oss-20b", "claude-opus-4.6")),
    ],
)
async def test_every_effort_makes_a_request_that_the_model_accepts(provider, model):
    async with connect(provider, forever(say("ok"))) as client:
        for effort in (None, *EFFORTS):
            settings = ModelSettings(name=f"{provider}/{model}", base_url=client.server.url, effort=effort)
            other = Client(client.server, open_model(resolve_model(settings, {}), settings))
            await other.send(*COMPACTED)
            await other.model.aclose()
    assert not client.server.rejections


@pytest.mark.parametrize(
    ("model", "effort", "limit", "thinking", "level"),
    [
        ("claude-opus-4-8", None, None, None, None),
        ("claude-opus-4-8", "none", None, None, "low"),
        ("claude-opus-4-6", "xhigh", None, ADAPTIVE, "max"),
        ("claude-opus-5", None, None, ADAPTIVE, None),
        ("claude-opus-5", "none", None, {"type": "disabled"}, "low"),
        ("claude-opus-5-6", "none", None, ADAPTIVE, "low"),
        ("claude-haiku-4-5", "max", None, {"type": "enabled", "budget_tokens": 16_384}, None),
        ("claude-haiku-4-5", "high", 4000, {"type": "enabled", "budget_tokens": 2000}, None),
        ("claude-haiku-4-5", "high", 1000, None, None),
        ("unknown", "high", None, None, "high"),
    ],
)
async def test_claudes_thinking_is_switched_on_in_its_own_way(model, effort, limit, thinking, level):
    async with connect("anthropic", say("ok"), model=model, effort=effort) as client:
        await client.send(max_output_tokens=limit)
    assert client.body.get("thinking") == thinking
    assert client.body.get("output_config", {}).get("effort") == level


@pytest.mark.parametrize(
    ("model", "effort", "reasoning"),
    [
        ("gpt-6.2-sol", None, {"summary": "auto"}),
        ("gpt-6-luna", "minimal", {"effort": "low", "summary": "auto"}),
        ("gpt-6-luna", "none", {"effort": "none"}),
        ("unknown", None, None),
    ],
)
async def test_gpt_is_asked_for_summaries_when_it_thinks(model, effort, reasoning):
    async with connect("openai", say("ok"), model=model, effort=effort) as client:
        await client.send()
    assert client.body.get("reasoning") == reasoning


async def test_claude_over_chat_is_cached_and_gets_its_limit():
    async with connect("openai-compatible", say("ok"), like="claude-opus-5-6") as client:
        await client.send(*COMPACTED, long_cache=True)
    marked = [turn["role"] for turn in client.body["messages"] if '"ttl": "1h"' in json.dumps(turn)]
    assert (marked, client.body["max_tokens"]) == (["system", "user", "tool"], 128_000)


async def test_a_hosted_models_name_on_an_engine_changes_nothing():
    async with connect("ollama", say("ok"), model="qwen-distilled-claude-opus-4.6") as client:
        await client.send()
    assert "max_tokens" not in client.body
    assert b"cache_control" not in client.server.requests[0].raw


async def test_a_refused_ttl_leaves_the_short_cache():
    script = refusal("system.0.cache_control.ephemeral.ttl: Extra inputs are not permitted"), say("ok")
    async with connect("anthropic", *script) as client:
        await client.send(long_cache=True)
    assert client.body["system"][0]["cache_control"] == {"type": "ephemeral"}


async def test_what_a_server_has_sent_is_remembered_after_compaction():
    async with connect("vllm", calls(call("read_file"), thinking="hm"), say("ok")) as client:
        await client.send()
        await client.send(*COMPACTED)
    assert client.body["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("message", "field", "is_sent"),
    [
        ("The reasoning_content in the thinking mode must be passed back", "reasoning_content", True),
        ("Function call is missing a thought_signature", "thought_signature", True),
        ("property 'reasoning_content' is unsupported", "reasoning_content", False),
    ],
)
async def test_a_refusal_corrects_the_dialect(message, field, is_sent):
    like = None if is_sent else "kimi-k3"
    async with connect("vllm", refusal(message), say("ok"), like=like) as client:
        await client.send(*COMPACTED)
    assert [field.encode() in each.raw for each in client.server.requests] == [not is_sent, is_sent]


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("max_tokens is too large: 100000. This model supports at most 32,768 completion tokens", 32_768),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("max_completion_tokens is out of range", 16_384),
        ("maximum context length is 65536 tokens (5000 in the messages, 100000 in the completion)", 16_384),
    ],
)
async def test_a_refused_output_limit_is_lowered_for_good(message, limit):
    async with connect("vllm", refusal(message), forever(say("ok"))) as client:
        await client.send(max_output_tokens=100_000)
        await client.send(max_output_tokens=100_000)
    assert [each.max_output_tokens for each in client.server.requests] == [100_000, limit, limit]


async def test_an_output_limit_that_the_user_chose_is_not_lowered():
    async with connect("anthropic", say("ok"), model="claude-haiku-4-5", max_output_tokens=99_000) as client:
        assert "99000 > 64000" in (await client.failure()).cause


def piece(arguments):
    return chunk(
        tool_calls=[{"index": 0, "id": "c", "function": {"name": "read_file", "arguments": arguments}}]
    )


@pytest.mark.parametrize(
    ("events", "limit", "stop"),
    [
        ([chunk(content="Done."), USAGE], None, "end"),
        ([piece('{"path": "a"}'), chunk(content="") | {"usage": COUNTS}], 100, "end"),
        ([chunk(content="Half"), USAGE], 9, "length"),
        ([chunk(content="Half")], None, None),
        ([chunk(content="Half") | {"usage": COUNTS}], None, None),
        ([USAGE, chunk(content="Half")], None, None),
        ([piece('{"path": "a'), USAGE], None, None),
        ([USAGE], None, None),
    ],
)
async def test_without_a_finish_reason_only_a_final_count_shows_a_whole_reply(events, limit, stop):
    async with connect("vllm", ending_in_done(*events)) as client:
        if stop:
            assert (await client.send(max_output_tokens=limit)).stop == stop
        else:
            assert (await client.failure()).lost


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"cost": 0.0123}, Decimal("0.0123")),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, Decimal("0.21")),
        ({"cost": 0.01, "is_byok": True}, None),
        *(({"cost": odd}, None) for odd in (-1, True, "1", 1e300, {})),
    ],
)
async def test_a_reported_cost_is_read_if_it_is_plausible(fields, cost):
    step = ending_in_done(chunk("stop", content="ok"), {"usage": COUNTS | fields})
    async with connect("openrouter", step) as client:
        assert getattr((await client.send()).usage, "cost", None) == cost


THINKING = {
    "anthropic/m": {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}},
    "openai/m": {"type": "response.output_item.added", "item": {"type": "reasoning"}},
    "openrouter/anthropic/claude-opus-5": chunk(role="assistant"),
}


async def keep_alives_after(monkeypatch, name, first_event):
    """Send a keep-alive every 100 s of a false clock. Return the failure and how long it took to come."""
    loop, elapsed = asyncio.get_running_loop(), 0
    start = loop.time()

    async def body():
        nonlocal elapsed
        yield b"data: %s\n\n" % json.dumps(first_event).encode()
        while True:
            elapsed += 100
            for _ in range(3):
                await asyncio.sleep(0)  # The loop gets its turns to notice a deadline.
            yield b": keep-alive\n\n"

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body()))
    settings = ModelSettings(name=name, base_url="http://127.0.0.1:1")
    with monkeypatch.context() as patch:
        patch.setattr(
            "latchwork.providers.http.network.build_client", lambda _: httpx.AsyncClient(transport=transport)
        )
        patch.setattr(loop, "time", lambda: start + elapsed)
        model = open_model(resolve_model(settings, {}), settings)
        with pytest.raises(ProviderError) as raised:
            await model.send(Request("", (TASK,)), Client(None, model))
        await model.aclose()
    return raised.value, elapsed


@pytest.mark.parametrize("name", THINKING)
async def test_thinking_behind_keep_alives_gets_half_an_hour_and_is_not_bought_again(monkeypatch, name):
    error, elapsed = await keep_alives_after(monkeypatch, name, THINKING[name])
    assert 1800 <= elapsed <= 1900
    assert (error.retryable, error.lost) == (False, True)


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("anthropic/claude-opus-5", {"type": "ping"}),
        ("openrouter/unknown", chunk(role="assistant")),
        ("openrouter/anthropic/claude-opus-5", chunk(content="So")),
    ],
)
async def test_keep_alives_outside_thinking_are_silence(monkeypatch, name, event):
    error, elapsed = await keep_alives_after(monkeypatch, name, event)
    assert (elapsed <= 400, error.retryable) == (True, True)
