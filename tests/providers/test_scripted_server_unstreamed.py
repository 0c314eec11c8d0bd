"""The benchmark's peers may ask for a whole reply; latchwork itself must not get away with that."""

import httpx

from tests.support.server import ScriptedServer, call


def ask(server):
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    return httpx.post(f"{server.url}/chat/completions", json=body, trust_env=False)


def test_a_request_for_no_stream_is_refused_by_default():
    with ScriptedServer([call("bash", command="ls")]) as server:
        assert ask(server).status_code == 400
    assert "stream" in server.rejections[0]


def test_where_allowed_it_gets_a_completion_that_the_vendors_types_accept():
    from openai.types.chat import ChatCompletion  # This is too slow for every worker to import.

    with ScriptedServer([call("bash", command="ls")], unstreamed=True) as server:
        (choice,) = ChatCompletion.model_validate(ask(server).json()).choices
    assert choice.finish_reason == "tool_calls"
    assert choice.message.tool_calls[0].function.arguments == '{"command": "ls"}'
