"""What is particular to each wire."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.core.errors import ExitReason
from latchwork.core.messages import Reply, ToolCall, ToolResult, Usage, UserMessage
from latchwork.providers.base import StaleThinkingError
from latchwork.providers.formats import chat
from tests.support.server import call, calls, raw, say
from tests.support.server_clients import chunk, connect, stream
from tests.support.server_rules import seal

pytestmark = pytest.mark.anyio
FOREIGN = (Reply(calls=(ToolCall("toolu_01", "read_file", "{}"),)), ToolResult("toolu_01", "read_file", "x"))
A, B = '{"path": "a"}', '{"path": "b"}'


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def result_for(reply):
    return ToolResult(reply.calls[0].id, "read_file", "text")


TWO_CALLS = {
    "both at index 0": [piece(A, "f", index=0, id="x"), piece(B, "f", index=0, id="y")],
    "no index": [piece(A[:4], "f", id="x"), piece(A[4:]), piece(B, "f", id="y")],
    "no id": [piece(A, "f", index=0), piece(B, "f", index=1)],
    "neither": [piece("", "f"), piece(A), piece("", "f"), piece(B)],
    "same index and id": [piece(A, "f", index=0, id="x"), piece(B, "f", index=0, id="x")],
    "interleaved, from 1": [
        piece(A[:3], "f", index=1, id="x"),
        piece(B[:3], "f", index=2, id="y"),
        piece(A[3:], index=1),
        piece(B[3:], index=2),
    ],
    "id and name repeated": [
        *(piece(text, "f", index=0, id="x") for text in (A[:5], A[5:], "")),
        piece(B, "f", index=1, id="y"),
    ],
    "objects": [piece(json.loads(A), "f", index=0), piece(json.loads(B), "f", index=0)],
}


@pytest.mark.parametrize("quirk", TWO_CALLS)
async def test_chat_keeps_two_calls_apart(quirk):
    async with connect("ollama", stream(*TWO_CALLS[quirk], chunk("stop"))) as client:
        reply = await client.send()
    assert [(each.name, each.arguments) for each in reply.calls] == [("f", A), ("f", B)]
    assert len({each.id for each in reply.calls} - {""}) == 2


ARGUMENTS = st.dictionaries(st.text('a{"'), st.text('{}\\" é') | st.just({"nested": {}}), max_size=3)


@given(st.lists(ARGUMENTS, min_size=1, max_size=3), st.integers(1, 9))
def test_chat_calls_assemble_however_they_are_split_with_only_a_repeated_name(arguments, size):
    reader = chat.ChatReader("m")
    for text in map(json.dumps, arguments):
        for start in range(0, len(text), size):
            reader.feed(json.dumps(piece(text[start : start + size], "f", index=0)))
    reader.feed(json.dumps(chunk("stop")))
    assert [json.loads(each.arguments) for each in reader.reply().calls] == arguments


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}, Usage(10, 40)),
        ({"prompt_tokens": 10, "completion_tokens": 2, "prompt_cache_hit_tokens": 7}, Usage(3, 2, 7)),
        ({"prompt_tokens": 0, "completion_tokens": None}, None),
    ],
)
async def test_chat_reads_each_dialects_usage(counts, usage):
    async with connect(
        "xai", stream(chunk("stop", content="hi"), {"choices": [], "usage": counts})
    ) as client:
        assert (await client.send()).usage == usage


@pytest.mark.parametrize("reason", ["error", "MALFORMED_FUNCTION_CALL", "something_new"])
async def test_an_unknown_finish_reason_is_not_success(reason):
    async with connect("gemini", stream(chunk(content="hi"), chunk(reason))) as client:
        error = await client.failure()
    assert error.retryable and reason in error.cause


@pytest.mark.parametrize(
    "delta",
    [
        {"content": "<think>why</think>\nanswer"},
        {"content": "answer", "reasoning": "why", "reasoning_content": "why"},
        {
            "content": [
                {"type": "thinking", "thinking": [{"text": "why"}]},
                {"type": "text", "text": "answer"},
            ]
        },
    ],
)
async def test_chat_separates_reasoning_from_the_answer(delta):
    async with connect("vllm", stream(chunk("stop", **delta))) as client:
        reply = await client.send()
    assert (reply.reasoning, reply.text) == ("why", "answer")


async def test_text_after_a_finish_reason_needs_an_ending_of_its_own():
    late = stream(chunk("stop", content="a"), chunk(content="b"))
    async with connect("gemini", late, raw(late.body + b"data: [DONE]\n\n")) as client:
        assert (await client.failure()).lost
        assert (await client.send()).text == "ab"


async def test_a_surrogate_pair_split_between_events_is_mended():
    async with connect("vllm", stream(chunk(content="\ud83d"), chunk("stop", content="\ude42"))) as client:
        assert (await client.send()).text == "🙂"


async def test_gemini_gets_its_signature_back_and_a_stand_in_for_other_models_calls():
    extra = {"google": {"thought_signature": "sig"}}
    events = piece(A, "read_file", id="x"), chunk("stop", tool_calls=[{"extra_content": extra}])
    async with connect("gemini", stream(*events), say("ok")) as client:
        reply = await client.send(*FOREIGN)
        await client.send(*FOREIGN, reply, result_for(reply))
    sent = [
        turn["tool_calls"][0]["extra_content"] for turn in client.body["messages"] if "tool_calls" in turn
    ]
    assert sent == [{"google": {"thought_signature": "skip_thought_signature_validator"}}, extra]


@pytest.mark.parametrize(("provider", "sent"), [("deepseek", ["", "why"]), ("groq", [None, None])])
async def test_reasoning_goes_back_only_where_it_is_wanted(provider, sent):
    async with connect(provider, calls(call("read_file"), thinking="why"), say("ok")) as client:
        reply = await client.send(*FOREIGN)
        await client.send(*FOREIGN, reply, result_for(reply))
    assert [turn.get("reasoning_content") for turn in client.body["messages"] if "tool_calls" in turn] == sent


async def test_openrouter_gets_its_reasoning_details_back_whole():
    head = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz"}
    details = [head | {"text": "be"}, head | {"text": "cause"}, head | {"signature": "s"}, sealed]
    events = [*(chunk(reasoning_details=[each]) for each in details), chunk("stop", content="hi")]
    async with connect("openrouter", stream(*events), say("ok")) as client:
        await client.send(await client.send(), UserMessage("More."))
    whole = head | {"text": "because", "signature": "s"}
    assert client.body["messages"][2]["reasoning_details"] == [whole, sealed]


async def test_mistral_gets_short_ids_and_no_user_turn_after_a_result():
    async with connect("mistral", say("ok")) as client:
        await client.send(*FOREIGN, UserMessage("A reminder."))
    turns = client.body["messages"]
    assert [turn["role"] for turn in turns[-3:]] == ["tool", "assistant", "user"]
    assert len(turns[-3]["tool_call_id"]) == 9 and "stream_options" not in client.body


async def test_anthropic_marks_the_system_prompt_and_the_last_two_user_turns_for_caching():
    history = [Reply("a"), UserMessage("b"), *FOREIGN]
    async with connect("anthropic", say("ok")) as client:
        await client.send(*history)
    marked = ["cache_control" in turn["content"][-1] for turn in client.body["messages"]]
    assert marked == [False, False, True, False, True]
    assert "cache_control" in client.body["system"][0]


async def test_thinking_signed_for_another_prompt_is_reported_as_stale():
    async with connect("anthropic", calls(call("read_file"), thinking=""), say("ok")) as client:
        reply = await client.send()
        error = await client.failure(reply, result_for(reply), system="Another prompt.")
        await client.send(Reply(calls=reply.calls), result_for(reply), system="Another prompt.")
    assert isinstance(error, StaleThinkingError) and not error.retryable


async def test_anthropic_replays_interleaved_and_redacted_blocks_in_order():
    blocks = [
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "text", "text": "one"},
        {"type": "tool_use", "id": "t1", "name": "read_file", "input": {"path": "a"}},
        {"type": "text", "text": "two"},
    ]
    events = [{"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(blocks)]
    events += [{"type": "new_kind"}, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}]
    async with connect("anthropic", stream(*events, {"type": "message_stop"}), say("ok")) as client:
        reply = await client.send()
        await client.send(reply, result_for(reply))
    assert client.body["messages"][1]["content"] == blocks


async def test_anthropic_can_pause_or_run_out_of_window():
    ending = {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}
    async with connect(
        "anthropic", say("a", stop="pause"), stream(ending, {"type": "message_stop"})
    ) as client:
        paused = await client.send()
        assert paused.stop == "pause"
        assert (await client.failure(paused)).reason is ExitReason.CONTEXT_OVERFLOW


async def test_responses_replays_items_exactly_as_they_came():
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    note = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "phase": "commentary"}
    note["content"] = [{"type": "output_text", "text": "hi", "annotations": [], "logprobs": []}]
    read = {"type": "function_call", "id": "fc", "call_id": "c", "name": "read_file", "status": "completed"}
    read["arguments"] = "{ }"
    output = [thought | {"encrypted_content": seal("")}, note, read]  # as on Azure: sealed only at the end
    events = [{"type": "response.output_item.done", "item": item} for item in (thought, note, read)]
    events.append({"type": "response.completed", "response": {"output": output}})
    async with connect("openai", stream(*events), say("ok")) as client:
        reply = await client.send()
        await client.send(reply, result_for(reply))
    assert client.body["input"][1:4] == output
    assert client.body["store"] is False


async def test_responses_keeps_a_call_that_the_limit_left_unfinished():
    item = {"type": "function_call", "call_id": "c", "name": "write_file"}
    step = stream(
        {"type": "response.output_item.added", "item": item},
        {"type": "response.function_call_arguments.delta", "delta": '{"pa'},
        {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}},
    )
    async with connect("openai", step) as client:
        reply = await client.send()
    assert (reply.stop, reply.calls) == ("length", (ToolCall("c", "write_file", '{"pa'),))


async def test_a_failed_response_is_classed_by_its_code():
    def failed(code):
        return stream({"type": "response.failed", "response": {"error": {"code": code, "message": "no"}}})

    async with connect("openai", *map(failed, ["server_error", "invalid_prompt", "bio_policy"])) as client:
        assert (await client.failure()).retryable
        assert (await client.failure()).reason is ExitReason.REQUEST_REJECTED
        assert (await client.failure()).reason is ExitReason.REFUSED
