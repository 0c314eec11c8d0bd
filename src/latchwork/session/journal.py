"""Write and read a session's journal: an append-only file with one JSON event on each line."""

import fcntl
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from latchwork.core.attempt_events import SetAsideEvent
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import MAIN_AGENT, BudgetReservedEvent, Event, SessionStartEvent, ToolCallEvent
from latchwork.core.messages import Image
from latchwork.core.result import Result
from latchwork.core.review_events import ReviewEvent
from latchwork.utils.text import parse_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")

FORMAT = 1
FILE_NAME = "journal.jsonl"
TIME_PRECISION_S = 0.001  # `Journal.append` rounds the time of each record to this.
# The errors that using a parsed record can raise if its fields are missing or have the wrong types.
RECORD_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)

_MAX_AMOUNT_DIGITS = 1000
_BLOCK_BYTES = 65536
# No request may be sent, no file changed and no result reported without its record.
_MUST_BE_RECORDED = (BudgetReservedEvent, ToolCallEvent, SetAsideEvent, Result)

EVENT_TYPES: dict[str, type[Event]] = {
    kind.type: kind
    for kind in (*Event.__subclasses__(), *ReviewEvent.__subclasses__())
    if kind is not ReviewEvent and kind.is_journalled
}


def to_json(event: Event, **envelope: object) -> str:
    """Return the event as one line of JSON, with the fields of `envelope` after its type."""
    record = {"type": event.type, **envelope, **_fields_of(event)}
    return json.dumps(record, default=_json_default, ensure_ascii=False, separators=(",", ":"))


def from_record(record: Any) -> Event:
    """Return the event that a parsed record describes, or raise ValueError."""
    name = record.get("type") if isinstance(record, dict) else None
    if not isinstance(name, str) or name not in EVENT_TYPES:
        raise ValueError("not a known kind of record")
    return adapter(name).validate_python({**record, "agent": record.get("agent") or MAIN_AGENT})


@cache
def adapter(name: str) -> "TypeAdapter[Event]":
    """Return the validator for events of this type, which is built on first use."""
    from pydantic import TypeAdapter

    return TypeAdapter(EVENT_TYPES[name])


def _fields_of(event: Event) -> dict[str, Any]:
    fields = dict(vars(event))
    if fields.pop("agent") != MAIN_AGENT:
        fields["agent"] = event.agent
    return fields


def map_text(value: T, change: Callable[[str], str]) -> T:
    """Return a copy of an event, or of a part of one, with `change` applied to all its text."""
    if isinstance(value, str):
        return cast(T, change(value))
    if isinstance(value, (tuple, list)):
        return cast(T, type(value)(map_text(item, change) for item in value))
    if isinstance(value, dict):
        return cast(T, {map_text(key, change): map_text(item, change) for key, item in value.items()})
    if is_dataclass(value) and not isinstance(value, type | Image):  # Masking would corrupt base64.
        return cast(T, replace(value, **{key: map_text(item, change) for key, item in vars(value).items()}))
    return value


def _json_default(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, Event):
        return _fields_of(value)
    return vars(value) if is_dataclass(value) else str(value)


class JournalEntry(NamedTuple):
    event: Event
    time: float


