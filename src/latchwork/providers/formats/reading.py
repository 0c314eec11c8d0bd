"""Read a streamed reply: from bytes to server-sent events, and from events to a `Reply`.

Each API format has its own subclass of `ReplyReader`.
"""

import codecs
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from latchwork.core.messages import ProviderPayload, Reply, StopReason, ToolCall, Usage
from latchwork.providers.base import (
    MALFORMED_ERRORS,
    MAX_CALLS,
    MAX_EVENT_BYTES,
    MAX_REPLY_CHARACTERS,
    is_storable,
    too_large,
)
from latchwork.providers.formats.text_calls import separate_reasoning
from latchwork.utils.text import parse_json

Json = dict[str, Any]
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"\s*")


class EventParser:
    """Parses server-sent events from bytes that may be split anywhere.

    Event names are dropped, because every API repeats them in the data.
    """

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._at_start = True

    def feed(self, chunk: bytes) -> list[str]:
        """Return the data of each event that this chunk completes."""
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        # Unlike str, bytes break only at CR, LF and CRLF.
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
                raise too_large(f"one streamed event is over {MAX_EVENT_BYTES >> 20} MiB")
            if piece.endswith((b"\n", b"\r")):
                event = self._end_line()
                if event:
                    events.append(event)
        return events

    def _end_line(self) -> str | None:
        """Handle the finished line, and return the event's data if the line ends an event."""
        line = self._line.rstrip(b"\r\n")
        self._line.clear()
        if self._at_start:
            line = line.removeprefix(codecs.BOM_UTF8)
            self._at_start = False
        if not line:
            event = self._data[:-1].decode(errors="replace")
            self._data.clear()
            return event
        name, _, value = line.partition(b":")
        # llama-server has sent its errors in a field of their own.
        if name == b"error":
            self._data += b'{"error":' + value + b"}\n"
        elif name == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        return None


class Fragment(NamedTuple):
    """A piece of the reply to show to the user."""

    text: str
    is_reasoning: bool = False


class Expected(NamedTuple):
    """What the request says about its reply, for streams that do not say it themselves."""

    thinking: bool = False
    output_limit: int | None = None


NOTHING_EXPECTED = Expected()


class StreamFailure(Exception):
    """The server reported an error inside a 200 response."""

    def __init__(self, body: Json) -> None:
        super().__init__()
        self.body = body


@dataclass
class PartialCall:
    """A tool call whose arguments are still being streamed."""

    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    index: object = None
    extra: Any = None  # This is the provider's own data, which must be sent back.
    _scanned: int = 0
    _depth: int = 0
    _in_string: bool = False
    _escaped: bool = False

    def is_complete(self) -> bool:
        """Return whether the arguments' braces have closed. Each character is scanned only once."""
        for character in "".join(self.fragments[self._scanned :]):
            if self._escaped or character == "\\":
                self._escaped = not self._escaped
            elif character == '"':
                self._in_string = not self._in_string
            elif character == "{" and not self._in_string:
                self._depth += 1
            elif character == "}" and not self._in_string:
                self._depth -= 1
        self._scanned = len(self.fragments)
        return self._depth == 0 and bool(self.fragments) and not self.fragments[-1].isspace()

    def finish(self) -> ToolCall:
        return ToolCall(
            join_fragments([self.id]), join_fragments([self.name]), assemble_arguments(self.fragments)
        )


