"""The short forms that messages take when the conversation is compacted."""

import json
from dataclasses import replace

from latchwork.messages import Image, Message, Reply, ToolCall
from latchwork.text import clean
from latchwork.wording import ends_of, shortened

_STUB_SIZE = 160
_LONG_ARGUMENT = 1000
_CHARACTERS_PER_TOKEN = 4


def stub(message: Message, keep: int) -> Message:
    """With about `keep` characters of its text, or just one line. A short message is returned as it is."""
    if isinstance(message, Reply):
        calls = tuple(_stub_call(call, max(keep, _LONG_ARGUMENT)) for call in message.calls)
        return replace(
            message, calls=calls, text=ends_of(message.text, max(keep, _LONG_ARGUMENT)), reasoning=""
        )
    if message.images and _as_characters(message.images) > keep:
        text = stub(replace(message, images=()), keep).text
        return replace(message, text=f"{text}\n[image dropped to save room]", images=())
    if len(message.text) <= keep + _STUB_SIZE:
        return message
    if keep:
        return replace(
            message, text=f"{ends_of(message.text, keep)}\n[cut to fit the window; ask for less at a time]"
        )
    return replace(message, text=f"[dropped to save room; it began: {shortened(message.text, 50)}]")


def _as_characters(images: tuple[Image, ...]) -> int:
    from latchwork.images import tokens

    return sum(map(tokens, images)) * _CHARACTERS_PER_TOKEN


def _stub_call(call: ToolCall, longest: int) -> ToolCall:
    if len(call.arguments) <= longest:
        return call
    try:
        given = json.loads(call.arguments, strict=False).items()
    except (ValueError, AttributeError, RecursionError):
        return replace(call, arguments="{}")
    kept = {
        name: "[dropped to save room]" if len(str(value)) > longest // 2 else value for name, value in given
    }
    return replace(call, arguments=clean(json.dumps(kept, ensure_ascii=False)))
