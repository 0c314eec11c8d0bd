"""How many tokens a request holds, judged without a tokeniser."""

import json
from collections.abc import Iterable

from latchwork.messages import Image, Message, Reply, Request, ToolResult

# Prose runs at about four bytes a token and code at three; numbers, hashes and CJK come nearer two.
LIKELY_BYTES_PER_TOKEN = 3.5
FEWEST_BYTES_PER_TOKEN = 2.0
_FRAMING_BYTES = 40  # roles, ids and the like, for each message or call


def size_of(message: Message) -> int:
    if isinstance(message, Reply):
        calls = sum(_bytes(call.arguments) + len(call.name) + _FRAMING_BYTES for call in message.calls)
        return _bytes(message.text) + _bytes(message.reasoning) + calls + _FRAMING_BYTES
    framing = 2 * _FRAMING_BYTES if isinstance(message, ToolResult) else _FRAMING_BYTES
    return _bytes(message.text) + framing + sum(map(_image_bytes, message.images))


def tokens_in(messages: Iterable[Message], bytes_per_token: float = LIKELY_BYTES_PER_TOKEN) -> int:
    return int(sum(map(size_of, messages)) / bytes_per_token)


def input_tokens(request: Request, bytes_per_token: float = LIKELY_BYTES_PER_TOKEN) -> int:
    """What the server last counted, and an estimate of only what has been added since."""
    for index in range(len(request.messages) - 1, -1, -1):
        message = request.messages[index]
        if isinstance(message, Reply) and message.usage and not message.usage.estimated:
            counted = message.usage.total_tokens + _FRAMING_BYTES
            return counted + tokens_in(request.messages[index + 1 :], bytes_per_token)
    return prefix_tokens(request, bytes_per_token) + tokens_in(request.messages, bytes_per_token)


def prefix_tokens(request: Request, bytes_per_token: float = LIKELY_BYTES_PER_TOKEN) -> int:
    size = _bytes(request.system) + sum(len(json.dumps(vars(tool))) for tool in request.tools)
    return int(size / bytes_per_token)


def _image_bytes(image: Image) -> int:
    """The size of a text that costs as much."""
    from latchwork.images import tokens

    return int(tokens(image) * LIKELY_BYTES_PER_TOKEN)


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
