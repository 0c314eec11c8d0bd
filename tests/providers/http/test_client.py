"""What holds on every wire."""

import asyncio
import dataclasses
import json

import pytest

from latchwork.core.errors import ExitReason
from latchwork.core.messages import ProviderPayload, Reply, ToolCall, ToolResult, Usage, UserMessage
from latchwork.providers.base import MAX_CALLS
from latchwork.providers.formats import reading
from tests.support.server import call, calls, cut, http_error, raw, raw_call, say, silent
from tests.support.server_clients import PROVIDERS, connect, each_wire, stream

pytestmark = pytest.mark.anyio
READ = call("read_file", path="a.py")


def answered(reply):
    return [reply, *(ToolResult(each.id, each.name, f"result of {each.arguments}") for each in reply.calls)]


@each_wire
async def test_text_reasoning_and_calls_survive_awkward_splits(provider):
    text = "naïve \u2028 \u0085 🙂 end"
    step = calls(READ, call("write_file", path="é"), text=text, thinking="hmm", usage=(10, 20, 30, 40))
    async with connect(provider, step) as client:
        reply = await client.send()
    assert (reply.text, reply.reasoning, reply.stop) == (text, "hmm", "end")
    assert (client.heard, client.thought) == (text, "hmm")
    assert [json.loads(each.arguments)["path"] for each in reply.calls] == ["a.py", "é"]
    assert reply.usage == Usage(10, 20, 30, 40)


@each_wire
async def test_unreported_usage_is_none(provider):
    async with connect(provider, say("hi", usage=None)) as client:
        assert (await client.send()).usage is None


@each_wire
async def test_a_refusal_is_a_reply_without_calls(provider):
    async with connect(provider, calls(READ, text="No.", stop="refusal")) as client:
        reply = await client.send()
    assert (reply.stop, reply.text, reply.calls) == ("refusal", "No.", ())


@each_wire
async def test_a_call_cut_by_the_output_limit_is_marked_and_not_mended(provider):
    broken = '{"path": "a.py", "content": "def f('
    async with connect(provider, calls(raw_call("write_file", broken), stop="length"), say("ok")) as client:
        reply = await client.send()
        await client.send(*answered(reply))
    assert (reply.stop, reply.calls[0].arguments) == ("length", broken)
    assert [part.text for part in client.server.requests[1].parts if part.kind == "call"] == ["{}"]


@each_wire
@pytest.mark.parametrize("cleanly", [False, True])
@pytest.mark.parametrize("step", [say("All done, tests pass"), READ], ids=["text", "call"])
async def test_a_cut_stream_is_never_an_answer(provider, step, cleanly):
    async with connect(provider, cut(step, cleanly=cleanly)) as client:
        error = await client.failure()
    assert (error.reason, error.retryable, error.lost) == (ExitReason.PROVIDER, True, True)
    assert len(client.server.requests) == 1


async def test_a_lost_reply_carries_the_usage_reported_so_far():
    async with connect("anthropic", cut(say("some text", usage=(700, 9)))) as client:
        assert (await client.failure()).usage.input_tokens == 700


@each_wire
@pytest.mark.parametrize("step", [silent(), silent(True), silent(True, pings=True)], ids=str)
async def test_silence_times_out_even_with_keep_alives(provider, step):
    async with connect(provider, step, idle_timeout=0.1) as client:
        error = await client.failure()
    assert (error.reason, error.retryable, error.lost) == (ExitReason.PROVIDER, True, True)
    assert "sent nothing for 0.1 s" in error.cause


async def test_a_cancelled_request_leaves_the_model_usable():
    async with connect("openai", silent(True), say("again")) as client:
        sending = asyncio.create_task(client.send())
        await asyncio.to_thread(client.server.wait_for_requests, 1)
        sending.cancel()
        with pytest.raises(asyncio.CancelledError):
            await sending
        assert (await client.send()).text == "again"


@each_wire
@pytest.mark.parametrize("call_id", ["same", ""])
async def test_repeated_or_missing_ids_become_unique_and_stay_paired(provider, call_id):
    steps = [calls(raw_call("read_file", f'{{"n": {n}}}', id=call_id), thinking="t") for n in range(3)]
    history = []
    async with connect(provider, *steps, say("ok")) as client:
        for _ in range(4):
            history += answered(await client.send(*history))
    parts = client.server.requests[-1].parts
    sent = {part.id: f"result of {part.text}" for part in parts if part.kind == "call"}
    assert len(sent) == 3
    assert sent == {part.id: part.text for part in parts if part.kind == "result"}
    assert client.server.connections == 1


@each_wire
async def test_a_connection_to_llama_server_is_never_used_twice(provider, monkeypatch):
    monkeypatch.setattr("http.server.BaseHTTPRequestHandler.version_string", lambda _: "llama.cpp")
    async with connect(provider, say("one"), say("two")) as client:
        replies = [await client.send(), await client.send()]
    assert [reply.text for reply in replies] == ["one", "two"]
    assert not any(reply.usage.estimated for reply in replies)
    assert client.server.connections == 2