class ReplyReader(ABC):
    """Builds one reply from its events. An event of the wrong shape raises one of MALFORMED_ERRORS."""

    def __init__(self, model: str, expected: Expected = NOTHING_EXPECTED) -> None:
        self.stop: StopReason | None = None  # This is None until the server has ended the reply.
        self.exhausted = False  # Nothing more is to come, not even the usage.
        self.usage: Usage | None = None
        self.size = 0  # Content adds to this, and keep-alives do not.
        self.is_thinking = False  # The model is at work, although nothing but keep-alives may come.
        self.pending_fragments: list[Fragment] = []  # These have not been shown yet.
        self._model = model
        self._expected = expected
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[PartialCall] = []
        self._expects_call = False

    def feed(self, data: str) -> None:
        """Add the data of one event to the reply."""
        if data.strip() == "[DONE]":
            self.exhausted = True
            return
        event = parse_json(data)
        if event.get("error") or event.get("type") == "error":
            self._handle_error(event)
            raise StreamFailure(event)
        self._handle_event(event)

    def reply(self) -> Reply:
        """Return the finished reply."""
        assert self.stop is not None
        calls: tuple[ToolCall, ...] = ()
        payload = None
        if self.stop != "refusal":
            calls = tuple(call.finish() for call in self._calls)
            data = self._payload()
            if data and is_storable(data):
                payload = ProviderPayload(self._model, data)
        text = join_fragments(self._text)
        reasoning = join_fragments(self._reasoning)
        call_missing = self._expects_call and not calls
        reply = Reply(text, calls, reasoning, self.stop, self.usage, payload, call_missing)
        return separate_reasoning(reply)

    @abstractmethod
    def _handle_event(self, event: Json) -> None: ...

    def _handle_error(self, event: Json) -> None:
        """Keep what an error's event says beside the error."""

    @abstractmethod
    def _payload(self) -> Any:
        """Return what is needed to send this reply back, beyond the fields that every format has."""

    def _count_text(self, fragment: object) -> str:
        """Count a fragment against the reply's size limit, and return it as text."""
        if fragment is None:
            return ""
        if not isinstance(fragment, str):
            raise TypeError("text was expected")
        self.size += len(fragment)
        if self.size > MAX_REPLY_CHARACTERS:
            raise too_large(f"the reply is over {MAX_REPLY_CHARACTERS:,} characters")
        return fragment

    def _add_text(self, fragment: object) -> None:
        text = self._count_text(fragment)
        if text:
            self._text.append(text)
            self.pending_fragments.append(Fragment(text))

    def _add_reasoning(self, fragment: object) -> None:
        text = self._count_text(fragment)
        if text:
            self._reasoning.append(text)
            self.pending_fragments.append(Fragment(text, is_reasoning=True))

    def _add_arguments(self, call: PartialCall, fragment: object) -> None:
        if isinstance(fragment, dict):
            fragment = json.dumps(fragment)
        text = self._count_text(fragment)
        if text:
            call.fragments.append(text)

    def _open_call(self, call_id: object, name: object) -> PartialCall:
        if len(self._calls) == MAX_CALLS:
            raise too_large(f"the reply holds over {MAX_CALLS} tool calls")
        self._calls.append(PartialCall(self._count_text(str(call_id or "")), self._count_text(name)))
        return self._calls[-1]


def assemble_arguments(fragments: list[str]) -> str:
    """Return a call's arguments from the fragments in which they were streamed.

    Besides plain pieces, servers send an empty placeholder before or after the arguments, send them twice,
    encode them twice, or repeat everything so far in each fragment. Anything ambiguous is
    returned as it came, and the tool then tells the model that it is invalid.
    """
    text = join_fragments(fragments)
    with suppress(ValueError):
        if isinstance(parse_json(text, strict=False), dict):
            return text
    last = join_fragments(fragments[-1:])
    candidates = [text]
    if all(last.startswith(fragment) for fragment in fragments[:-1] if fragment != "{}"):
        candidates.append(last)  # The last fragment repeats all the others.
    for candidate in candidates:
        objects = _json_objects(candidate)
        if objects is not None and len(objects) <= 1:
            return objects[0] if objects else "{}"
    return text


def _json_objects(text: str) -> list[str] | None:
    """Return each distinct, non-empty object in a run of JSON values, or None if anything else is there."""
    found: list[tuple[str, object]] = []
    position = 0
    while position < len(text) and len(found) < 2:
        space = _SPACE.match(text, position)
        start = space.end() if space else position
        if start == len(text):
            break
        try:
            value, position = _DECODER.raw_decode(text, start)
            source = text[start:position]
            if isinstance(value, str) and value:
                source, value = value, parse_json(value, strict=False)
        except MALFORMED_ERRORS:
            return None
        if value in (None, "", {}):
            continue
        if not isinstance(value, dict):
            return None
        if not found or found[-1][1] != value:
            found.append((source, value))
    return [source for source, _ in found]


def stop_reason(reason: object, known: Mapping[str, StopReason]) -> StopReason:
    """Translate a provider's stop reason. An unknown one is a failure, never a normal ending."""
    stop = known.get(str(reason).lower())
    if stop:
        return stop
    raise StreamFailure({"error": {"message": f"the reply stopped abnormally: {reason}", "code": reason}})


def join_fragments(fragments: list[str]) -> str:
    """Join streamed text. A surrogate pair that was split is repaired, and a lone half is replaced."""
    text = "".join(fragments)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def token_count(counts: object, *path: str) -> int:
    """Return the token count under this path of keys, or 0 if it is missing or absurd."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, int | float) and 0 < counts < 1e12 else 0


def usage_from_totals(prompt: int, output: int, read: int, written: int) -> Usage | None:
    """Return the usage, given a prompt count that includes the cached tokens.

    No real prompt is empty, so a count of 0 means that the server did not count.
    """
    if not prompt:
        return None
    return Usage(max(0, prompt - read - written), output, read, written)
