"""Write a session's records and reports to a folder."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from latchwork import __version__
from latchwork.core.errors import AgentError, ExitReason
from latchwork.export import rendering
from latchwork.export.outcome import read_outcome
from latchwork.export.report import SessionReport
from latchwork.export.trajectory import TRAJECTORY, trajectory_text
from latchwork.export.validating import (
    FORMAT,
    IMPORTED_PATCH,
    KIND,
    LEDGER,
    MANIFEST,
    PATCH,
    RESULT,
    Manifest,
    file_digest,
    read_manifest,
    validate,
)
from latchwork.runtime.secrets import masker_for
from latchwork.session.changes import (
    ORIGINALS,
    originals_document,
    read_changes,
    stored_originals,
)
from latchwork.session.journal import FILE_NAME as JOURNAL
from latchwork.session.journal import to_json
from latchwork.session.patch import make_patch
from latchwork.session.store import Store, imported_patch, is_live
from latchwork.utils.format import join_limited
from latchwork.utils.text import clean
from latchwork.verification.tampering.recovery import recover

_DRAFT_PREFIX = ".latchwork-export-"
_MARKDOWN_REPORT = "report.md"
_HTML_REPORT = "report.html"
_REVIEW_DOCUMENT = "review.json"
_REVIEW_REPORT = "review.md"
# Exporting to the same folder again may replace these and the imported patches, and nothing else.
_EXPORT_FILES = (
    JOURNAL,
    RESULT,
    LEDGER,
    PATCH,
    ORIGINALS,
    TRAJECTORY,
    _MARKDOWN_REPORT,
    _HTML_REPORT,
    _REVIEW_DOCUMENT,
    _REVIEW_REPORT,
)


@dataclass(frozen=True)
class ExportSource:
    """What an export is made from, whether that is a stored session or another export."""

    journal_folder: Path
    running: bool
    patch: bytes | None  # If the patch cannot be made, this is None and a note says why.
    changed_files: list[str]
    notes: list[str]
    imported_patches: list[Path]
    originals: str | None = None


async def source_from_store(folder: Path, store: Store, workspace: Path, target: Path) -> ExportSource:
    """Return the source for exporting the stored session in `folder` to `target`."""
    running = is_live(folder)
    changes = read_changes(folder, store, workspace)
    try:
        recovery_note = await recover(changes.root, store.snapshots) if changes.root.is_dir() else None
        patch = await make_patch(changes, excluded=_previous_export_paths(changes.root, target))
        originals = await originals_document(folder, changes)
    except AgentError as error:  # The journal and the ledger are still worth exporting.
        notes = [f"there is no patch: {error.cause}"]
        return ExportSource(folder, running, None, [], notes, changes.imported_patches)
    notes = [recovery_note, *patch.notes] if recovery_note else patch.notes
    masker = masker_for()
    paths = [masker.mask(clean(path)) for path in patch.paths]
    return ExportSource(folder, running, patch.content, paths, notes, changes.imported_patches, originals)


def source_from_export(folder: Path) -> ExportSource:
    """Validate an exported folder, and return the source for exporting it again."""
    exported = validate(folder)
    patch = exported.file(PATCH)
    return ExportSource(
        folder,
        exported.manifest.running,
        patch.read_bytes() if patch else None,
        exported.manifest.changed_files,
        exported.manifest.notes,
        exported.imported_patches(),
        stored_originals(folder) if exported.file(ORIGINALS) else None,
    )


def _previous_export_paths(root: Path, target: Path) -> set[str]:
    """Return the files of an export inside the workspace, which would look like an unfinished turn's work."""
    try:
        relative = target.resolve().relative_to(root.resolve())
        return {str(relative / name) for name in (MANIFEST, *read_manifest(target).sha256)}
    except (AgentError, ValueError):
        return set()


