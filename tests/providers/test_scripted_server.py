"""Other tests rely on the scripted server to refuse malformed requests."""

import http.client
import json
import threading

import pytest

from tests.support.server import ScriptedServer, held, say

USER = {"role": "user", "content": "hi"}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "out"}]}
FORGED = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "x"}]}


def post(server, messages):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    body = json.dumps({"model": "m", "stream": True, "max_tokens": 9, "messages": messages})
    connection.request("POST", "/v1/messages", body, {"anthropic-version": "1"})
    return connection


def status(connection):
    with connection.getresponse() as response:
        connection.close()
        return response.status


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        ([USER, USE, USER], "orphaned call"),
        ([USER, RESULT], "orphaned result"),
        ([USER, USE, RESULT, USE, RESULT], "duplicate"),
        ([USER, FORGED, USER], "signature"),
        ([{"role": "user", "content": " "}], "empty text"),
        ([{"role": "user"}], "missing field"),
    ],
)
def test_a_malformed_request_is_refused_and_recorded(messages, reason):
    with ScriptedServer([say("ok")]) as server:
        assert status(post(server, messages)) == 400
    assert reason in server.rejections[0]


def test_a_held_step_answers_once_released_and_then_the_script_runs_out():
    release = threading.Event()
    with ScriptedServer([held(lambda request: say(request.last), release)]) as server:
        first = post(server, [USER, USE, RESULT, USER])
        server.wait_for_requests(1)
        release.set()
        assert (status(first), status(post(server, [USER]))) == (200, 400)
    assert server.requests[0].last == "out\nhi"
    assert server.rejections == ["the script has run out"]
