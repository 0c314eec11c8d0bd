"""Estimate the tokens of a request without a tokeniser."""

import json
from collections.abc import Iterable

from latchwork.core.images import image_tokens
from latchwork.core.messages import Message, Reply, Request, ToolResult

# Prose has about four bytes a token and code three. Numbers, hashes and CJK come nearer to two.
LIKELY_BYTES_PER_TOKEN = 3.5
FEWEST_BYTES_PER_TOKEN = 2.0
_FRAMING_BYTES = 40  # Each message and each call also has a role, an id and the like.


def input_tokens(request: Request, bytes_per_token: float = LIKELY_BYTES_PER_TOKEN) -> int:
    """Estimate a request's input as the server's last count plus what has been added since."""
    for index in reversed(range(len(request.messages))):
        message = request.messages[index]
        if isinstance(message, Reply) and message.usage and not message.usage.estimated:
            counted = message.usage.total_tokens + _FRAMING_BYTES
            return counted + tokens_in(request.messages[index + 1 :], bytes_per_token)
    return prefix_tokens(request, bytes_per_token) + tokens_in(request.messages, bytes_per_token)


def prefix_tokens(request: Request, bytes_per_token: float = LIKELY_BYTES_PER_TOKEN) -> int:
    """Estimate the tokens of a request's system prompt and tools."""
    size = _text_bytes(request.system) + sum(len(json.dumps(tool.as_function())) for tool in request.tools)
    return int(size / bytes_per_token)


def tokens_in(messages: Iterable[Message], bytes_per_token: float = LIKELY_BYTES_PER_TOKEN) -> int:
    """Estimate the tokens of these messages from their size alone."""
    return int(sum(map(_message_bytes, messages)) / bytes_per_token)


def _message_bytes(message: Message) -> int:
    size = _text_bytes(message.text) + _FRAMING_BYTES
    if isinstance(message, Reply):
        size += _text_bytes(message.reasoning)
        return size + sum(
            _text_bytes(call.arguments) + len(call.name) + _FRAMING_BYTES for call in message.calls
        )
    if isinstance(message, ToolResult):
        size += _FRAMING_BYTES
    # An image counts as a text that costs as much.
    return size + sum(int(image_tokens(image) * LIKELY_BYTES_PER_TOKEN) for image in message.images)


def _text_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
