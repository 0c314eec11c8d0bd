"""Targets for what a model's server sends."""

import asyncio
import json
import math
import re
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import httpx

from benchmarks.fuzz.dice import chunks, soup
from benchmarks.garbling import garble_json, garble_stream
from latchwork.config.settings import ModelSettings
from latchwork.core.events import ModelResponseEvent
from latchwork.core.messages import Reply, Request, ToolResult, ToolSpec, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.formats import anthropic, chat, responses
from latchwork.providers.formats.reading import EventParser
from latchwork.providers.formats.text_calls import looks_like_call, recover_calls
from latchwork.providers.formats.writing import encode
from latchwork.providers.http.client import HttpModel
from latchwork.providers.http.errors import classify
from latchwork.providers.resolve import ModelConfig
from latchwork.session.journal import from_record, map_text, to_json
from latchwork.utils.text import clean
from tests.support.server import Received, calls, raw_call
from tests.support.server_rules import objection
from tests.support.server_streams import events

KEY = "sk-0123456789abcdef"
WIRES = {
    "anthropic": (anthropic, "anthropic"),
    "responses": (responses, "openai"),
    "chat": (chat, "openai-compatible"),
}
CHOICES = {wire: ModelConfig(each[1], "m", "http://127.0.0.1/v1", KEY) for wire, each in WIRES.items()}
REQUEST = Request("Be brief.", (UserMessage("Go."),), (ToolSpec("search", "", {}),), 100)
SSE_WORDS = [
    "data:",
    "data: ",
    "data",
    "event: e",
    ": c",
    "\n",
    "\n\n",
    "\r",
    "\r\n",
    "x",
    " ",
    "é",
    "\ufeff",
    "\x85",
]
CALL_WORDS = [
    *(
        "<tool_call>",
        "</tool_call>",
        "[TOOL_CALLS]",
        "```",
        "```json\n",
        "`",
        "\n",
        " ",
        "Look:",
        "<function=search>",
    ),
    *(
        '{"name": "search", "arguments": {"pattern": "x"}}',
        '{"name": "other", "arguments": {}}',
        "search(",
        ")",
    ),
    *(
        '{"name": "search", "arguments": ',
        '{"function": ',
        '"{}"',
        '{"a": NaN}',
        '{"a": "\\ud83d"}',
        *'{}[],"<>',
    ),
]
ERROR_WORDS = [
    *(
        "insufficient_quota",
        "maximum context length is ",
        "tokens > ",
        " maximum",
        "rate_limit",
        "image",
        "0",
        "9" * 30,
    ),
    *(
        "request too large",
        "unsupported",
        "content",
        "encrypted content ",
        KEY,
        "<p>",
        "<",
        " ",
        "\n",
        "\ud83d",
        "٣",
    ),
]
_TEXT_WORDS = ["a", " ", "\n", "é", "😀", '"', "\\", "{", "}", "\u2028", "data: "]
_WAITS = [
    "",
    "1",
    "-1",
    "nan",
    "1e999",
    "1e308",
    "٣",
    "Wed, 21 Oct 2099 07:28:00 GMT",
    "1 Jan 99999999999 0:0",
]
# What other servers add to the Chat Completions stream.
_DIALECT = [
    {"reasoning_details": [{"type": "reasoning.text", "text": "a", "index": 0, "signature": "s"}]},
    {"content": [{"text": "a"}, {"thinking": [{"text": "b"}]}], "refusal": None},
    {"tool_calls": [{"id": "x", "function": {"name": "search", "arguments": {}}, "extra_content": {"a": 1}}]},
]


def sse(dice):
    """However the bytes are split, the events are those that the standard's own steps give."""
    text = soup(dice, SSE_WORDS, 20)
    expected, data = [], []
    for line in re.split("\r\n|\r|\n", text.removeprefix("\ufeff"))[:-1]:
        name, _, value = line.partition(":")
        if not line:
            expected, data = [*expected, "\n".join(data)], []
        elif name == "data":
            data.append(value.removeprefix(" "))
    parser = EventParser()
    found = [event for chunk in chunks(dice, text.encode()) for event in parser.feed(chunk)]
    assert found == list(filter(None, expected)), text


def whole_streams(dice):
    """A stream gives what was said. Cut anywhere, it gives all of that or a failure."""
    wire, answer, stream = _draw_stream(dice)
    data = b"".join(stream)
    end = dice.choice((len(data), dice.randint(0, len(data))))
    if reply := receive(wire, chunks(dice, data[:end])):
        assert (reply.text, reply.reasoning, reply.stop) == (answer.text, answer.thinking or "", answer.stop)
        assert [each.arguments for each in reply.calls] == [each.arguments for each in answer.calls]
    assert reply or end < len(data)


