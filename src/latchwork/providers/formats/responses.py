"""OpenAI's Responses API, with nothing stored on the server.

A reply's provider payload lists the output items as they came. It leaves out what `Reply` already has:
each call's id, name and arguments, and the text if it came in one part.
"""

import json
import re
from collections.abc import Iterator

from latchwork.core.messages import Image, Reply, Request, StopReason, ToolCall, ToolResult, ToolSpec
from latchwork.providers.formats import writing
from latchwork.providers.formats.reading import (
    NOTHING_EXPECTED,
    Expected,
    Fragment,
    Json,
    ReplyReader,
    StreamFailure,
    stop_reason,
    token_count,
    usage_from_totals,
)
from latchwork.providers.resolve import ModelConfig

PATH = "/responses"
MIN_OUTPUT_TOKENS = 16

_ID = re.compile(r"[!-~]{1,64}")
_FUNCTION_CALL = "function_call"
_CUSTOM_CALL = "custom_tool_call"
_CALL_TYPES = (_FUNCTION_CALL, _CUSTOM_CALL)
_CALL_FIELDS = ("call_id", "name", "arguments", "input")
_PLAIN_MESSAGE: Json = {
    "type": "message",
    "role": "assistant",
    "status": "completed",
    "content": [{"type": "output_text", "annotations": []}],
}
_STOPS: dict[str, StopReason] = {
    "max_output_tokens": "length",
    "reasoning_deadline_exceeded": "length",
    "content_filter": "refusal",
}


def write_body(request: Request, config: ModelConfig, limit: int | None) -> Json:
    """Return the request's body. `limit` is the most output tokens to ask for."""
    body: Json = {"model": config.model, "stream": True, "store": False}
    body["include"] = ["reasoning.encrypted_content"]
    if request.system:
        body["instructions"] = request.system
    custom = {tool.name for tool in request.tools if tool.grammar and config.facts.takes_custom_tools}
    if request.tools:
        body["tools"] = [_tool(tool, is_custom=tool.name in custom) for tool in request.tools]
    if limit is not None:
        body["max_output_tokens"] = max(limit, MIN_OUTPUT_TOKENS)
    if config.effort_level:
        body["reasoning"] = {"effort": config.effort_level}
    if config.thinks:
        # Without summaries, the stream shows no progress while the model thinks.
        body.setdefault("reasoning", {})["summary"] = "auto"
    if request.cache_key:
        body["prompt_cache_key"] = request.cache_key[:64]
    body["input"] = list(_items(request, config.name, custom))
    return body


def _tool(tool: ToolSpec, *, is_custom: bool) -> Json:
    if not is_custom:
        return {"type": "function", **tool.as_function(), "strict": False}
    grammar = {"type": "grammar", "syntax": "lark", "definition": tool.grammar}
    return {"type": "custom", "name": tool.name, "description": tool.description, "format": grammar}


def _items(request: Request, model: str, custom_tools: set[str]) -> Iterator[Json]:
    """Yield the conversation as input items."""
    call_types: dict[str, str] = {}  # A result must be of the same type as its call.
    for position, message in enumerate(request.messages):
        if isinstance(message, ToolResult):
            call_id = writing.valid_call_id(message.call_id, _ID)
            output = _content(writing.result_text(message), message.images)
            yield {
                "type": f"{call_types.get(call_id, _FUNCTION_CALL)}_output",
                "call_id": call_id,
                "output": output,
            }
        elif not isinstance(message, Reply):
            yield {"role": "user", "content": _content(writing.non_empty(message.text), message.images)}
        elif not writing.is_empty(message):
            default_layout = [_PLAIN_MESSAGE | {"id": f"msg_{position}"}]
            layout = writing.payload_for(message, model) or default_layout
            for item in _reply_items(message, layout, custom_tools):
                if item["type"] in _CALL_TYPES:
                    call_types[item["call_id"]] = item["type"]
                yield item


def _content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    if not images:
        return text
    parts = [{"type": "input_text", "text": text}]
    for image in images:
        parts.append({"type": "input_image", "image_url": writing.data_url(image), "detail": "auto"})
    return parts


def _reply_items(reply: Reply, layout: list[Json], custom_tools: set[str]) -> list[Json]:
    """Return a reply's items, by filling in its text and calls at their places in `layout`."""
    calls = iter(reply.calls)
    items = []
    for item in layout:
        if item["type"] in _CALL_TYPES:
            call = next(calls, None)
            if call:
                items.append(item | _call_item(call, is_custom=item["type"] == _CUSTOM_CALL))
        elif item["type"] == "reasoning" or "text" in item["content"][0]:
            items.append(item)
        elif reply.text.strip():
            items.append(item | {"content": [item["content"][0] | {"text": reply.text}]})
    for call in calls:
        # Another model may have named the argument otherwise, and a custom call would then be empty.
        is_custom = call.name in custom_tools and "input" in writing.arguments_object(call)
        items.append(_call_item(call, is_custom=is_custom))
    # The API refuses a reasoning item without the item that it led to.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items


