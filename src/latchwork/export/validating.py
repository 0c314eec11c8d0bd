"""Read and check an exported folder. Its content is untrusted, so nothing else reads it first."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from latchwork.core import events
from latchwork.core.attempt_events import HandoverEvent
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import Event
from latchwork.core.result import Result, UsageTotal
from latchwork.export.outcome import SessionOutcome
from latchwork.session.journal import FILE_NAME as JOURNAL
from latchwork.session.journal import from_record, read_journal
from latchwork.session.ledger import Ledger
from latchwork.utils.format import join_limited, truncate_line
from latchwork.utils.text import parse_json

KIND = "latchwork-export"
FORMAT = 1
MANIFEST = "manifest.json"
RESULT = "result.json"
LEDGER = "ledger.json"
PATCH = "changes.patch"
IMPORTED_PATCH = re.compile(r"earlier-([0-9]{1,4})\.patch")

MAX_FILES = 1000
MAX_FILE_BYTES = 2**30
MAX_JSON_BYTES = 64 * 2**20  # This limits a JSON file, and also one record of the journal.
_MAX_TIME = 2**35  # This is about the year 3000.
_MAX_TOKENS = 2**53
_MAX_AMOUNT_DIGITS = 60

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
# Only these fields are compared for an unfinished turn. The wording of the rest may differ between versions.
_PARTIAL_RESULT_FIELDS = ("status", "code", "exit_code", "session", "iterations", "usage", "verified")


@dataclass(frozen=True)
class Manifest:
    """The content of manifest.json, which lists an export's files with their hashes."""

    kind: str
    format: int
    version: str
    session: str
    running: bool  # The session was running when it was exported.
    changed_files: list[str]
    notes: list[str]  # These say where the patch has more or less than the session's own changes.
    sha256: dict[str, str]


@dataclass(frozen=True)
class ValidExport:
    """An exported folder that has passed `validate`."""

    folder: Path
    manifest: Manifest
    outcome: SessionOutcome

    def file(self, name: str) -> Path | None:
        """Return the path of a file if the manifest lists it. Other files have not been checked."""
        return self.folder / name if name in self.manifest.sha256 else None

    def imported_patches(self) -> list[Path]:
        """Return the patches of the work done before each import, oldest first."""
        by_number = {}
        for name in self.manifest.sha256:
            if match := IMPORTED_PATCH.fullmatch(name):
                by_number[int(match[1])] = self.folder / name
        return [by_number[number] for number in sorted(by_number)]

    def patches(self) -> list[Path]:
        """Return the patches of all the session's work, in the order to apply them. None is empty."""
        patches = [*self.imported_patches(), self.file(PATCH)]
        return [patch for patch in patches if patch and patch.stat().st_size]


def validate(folder: Path) -> ValidExport:
    """Check the folder's hashes, its records and its sums, and raise `AgentError` at the first fault."""
    manifest = read_manifest(folder)
    for name in (JOURNAL, RESULT, LEDGER):
        if name not in manifest.sha256:
            raise _damaged(folder / MANIFEST, f"does not list {name}")
    for name, expected in manifest.sha256.items():
        _check_hash(folder / name, expected)
    outcome = _check_journal(folder)
    if manifest.session != outcome.session:
        raise _damaged(folder / MANIFEST, "names another session than the journal does")
    _check_ledger(folder / LEDGER, outcome)
    _check_result(folder / RESULT, outcome, manifest)
    return ValidExport(folder, manifest, outcome)


def read_manifest(folder: Path) -> Manifest:
    """Return the folder's manifest, without checking the files that it lists."""
    from pydantic import TypeAdapter

    path = folder / MANIFEST
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises if the name is too long.)
        raise AgentError(ExitReason.SESSION, f"there is no folder {folder}")
    document = _read_json(path)
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise _damaged(path, "is not the manifest of an exported session")
    if isinstance(document.get("format"), int) and document["format"] > FORMAT:
        version = truncate_line(str(document.get("version")), 40)
        cause = f"{path} has format {document['format']}, from latchwork {version}; we read up to {FORMAT}"
        raise AgentError(ExitReason.SESSION, cause, ["upgrade latchwork"], {"file": MANIFEST})
    try:
        manifest = TypeAdapter(Manifest).validate_python(document)
    except ValueError:
        raise _damaged(path, "lacks a field, or has one of the wrong type") from None
    if len(manifest.sha256) > MAX_FILES:
        raise _damaged(path, f"lists more than the limit of {MAX_FILES:,} files")
    for name in manifest.sha256:
        if not _PLAIN_NAME.fullmatch(name):
            raise _damaged(path, f"lists {truncate_line(name, 100)!r}, which is not a plain file name")
    return manifest