def damaged_streams(dice):
    """A damaged stream gives a coded failure, or a reply that can be journalled and sent back on any wire."""
    wire, _, stream = _draw_stream(dice)
    for _ in range(dice.randrange(3) if wire == "chat" else 0):
        stream.insert(1, b"data: %s\n\n" % encode({"choices": [{"delta": dice.choice(_DIALECT)}]}))
    if not (reply := receive(wire, [b"".join(garble_stream(stream, dice))])):
        return
    recorded = map_text(ModelResponseEvent(1, "m", reply), clean)
    assert from_record(json.loads(to_json(recorded).encode(), parse_constant=_not_json)) == recorded
    results = [ToolResult(call.id, call.name, "ok") for call in recorded.reply.calls]
    later = replace(REQUEST, messages=(*REQUEST.messages, recorded.reply, *results, UserMessage("On.")))
    for other in WIRES:
        problem = objection(received(other, later))
        # The client recovers from a refusal of thinking, by dropping it.
        assert not problem or re.search("signature|encrypted|summary", problem) or _thought(reply), problem


def errors(dice):
    """Any error is classified, briefly, without the key, and with a wait that can be slept."""
    body = soup(dice, ERROR_WORDS)
    if dice.randrange(3):
        details = {"retryDelay": dice.choice(("1s", "1.2.3s", "9" * 400 + "s")), "n_ctx": 5}
        error = {"message": body, "code": 429, "metadata": {"raw": body}, "details": [details]}
        body = garble_json(json.dumps({"error": error}).encode(), dice).decode()
    status = dice.choice((None, 301, 400, 401, 402, 413, 429, 500, 503))
    headers = {name: dice.choice(_WAITS) for name in ("retry-after", "retry-after-ms")}
    error = classify(status, headers, body, CHOICES["chat"])
    assert KEY not in error.cause and len(error.cause.encode()) < 2500
    assert error.retry_after is None or (math.isfinite(error.retry_after) and error.retry_after >= 0)
    assert not (error.retryable and status in (301, 400, 401, 402, 413))
    json.dumps(error.meta, allow_nan=False)


def text_calls(dice):
    """Only calls of offered tools are recovered, and a plainly written one always is."""
    text = soup(dice, CALL_WORDS)
    looks_like_call(text, {"search"})
    reply = recover_calls(Reply(text), REQUEST)
    assert text.startswith(reply.text) and (reply.calls or reply.text == text), text
    assert len({call.id for call in reply.calls}) == len(reply.calls)
    for call in reply.calls:
        assert call.name == "search" and isinstance(json.loads(call.arguments.encode()), dict), text
    written = json.dumps({"name": "search", "arguments": {"pattern": text}})
    [call] = recover_calls(Reply(f"<tool_call>{written}</tool_call>"), REQUEST).calls
    assert json.loads(call.arguments) == {"pattern": text}


def received(wire, request):
    body = encode(WIRES[wire][0].write_body(request, CHOICES[wire], 100))
    return Received(wire, "", {"anthropic-version": "1"}, body)


def receive(wire, pieces, request=REQUEST):
    """The real client's reply to these bytes, or None for a coded failure."""

    async def body():
        for piece in pieces:
            yield piece

    model, transport = _client(wire)
    transport.handler = lambda _: httpx.Response(
        200, headers={"content-type": "text/event-stream"}, content=body()
    )
    try:
        return asyncio.run(model.send(request, Mock()))
    except ProviderError:
        return None


@cache
def _client(wire):
    model, transport = HttpModel(CHOICES[wire], ModelSettings()), httpx.MockTransport(None)
    model._client = httpx.AsyncClient(transport=transport)
    return model, transport


def _draw_stream(dice):
    wire = dice.choice(list(WIRES))
    made = [
        raw_call("search", json.dumps({"pattern": soup(dice, _TEXT_WORDS, 3)}))
        for _ in range(dice.randrange(3))
    ]
    thinking, stop = dice.choice((None, "Hm.")), dice.choice(("end", "end", "length"))
    answer = calls(*made, text=soup(dice, _TEXT_WORDS, 3), thinking=thinking, stop=stop)
    return wire, answer, events(answer, received(wire, REQUEST), 1)


def _thought(reply):
    return reply.wire_form and "reasoning" in repr(reply.wire_form.data)


def _not_json(constant):
    raise AssertionError(f"the journal holds {constant}")
