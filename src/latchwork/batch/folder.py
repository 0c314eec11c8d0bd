"""A batch's folder: its results, its ledger and its locks."""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from latchwork.batch.pool import Record
from latchwork.core.errors import AgentError, ExitReason
from latchwork.session.journal import RECORD_ERRORS
from latchwork.utils.atomic import replacing
from latchwork.utils.concurrency import try_lock
from latchwork.utils.text import parse_json

FORMAT = 1
RESULTS = "results.jsonl"
REPORT = "report.html"
# No target's name starts with an underscore.
STATE = "_batch"
CLONES = "_clones"
BUNDLE = "commits.bundle"

# These endings say nothing about a target, so it has not ended with them.
STOPS_THE_BATCH = (ExitReason.AUTH.code, ExitReason.QUOTA.code)
_CHILDREN_TIMEOUT = 30
_POLL_SECONDS = 0.05


class Ending(NamedTuple):
    """How a target's latest run ended."""

    code: str | None
    is_final: bool  # If not, the same command goes on with the target.


def ending_of(row: Record) -> Ending:
    code = row["code"]
    met_batch_cap = code == ExitReason.SPEND_CAP.code and row["error"]["meta"].get("stopped_by") == "batch"
    return Ending(code, not met_batch_cap and code not in STOPS_THE_BATCH)


class BatchFolder:
    """The folder that `--out` names. Nothing is written to it before `open`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.children_lock: IO[bytes] | None = None  # Each local child holds this too, until it has ended.
        self._ledger = root / STATE / "ledger.jsonl"
        self._files = ExitStack()
        self._ledger_file: IO[bytes] | None = None

    async def open(self) -> None:
        """Take the folder, which must be new, empty or a batch's."""
        with self.coded_errors():
            is_foreign = self.root.exists() and not (self.root / STATE).is_dir()
            if is_foreign and (not self.root.is_dir() or any(self.root.iterdir())):
                cause = f"{self.root} is not empty, and is not the folder of a batch"
                raise AgentError(ExitReason.USAGE, cause, ["give --out a new folder"])
            (self.root / STATE).mkdir(parents=True, exist_ok=True)
            in_use = AgentError(ExitReason.SESSION, f"another batch is using {self.root}", ["wait for it"])
            if not try_lock(self._open_file("lock")):
                raise in_use
            # The children of a batch that was killed take a moment to stop.
            self.children_lock = self._open_file("children.lock")
            try:
                async with asyncio.timeout(_CHILDREN_TIMEOUT):
                    while not try_lock(self.children_lock):
                        await asyncio.sleep(_POLL_SECONDS)
            except TimeoutError:
                raise in_use from None
            _drop_torn_line(self._ledger)
            _drop_torn_line(self.root / RESULTS)
            self._ledger_file = self._open_file(self._ledger.name)
            (self.root / RESULTS).touch()

    def close(self) -> None:
        self._files.close()

    def records(self) -> Iterator[Record]:
        """Yield the ledger's records: the batch's id and cap, the targets' names, and the leases."""
        return self._read(self._ledger)

    def save(self, *records: Record) -> None:
        assert self._ledger_file
        with self.coded_errors():
            self._ledger_file.write(b"".join(map(_line, records)))
            self._ledger_file.flush()
            if any(record["type"] == "lease" and record["amount"] != "0" for record in records):
                os.fsync(self._ledger_file.fileno())  # Not even a power cut may forget money that is spent.

    def rows(self) -> Iterator[Record]:
        """Yield the results. Until `compact`, a target may have several, of which the last counts."""
        return self._read(self.root / RESULTS)

    def add_row(self, row: Record) -> None:
        with self.coded_errors(), (self.root / RESULTS).open("ab") as results:
            results.write(_line(row))

    def compact(self) -> None:
        """Leave only each target's latest result."""
        positions = {row["name"]: position for position, row in enumerate(self.rows())}
        if max(positions.values(), default=-1) < len(positions):
            return
        with self.coded_errors(), replacing(self.root / RESULTS) as draft, draft.open("wb") as results:
            for position, row in enumerate(self.rows()):
                if positions[row["name"]] == position:
                    results.write(_line(row))

    @contextmanager
    def coded_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot use {error.filename or self.root}: {error.strerror}"
            raise AgentError(ExitReason.SESSION, cause, ["check that --out can be written"]) from error

    def _open_file(self, name: str) -> IO[bytes]:
        file = (self.root / STATE / name).open("ab")
        self._files.callback(_close_quietly, file)
        return file

    def _read(self, path: Path) -> Iterator[Record]:
        with self.coded_errors(), suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    return
                try:
                    record = dict(parse_json(line))
                except RECORD_ERRORS:
                    raise damaged(path, f"at line {number}") from None
                yield record


def damaged(path: Path, where: str) -> AgentError:
    return AgentError(ExitReason.SESSION, f"{path} is damaged {where}", ["give --out a new folder"])


def _close_quietly(file: IO[bytes]) -> None:
    with suppress(OSError):  # The failed write has been reported.
        file.close()


def _line(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def _drop_torn_line(path: Path) -> None:
    with suppress(FileNotFoundError), path.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