def _read_json(path: Path) -> Any:
    _require_plain_file(path, MAX_JSON_BYTES)
    try:
        return parse_json(path.read_bytes())
    except OSError as error:
        raise _damaged(path, f"cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise _damaged(path, "is not valid JSON") from error


def _require_plain_file(path: Path, limit: int) -> None:
    """Refuse a link, which could lead out of the folder, a FIFO, which never ends, or a huge file."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        raise _damaged(path, "is missing") from None
    except OSError as error:
        raise _damaged(path, f"cannot be read: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        raise _damaged(path, "is not a plain file")
    if status.st_size > limit:
        raise _damaged(path, f"is over the limit of {limit // 2**20:,} MiB")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(path: Path, problem: str) -> AgentError:
    step = "fetch the folder again, or export the session again"
    return AgentError(ExitReason.SESSION, f"{path} {problem}", [step], {"file": path.name})


def _check_hash(path: Path, expected: str) -> None:
    _require_plain_file(path, MAX_FILE_BYTES)
    try:
        if file_digest(path) == expected:
            return
        with_lf = hashlib.sha256()
        for line in _lines(path):
            with_lf.update(line.replace(b"\r\n", b"\n"))
        if with_lf.hexdigest() == expected:
            raise _damaged(path, "has had its line ends changed to CRLF, as git's core.autocrlf does")
    except OSError as error:
        raise _damaged(path, f"cannot be read: {error.strerror}") from error
    raise _damaged(path, f"does not match its hash in {MANIFEST}")


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while line := file.readline(MAX_JSON_BYTES):
            yield line


def _check_journal(folder: Path) -> SessionOutcome:
    path = folder / JOURNAL
    for number, line in enumerate(_lines(path), 1):
        if not line.endswith(b"\n"):
            too_long = f"is over the limit of {MAX_JSON_BYTES // 2**20} MiB"
            why = too_long if len(line) == MAX_JSON_BYTES else "is cut short"
            raise _damaged(path, f"is damaged at line {number}: the record {why}")
    outcome, pairing = SessionOutcome(), Pairing()
    try:
        for event, time in read_journal(folder):
            _check_time(time)
            check_sums(event, outcome.accounts.ledger)
            pairing.check(event)
            outcome.apply(event, time)
    except (InvalidRecordError, OverflowError) as error:
        raise _damaged(path, f"is damaged at line {outcome.records + 1}: {error}") from None
    return outcome


def _check_ledger(path: Path, outcome: SessionOutcome) -> None:
    document = _read_json(path)
    for key, expected in outcome.accounts.document().items():
        if not isinstance(document, dict) or key not in document or document[key] != expected:
            raise _damaged(path, f"does not agree with the journal on {key}")


def _check_result(path: Path, outcome: SessionOutcome, manifest: Manifest) -> None:
    try:
        result = from_record(_read_json(path))
    except ValueError:
        result = None
    if not isinstance(result, Result):
        raise _damaged(path, "is not a result")
    expected = outcome.result(manifest.running)
    keys = _PARTIAL_RESULT_FIELDS if outcome.unfinished else vars(expected)
    for key in keys:
        if getattr(result, key) != getattr(expected, key):
            raise _damaged(path, f"does not agree with the journal on {key}")


class InvalidRecordError(Exception):
    """A record contradicts the records before it, or has a value that is out of range."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidRecordError(problem)


class Pairing:
    """Checks that each tool call has one result before its agent's next reply, unless it was killed."""

    def __init__(self) -> None:
        self._waiting: dict[str, set[str]] = {}  # These are each agent's calls that have no result yet.

    def check(self, event: Event) -> None:
        waiting = self._waiting.setdefault(event.agent, set())
        match event:
            case events.ModelResponseEvent(reply=reply):
                self._require_answered(waiting)
                waiting.update(call.id for call in reply.calls)
                _require(len(waiting) == len(reply.calls), "two calls share an id")
            case events.ToolCallEvent():
                _require(event.id in waiting, f"no reply asked for call {truncate_line(event.id, 60)}")
            case events.ToolResultEvent(result=result):
                _require(
                    result.call_id in waiting, f"result {truncate_line(result.call_id, 60)} answers no call"
                )
                waiting.remove(result.call_id)
            case events.TurnStartEvent() if not event.agent:
                self._require_answered(waiting)
                self._waiting = {}  # A killed turn's subagents are never resumed.
            case Result() if not _turn_never_started(event):
                self._require_answered(waiting)

    def _require_answered(self, waiting: set[str]) -> None:
        _require(not waiting, f"call {truncate_line(join_limited(sorted(waiting)), 200)} has no result")


def _check_time(time: float) -> None:
    _require(0 <= time < _MAX_TIME, "its time is out of range")


def check_sums(event: Event, ledger: Ledger) -> None:
    """Check an event's tokens and money against `ledger`, which has the events before it."""
    match event:
        case events.BudgetReservedEvent():
            _check_amounts([event.tokens], [event.cost_usd])
            _require(event.request == ledger.requests + 1, f"request {ledger.requests + 1} should come next")
        case events.UsageEvent():
            _check_amounts([*vars(event.usage).values()], [event.cost_usd])
            _require(event.request in ledger.open, f"request {event.request} has no reservation to settle")
        case events.CostCapEvent():
            _check_amounts([], [event.max_cost, event.previous])
            _require(event.previous == ledger.cap, "the cap that it changes was not the one in force")
            is_raise = ledger.cap is not None and event.max_cost > ledger.cap
            _require(event.by or not is_raise, "the cap is raised with no name")
        case HandoverEvent():
            for other in event.others:
                parts = other.spending.values()
                counts = [count for part in parts for count in vars(part.usage).values()]
                _check_amounts(counts, [other.committed, *(part.cost for part in parts)])
        case Result() if event.attempts:
            adds_up = (event.usage, event.usage_by_model) == ledger.run_usage()
            _require(adds_up, "the result's usage is not the sum of its attempts' requests")
        case Result() if not event.agent and not _turn_never_started(event):
            adds_up = (event.usage, event.usage_by_model) == ledger.turn_usage()
            _require(adds_up, "the result's usage is not the sum of its turn's requests")


def _check_amounts(counts: list[int], amounts: list[Decimal | None]) -> None:
    _require(all(0 <= count < _MAX_TOKENS for count in counts), "a count of tokens is out of range")
    for amount in amounts:
        in_range = amount is None or (amount >= 0 and abs(amount.adjusted()) < _MAX_AMOUNT_DIGITS)
        _require(in_range, "an amount of money is out of range")


def _turn_never_started(result: Result) -> bool:
    """Return whether this is the result of a resume that failed before its turn started."""
    return result.error is not None and not result.iterations and result.usage == UsageTotal()
