"""OpenAI's Responses protocol, with nothing stored on the server.

A wire form lists the output items as they came, less what the neutral reply holds: each call's id,
name and arguments, and the text if it came in one part.
"""

import json
import re
from collections.abc import Iterator

from latchwork.messages import Image, Reply, Request, StopReason, ToolCall, ToolResult
from latchwork.providers.choose import Choice
from latchwork.providers.wire import writing
from latchwork.providers.wire.reading import Json, Reader, StreamFailure, count, split_usage, stop_reason

PATH = "/responses"
MIN_OUTPUT_TOKENS = 16

_ID = re.compile(r"[!-~]{1,64}")
_CALL_FIELDS = ("call_id", "name", "arguments")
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


def write_body(request: Request, choice: Choice, limit: int | None) -> Json:
    body: Json = {"model": choice.model, "stream": True, "store": False}
    body["include"] = ["reasoning.encrypted_content"]
    if request.system:
        body["instructions"] = request.system
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,
            }
            for tool in request.tools
        ]
    if limit is not None:
        body["max_output_tokens"] = max(limit, MIN_OUTPUT_TOKENS)
    if choice.effort:
        body["reasoning"] = {"effort": choice.effort, "summary": "auto"}
    if request.cache_key:
        body["prompt_cache_key"] = request.cache_key[:64]
    body["input"] = list(_items(request, choice.name))
    return body


def _items(request: Request, model: str) -> Iterator[Json]:
    for position, message in enumerate(request.messages):
        if isinstance(message, ToolResult):
            call_id = writing.fit_id(message.call_id, _ID)
            output = _content(writing.result_text(message), message.images)
            yield {"type": "function_call_output", "call_id": call_id, "output": output}
        elif not isinstance(message, Reply):
            yield {"role": "user", "content": _content(writing.filled(message.text), message.images)}
        elif not writing.is_empty(message):
            plain = _PLAIN_MESSAGE | {"id": f"msg_{position}"}
            yield from _reply_items(message, writing.own_form(message, model) or [plain])


def _content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    shown = [
        {"type": "input_image", "image_url": writing.data_url(each), "detail": "auto"} for each in images
    ]
    return [{"type": "input_text", "text": text}, *shown] if shown else text


def _reply_items(reply: Reply, layout: list[Json]) -> list[Json]:
    calls = map(_function_call, reply.calls)
    items = []
    for item in layout:
        if item["type"] == "function_call":
            if call := next(calls, None):
                items.append(item | call)
        elif item["type"] == "reasoning" or "text" in item["content"][0]:
            items.append(item)
        elif reply.text.strip():
            items.append(item | {"content": [item["content"][0] | {"text": reply.text}]})
    items.extend(calls)
    while items and items[-1]["type"] == "reasoning":  # refused without the item that it led to
        items.pop()
    return items


def _function_call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": writing.fit_id(call.id, _ID),
        "name": writing.fit_name(call),
        "arguments": writing.arguments_text(call),
    }


class ReplyReader(Reader):
    """Deltas are for display, and for a reply that is cut; finished items make the reply."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._items: list[Json] = []
        self._finished_size = 0
        self._refused = False

    def _take(self, event: Json) -> None:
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
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._open_call(event["item"].get("call_id"), event["item"].get("name"))
            case "response.output_item.added" if event["item"]["type"] == "message" and self._text:
                self._add_text("\n\n")
            case "response.function_call_arguments.delta" if self._calls:
                self._add_arguments(self._calls[-1], event["delta"])
            case "response.output_item.done":
                self._keep(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event["type"], event["response"])

    def _keep(self, item: Json) -> None:
        self.size = self._finished_size  # the item repeats its deltas
        self._grow(json.dumps(item, ensure_ascii=False))
        self._finished_size = self.size
        self._items.append(item)

    def _end(self, kind: str, response: Json) -> None:
        counts = response.get("usage")
        self.usage = split_usage(
            count(counts, "input_tokens"),
            count(counts, "output_tokens"),
            count(counts, "input_tokens_details", "cached_tokens"),
            count(counts, "input_tokens_details", "cache_write_tokens"),
        )
        if kind == "response.failed":
            raise StreamFailure({"error": response.get("error") or "the response failed"})
        self._merge(response.get("output") or [])
        self._settle()
        stop: StopReason = "end"
        if kind == "response.incomplete" or response.get("status") == "incomplete":
            stop = stop_reason((response.get("incomplete_details") or {}).get("reason"), _STOPS)
        elif len(self._calls) > len(self._of_type("function_call")):
            raise StreamFailure({"error": "the response ended with a call unfinished"})
        self.stop, self.exhausted = "refusal" if self._refused else stop, True

    def _merge(self, output: list[Json]) -> None:
        """Some servers give the items, or just their encrypted reasoning, only at the end."""
        if not self._items:
            for item in output:
                self._keep(item)
        sealed = {item.get("id"): item.get("encrypted_content") for item in output}
        for item in self._of_type("reasoning"):
            if not item.get("encrypted_content") and sealed.get(item.get("id")):
                item["encrypted_content"] = sealed[item.get("id")]

    def _settle(self) -> None:
        self.size = 0  # counted afresh, from the finished items
        parts = self._parts()
        self._refused |= any(part["type"] == "refusal" for part in parts)
        if text := "\n\n".join(part.get("text") or part.get("refusal") or "" for part in parts):
            if not self._text:
                self.unheard.append((False, text))
            self._text = [text]
        finished = self._of_type("function_call")
        unfinished, self._calls = self._calls[len(finished) :], []
        for item in finished:
            self._add_arguments(self._open_call(item.get("call_id"), item["name"]), item.get("arguments"))
        self._calls += unfinished

    def _of_type(self, kind: str) -> list[Json]:
        return [item for item in self._items if item["type"] == kind]

    def _parts(self) -> list[Json]:
        return [part for item in self._of_type("message") for part in item.get("content") or []]

    def _wire_data(self) -> list[Json] | None:
        # Reasoning that came with no content cannot be replayed, nor can the ids that are tied to it.
        reasoning = self._of_type("reasoning")
        if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
            return None
        if self._text and not self._parts():
            return None
        layout = []
        for item in self._items:
            if item["type"] == "reasoning":
                layout.append(item)
            elif item["type"] == "function_call":
                layout.append(_without(item, *_CALL_FIELDS))
            elif item["type"] == "message" and item.get("content"):
                only_text = len(self._parts()) == 1
                layout.append(
                    item | {"content": [_without(item["content"][0], "text")]} if only_text else item
                )
        return layout


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
