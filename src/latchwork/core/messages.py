"""The messages of a conversation, in a form that does not depend on the provider."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from latchwork.utils.format import truncate_line
from latchwork.utils.text import parse_json

StopReason = Literal["end", "length", "refusal", "pause"]

_SUBJECTS = ("command", "pattern", "glob", "path", "file_path", "url", "status", "action", "id")
_PATCHED_FILE = re.compile(r"^\*\*\* \w+ File: (.+)", re.MULTILINE)


@dataclass(frozen=True)
class Usage:
    """The token counts of a request. The four counts do not overlap.

    Attributes:
        estimated: Whether the counts are estimates, because the server reported none.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.estimated or other.estimated,
        )


@dataclass(frozen=True)
class BilledUsage(Usage):
    """A usage with the cost in USD that the server reported. The journal keeps the two apart."""

    cost: Decimal = Decimal(0)


def token_counts(usage: Usage) -> Usage:
    """Return the usage without any reported cost."""
    return Usage() + usage


@dataclass(frozen=True)
class Image:
    """An image, with its bytes encoded as base64 in `data`."""

    media_type: str
    data: str


@dataclass(frozen=True)
class UserMessage:
    """A message to the model, from the user or from latchwork."""

    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asked for. `arguments` is as it wrote them, and not always valid JSON."""

    id: str
    name: str
    arguments: str


def call_subject(arguments: str) -> str:
    """Return what a tool call is about, such as its command or path, from its JSON arguments."""
    try:
        values = parse_json(arguments)
    except ValueError:
        return ""
    if not isinstance(values, dict):
        return ""
    words = _PATCHED_FILE.findall(str(values.get("input") or values.get("command")))
    if not words:
        words = [str(values[key]) for key in _SUBJECTS if values.get(key)]
    return truncate_line(" ".join(words), 160)


@dataclass(frozen=True)
class ProviderPayload:
    """A reply as the provider sent it, with any signed reasoning. It is sent back only to that model."""

    model: str
    data: Any


@dataclass(frozen=True)
class Reply:
    """A reply from the model.

    Attributes:
        stop: "end" for a normal ending, "length" at the output limit, "refusal", or "pause" if the
            provider asks for the reply to be sent back so that it can continue.
        wire_form: The provider's own form of the reply.
        call_missing: Whether the provider announced a tool call and sent none.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    stop: StopReason = "end"
    usage: Usage | None = None
    wire_form: ProviderPayload | None = None
    call_missing: bool = False


@dataclass(frozen=True)
class ToolResult:
    """The result of a tool call, as the model sees it."""

    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult


@dataclass(frozen=True)
class ToolSpec:
    """A tool's description for the model. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    # This is a Lark grammar for the tool's only argument, `input`. Some APIs then take it as plain text.
    grammar: str = field(default="", repr=False)

    def as_function(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


@dataclass(frozen=True)
class Request:
    """Everything that is sent to a model for one reply."""

    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    max_output_tokens: int | None = None  # With None, the model's own limit applies.
    cache_key: str = ""
    long_cache: bool = False  # The prompt is to stay cached for an hour instead of five minutes.
    temperature: float | None = None  # It is not sent to models that refuse one.
    # Everything from one of these texts onwards is discarded, so a slow model may stop there.
    stop_at: tuple[str, ...] = ()
