"""Checks an exported folder. Nothing else reads one before this has."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from latchwork.events import Result
from latchwork.export import audit
from latchwork.export.manifest import (
    EARLIER_PATCH,
    LEDGER,
    MANIFEST,
    MAX_FILE_BYTES,
    MAX_JSON_BYTES,
    RESULT,
    Manifest,
    damaged,
    digest,
    file_digest,
    read_json,
    read_manifest,
    require_plain_file,
)
from latchwork.export.outcome import Outcome
from latchwork.session.journal import FILE_NAME as JOURNAL
from latchwork.session.journal import read_journal
from latchwork.session.records import from_record

# The rest of a stand-in for a missing result is wording, which may differ between versions.
_FACTS_OF_A_STAND_IN = ("status", "code", "exit_code", "session", "iterations", "usage", "verified")


@dataclass(frozen=True)
class Exported:
    """A folder that has passed."""

    folder: Path
    manifest: Manifest
    outcome: Outcome

    @property
    def earlier_patches(self) -> list[Path]:
        numbered = {
            int(found[1]): name for name in self.manifest.sha256 if (found := EARLIER_PATCH.fullmatch(name))
        }
        return [self.folder / numbered[number] for number in sorted(numbered)]


def validate(folder: Path) -> Exported:
    manifest = read_manifest(folder)
    for name in (JOURNAL, RESULT, LEDGER):
        if name not in manifest.sha256:
            raise damaged(folder / MANIFEST, f"does not list {name}")
    for name, expected in manifest.sha256.items():
        _check_hash(folder / name, expected)
    outcome = _check_journal(folder)
    if manifest.session != outcome.session:
        raise damaged(folder / MANIFEST, "names another session than the journal does")
    _check_ledger(folder / LEDGER, outcome)
    _check_result(folder / RESULT, outcome, manifest)
    return Exported(folder, manifest, outcome)


def _check_hash(path: Path, expected: str) -> None:
    require_plain_file(path, MAX_FILE_BYTES)
    try:
        if file_digest(path) == expected:
            return
        if digest(line.replace(b"\r\n", b"\n") for line in _lines(path)) == expected:
            raise damaged(path, "has had its line ends changed to CRLF, as git's core.autocrlf does")
    except OSError as error:
        raise damaged(path, f"cannot be read: {error.strerror}") from error
    raise damaged(path, f"does not match its hash in {MANIFEST}")


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while line := file.readline(MAX_JSON_BYTES):
            yield line


def _check_journal(folder: Path) -> Outcome:
    path = folder / JOURNAL
    for number, line in enumerate(_lines(path), 1):
        if not line.endswith(b"\n"):
            too_long = f"is over the limit of {MAX_JSON_BYTES // 2**20} MiB"
            why = too_long if len(line) == MAX_JSON_BYTES else "is cut short"
            raise damaged(path, f"is damaged at line {number}: the record {why}")
    outcome, pairing = Outcome(), audit.Pairing()
    try:
        for event, time in read_journal(folder):
            audit.check_time(time)
            audit.check_sums(event, outcome.accounts.ledger)
            pairing.check(event)
            outcome.apply(event, time)
    except (audit.BrokenRuleError, OverflowError) as error:
        raise damaged(path, f"is damaged at line {outcome.records + 1}: {error}") from None
    return outcome


def _check_ledger(path: Path, outcome: Outcome) -> None:
    found = read_json(path)
    for key, expected in outcome.accounts.document().items():
        if not isinstance(found, dict) or key not in found or found[key] != expected:
            raise damaged(path, f"does not agree with the journal on {key}")


def _check_result(path: Path, outcome: Outcome, manifest: Manifest) -> None:
    try:
        found = from_record(read_json(path))
    except ValueError:
        found = None
    if not isinstance(found, Result):
        raise damaged(path, "is not a result")
    expected = outcome.result(manifest.running)
    for key in _FACTS_OF_A_STAND_IN if outcome.unfinished else vars(expected):
        if getattr(found, key) != getattr(expected, key):
            raise damaged(path, f"does not agree with the journal on {key}")
