"""Chat Completions, in the dialects of the servers that speak it.

A wire form holds the name under which reasoning came, OpenRouter's reasoning details, and each call's
extra content (Gemini's signature).
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from latchwork.messages import Message, Reply, Request, StopReason, ToolResult, UserMessage
from latchwork.providers.choose import Choice
from latchwork.providers.wire import writing
from latchwork.providers.wire.reading import DraftCall, Json, Reader, count, join, split_usage, stop_reason

PATH = "/chat/completions"

_ID = re.compile(r"[!-~]{1,40}")
_STRICT_ID = re.compile(r"[A-Za-z0-9]{9}")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn"), "end"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "continuation"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "prohibited_content"), "refusal"),
}


def write_body(request: Request, choice: Choice, limit: int | None) -> Json:
    body: Json = {"model": choice.model, "stream": True}
    if choice.preset.asks_for_usage:
        body["stream_options"] = {"include_usage": True}
    if limit is not None:
        body[choice.preset.output_limit_field] = limit
    if choice.effort:
        body["reasoning_effort"] = choice.effort
    if choice.provider == "openrouter" and choice.model.startswith("anthropic/"):
        body["cache_control"] = {"type": "ephemeral"}  # these models cache nothing unless asked
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                },
            }
            for tool in request.tools
        ]
    body["messages"] = _turns(request, choice)
    return body


def _turns(request: Request, choice: Choice) -> list[Json]:
    strict = choice.preset.strict_history
    ids = _STRICT_ID if strict else _ID
    turns: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    for message in _images_after_results(request.messages):
        previous = turns[-1]["role"] if turns else None
        if isinstance(message, ToolResult):
            call_id = writing.fit_id(message.call_id, ids)
            turns.append({"role": "tool", "tool_call_id": call_id, "content": writing.result_text(message)})
        elif isinstance(message, Reply):
            if not writing.is_empty(message):
                turns.append(_assistant_turn(message, choice, ids))
        elif previous == "user":  # many chat templates insist that roles alternate
            turns[-1]["content"] = _joined(turns[-1]["content"], message)
        else:
            if strict and previous == "tool":
                turns.append({"role": "assistant", "content": "Noted."})
            turns.append({"role": "user", "content": _user_content(message)})
    return turns


def _images_after_results(messages: Iterable[Message]) -> Iterator[Message]:
    """A tool message holds only text, and nothing may come between the results of one reply."""
    waiting: list[Message] = []
    for message in messages:
        if not isinstance(message, ToolResult):
            yield from waiting
            waiting = []
        elif message.images:
            waiting.append(UserMessage(f"What {message.name} returned, as an image:", message.images))
        yield message
    yield from waiting


def _user_content(message: UserMessage) -> str | list[Json]:
    text = writing.filled(message.text)
    shown = [{"type": "image_url", "image_url": {"url": writing.data_url(each)}} for each in message.images]
    return [*_parts(text), *shown] if shown else text


def _joined(content: str | list[Json], message: UserMessage) -> str | list[Json]:
    if isinstance(content, str) and not message.images:
        return f"{content}\n\n{message.text}"
    return _parts(content) + _parts(_user_content(message))


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _assistant_turn(reply: Reply, choice: Choice, ids: re.Pattern[str]) -> Json:
    preset = choice.preset
    form = writing.own_form(reply, choice.name) or {}
    turn: Json = {"role": "assistant", "content": reply.text}
    if "reasoning_details" in form:
        turn["reasoning_details"] = form["reasoning_details"]
    elif "reasoning_field" in form and preset.reasoning_replay != "never":
        turn[form["reasoning_field"]] = reply.reasoning
    elif preset.reasoning_replay == "required":
        turn["reasoning_content"] = ""
    if reply.calls:
        turn["tool_calls"] = [
            {
                "id": writing.fit_id(call.id, ids),
                "type": "function",
                "function": {"name": writing.fit_name(call), "arguments": writing.arguments_text(call)},
            }
            for call in reply.calls
        ]
        extras = form.get("extra_content") or ([_UNSIGNED] if preset.signs_calls else [])
        for call, extra in zip(turn["tool_calls"], extras, strict=False):
            if extra:
                call["extra_content"] = extra
    return turn


class ReplyReader(Reader):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._by_index: dict[object, DraftCall] = {}
        self._reasoning_field: str | None = None
        self._details: list[tuple[Json, list[str]]] = []
        self._refused = False
        self._finish: StopReason | None = None

    def feed(self, data: str) -> None:
        super().feed(data)
        if self.exhausted:
            self.stop = self._finish

    def reply(self) -> Reply:
        reply = super().reply()
        if not reply.text.lstrip().startswith("<think>"):  # left in by a server without the right parser
            return reply
        thought, _, text = reply.text.lstrip().removeprefix("<think>").partition("</think>")
        return replace(reply, text=text.lstrip(), reasoning=reply.reasoning + thought.strip())

    def _take(self, event: Json) -> None:
        choice = (event.get("choices") or [{}])[0]
        self._count(event.get("usage") or choice.get("usage") or (event.get("x_groq") or {}).get("usage"))
        size = self.size
        self._take_delta(choice.get("delta") or {})
        if self.size != size:
            self.stop = None  # more after a finish reason: it takes another, or [DONE], to end the reply
        if reason := choice.get("finish_reason"):
            stop = stop_reason(str(reason).partition(":")[0], _STOPS)
            self.stop = self._finish = "refusal" if self._refused else stop

    def _take_delta(self, delta: Json) -> None:
        if name := next((name for name in ("reasoning_content", "reasoning") if delta.get(name)), None):
            self._reasoning_field = name
            self._add_reasoning(delta[name])
        for detail in delta.get("reasoning_details") or []:
            self._take_detail(detail)
        self._take_content(delta.get("content"))
        if delta.get("refusal"):
            self._refused = True
            self._add_text(delta["refusal"])
        for piece in delta.get("tool_calls") or []:
            self._take_call(piece)

    def _take_content(self, content: object) -> None:
        if not isinstance(content, list):
            self._add_text(content)
            return
        for part in content:
            self._add_text(part.get("text"))
            for thought in part.get("thinking") or []:
                self._add_reasoning(thought.get("text"))

    def _take_detail(self, detail: Json) -> None:
        """Text details stream in pieces, and must go back whole, with the signature of the last."""
        key = _detail_text_key(detail)
        fields = {name: value for name, value in detail.items() if name != key and value is not None}
        last = self._details[-1][0] if self._details else {}
        continues = all(last.get(name) == fields.get(name) for name in ("type", "index"))
        if not (key and continues and not last.get("signature")):
            self._grow(json.dumps(fields))
            self._details.append(({}, []))
        self._details[-1][0].update(fields)
        self._details[-1][1].append(self._grow(detail.get(key or "")))

    def _take_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), str(piece.get("id") or ""), function.get("name")
        call = self._by_index.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]
        if call_id and call and call.id != call_id:
            same_slot = (each for each in self._calls if each.id == call_id and each.index == index)
            call = next(same_slot, call)
        if call is None or _starts_another(call, call_id, name, function.get("arguments")):
            call = self._open_call(call_id, name)
            call.index = index
        self._by_index[index] = call
        call.id = call.id or self._grow(call_id)
        call.name = call.name or self._grow(name)
        self._add_arguments(call, function.get("arguments"))
        if extra := piece.get("extra_content"):
            self._grow(json.dumps(extra))
            call.extra = extra

    def _count(self, counts: object) -> None:
        prompt = count(counts, "prompt_tokens")
        # xAI and Gemini leave reasoning out of the completion's count, but not out of the total.
        output = max(count(counts, "completion_tokens"), count(counts, "total_tokens") - prompt)
        read = (
            count(counts, "prompt_tokens_details", "cached_tokens")
            or count(counts, "prompt_cache_hit_tokens")
            or count(counts, "cached_tokens")
        )
        written = count(counts, "prompt_tokens_details", "cache_write_tokens")
        self.usage = split_usage(prompt, output, read, written) or self.usage

    def _wire_data(self) -> Json:
        extras = [call.extra for call in self._calls]
        details = [
            fields | {key: join(pieces)} if (key := _detail_text_key(fields)) else fields
            for fields, pieces in self._details
        ]
        data = {
            "reasoning_field": self._reasoning_field,
            "reasoning_details": details,
            "extra_content": any(extras) and extras,
        }
        return {key: value for key, value in data.items() if value}


def _detail_text_key(detail: Json) -> str | None:
    return {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))


def _starts_another(call: DraftCall, call_id: str, name: object, arguments: object) -> bool:
    """Servers reuse an index, omit ids, or repeat the id and the name in every piece."""
    if not (name and call.name):
        return False
    if (call_id and call.id and call_id != call.id) or name != call.name:
        return True
    opens = isinstance(arguments, dict) or str(arguments or "{").lstrip().startswith("{")
    # A repeated id with nothing new is the same call's closing piece.
    return opens and bool(arguments or not call_id) and call.is_whole()
