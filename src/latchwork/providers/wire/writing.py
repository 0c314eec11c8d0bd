"""What the three writers of request bodies share: making any history acceptable."""

import hashlib
import json
import re
from typing import Any

from latchwork.messages import Image, Reply, ToolCall, ToolResult
from latchwork.providers.limits import is_plain

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def encode(body: object) -> bytes:
    """Compact JSON. A lone surrogate, which no server takes, becomes a question mark."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def is_empty(reply: Reply) -> bool:
    """Such a reply is left out of requests, since servers refuse an empty turn."""
    return not (reply.calls or reply.text.strip())


def own_form(reply: Reply, model: str) -> Any:
    return reply.wire_form.data if reply.wire_form and reply.wire_form.model == model else None


def filled(text: str) -> str:
    return text if text and not text.isspace() else "(empty)"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def result_text(result: ToolResult) -> str:
    """For wires with no error flag, where the text must say so."""
    says_so = result.text[:8].lower().startswith(("error", "agent_e_"))
    return f"Error: {result.text}" if result.is_error and not says_so else filled(result.text)


def fit_id(call_id: str, allowed: re.Pattern[str]) -> str:
    """An id that this wire would refuse becomes nine letters and digits, which every wire takes."""
    if allowed.fullmatch(call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def fit_name(call: ToolCall) -> str:
    return _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"


def arguments_object(call: ToolCall) -> dict[str, Any]:
    """Broken arguments are replayed as none; the call's result tells the model what was wrong."""
    return _parse_object(call.arguments) or {}


def arguments_text(call: ToolCall) -> str:
    arguments = _parse_object(call.arguments)
    if arguments is not None and not _SURROGATE_ESCAPE.search(call.arguments):
        return call.arguments
    return encode(arguments or {}).decode()


def _parse_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and is_plain(value) else None
