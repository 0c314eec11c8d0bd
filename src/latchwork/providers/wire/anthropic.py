"""Anthropic's Messages protocol.

A wire form lists the reply's blocks in order. Thinking is kept whole; calls, and the text if it came
in one block, are only marked, and filled in from the neutral reply.
"""

import re
from dataclasses import replace
from typing import Any

from latchwork.messages import (
    Image,
    Message,
    Reply,
    Request,
    StopReason,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from latchwork.providers.choose import Choice
from latchwork.providers.wire import writing
from latchwork.providers.wire.reading import DraftCall, Json, Reader, count, join, stop_reason

PATH = "/messages"
API_VERSION = "2026-10-21"

_CACHED = {"type": "ephemeral"}
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_THINKING = ("thinking", "redacted_thinking")
# These always think, and put their notes between calls in thinking, which is blank unless asked for.
_ALWAYS_THINKS = re.compile(r"claude-(opus-5-[56]|sonnet-5-6|fable-5-[12])\b")
_STOPS: dict[str, StopReason] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}


def write_body(request: Request, choice: Choice, limit: int | None) -> Json:
    body: Json = {"model": choice.model, "max_tokens": limit, "stream": True}
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system, "cache_control": _CACHED}]
    if request.tools:
        # Buffered arguments make a long write look like a dead stream. Gateways may not know the field.
        eager = {"eager_input_streaming": True} if choice.base_url == choice.preset.base_url else {}
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters, **eager}
            for tool in request.tools
        ]
    if _ALWAYS_THINKS.match(choice.model):
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
    if choice.effort:
        body["output_config"] = {"effort": "low" if choice.effort in ("none", "minimal") else choice.effort}
    body["messages"] = _turns(request.messages, choice.name)
    return body


def _turns(messages: tuple[Message, ...], model: str) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        if isinstance(message, Reply):
            if not writing.is_empty(message):
                turns.append({"role": "assistant", "content": _reply_blocks(message, model)})
            continue
        if not turns or turns[-1]["role"] != "user":
            turns.append({"role": "user", "content": []})
        turns[-1]["content"] += [_result(message)] if isinstance(message, ToolResult) else _blocks(message)
    # A marker looks back only twenty blocks, so the end of the previous request gets one too.
    for turn in turns[-3:]:
        if turn["role"] == "user":
            turn["content"][-1]["cache_control"] = _CACHED
    return turns


def _blocks(message: UserMessage | ToolResult) -> list[Json]:
    return [*map(_image, message.images), {"type": "text", "text": writing.filled(message.text)}]


def _image(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": writing.fit_id(result.call_id, _ID)}
    if result.is_error and result.images:  # a result that is flagged may hold only text
        return block | {"content": _blocks(replace(result, text=writing.result_text(result)))}
    block["content"] = _blocks(result) if result.images else writing.filled(result.text)
    return block | {"is_error": True} if result.is_error else block


def _reply_blocks(reply: Reply, model: str) -> list[Json]:
    calls = map(_tool_use, reply.calls)
    blocks = []
    for block in writing.own_form(reply, model) or [{"type": "text"}]:
        if block["type"] in _THINKING:
            blocks.append(block)
        elif block["type"] == "text":
            if (text := block.get("text", reply.text)).strip():
                blocks.append({"type": "text", "text": text})
        elif call := next(calls, None):
            blocks.append(call)
    blocks.extend(calls)
    while blocks and blocks[-1]["type"] in _THINKING:  # a turn may not end in thinking
        blocks.pop()
    return blocks


def _tool_use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": writing.fit_id(call.id, _ID),
        "name": writing.fit_name(call),
        "input": writing.arguments_object(call),
    }


class ReplyReader(Reader):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: dict[int, dict[str, Any]] = {}  # each text field as a list of fragments
        self._inputs: dict[int, tuple[DraftCall, object]] = {}
        self._counts: dict[str, int] = {}
        self._ending: Json = {}

    def _take(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_delta" if event["index"] in self._inputs:
                self._add_arguments(self._inputs[event["index"]][0], event["delta"].get("partial_json"))
            case "content_block_delta":
                self._extend(self._blocks[event["index"]], event["delta"])
            case "message_delta":
                self._ending |= {key: value for key, value in event["delta"].items() if value}
                self._count(event.get("usage"))
            case "message_stop":
                self._end()

    def _start_block(self, index: int, block: Json) -> None:
        self._blocks[index] = {"type": self._grow(block["type"])}
        if block["type"] == "tool_use":
            self._inputs[index] = self._open_call(block.get("id"), block.get("name")), block.get("input")
            return
        if block["type"] == "text" and self._text:
            self._add_text("\n\n")
        self._extend(self._blocks[index], block)

    def _extend(self, block: Json, fields: Json) -> None:
        adders = {"text": self._add_text, "thinking": self._add_reasoning}
        for key in ("text", "thinking", "signature", "data"):
            if fragment := fields.get(key):
                adders.get(key, self._grow)(fragment)
                block.setdefault(key, []).append(fragment)

    def _count(self, counts: Json | None) -> None:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        # Later counts are running totals, not additions.
        self._counts |= {name: count(counts, name) for name in names if count(counts, name)}
        fresh, output, read, written = (self._counts.get(name, 0) for name in names)
        usage = Usage(fresh, output, read, written)
        self.usage = usage if usage.prompt_tokens else None

    def _end(self) -> None:
        for call, whole_input in self._inputs.values():
            if whole_input and not call.fragments:
                self._add_arguments(call, whole_input)
        stop = stop_reason(self._ending.get("stop_reason"), _STOPS)
        if stop == "refusal" and not self._text:
            self._add_text(self._ending.get("stop_details", {}).get("explanation"))
        self.stop, self.exhausted = stop, True

    def _wire_data(self) -> list[Json] | None:
        several_texts = sum("text" in block for block in self._blocks.values()) > 1
        layout = []
        for block in self._blocks.values():
            whole = {key: value if key == "type" else join(value) for key, value in block.items()}
            if block["type"] == "thinking" and "signature" in block:
                layout.append({"thinking": "", **whole})
            elif block["type"] in ("redacted_thinking", "tool_use"):
                layout.append(whole)
            elif block["type"] == "text" and "text" in block:
                layout.append(whole if several_texts else {"type": "text"})
        return layout if any(block["type"] in _THINKING for block in layout) else None
