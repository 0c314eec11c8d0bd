import json

from hypothesis import given
from hypothesis import strategies as st

from latchwork.core.messages import Reply, Request, ToolCall, ToolResult, ToolSpec, UserMessage
from latchwork.providers.local.model import EngineConversation, ToolMarkupFilter

PLAIN = "{% for m in messages %}{{ m.role }} uses no tools: {{ m.content }}{% endfor %}"
WITH_TOOLS = "{%- if tools %}{{ tools | tojson }}{% endif %}<tool_response>"
REQUEST = Request(
    "Be brief.",
    (
        UserMessage("Read both."),
        Reply("", (ToolCall("1", "read_file", '{"path": "a"}'), ToolCall("2", "read_file", '{"path": "b"}'))),
        ToolResult("1", "read_file", "alpha"),
        ToolResult("2", "read_file", "beta"),
    ),
    (ToolSpec("read_file", "Read a file.", {"type": "object", "required": ["path"]}),),
)


def test_a_template_without_tools_gets_them_in_the_system_message_and_roles_alternate():
    system, user, assistant, results = EngineConversation(REQUEST, PLAIN).messages()

    assert system["content"].startswith("Be brief.")
    assert "Read a file." in system["content"]
    assert 'read_file: {"path": "..."}' in system["content"]
    assert [user["role"], assistant["role"], results["role"]] == ["user", "assistant", "user"]
    calls = json.loads(assistant["content"].removeprefix("<tool_call>").removesuffix("</tool_call>"))
    assert [call["arguments"] for call in calls] == [{"path": "a"}, {"path": "b"}]
    assert results["content"].index("alpha") < results["content"].index("beta")
    assert results["content"].count("next step") == 1


def test_an_error_is_not_followed_by_an_invitation_to_stop():
    request = Request("", (ToolResult("1", "read_file", "No such file.", is_error=True),))

    assert "did not work" in EngineConversation(request, PLAIN).messages()[-1]["content"]


def test_a_template_with_tools_is_left_to_show_them_and_their_results():
    system, _, assistant, *results = EngineConversation(REQUEST, WITH_TOOLS).messages()

    assert system["content"] == "Be brief."
    assert assistant["content"].count("<tool_call>") == 2
    assert results == [{"role": "tool", "content": "alpha"}, {"role": "tool", "content": "beta"}]


def test_a_request_without_tools_is_not_told_how_to_call_them():
    request = Request("", (UserMessage("Hello"),))

    assert EngineConversation(request, PLAIN).messages() == [{"role": "user", "content": "Hello"}]


@given(st.lists(st.sampled_from(["a", " < ", "<", "tool", "_call", ">", "<tool_call>", "\n"])))
def test_shown_text_stops_at_a_call_however_it_is_split_and_loses_nothing(fragments):
    markup_filter, whole = ToolMarkupFilter(), "".join(fragments)

    shown = "".join(markup_filter.add(fragment) for fragment in fragments)

    assert shown == markup_filter.shown
    assert shown + markup_filter.withheld == whole
    if "<tool_call>" in whole:
        assert shown == whole.partition("<tool_call>")[0]
    else:
        assert "<tool_call>".startswith(markup_filter.withheld)
