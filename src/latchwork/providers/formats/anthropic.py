"""Anthropic's Messages API.

A reply's provider payload lists its blocks in order. Thinking blocks are kept in full. Calls, and the text
if it came in one block, are only placeholders, which are filled in from the `Reply`.
"""

import re
from dataclasses import replace
from typing import Any

from latchwork.core.messages import (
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
from latchwork.providers.formats import writing
from latchwork.providers.formats.reading import (
    NOTHING_EXPECTED,
    Expected,
    Json,
    PartialCall,
    ReplyReader,
    join_fragments,
    stop_reason,
    token_count,
)
from latchwork.providers.resolve import ModelConfig

PATH = "/messages"
API_VERSION = "2026-10-21"

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_THINKING = ("thinking", "redacted_thinking")
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_STOPS: dict[str, StopReason] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}


def write_body(request: Request, config: ModelConfig, limit: int | None) -> Json:
    """Return the request's body. `limit` is the most output tokens to ask for."""
    body: Json = {"model": config.model, "max_tokens": limit, "stream": True}
    marker = writing.cache_marker(request)
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system, "cache_control": marker}]
    if request.tools:
        # Buffered arguments make a long write look like a dead stream. Gateways may not know the field.
        eager = {"eager_input_streaming": True} if config.base_url == config.preset.base_url else {}
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters, **eager}
            for tool in request.tools
        ]
    body |= _thinking_fields(config, limit or 0)
    body["messages"] = _turns(request.messages, config.name, marker)
    return body


