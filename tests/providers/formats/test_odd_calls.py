"""Calls that are streamed oddly, promised, announced or leaked as text."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.providers.formats.reading import assemble_arguments
from latchwork.providers.formats.text_calls import announces_action, looks_like_call
from tests.support.file_tools import patch_of
from tests.support.server import say
from tests.support.server_clients import chunk, connect, stream

pytestmark = pytest.mark.anyio

ARGUMENTS = '{"path": "a"}'
FUNCTION = {"name": "read_file", "arguments": ARGUMENTS}
TEXTS = st.text('a{}"\\ \n\u00e9', max_size=6)
OBJECTS = st.dictionaries(TEXTS, TEXTS | st.dictionaries(TEXTS, TEXTS, max_size=1), min_size=1, max_size=3)
CUTS = st.lists(st.integers(0, 60), max_size=5).map(sorted)


def cut_at(text, cuts):
    return [text[start:end] for start, end in pairwise([0, *cuts, None])]


@given(OBJECTS, CUTS)
def test_arguments_survive_every_known_way_of_streaming_them(value, cuts):
    text = json.dumps(value)
    pieces = cut_at(text, cuts)
    assert assemble_arguments(pieces) == text
    for fragments in (
        ["{}", *pieces],
        [*pieces, "{}"],
        ["null", *pieces, '""'],
        [*pieces, text],
        cut_at(json.dumps(text), cuts),
        [*(text[:end] for end in cuts), text],
    ):
        assert json.loads(assemble_arguments(fragments)) == value


@given(OBJECTS, CUTS)
def test_arguments_with_no_clear_reading_are_not_guessed_at(value, cuts):
    text = json.dumps(value)
    for unclear in (text[:-1], text + ARGUMENTS):
        assert assemble_arguments(cut_at(unclear, cuts)) == unclear


@pytest.mark.parametrize(
    "fragments", [['{"a":', "", '""'], ['{"a":', "", '{"path": "b"}'], ['{"a":', " ", " "]]
)
def test_the_last_fragment_of_cut_arguments_is_not_taken_for_the_whole(fragments):
    assert assemble_arguments(fragments) == "".join(fragments)


@pytest.mark.parametrize("fragments", [[], [" "], ["null"], ["{}", "{}"]])
def test_no_arguments_are_an_empty_object(fragments):
    assert assemble_arguments(fragments) == "{}"


@pytest.mark.parametrize(
    "deltas",
    [
        [{"function_call": {"name": "read_file"}}, {"function_call": {"arguments": ARGUMENTS}}],
        [{"function_call": FUNCTION, "tool_calls": [{"index": 0, "id": "c", "function": FUNCTION}]}],
        [
            {"tool_calls": [{"index": 0, "id": "c", "function": FUNCTION | {"arguments": "{}"}}]},
            {"tool_calls": [{"index": 0, "id": "c", "function": FUNCTION}]},
        ],
    ],
    ids=["older form", "both forms", "placeholder first"],
)
async def test_an_oddly_streamed_call_is_read_once(deltas):
    step = stream(*(chunk(**delta) for delta in deltas), chunk("function_call"))
    async with connect("openai-compatible", step) as client:
        reply = await client.send()
    assert [(call.name, call.arguments) for call in reply.calls] == [("read_file", ARGUMENTS)]
    assert not reply.call_missing


async def test_a_blank_function_call_beside_text_is_no_call():
    step = stream(chunk("stop", content="Yes.", function_call={"name": "", "arguments": ""}))
    async with connect("openai-compatible", step) as client:
        reply = await client.send()
    assert (reply.text, reply.calls, reply.call_missing) == ("Yes.", (), False)


@pytest.mark.parametrize(
    ("provider", "events"),
    [
        ("openai-compatible", [chunk("tool_calls", content="Here.")]),
        (
            "anthropic",
            [
                {"type": "message_start", "message": {}},
                {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
                {"type": "message_stop"},
            ],
        ),
    ],
)
async def test_a_call_that_the_finish_reason_promises_is_missed(provider, events):
    async with connect(provider, stream(*events)) as client:
        assert (await client.send()).call_missing


@pytest.mark.parametrize(
    "text",
    [
        "<|tool_call_begin|>functions.read_file:0",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>read_file",
        '<\uff5cDSML\uff5cinvoke name="read_file">',
        "<minimax:tool_call>",
        "<|channel|>commentary to=functions.read_file",
        "<start_function_call>call:read_file{path:a}",
        "Looking.\n<read_file><path>a</path></read_file>",
        '[read_file(path="a")]',
        "```tool_code\nprint(read_file('a'))\n```",
        "Action: read_file\nAction Input: a",
        patch_of("*** Delete File: a"),
    ],
)
def test_a_call_in_any_vendors_markup_is_no_answer(text):
    assert looks_like_call(text, ["read_file"])


@pytest.mark.parametrize(
    "text",
    [
        "Kimi starts a call with `<|tool_call_begin|>`.",
        "I used read_file (twice).",
        "See [tool_calls.py](src/tool_calls.py) and [function calling](https://example.com/a).",
    ],
)
def test_talk_about_calls_is_an_answer(text):
    assert not looks_like_call(text, ["read_file"])


@pytest.mark.parametrize(
    "text",
    ["That is done. Next, I\u2019ll run the tests.", "Found it; let me fix that.", "Here is the next step:"],
)
def test_an_announced_step_is_no_answer(text):
    assert announces_action(text)


@pytest.mark.parametrize(
    "text",
    [
        "Let me look. The cause was a typo, now fixed.",
        "Done. Let me know what you think.",
        "I'll leave the rest as it is.",
        "I will add tests if you want them.",
        "It starts with\n```\nif ready:\n```",
    ],
)
def test_a_closing_courtesy_announces_nothing(text):
    assert not announces_action(text)


@pytest.mark.parametrize(
    ("provider", "model", "asked", "sent"),
    [
        ("openai-compatible", "qwen3", 0.0, 0.0),
        ("openai-compatible", "qwen3", None, None),
        ("openai-compatible", "gpt-5", 0.5, None),
        ("groq", "qwen3", 0.5, None),
        ("anthropic", "m", 0.5, None),
        ("openai", "m", 0.5, None),
    ],
)
async def test_a_temperature_goes_only_to_an_open_model_on_the_users_server(provider, model, asked, sent):
    async with connect(provider, say("Yes."), model=model) as client:
        await client.send(temperature=asked)
    assert client.body.get("temperature") == sent
