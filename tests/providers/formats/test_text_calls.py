import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.core.messages import Reply, Request, ToolCall
from latchwork.providers.formats.text_calls import looks_like_call, recover_calls
from tests.support.server_clients import TOOLS

CALL = '{"name": "read_file", "arguments": {"path": "a"}}'
REQUEST = Request("", (Reply(calls=(ToolCall("call_2", "read_file", "{}"),)),), TOOLS)
NAMES = [tool.name for tool in TOOLS]


@pytest.mark.parametrize(
    ("text", "kept", "count"),
    [
        (CALL, "", 1),
        (f"```json\n{CALL}\n```", "", 1),
        (f"I will look.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}", "I will look.", 2),
        (f"<tool_call>[{CALL}, {CALL}]</tool_call>", "", 2),
        (f"[TOOL_CALLS][{CALL}]", "", 1),
        (CALL.replace("arguments", "parameters"), "", 1),
        (json.dumps({"function": {"name": "read_file", "arguments": '{"path": "a"}'}}), "", 1),
    ],
)
def test_clear_calls_are_recovered(text, kept, count):
    reply = recover_calls(Reply(text), REQUEST)
    assert reply.text == kept
    assert [(call.name, call.arguments) for call in reply.calls] == [("read_file", '{"path": "a"}')] * count
    assert len({call.id for call in reply.calls} - {"call_2", ""}) == count


@pytest.mark.parametrize(
    "text",
    [
        CALL[:-2],
        f"<tool_call>{CALL.replace('read_file', 'unknown')}</tool_call>",
        f"<tool_call>{CALL}</tool_call> And so the tests pass.",
        f"Let me read it:\n```json\n{CALL}\n```",
        f"Let me read it:\n{CALL}",
        "{'name': 'read_file', 'path': 'a'}",
        '<invoke name="read_file"><parameter name="path">a</parameter></invoke>',
        "<function=read_file><parameter=path>a</parameter></function>",
        "<read_file><path>a</path></read_file>",
        'read_file(path="a")',
    ],
)
def test_doubtful_calls_are_noticed_but_not_run(text):
    assert recover_calls(Reply(text), REQUEST) == Reply(text)
    assert looks_like_call(text, NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I used read_file to look, and it is fixed.",
        '{"name": "Ada", "arguments": {}}',
        "The parser now handles `<tool_call>` tags.",
        f"A call looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThat is the format.",
        "[" * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_an_answer_is_left_alone(text):
    assert recover_calls(Reply(text), REQUEST) == Reply(text)
    assert not looks_like_call(text, NAMES)


def test_nothing_is_recovered_from_a_cut_reply():
    assert not recover_calls(Reply(CALL, stop="length"), REQUEST).calls


@given(st.dictionaries(st.text(), st.text() | st.just("</tool_call>```"), max_size=3))
def test_any_arguments_come_through_whole(arguments):
    text = f"<tool_call>{json.dumps({'name': 'write_file', 'arguments': arguments})}</tool_call>"
    assert json.loads(recover_calls(Reply(text), REQUEST).calls[0].arguments) == arguments
