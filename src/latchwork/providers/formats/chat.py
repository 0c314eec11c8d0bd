"""The Chat Completions API, in the dialects of the servers that offer it.

A reply's provider payload has the name of the field in which reasoning came, OpenRouter's reasoning
details, and each call's extra content, which is where Gemini puts its signature.
"""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from latchwork.core.messages import BilledUsage, Message, Reply, Request, StopReason, ToolResult, UserMessage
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
    usage_from_totals,
)
from latchwork.providers.models import Need
from latchwork.providers.resolve import ModelConfig

PATH = "/chat/completions"

_ID = re.compile(r"[!-~]{1,40}")
_STRICT_ID = re.compile(r"[A-Za-z0-9]{9}")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_HIGHEST_COST = 10_000  # No request costs this many dollars.
# These patterns find each need in the message of a server that misses it.
_MISSED: dict[Need, str] = {
    "reasoning_content": r"reasoning_content.{0,60}(missing|must be passed)|missing.{0,20}reasoning_content",
    "call_signatures": r"missing.{0,20}thought.signature",
}
_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn"), "end"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "continuation"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "prohibited_content"), "refusal"),
}


def write_body(request: Request, config: ModelConfig, limit: int | None) -> Json:
    """Return the request's body. `limit` is the most output tokens to ask for."""
    body: Json = {"model": config.model, "stream": True}
    if config.preset.asks_for_usage:
        body["stream_options"] = {"include_usage": True}
    if limit is not None:
        body[config.preset.output_limit_field] = limit
    if config.effort_level:
        body["reasoning_effort"] = config.effort_level
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool.as_function()} for tool in request.tools]
    if request.temperature is not None and config.takes_temperature:
        body["temperature"] = request.temperature
    body["messages"] = _turns(request, config)
    if "cache_markers" in config.dialect:
        _mark_for_cache(body["messages"], writing.cache_marker(request))
    return body


def needs_shown_by(messages: Iterable[Message], model: str) -> set[Need]:
    """Return what the server will want back in every reply, to judge by what it sent in these."""
    needs: set[Need] = set()
    for message in messages:
        payload = writing.payload_for(message, model) if isinstance(message, Reply) else None
        if not isinstance(payload, dict):
            continue
        if payload.get("reasoning_field") == "reasoning_content":
            needs.add("reasoning_content")
        if "extra_content" in payload and "thought_signature" in str(payload["extra_content"]):
            needs.add("call_signatures")
    return needs


def needs_named_in(refusal: str) -> set[Need]:
    """Return what a server's refusal says is missing from the history."""
    return {need for need, pattern in _MISSED.items() if re.search(pattern, refusal, re.IGNORECASE)}


def _mark_for_cache(turns: list[Json], marker: Json) -> None:
    """Mark the system prompt, the end of this request and the end of the previous one."""
    ends = [index - 1 for index, turn in enumerate(turns) if index and turn["role"] == "assistant"]
    for index in {0, *ends[-1:], len(turns) - 1}:
        turn = turns[index]
        if turn["role"] != "assistant":
            turn["content"] = _parts(turn["content"])
            turn["content"][-1]["cache_control"] = marker


def _turns(request: Request, config: ModelConfig) -> list[Json]:
    """Return the system prompt and the conversation as chat messages."""
    strict = "strict_history" in config.dialect
    id_pattern = _STRICT_ID if strict else _ID
    turns: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for message in _images_after_results(request.messages):
        previous_role = turns[-1]["role"] if turns else None
        if isinstance(message, ToolResult):
            call_id = writing.valid_call_id(message.call_id, id_pattern)
            turns.append({"role": "tool", "tool_call_id": call_id, "content": writing.result_text(message)})
        elif isinstance(message, Reply):
            if not writing.is_empty(message):
                turns.append(_assistant_turn(message, config, id_pattern))
        elif previous_role == "user":
            # Many chat templates require the roles to alternate.
            turns[-1]["content"] = _merge_user_content(turns[-1]["content"], message)
        else:
            if strict and previous_role == "tool":
                turns.append({"role": "assistant", "content": "Noted."})
            turns.append({"role": "user", "content": _user_content(message)})
    return turns


