"""What the three readers of streamed replies share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from latchwork.messages import Reply, StopReason, ToolCall, Usage, WireForm
from latchwork.providers.limits import MAX_CALLS, MAX_REPLY_CHARACTERS, is_plain, too_large

Json = dict[str, Any]


class StreamFailure(Exception):
    """The server reported an error inside a 200 response."""

    def __init__(self, body: Json) -> None:
        super().__init__()
        self.body = body


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    index: object = None
    extra: Any = None  # the provider's own, to be sent back
    _scanned: int = 0
    _depth: int = 0
    _in_string: bool = False
    _escaped: bool = False

    def is_whole(self) -> bool:
        """Whether the arguments' braces have closed. Each character is looked at only once."""
        for character in "".join(self.fragments[self._scanned :]):
            if self._escaped or character == "\\":
                self._escaped = not self._escaped
            elif character == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += (character == "{") - (character == "}")
        self._scanned = len(self.fragments)
        return self._depth == 0 and bool(self.fragments) and not self.fragments[-1].isspace()

    def finish(self) -> ToolCall:
        arguments = join(self.fragments)
        return ToolCall(join([self.id]), join([self.name]), arguments if arguments.strip() else "{}")


class Reader(ABC):
    """Builds one reply. An event of the wrong shape raises one of MALFORMED."""

    MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)

    def __init__(self, model: str) -> None:
        self.stop: StopReason | None = None  # None until the protocol's own ending
        self.exhausted = False  # nothing more is to come, not even usage
        self.usage: Usage | None = None
        self.size = 0  # grows with real progress, and not with keep-alives
        self.unheard: list[tuple[bool, str]] = []  # is it reasoning?, fragment
        self._model = model
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[DraftCall] = []

    def feed(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.exhausted = True
            return
        event = json.loads(data)
        if event.get("error") or event.get("type") == "error":
            raise StreamFailure(event)
        self._take(event)

    def reply(self) -> Reply:
        assert self.stop is not None
        calls = () if self.stop == "refusal" else tuple(call.finish() for call in self._calls)
        data = None if self.stop == "refusal" else self._wire_data()
        form = WireForm(self._model, data) if data and is_plain(data) else None
        return Reply(join(self._text), calls, join(self._reasoning), self.stop, self.usage, form)

    @abstractmethod
    def _take(self, event: Json) -> None: ...

    @abstractmethod
    def _wire_data(self) -> Any:
        """What replay needs beyond the neutral fields."""

    def _grow(self, fragment: object) -> str:
        if fragment is None:
            return ""
        if not isinstance(fragment, str):
            raise TypeError("text was expected")
        self.size += len(fragment)
        if self.size > MAX_REPLY_CHARACTERS:
            raise too_large(f"the reply is over {MAX_REPLY_CHARACTERS:,} characters")
        return fragment

    def _add_text(self, fragment: object) -> None:
        if text := self._grow(fragment):
            self._text.append(text)
            self.unheard.append((False, text))

    def _add_reasoning(self, fragment: object) -> None:
        if text := self._grow(fragment):
            self._reasoning.append(text)
            self.unheard.append((True, text))

    def _add_arguments(self, call: DraftCall, fragment: object) -> None:
        if text := self._grow(json.dumps(fragment) if isinstance(fragment, dict) else fragment):
            call.fragments.append(text)

    def _open_call(self, call_id: object, name: object) -> DraftCall:
        if len(self._calls) == MAX_CALLS:
            raise too_large(f"the reply holds over {MAX_CALLS} tool calls")
        self._calls.append(DraftCall(self._grow(str(call_id or "")), self._grow(name)))
        return self._calls[-1]


def stop_reason(reason: object, known: Mapping[str, StopReason]) -> StopReason:
    """A reason that we do not know is a failure, never a normal ending."""
    if stop := known.get(str(reason).lower()):
        return stop
    raise StreamFailure({"error": {"message": f"the reply stopped abnormally: {reason}", "code": reason}})


def join(fragments: list[str]) -> str:
    """Mends a surrogate pair that was split between fragments, and replaces a lone half."""
    text = "".join(fragments)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(counts: object, *path: str) -> int:
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, int | float) and 0 < counts < 1e12 else 0


def split_usage(prompt: int, output: int, read: int, written: int) -> Usage | None:
    """From counts in which the prompt includes the cache. No real prompt is empty, so 0 is "not counted"."""
    return Usage(max(0, prompt - read - written), output, read, written) if prompt else None
