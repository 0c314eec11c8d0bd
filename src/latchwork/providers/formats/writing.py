"""Helpers for writing request bodies, which make any conversation acceptable to a server."""

import hashlib
import json
import re
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from latchwork.core.errors import ExitReason, NextStep, resume_step
from latchwork.core.messages import Image, Message, Reply, Request, ToolCall, ToolResult, UserMessage
from latchwork.providers.base import ProviderError, is_storable
from latchwork.utils.text import parse_json

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NO_IMAGE_NOTE = "[You cannot be shown this image. Go on without it.]"


def encode(body: object) -> bytes:
    """Encode a body as compact JSON. A lone surrogate, which no server accepts, becomes a question mark."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def is_empty(reply: Reply) -> bool:
    """Return whether a reply has no content. It must then be left out, as servers refuse an empty turn."""
    return not (reply.calls or reply.text.strip())


def payload_for(reply: Reply, model: str) -> Any:
    """Return the reply's provider payload if `model` wrote it, and otherwise None."""
    if reply.wire_form and reply.wire_form.model == model:
        return reply.wire_form.data
    return None


def cache_marker(request: Request) -> dict[str, str]:
    """Return the `cache_control` value that has Claude cache a prompt up to the block that carries it."""
    return {"type": "ephemeral", "ttl": "1h"} if request.long_cache else {"type": "ephemeral"}


def non_empty(text: str) -> str:
    """Return the text, or a placeholder if it is blank, because servers refuse blank content."""
    return text if text and not text.isspace() else "(empty)"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def result_text(result: ToolResult) -> str:
    """Return a result's text for an API that has no error flag, so that the text itself marks an error."""
    has_error_prefix = result.text[:8].lower().startswith(("error", "agent_e_"))
    if result.is_error and not has_error_prefix:
        return f"Error: {result.text}"
    return non_empty(result.text)


def valid_call_id(call_id: str, allowed: re.Pattern[str]) -> str:
    """Return the id if it matches `allowed`, or else nine letters and digits, which every API accepts."""
    if allowed.fullmatch(call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def valid_tool_name(call: ToolCall) -> str:
    """Return the call's tool name with only the characters that every API accepts."""
    return _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"


def arguments_object(call: ToolCall) -> dict[str, Any]:
    """Return a call's arguments. Invalid ones become empty, and the call's result says what was wrong."""
    return _parse_object(call.arguments) or {}


def arguments_text(call: ToolCall) -> str:
    """Return a call's arguments as JSON, exactly as the model wrote them if they are valid."""
    arguments = _parse_object(call.arguments)
    if arguments is not None and not _SURROGATE_ESCAPE.search(call.arguments):
        return call.arguments
    return encode(arguments or {}).decode()


def _parse_object(text: str) -> dict[str, Any] | None:
    try:
        value = parse_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) and is_storable(value) else None


def has_attached_images(request: Request) -> bool:
    return any(isinstance(message, UserMessage) and message.images for message in request.messages)


def results_with_images(request: Request) -> set[ToolResult]:
    return {message for message in request.messages if isinstance(message, ToolResult) and message.images}


def without_images(request: Request, results: Container[ToolResult]) -> Request:
    """Return the request with a note in place of the images of these tool results."""
    messages: list[Message] = []
    for message in request.messages:
        if isinstance(message, ToolResult) and message.images and message in results:
            message = replace(message, text=f"{message.text}\n{_NO_IMAGE_NOTE}".lstrip(), images=())
        messages.append(message)
    return replace(request, messages=tuple(messages))


def attachment_refused(
    model: str, reason: str, meta: Mapping[str, object], lost: bool = False
) -> ProviderError:
    """Return the error for a model that does not accept an image that the user attached."""
    steps: list[NextStep] = [
        resume_step("--model", "PROVIDER/NAME", lead="use a model that takes images"),
        "or start again without the image",
    ]
    cause = f"{model} does not take the attached image: {reason}"
    return ProviderError(ExitReason.REQUEST_REJECTED, cause, steps, meta, lost=lost)