class Journal:
    """A journal that is open for appending. It is locked against other processes until it is closed."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._failure: OSError | None = None
        try:
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise self._write_error(error) from error
        try:
            _lock(self._descriptor)
        except BlockingIOError:
            os.close(self._descriptor)
            cause = f"session {folder.name} is in use by another process"
            raise AgentError(ExitReason.SESSION, cause, ["wait for that run to end, or stop it"]) from None
        except OSError as error:
            os.close(self._descriptor)
            steps = ["point XDG_STATE_HOME at a folder on a local disk"]
            raise AgentError(
                ExitReason.SESSION, f"cannot lock {self.path}: {error.strerror}", steps
            ) from error

    def drop_torn_record(self) -> bool:
        """Remove a last record that a crash left without its line end. Return whether there was one."""
        size = os.fstat(self._descriptor).st_size
        end = size
        while end:  # The last line end is searched for backwards, a block at a time.
            start = max(0, end - _BLOCK_BYTES)
            block = os.pread(self._descriptor, end - start, start)
            end = start + block.rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            os.ftruncate(self._descriptor, end)
        return end < size

    def append(self, *events: Event) -> None:
        """Write the events at the end of the journal, in one go.

        After a failed write nothing more is written. Events that start an action then raise, and the
        others are dropped so that the turn can wind down.
        """
        if self._failure:
            if any(isinstance(event, _MUST_BE_RECORDED) for event in events):
                raise self._write_error(self._failure)
            return
        now = round(time.time(), 3)
        data = memoryview("".join(to_json(event, time=now) + "\n" for event in events).encode())
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._failure = error
            with suppress(OSError):
                self.drop_torn_record()
            raise self._write_error(error) from error

    def discard_if_empty(self) -> None:
        """Delete the session if nothing was written, because it would always be listed as damaged."""
        with suppress(OSError):
            if not os.fstat(self._descriptor).st_size:
                self.path.unlink()
                self.path.parent.rmdir()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _write_error(self, error: OSError) -> AgentError:
        return AgentError(
            ExitReason.SESSION,
            f"cannot write {self.path}: {error.strerror}",
            ["free some space there, or point XDG_STATE_HOME at another folder"],
        )


def _lock(descriptor: int) -> None:
    """Lock the journal, trying a few times because `agent sessions` takes the lock for an instant."""
    for _ in range(10):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.005)
    raise BlockingIOError


class NewerFormatError(AgentError):
    """The journal was written by a later version, in a format that this one cannot read."""

    def __init__(self, path: Path, number: int, version: str | None) -> None:
        self.description = f"format {number}, from latchwork {version}"
        cause = f"{path} has {self.description}; we read up to {FORMAT}"
        super().__init__(ExitReason.SESSION, cause, ["upgrade latchwork"])


def read_journal(folder: Path) -> Iterator[JournalEntry]:
    """Yield each event of a session's journal with its time. The first is a `SessionStartEvent`."""
    for line_number, record in enumerate(read_records(folder), 1):
        try:
            entry = _to_entry(record)
        except RECORD_ERRORS as error:
            raise _damaged(folder / FILE_NAME, line_number) from error
        yield entry


def read_records(folder: Path) -> Iterator[Any]:
    """Yield each record of a session's journal as parsed JSON, without validating its fields.

    A last line without a line end is ignored, because a crash cut it short or it is still being written.
    """
    path = folder / FILE_NAME
    parse = _record_parser()
    count = 0
    try:
        with path.open("rb", buffering=_BLOCK_BYTES) as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                record = parse(line)
                if count == 0:
                    _check_header(record, path)
                yield record
                count += 1
    except OSError as error:
        raise AgentError(ExitReason.SESSION, f"cannot read {path}: {error.strerror}") from error
    except RECORD_ERRORS as error:
        raise _damaged(path, count + 1) from error
    if count == 0:
        raise AgentError(ExitReason.SESSION, f"{path} holds no whole record")


def _record_parser() -> Callable[[bytes], Any]:
    from pydantic_core import from_json

    def parse(line: bytes) -> Any:
        # pydantic's parser is twice as fast, but it refuses a BOM, lone surrogates and deep nesting.
        try:
            return from_json(line)
        except ValueError:
            return parse_json(line)

    return parse


def _check_header(header: dict[str, object], path: Path) -> None:
    number = header["format"]
    if header["type"] != SessionStartEvent.type or not isinstance(number, int):
        raise ValueError("the first record is not a header")
    if number > FORMAT:
        version = header.get("version")
        raise NewerFormatError(path, number, version if isinstance(version, str) else None)


def _to_entry(record: dict[str, Any]) -> JournalEntry:
    if not math.isfinite(record["time"]):
        raise ValueError("the time is not a finite number")
    event = from_record(record)
    for value in vars(event).values():
        if isinstance(value, Decimal) and abs(value.adjusted()) > _MAX_AMOUNT_DIGITS:
            raise ValueError("an amount has too many digits to be added up")
    return JournalEntry(event, float(record["time"]))


def _damaged(path: Path, line_number: int) -> AgentError:
    steps = []
    if line_number > 1:
        steps.append("to go on from the records before it, delete that line and all after it")
    return AgentError(ExitReason.SESSION, f"{path} is damaged at line {line_number}", steps)