def _images_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield the messages, with each result's images in a user message after the reply's last result.

    A tool message can contain only text, and nothing may come between the results of one reply.
    """
    image_messages: list[Message] = []
    for message in messages:
        if not isinstance(message, ToolResult):
            yield from image_messages
            image_messages = []
        elif message.images:
            image_messages.append(UserMessage(f"What {message.name} returned, as an image:", message.images))
        yield message
    yield from image_messages


def _user_content(message: UserMessage) -> str | list[Json]:
    text = writing.non_empty(message.text)
    if not message.images:
        return text
    parts = _parts(text)
    for image in message.images:
        parts.append({"type": "image_url", "image_url": {"url": writing.data_url(image)}})
    return parts


def _merge_user_content(content: str | list[Json], message: UserMessage) -> str | list[Json]:
    if isinstance(content, str) and not message.images:
        return f"{content}\n\n{message.text}"
    return _parts(content) + _parts(_user_content(message))


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _assistant_turn(reply: Reply, config: ModelConfig, id_pattern: re.Pattern[str]) -> Json:
    takes_reasoning = config.preset.takes_reasoning_back
    payload = writing.payload_for(reply, config.name) or {}
    turn: Json = {"role": "assistant", "content": reply.text}
    if "reasoning_details" in payload:
        turn["reasoning_details"] = payload["reasoning_details"]
    elif "reasoning_field" in payload and takes_reasoning:
        turn[payload["reasoning_field"]] = reply.reasoning
    if takes_reasoning and "reasoning_content" in config.dialect:
        turn.setdefault("reasoning_content", "")
    if reply.calls:
        turn["tool_calls"] = [
            {
                "id": writing.valid_call_id(call.id, id_pattern),
                "type": "function",
                "function": {
                    "name": writing.valid_tool_name(call),
                    "arguments": writing.arguments_text(call),
                },
            }
            for call in reply.calls
        ]
        extras = payload.get("extra_content") or []
        if not extras and "call_signatures" in config.dialect and "reasoning_details" not in payload:
            extras = [_UNSIGNED]
        for call, extra in zip(turn["tool_calls"], extras, strict=False):
            if extra:
                call["extra_content"] = extra
    return turn


class ChatReader(ReplyReader):
    """Reads a Chat Completions stream."""

    def __init__(self, model: str, expected: Expected = NOTHING_EXPECTED) -> None:
        super().__init__(model, expected)
        self.is_thinking = expected.thinking  # This API does not announce thinking.
        self._calls_by_index: dict[object, PartialCall] = {}
        self._reasoning_field: str | None = None
        self._details: list[tuple[Json, list[str]]] = []
        self._refused = False
        self._last_stop: StopReason | None = None
        self._usage_came_last = False

    def feed(self, data: str) -> None:
        super().feed(data)
        if self.exhausted:
            self.stop = self._last_stop or self._implied_stop()

    def _implied_stop(self) -> StopReason | None:
        """Return how a stream without a finish reason ended, or None if it may have been cut.

        A proxy may add [DONE] to a broken stream, but only the model's server can count the reply.
        A cut at a limit of the server's own, below ours, cannot be seen in such a stream.
        """
        if not (self._usage_came_last and self.usage and self.usage.output_tokens):
            return None
        limit = self._expected.output_limit
        if limit and self.usage.output_tokens >= limit:
            return "length"
        has_open_call = any(call.fragments and not call.is_complete() for call in self._calls)
        if has_open_call or not (self._text or self._calls):
            return None
        return "refusal" if self._refused else "end"

    def _handle_event(self, event: Json) -> None:
        choice = (event.get("choices") or [{}])[0]
        groq_fields = event.get("x_groq") or {}
        counts = event.get("usage") or choice.get("usage") or groq_fields.get("usage")
        self._read_usage(counts)
        size_before = self.size
        self._handle_delta(choice.get("delta") or {})
        if self.size != size_before:
            # If content follows a finish reason, it takes another one, or [DONE], to end the reply.
            self.stop = None
            self.is_thinking = not (self._text or self._calls)
            self._usage_came_last = False  # A count that comes with content may be a running one.
        elif counts:
            self._usage_came_last = True
        reason = choice.get("finish_reason")
        if reason:
            stop = stop_reason(str(reason).partition(":")[0], _STOPS)
            self.stop = "refusal" if self._refused else stop
            self._last_stop = self.stop
            self._expects_call = str(reason).lower() in ("tool_calls", "function_call")

    def _handle_error(self, event: Json) -> None:
        self._read_usage(event.get("usage"))  # OpenRouter counts a failed reply here.

    def _handle_delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self._reasoning_field = name
                self._add_reasoning(delta[name])
                break
        for detail in delta.get("reasoning_details") or []:
            self._handle_reasoning_detail(detail)
        self._handle_content(delta.get("content"))
        if delta.get("refusal"):
            self._refused = True
            self._add_text(delta["refusal"])
        for piece in delta.get("tool_calls") or []:
            self._handle_call(piece)
        # This is the protocol's older form of one call. Some servers send it blank, or beside the new form.
        function = delta.get("function_call") or {}
        if (function.get("name") or function.get("arguments")) and not delta.get("tool_calls"):
            self._handle_call({"function": function})

    def _handle_content(self, content: object) -> None:
        if not isinstance(content, list):
            self._add_text(content)
            return
        for part in content:
            self._add_text(part.get("text"))
            for thought in part.get("thinking") or []:
                self._add_reasoning(thought.get("text"))

    def _handle_reasoning_detail(self, detail: Json) -> None:
        """Collect a piece of OpenRouter's reasoning details.

        Text details stream in pieces, but must be sent back joined, with the last piece's signature.
        """
        key = _detail_text_key(detail)
        fields = {name: value for name, value in detail.items() if name != key and value is not None}
        last = self._details[-1][0] if self._details else {}
        continues = all(last.get(name) == fields.get(name) for name in ("type", "index"))
        if not (key and continues and not last.get("signature")):
            self._count_text(json.dumps(fields))
            self._details.append(({}, []))
        merged_fields, fragments = self._details[-1]
        merged_fields.update(fields)
        fragments.append(self._count_text(detail.get(key or "")))

    def _handle_call(self, piece: Json) -> None:
        """Add a streamed piece to the call that it continues, or start a new call with it."""
        function = piece.get("function") or {}
        index = piece.get("index")
        call_id = str(piece.get("id") or "")
        name = function.get("name")
        call = self._calls_by_index.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]
        if call_id and call and call.id != call_id:
            # The pieces of several calls may be interleaved under one index.
            matches = (other for other in self._calls if other.id == call_id and other.index == index)
            call = next(matches, call)
        if call is None or _starts_new_call(call, call_id, name, function.get("arguments")):
            call = self._open_call(call_id, name)
            call.index = index
        self._calls_by_index[index] = call
        call.id = call.id or self._count_text(call_id)
        call.name = call.name or self._count_text(name)
        self._add_arguments(call, function.get("arguments"))
        extra = piece.get("extra_content")
        if extra:
            self._count_text(json.dumps(extra))
            call.extra = extra

    def _read_usage(self, counts: object) -> None:
        prompt = token_count(counts, "prompt_tokens")
        # xAI and Gemini leave reasoning out of the completion's count, but not out of the total.
        output = max(token_count(counts, "completion_tokens"), token_count(counts, "total_tokens") - prompt)
        read = (
            token_count(counts, "prompt_tokens_details", "cached_tokens")
            or token_count(counts, "prompt_cache_hit_tokens")
            or token_count(counts, "cached_tokens")
        )
        written = token_count(counts, "prompt_tokens_details", "cache_write_tokens")
        written = written or token_count(counts, "cache_creation_input_tokens")
        usage = usage_from_totals(prompt, output, read, written)
        if usage and isinstance(counts, dict):
            cost = _reported_cost(counts)
            self.usage = usage if cost is None else BilledUsage(**vars(usage), cost=cost)

    def _payload(self) -> Json:
        payload: Json = {}
        if self._reasoning_field:
            payload["reasoning_field"] = self._reasoning_field
        if self._details:
            payload["reasoning_details"] = [_join_detail(*detail) for detail in self._details]
        extras = [call.extra for call in self._calls]
        if any(extras):
            payload["extra_content"] = extras
        return payload


def _reported_cost(counts: Json) -> Decimal | None:
    """Return the cost in USD that the usage names, or None if it is missing or absurd."""
    amounts: list[Any] = [counts.get("cost")]
    if counts.get("is_byok"):
        # With the user's own key for the vendor, OpenRouter's cost is only its fee.
        details = counts.get("cost_details")
        amounts.append(details.get("upstream_inference_cost") if isinstance(details, dict) else None)
    if all(type(amount) in (int, float) and 0 <= amount < _HIGHEST_COST for amount in amounts):
        return sum((Decimal(str(amount)) for amount in amounts), Decimal(0))
    return None


def _join_detail(fields: Json, fragments: list[str]) -> Json:
    key = _detail_text_key(fields)
    if key is None:
        return fields
    return fields | {key: join_fragments(fragments)}


def _detail_text_key(detail: Json) -> str | None:
    return {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))


def _starts_new_call(call: PartialCall, call_id: str, name: object, arguments: object) -> bool:
    """Return whether a piece starts a new call rather than continuing `call`.

    Servers reuse an index, omit ids, or repeat the id and the name in every piece.
    """
    if not (name and call.name):
        return False
    if (call_id and call.id and call_id != call.id) or name != call.name:
        return True
    if call_id and call.fragments == ["{}"]:
        return False  # The server sent a placeholder before the real arguments.
    opens_object = isinstance(arguments, dict) or str(arguments or "{").lstrip().startswith("{")
    # A repeated id with nothing new is the same call's closing piece.
    return opens_object and bool(arguments or not call_id) and call.is_complete()