def _call_item(call: ToolCall, *, is_custom: bool) -> Json:
    item = {"call_id": writing.valid_call_id(call.id, _ID), "name": writing.valid_tool_name(call)}
    if is_custom:
        return {"type": _CUSTOM_CALL, **item, "input": str(writing.arguments_object(call).get("input", ""))}
    return {"type": _FUNCTION_CALL, **item, "arguments": writing.arguments_text(call)}


class ResponsesReader(ReplyReader):
    """Reads a Responses stream.

    The finished items make the reply. Deltas are used only for display, and for a reply that is cut off.
    """

    def __init__(self, model: str, expected: Expected = NOTHING_EXPECTED) -> None:
        super().__init__(model, expected)
        self._items: list[Json] = []
        self._finished_size = 0
        self._refused = False

    def _handle_event(self, event: Json) -> None:
        if event.get("type") in ("response.output_item.added", "response.output_item.done"):
            self.is_thinking = event["type"].endswith("added") and event["item"]["type"] == "reasoning"
        match event.get("type"):
            case "response.output_text.delta":
                self._add_text(event["delta"])
            case "response.refusal.delta":
                self._refused = True
                self._add_text(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._add_reasoning(event["delta"])
            case "response.reasoning_summary_part.added" if self._reasoning:
                self._add_reasoning("\n\n")
            case "response.output_item.added" if event["item"]["type"] in _CALL_TYPES:
                self._open_call(event["item"].get("call_id"), event["item"].get("name"))
            case "response.output_item.added" if event["item"]["type"] == "message" and self._text:
                self._add_text("\n\n")
            case "response.function_call_arguments.delta" if self._calls:
                self._add_arguments(self._calls[-1], event["delta"])
            case "response.custom_tool_call_input.delta":
                self._count_text(event["delta"])
            case "response.output_item.done":
                self._add_item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event["type"], event["response"])

    def _add_item(self, item: Json) -> None:
        self.size = self._finished_size  # The item repeats its deltas, which must not count twice.
        self._count_text(json.dumps(item, ensure_ascii=False))
        self._finished_size = self.size
        self._items.append(item)

    def _end(self, kind: str, response: Json) -> None:
        counts = response.get("usage")
        self.usage = usage_from_totals(
            token_count(counts, "input_tokens"),
            token_count(counts, "output_tokens"),
            token_count(counts, "input_tokens_details", "cached_tokens"),
            token_count(counts, "input_tokens_details", "cache_write_tokens"),
        )
        if kind == "response.failed":
            raise StreamFailure({"error": response.get("error") or "the response failed"})
        self._merge_final_output(response.get("output") or [])
        self._rebuild_from_items()
        stop: StopReason = "end"
        if kind == "response.incomplete" or response.get("status") == "incomplete":
            stop = stop_reason((response.get("incomplete_details") or {}).get("reason"), _STOPS)
        elif len(self._calls) > len(self._items_of_type(*_CALL_TYPES)):
            raise StreamFailure({"error": "the response ended with a call unfinished"})
        self.stop = "refusal" if self._refused else stop
        self.exhausted = True

    def _merge_final_output(self, output: list[Json]) -> None:
        """Add what some servers send only at the end: the items, or just their encrypted reasoning."""
        if not self._items:
            for item in output:
                self._add_item(item)
        encrypted = {item.get("id"): item.get("encrypted_content") for item in output}
        for item in self._items_of_type("reasoning"):
            if not item.get("encrypted_content") and encrypted.get(item.get("id")):
                item["encrypted_content"] = encrypted[item.get("id")]

    def _rebuild_from_items(self) -> None:
        """Replace the text and the calls that came as deltas with those of the finished items."""
        self.size = 0  # The finished items are counted again below.
        parts = self._message_parts()
        self._refused |= any(part["type"] == "refusal" for part in parts)
        text = "\n\n".join(part.get("text") or part.get("refusal") or "" for part in parts)
        if text:
            if not self._text:
                self.pending_fragments.append(Fragment(text))
            self._text = [text]
        finished = self._items_of_type(*_CALL_TYPES)
        unfinished = self._calls[len(finished) :]
        self._calls = []
        for item in finished:
            arguments = {"input": item["input"]} if item["type"] == _CUSTOM_CALL else item.get("arguments")
            self._add_arguments(self._open_call(item.get("call_id"), item["name"]), arguments)
        self._calls += unfinished

    def _items_of_type(self, *kinds: str) -> list[Json]:
        return [item for item in self._items if item["type"] in kinds]

    def _message_parts(self) -> list[Json]:
        return [part for item in self._items_of_type("message") for part in item.get("content") or []]

    def _payload(self) -> list[Json] | None:
        # Reasoning that came with no content cannot be replayed, nor can the ids that are tied to it.
        reasoning = self._items_of_type("reasoning")
        if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
            return None
        if self._text and not self._message_parts():
            return None
        layout = []
        for item in self._items:
            if item["type"] == "reasoning":
                layout.append(item)
            elif item["type"] in _CALL_TYPES:
                layout.append(_without(item, *_CALL_FIELDS))
            elif item["type"] == "message" and item.get("content"):
                if len(self._message_parts()) == 1:
                    layout.append(item | {"content": [_without(item["content"][0], "text")]})
                else:
                    layout.append(item)
        return layout


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