def _thinking_fields(config: ModelConfig, limit: int) -> Json:
    """Return the fields that switch thinking on or off and set its depth."""
    kind, level = config.facts.thinking, config.effort_level
    if kind == "budget":
        # The budget counts towards the output limit, and the answer needs room too.
        budget = min(_THINKING_BUDGETS.get(level or "", 0), limit // 2)
        is_enough = budget >= _THINKING_BUDGETS["minimal"]
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if is_enough else {}
    fields: Json = {}
    if kind and config.facts.vendor == "anthropic":
        if config.thinks:
            # Thinking, and with it the remarks between calls, is blank unless a summary is asked for.
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        elif kind == "unasked":
            fields["thinking"] = {"type": "disabled"}
    if level:
        fields["output_config"] = {"effort": "low" if level in ("none", "minimal") else level}
    return fields


def _turns(messages: tuple[Message, ...], model: str, marker: Json) -> list[Json]:
    """Return the conversation as turns, with consecutive user messages and results in one user turn."""
    turns: list[Json] = []
    for message in messages:
        if isinstance(message, Reply):
            if not writing.is_empty(message):
                turns.append({"role": "assistant", "content": _reply_blocks(message, model)})
            continue
        if not turns or turns[-1]["role"] != "user":
            turns.append({"role": "user", "content": []})
        if isinstance(message, ToolResult):
            turns[-1]["content"].append(_result(message))
        else:
            turns[-1]["content"].extend(_blocks(message))
    # A cache marker looks back only twenty blocks, so the end of the previous request gets one too.
    for turn in turns[-3:]:
        if turn["role"] == "user":
            turn["content"][-1]["cache_control"] = marker
    return turns


def _blocks(message: UserMessage | ToolResult) -> list[Json]:
    return [*map(_image, message.images), {"type": "text", "text": writing.non_empty(message.text)}]


def _image(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": writing.valid_call_id(result.call_id, _ID)}
    if not result.images:
        block["content"] = writing.non_empty(result.text)
        if result.is_error:
            block["is_error"] = True
    elif result.is_error:
        # A result with the error flag may contain only text, so the text marks the error instead.
        block["content"] = _blocks(replace(result, text=writing.result_text(result)))
    else:
        block["content"] = _blocks(result)
    return block


def _reply_blocks(reply: Reply, model: str) -> list[Json]:
    """Return a reply's blocks, by filling in its text and calls at their places in the payload."""
    calls = map(_tool_use, reply.calls)
    blocks = []
    for block in writing.payload_for(reply, model) or [{"type": "text"}]:
        if block["type"] in _THINKING:
            blocks.append(block)
        elif block["type"] == "text":
            text = block.get("text", reply.text)
            if text.strip():
                blocks.append({"type": "text", "text": text})
        else:
            call = next(calls, None)
            if call:
                blocks.append(call)
    blocks.extend(calls)
    # The API refuses a turn that ends in thinking.
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    return blocks


def _tool_use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": writing.valid_call_id(call.id, _ID),
        "name": writing.valid_tool_name(call),
        "input": writing.arguments_object(call),
    }


class MessagesReader(ReplyReader):
    """Reads a Messages stream."""

    def __init__(self, model: str, expected: Expected = NOTHING_EXPECTED) -> None:
        super().__init__(model, expected)
        self._blocks: dict[int, dict[str, Any]] = {}  # Each text field is a list of fragments.
        self._tool_uses: dict[int, tuple[PartialCall, object]] = {}
        self._counts: dict[str, int] = {}
        self._stop_fields: Json = {}

    def _handle_event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "content_block_delta" if event["index"] in self._tool_uses:
                call, _ = self._tool_uses[event["index"]]
                self._add_arguments(call, event["delta"].get("partial_json"))
            case "content_block_delta":
                self._extend_block(self._blocks[event["index"]], event["delta"])
            case "content_block_stop":
                self.is_thinking = False
            case "message_delta":
                self._stop_fields |= {key: value for key, value in event["delta"].items() if value}
                self._read_usage(event.get("usage"))
            case "message_stop":
                self._end()

    def _start_block(self, index: int, block: Json) -> None:
        self._blocks[index] = {"type": self._count_text(block["type"])}
        self.is_thinking = block["type"] in _THINKING
        if block["type"] == "tool_use":
            call = self._open_call(block.get("id"), block.get("name"))
            self._tool_uses[index] = (call, block.get("input"))
            return
        if block["type"] == "text" and self._text:
            self._add_text("\n\n")
        self._extend_block(self._blocks[index], block)

    def _extend_block(self, block: Json, fields: Json) -> None:
        for key in ("text", "thinking", "signature", "data"):
            fragment = fields.get(key)
            if not fragment:
                continue
            if key == "text":
                self._add_text(fragment)
            elif key == "thinking":
                self._add_reasoning(fragment)
            else:
                self._count_text(fragment)
            block.setdefault(key, []).append(fragment)

    def _read_usage(self, counts: Json | None) -> None:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        # Later counts are running totals, not additions.
        self._counts |= {name: token_count(counts, name) for name in names if token_count(counts, name)}
        if counts and token_count(counts, "input_tokens"):
            # A zero means "not counted", except where the prompt has been counted again.
            self._counts |= {name: 0 for name in names[2:] if counts.get(name) == 0}
        fresh, output, read, written = (self._counts.get(name, 0) for name in names)
        usage = Usage(fresh, output, read, written)
        self.usage = usage if usage.prompt_tokens else None

    def _end(self) -> None:
        for call, initial_input in self._tool_uses.values():
            if initial_input and not call.fragments:
                self._add_arguments(call, initial_input)
        stop = stop_reason(self._stop_fields.get("stop_reason"), _STOPS)
        if stop == "refusal" and not self._text:
            self._add_text(self._stop_fields.get("stop_details", {}).get("explanation"))
        self.stop = stop
        self.exhausted = True
        self._expects_call = self._stop_fields.get("stop_reason") == "tool_use"

    def _payload(self) -> list[Json] | None:
        has_several_texts = sum("text" in block for block in self._blocks.values()) > 1
        layout = []
        for block in self._blocks.values():
            joined = {key: value if key == "type" else join_fragments(value) for key, value in block.items()}
            if block["type"] == "thinking" and "signature" in block:
                layout.append({"thinking": "", **joined})
            elif block["type"] in ("redacted_thinking", "tool_use"):
                layout.append(joined)
            elif block["type"] == "text" and "text" in block:
                layout.append(joined if has_several_texts else {"type": "text"})
        has_thinking = any(block["type"] in _THINKING for block in layout)
        return layout if has_thinking else None
