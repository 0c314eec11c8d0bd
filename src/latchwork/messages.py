"""The conversation in our own terms, whichever provider carries it."""

from dataclasses import dataclass
from typing import Any, Literal

# "end" covers every normal ending, with or without calls; "pause" asks to be sent back unchanged.
StopReason = Literal["end", "length", "refusal", "pause"]


@dataclass(frozen=True)
class Usage:
    """Token counts that do not overlap."""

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
class Image:
    media_type: str
    data: str  # base64


@dataclass(frozen=True)
class UserMessage:
    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON


@dataclass(frozen=True)
class WireForm:
    """A reply as its provider sent it (signed thinking and all), for replay to that model alone."""

    model: str
    data: Any


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    stop: StopReason = "end"
    usage: Usage | None = None
    wire_form: WireForm | None = None


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Request:
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    max_output_tokens: int | None = None  # None leaves it to the model's own limit
    cache_key: str = ""