def write_export(source: ExportSource, target: Path) -> Manifest:
    """Write the export to `target`, and return its manifest.

    The files are written to a draft folder and then moved in. Only a previous export's files are replaced.
    """
    try:
        replaceable = _replaceable_files(target)
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=target) as draft:
            manifest = _write_draft(source, Path(draft))
            _move_in(Path(draft), target, list(manifest.sha256), replaceable)
    except OSError as error:
        cause = f"cannot write the export to {target}: {error.strerror}"
        raise AgentError(ExitReason.SESSION, cause, ["choose a folder that you can write"]) from error
    return manifest


def _replaceable_files(target: Path) -> set[str]:
    """Return the files of a previous export. Its manifest is trusted only for names that exports use."""
    if not os.path.lexists(target):
        return set()
    if not target.is_dir():
        raise _target_error(f"{target} is not a folder")
    if all(path.name.startswith(_DRAFT_PREFIX) for path in target.iterdir()):
        return set()
    try:
        names = read_manifest(target).sha256
    except AgentError:
        raise _target_error(
            f"{target} is not empty, and is not an export that this version can replace"
        ) from None
    return {name for name in names if name in _EXPORT_FILES or IMPORTED_PATCH.fullmatch(name)}


def _write_draft(source: ExportSource, draft: Path) -> Manifest:
    # Every other file is made from this copy, so that all describe the same moment of a running session.
    _copy_whole_records(source.journal_folder / JOURNAL, draft / JOURNAL)
    for number, patch in enumerate(source.imported_patches, 1):
        shutil.copyfile(patch, imported_patch(draft, number))
    if source.patch is not None:
        (draft / PATCH).write_bytes(source.patch)
    if source.originals is not None:
        _write_text(draft / ORIGINALS, [source.originals])

    outcome = read_outcome(draft)
    report = SessionReport(
        journal_folder=draft,
        outcome=outcome,
        result=outcome.result(source.running, source.changed_files),
        running=source.running,
        patch=masker_for().mask((source.patch or b"").decode(errors="replace")),
        changed_files=source.changed_files,
        notes=source.notes,
    )
    _write_json(draft / RESULT, json.loads(to_json(report.result)))
    _write_json(draft / LEDGER, outcome.accounts.document())
    _write_text(draft / TRAJECTORY, trajectory_text(draft))
    _write_text(draft / _MARKDOWN_REPORT, rendering.markdown_report(report))
    _write_text(draft / _HTML_REPORT, rendering.html_report(report))
    if reviews := rendering.read_reviews(draft):
        _write_json(draft / _REVIEW_DOCUMENT, rendering.review_document(reviews))
        _write_text(draft / _REVIEW_REPORT, [rendering.review_report(reviews)])

    manifest = Manifest(
        kind=KIND,
        format=FORMAT,
        version=__version__,
        session=outcome.session,
        running=source.running,
        changed_files=source.changed_files,
        notes=[clean(note) for note in source.notes],
        sha256={path.name: file_digest(path) for path in sorted(draft.iterdir())},
    )
    _write_json(draft / MANIFEST, asdict(manifest), ensure_ascii=True)
    return manifest


def _copy_whole_records(journal: Path, destination: Path) -> None:
    with journal.open("rb") as lines, destination.open("wb") as copy:
        for line in lines:
            if not line.endswith(b"\n"):  # A crash cut this record short, or it is still being written.
                break
            copy.write(line)


def _write_json(path: Path, value: object, *, ensure_ascii: bool = False) -> None:
    _write_text(path, [json.dumps(value, indent=2, ensure_ascii=ensure_ascii), "\n"])


def _write_text(path: Path, parts: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines(parts)


def _move_in(draft: Path, target: Path, names: list[str], replaceable: set[str]) -> None:
    foreign = [name for name in names if name not in replaceable and os.path.lexists(target / name)]
    if foreign:
        raise _target_error(f"{target} holds {join_limited(foreign)}, which the earlier export did not write")
    for stale in replaceable.difference(names):
        (target / stale).unlink(missing_ok=True)
    # The manifest goes first, so that an interrupted export is recognised as an export, and as damaged.
    for name in (MANIFEST, *names):
        (draft / name).replace(target / name)


def _target_error(cause: str) -> AgentError:
    return AgentError(ExitReason.USAGE, f"{cause}; nothing was written", ["name a new or empty folder"])
