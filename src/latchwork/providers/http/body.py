"""Change a request's body after its API format has written it: the user's additions, and refused fields."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from latchwork.providers.base import PORTABLE_OUTPUT_TOKENS
from latchwork.providers.formats.reading import Json


class OptionalField(NamedTuple):
    """A field that a request works without."""

    mention: str  # This pattern finds it in the message of a server that refuses it.
    paths: tuple[str, ...]  # In each, `*` stands for every item of a list.


_CACHE_MARKERS = ("system.*.cache_control", "messages.*.content.*.cache_control")
_UNWANTED = r"(unsupported|not (supported|permitted|allowed)|unknown|unrecogni[sz]ed|unexpected)"
_OUTPUT_LIMIT = r"max.?(completion|output|new)?.?tokens|in the (completion|output)|(completion|output) tokens"
_HIGHEST_ALLOWED = r"(?:>|<=|at most|up to|equal to|maximum|limit|\[1 )[a-z `'(]{0,30}(\d{4,6})\b"

OPTIONAL_FIELDS = {
    "stream_options": OptionalField(r"stream_options|include_usage", ("stream_options",)),
    "reasoning.summary": OptionalField(r"summar(y|ies)", ("reasoning.summary",)),
    "thinking.display": OptionalField(r"\bdisplay\b", ("thinking.display",)),
    "include": OptionalField(r"['\"`]include\b|\binclude['\"`:\[]|encrypted content is not", ("include",)),
    "prompt_cache_key": OptionalField(r"prompt_cache_key", ("prompt_cache_key",)),
    "temperature": OptionalField(r"temperature", ("temperature",)),
    "eager_input_streaming": OptionalField(r"eager_input_streaming", ("tools.*.eager_input_streaming",)),
    "cache_control": OptionalField(r"cache_control(?!.{0,40}\bttl\b)", _CACHE_MARKERS),
    "cache_control.ttl": OptionalField(r"\bttl\b", tuple(f"{path}.ttl" for path in _CACHE_MARKERS)),
    "reasoning_content": OptionalField(
        rf"reasoning_content.{{0,80}}{_UNWANTED}|{_UNWANTED}.{{0,80}}reasoning_content",
        ("messages.*.reasoning_content",),
    ),
    "extra_content": OptionalField(r"extra_content", ("messages.*.tool_calls.*.extra_content",)),
}


def lower_limit(message: str, limit: int) -> int | None:
    """Return the output limit to try next if a server's refusal is about this one, and otherwise None."""
    if not re.search(_OUTPUT_LIMIT, message, re.IGNORECASE):
        return None
    # In a message about the window, the numbers describe the window and the prompt.
    words = message.lower().replace(",", "")
    numbers = [] if "context" in words else re.findall(_HIGHEST_ALLOWED, words)
    lower = [number for number in map(int, numbers) if 0 < number < limit]
    if lower:
        return max(lower)
    return PORTABLE_OUTPUT_TOKENS if limit > PORTABLE_OUTPUT_TOKENS else None


def refused_fields(message: str, body: Json, additions: Mapping[str, Any]) -> list[str]:
    """Return the optional fields that the body has and that a server's refusal mentions.

    A field that the user's `additions` would put back is not optional.
    """
    return [
        name
        for name, field in OPTIONAL_FIELDS.items()
        if re.search(field.mention, message, re.IGNORECASE)
        and with_additions(without_fields(body, [name]), additions) != body
    ]


def without_fields(body: Json, names: Collection[str]) -> Json:
    for name in names:
        for path in OPTIONAL_FIELDS[name].paths:
            body = _without(body, path.split("."))
    return body


def _without(value: Any, path: list[str]) -> Any:
    key, *rest = path
    if key == "*":
        return [_without(item, rest) for item in value] if isinstance(value, list) else value
    if not isinstance(value, dict) or key not in value:
        return value
    if rest:
        return {**value, key: _without(value[key], rest)}
    return {name: item for name, item in value.items() if name != key}


def with_additions(body: Json, additions: Mapping[str, Any]) -> Json:
    """Return the body with the additions merged in, key by key through nested objects."""
    merged = dict(body)
    for key, value in additions.items():
        is_nested = isinstance(value, dict) and isinstance(body.get(key), dict)
        merged[key] = with_additions(body[key], value) if is_nested else value
    return merged
