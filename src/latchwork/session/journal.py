"""A session's one store: an append-only file of JSON records, one a line."""

import fcntl
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from latchwork.errors import AgentError, Ending
from latchwork.events import CallStarted, Event, Reserved, Result, SessionStarted
from latchwork.session.records import from_record, to_json

FORMAT = 1
FILE_NAME = "journal.jsonl"
_MOST_DIGITS = 1000
_NEVER_UNRECORDED = (Reserved, CallStarted, Result)  # a request, a tool call, and word of success


class Entry(NamedTuple):
    event: Event
    time: float


class Journal:
    """Open for appending, and locked against other processes until it is closed."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._failure: OSError | None = None
        try:
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise self._unsaved(error) from error
        try:
            _lock(self._descriptor)
        except BlockingIOError:
            os.close(self._descriptor)
            cause = f"session {folder.name} is in use by another process"
            raise AgentError(Ending.SESSION, cause, ["wait for that run to end, or stop it"]) from None
        except OSError as error:
            os.close(self._descriptor)
            steps = ["point XDG_STATE_HOME at a folder on a local disk"]
            raise AgentError(Ending.SESSION, f"cannot lock {self.path}: {error.strerror}", steps) from error

    def drop_torn_record(self) -> bool:
        """Cut off a last record that a crash left without its line end."""
        size = end = os.fstat(self._descriptor).st_size
        while end:
            start = max(0, end - 65536)
            end = start + os.pread(self._descriptor, end - start, start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            os.ftruncate(self._descriptor, end)
        return end < size

    def append(self, event: Event) -> None:
        """After a failure nothing more is written, and no action may start, but the turn can wind down."""
        if self._failure:
            if isinstance(event, _NEVER_UNRECORDED):
                raise self._unsaved(self._failure)
            return
        data = memoryview((to_json(event, time=round(time.time(), 3)) + "\n").encode())
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self._failure = error
            with suppress(OSError):
                self.drop_torn_record()
            raise self._unsaved(error) from error

    def discard_if_empty(self) -> None:
        """A session whose first record could not be saved would be listed as damaged for ever."""
        with suppress(OSError):
            if not os.fstat(self._descriptor).st_size:
                self.path.unlink()
                self.path.parent.rmdir()

    def close(self) -> None:
        os.close(self._descriptor)

    def _unsaved(self, error: OSError) -> AgentError:
        return AgentError(
            Ending.SESSION,
            f"cannot write {self.path}: {error.strerror}",
            ["free some space there, or point XDG_STATE_HOME at another folder"],
        )


def _lock(descriptor: int) -> None:
    """`agent sessions` holds the lock for an instant, to see whether a session is live."""
    for _ in range(10):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.005)
    raise BlockingIOError


def read_journal(folder: Path) -> Iterator[Entry]:
    """Every whole record, one at a time. The first is always a SessionStarted."""
    path = folder / FILE_NAME
    whole = 0
    try:
        with path.open("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                record = json.loads(line)
                if not whole:
                    _require_known_format(record, path)
                yield _entry(record)
                whole += 1
    except OSError as error:
        raise AgentError(Ending.SESSION, f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        steps = ["to go on from the records before it, delete that line and all after it"] if whole else []
        raise AgentError(Ending.SESSION, f"{path} is damaged at line {whole + 1}", steps) from error
    if not whole:
        raise AgentError(Ending.SESSION, f"{path} holds no whole record")


def _entry(record: dict[str, Any]) -> Entry:
    if not math.isfinite(record["time"]):
        raise ValueError("no time")
    event = from_record(record)
    amounts = (value for value in vars(event).values() if isinstance(value, Decimal))
    if any(abs(amount.adjusted()) > _MOST_DIGITS for amount in amounts):
        raise ValueError("an amount that cannot be added up")
    return Entry(event, float(record["time"]))


def _require_known_format(header: dict[str, object], path: Path) -> None:
    found = header["format"]
    if header["type"] != SessionStarted.type or not isinstance(found, int):
        raise ValueError("no header")
    if found > FORMAT:
        raise AgentError(
            Ending.SESSION,
            f"{path} has format {found}, from latchwork {header.get('version')}; we read up to {FORMAT}",
            ["upgrade latchwork"],
        )
