"""A request as the scripted server got it, read the same way whichever wire carried it."""

import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from latchwork.core.messages import Image

WIRES = {"/messages": "anthropic", "/responses": "responses", "/chat/completions": "chat"}


class Part(NamedTuple):
    kind: str  # system, user, assistant, call or result
    text: str
    id: str = ""


@dataclass
class Received:
    wire: str
    path: str
    headers: dict[str, str]  # names in lower case
    raw: bytes = field(repr=False)
    arrived: float = field(default_factory=time.perf_counter, repr=False, compare=False)

    @cached_property
    def body(self):
        return json.loads(self.raw.decode())

    @cached_property
    def parts(self):
        read = {"anthropic": _anthropic_parts, "responses": _responses_parts, "chat": _chat_parts}
        return list(read[self.wire](self.body))

    @property
    def system(self):
        return "\n".join(self._texts("system"))

    @property
    def tool_names(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools", [])]

    @property
    def custom_tool_names(self):
        return [tool["name"] for tool in self.body.get("tools", []) if tool.get("type") == "custom"]

    @property
    def results(self):
        # Wires without an error flag say it in the text.
        return [text.removeprefix("Error: ") for text in self._texts("result")]

    @property
    def user_texts(self):
        return self._texts("user")

    @property
    def last(self):
        """The text of everything after the last assistant turn."""
        texts = []
        for part in reversed(self.parts):
            if part.kind not in ("user", "result"):
                break
            texts.append(part.text)
        return "\n".join(reversed(texts))

    @property
    def images(self):
        return list(_images(self.body.get("messages") or self.body["input"]))

    @property
    def max_output_tokens(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[name] for name in names if name in self.body), None)

    def _texts(self, kind):
        return [part.text for part in self.parts if part.kind == kind]


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _images(content):
    for block in content if isinstance(content, list) else []:
        if block.get("type") == "image":
            yield Image(block["source"]["media_type"], block["source"]["data"])
        elif url := block.get("image_url"):
            url = url["url"] if block["type"] == "image_url" else url
            yield Image(*url.removeprefix("data:").split(";base64,"))
        yield from _images(block.get("content") or block.get("output"))


def _text(content):
    return "".join(block.get("text", "") for block in blocks(content))


def _role(message):
    return "system" if message["role"] == "developer" else message["role"]


def _anthropic_parts(body):
    yield Part("system", _text(body.get("system")))
    for message in body["messages"]:
        for block in blocks(message["content"]):
            if block["type"] == "tool_use":
                yield Part("call", json.dumps(block["input"]), block["id"])
            elif block["type"] == "tool_result":
                yield Part("result", _text(block.get("content")), block["tool_use_id"])
            else:
                yield Part(message["role"], block.get("text", ""))


def _responses_parts(body):
    yield Part("system", body.get("instructions") or "")
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type", "message")
        if kind == "function_call":
            yield Part("call", item["arguments"], item["call_id"])
        elif kind == "custom_tool_call":
            yield Part("call", json.dumps({"input": item["input"]}), item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            yield Part("result", _text(item["output"]), item["call_id"])
        elif kind == "message":
            yield Part(_role(item), _text(item["content"]))


def _chat_parts(body):
    for message in body["messages"]:
        if message["role"] == "tool":
            yield Part("result", _text(message["content"]), message["tool_call_id"])
            continue
        yield Part(_role(message), _text(message.get("content")))
        for call in message.get("tool_calls") or []:
            yield Part("call", call["function"]["arguments"], call["id"])