@pytest.mark.parametrize("provider", [*PROVIDERS, "mistral", "gemini", "deepseek"])
async def test_an_untidy_history_makes_a_valid_request(provider):
    broken = ["", "[1]", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', '{"a": "\udc80"}', "[" * 5000]
    odd = [ToolCall(f"functions.x:{n}" + "y" * 70, "", text) for n, text in enumerate(broken)]
    history = [
        UserMessage(""),
        Reply(),
        UserMessage("Go on \udcff"),
        Reply(" \n", tuple(odd), stop="length", wire_form=ProviderPayload("other/model", {"alien": 1})),
        *(ToolResult(each.id, each.name, "", is_error=True) for each in odd),
        UserMessage("A reminder."),
        Reply(reasoning="only thought"),
        UserMessage("Another."),
    ]
    async with connect(provider, say("ok")) as client:
        await client.send(*history)
    assert "A reminder." in client.server.requests[0].last
    assert b'"role": ' not in client.server.requests[0].raw


@pytest.mark.parametrize("first", PROVIDERS)
@pytest.mark.parametrize("second", PROVIDERS)
async def test_a_saved_history_replays_its_reasoning_only_to_its_own_model(first, second):
    async with connect(first, calls(READ, READ, text="Reading.", thinking="private")) as client:
        reply = await client.send()
    saved = json.dumps(reply.wire_form.data)
    assert "Reading." not in saved and "a.py" not in saved
    reply = dataclasses.replace(reply, wire_form=ProviderPayload(reply.wire_form.model, json.loads(saved)))
    async with connect(second, say("ok")) as client:
        await client.send(*answered(reply))
    request = client.server.requests[0]
    assert (b"private" in request.raw) == (first == second)
    assert b"Reading." in request.raw and len(request.results) == 2


@each_wire
async def test_a_reply_of_thinking_alone_does_not_spoil_later_requests(provider):
    history = []
    async with connect(provider, say("", thinking="a"), calls(READ, thinking=""), say("ok")) as client:
        history += [await client.send(), UserMessage("Go on.")]
        history += answered(await client.send(*history))
        assert (await client.send(*history)).text == "ok"


@pytest.mark.parametrize(
    ("provider", "setting", "asked", "sent"),
    [
        ("anthropic", None, None, 32_000),
        ("anthropic", None, 5, 5),
        ("openai", None, None, None),
        ("openai", None, 5, 16),
        ("ollama", None, None, None),
        ("ollama", 900, None, 900),
        ("groq", 900, 70, 70),
    ],
)
async def test_the_output_limit_is_sent_only_when_there_is_one(provider, setting, asked, sent):
    async with connect(provider, say("ok"), max_output_tokens=setting) as client:
        await client.send(max_output_tokens=asked)
    assert client.server.requests[0].max_output_tokens == sent


@pytest.mark.parametrize(
    ("provider", "header", "value"),
    [
        ("anthropic", "x-api-key", "k-1"),
        ("openai", "authorization", "Bearer k-1"),
        ("azure", "api-key", "k-1"),
    ],
)
async def test_the_key_goes_in_the_providers_own_header(provider, header, value):
    async with connect(provider, say("ok"), api_key="k-1\n") as client:
        await client.send()
    assert client.server.requests[0].headers[header] == value


async def test_the_api_version_is_anthropics_header_and_azures_query():
    async with connect("anthropic", say("ok"), api_version="2023-06-01") as client:
        await client.send()
    assert client.server.requests[0].headers["anthropic-version"] == "2023-06-01"
    async with connect("azure", say("ok"), api_version="preview") as client:
        await client.send()
    assert client.server.requests[0].path.endswith("/chat/completions?api-version=preview")


@each_wire
async def test_a_call_written_as_text_is_recovered(provider):
    text = '<tool_call>{"name": "read_file", "arguments": {"path": "a.py"}}</tool_call>'
    async with connect(provider, say(text, thinking="t"), say("ok")) as client:
        reply = await client.send()
        await client.send(*answered(reply))
    assert (reply.text, reply.calls[0].name) == ("", "read_file")
    assert b"<tool_call>" not in client.server.requests[1].raw


@each_wire
async def test_a_lone_surrogate_from_the_server_is_replaced(provider):
    async with connect(provider, say("a\ud800b")) as client:
        assert (await client.send()).text == client.heard == "a\ufffdb"


@each_wire
async def test_too_many_calls_are_refused(provider):
    async with connect(provider, calls(*[raw_call("read_file", "")] * (MAX_CALLS + 1))) as client:
        error = await client.failure()
    assert (error.reason, error.retryable) == (ExitReason.PROVIDER, False)
    assert f"over {MAX_CALLS} tool calls" in error.cause


@each_wire
async def test_an_oversized_reply_or_event_is_refused(provider, monkeypatch):
    monkeypatch.setattr(reading, "MAX_REPLY_CHARACTERS", 1000)
    monkeypatch.setattr(reading, "MAX_EVENT_BYTES", 5000)
    async with connect(provider, say("x" * 600), say("x" * 1001), raw(b"data: " + b"x" * 5000)) as client:
        assert len((await client.send()).text) == 600
        assert "the reply is over" in (await client.failure()).cause
        assert "one streamed event is over" in (await client.failure()).cause


@each_wire
@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (raw(b"data: {not json\n\n"), ExitReason.PROVIDER),
        (raw(b""), ExitReason.PROVIDER),
        (raw(b"data: [DONE]\n\n"), ExitReason.PROVIDER),
        (raw(b"<html>Welcome</html>", "text/html"), ExitReason.REQUEST_REJECTED),
        (raw(b'{"error": {"type": "insufficient_quota"}}', "application/json"), ExitReason.QUOTA),
        (stream({"type": "error", "error": {"type": "overloaded_error"}}), ExitReason.PROVIDER),
        (
            stream({"type": "error", "code": "rate_limit_exceeded", "message": "slow"}),
            ExitReason.RATE_LIMITED,
        ),
    ],
)
async def test_a_200_without_a_reply_is_a_coded_error(provider, step, ending):
    async with connect(provider, step) as client:
        assert (await client.failure()).reason is ending


async def test_a_redirect_is_not_followed():
    async with connect("anthropic", http_error(307, "", {"location": "/v2/messages"}), say("no")) as client:
        error = await client.failure()
    assert (error.reason, error.lost, len(client.server.requests)) == (ExitReason.REQUEST_REJECTED, False, 1)
