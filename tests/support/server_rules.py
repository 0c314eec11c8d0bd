"""What the real services refuse, so that the scripted server can refuse it too."""

import hashlib
import itertools
import json
import re

from tests.support.server_models import model_objections
from tests.support.server_requests import blocks

BAD_SIGNATURE = "Invalid `signature` in `thinking` block: it is bound to a different conversation"


def objection(request, unstreamed=False):
    """Why a real service would answer 400, or None."""
    rules = {"anthropic": _anthropic, "responses": _responses, "chat": _chat}[request.wire]
    try:
        return next(
            itertools.chain(_common(request, unstreamed), rules(request), model_objections(request)), None
        )
    except KeyError as error:
        return f"missing field {error}"
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        return f"malformed body: {error}"


class Signer:
    """Signs thinking over the system prompt, the tools and every earlier message."""

    def __init__(self, body):
        self._prefix = hashlib.sha256()
        self._add([*blocks(body.get("system")), *body.get("tools", [])])

    def add(self, message):
        self._add([block for block in blocks(message["content"]) if block["type"] != "thinking"])

    def sign(self, thinking):
        return seal(self._prefix.hexdigest() + thinking)

    def _add(self, items):
        for item in items:
            unmarked = {key: value for key, value in item.items() if key != "cache_control"}
            self._prefix.update(json.dumps(unmarked, sort_keys=True).encode())


def seal(text):
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _common(request, unstreamed):
    json.dumps(request.body, ensure_ascii=False, allow_nan=False).encode()  # lone surrogates, NaN
    may_be_whole = unstreamed and request.wire == "chat"
    if not request.body["model"] or not (may_be_whole or request.body["stream"] is True):
        yield "a model and stream=true are required"
    yield from _pairing(request.parts)
    if request.parts[-1].kind == "system":
        yield "there is no message"


def _pairing(parts):
    seen, waiting, answering = set(), set(), False
    for part in parts:
        if part.kind == "result":
            if part.id not in waiting:
                yield f"orphaned result {part.id}"
            waiting.discard(part.id)
        elif waiting and (answering or part.kind == "user"):
            yield f"orphaned call {min(waiting)}"
        elif part.kind == "call":
            if part.id in seen or not part.id:
                yield f"duplicate or empty call id {part.id!r}"
            seen.add(part.id)
            waiting.add(part.id)
        answering = part.kind == "result"
    if waiting:
        yield f"orphaned call {min(waiting)}"


def _anthropic(request):
    body = request.body
    if body["max_tokens"] < 1 or not request.headers["anthropic-version"]:
        yield "max_tokens must be positive, and anthropic-version given"
    signer = Signer(body)
    for message in body["messages"]:
        if not message["content"]:
            yield "empty message"
        for block in blocks(message["content"]):
            yield from _anthropic_block(block, signer)
        signer.add(message)


def _anthropic_block(block, signer):
    if block["type"] == "text" and not block["text"].strip():
        yield "empty text block"
    if block["type"] == "thinking" and block["signature"] != signer.sign(block["thinking"]):
        yield BAD_SIGNATURE
    if block["type"] == "tool_use":
        if not isinstance(block["input"], dict) or not block["name"]:
            yield "tool_use needs a name and an object as input"
        if not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
            yield f"bad tool_use id {block['id']!r}"


def _responses(request):
    if request.body.get("max_output_tokens", 16) < 16:
        yield "max_output_tokens is below the minimum of 16"
    items = [item for item in request.body["input"] if isinstance(item, dict)]
    if request.custom_tool_names and request.body["model"].startswith("gpt-4"):
        yield "this model does not support custom tools"
    call_types = {item["call_id"]: item["type"] for item in items if item.get("type", "").endswith("_call")}
    for item in items:
        kind = item.get("type", "")
        if kind.endswith("_call_output") and kind != f"{call_types.get(item['call_id'])}_output":
            yield f"the output of {item['call_id']} is not of its call's type"
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        if item.get("type") != "reasoning":
            continue
        if item["encrypted_content"] != seal("".join(part["text"] for part in item["summary"])):
            yield "The encrypted content could not be verified"
        if following.get("role") == "user":
            yield "a reasoning item was provided without its required following item"


def _chat(request):
    for message in request.body["messages"]:
        if message["role"] == "assistant" and not (message.get("content") or message.get("tool_calls")):
            yield "empty assistant turn"
        for call in message.get("tool_calls") or []:
            if not isinstance(json.loads(call["function"]["arguments"]), dict):
                yield "a call's arguments must be a JSON object"
            if len(call["id"]) > 40 or not call["function"]["name"]:
                yield "a call needs a name, and an id of at most 40 characters"
