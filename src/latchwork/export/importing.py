"""Resolve a SESSION argument that may name an exported folder, and import that folder."""

import os
import shutil
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import ImportEvent
from latchwork.session.journal import FILE_NAME, RECORD_ERRORS, Journal
from latchwork.session.store import Store, imported_patch, set_workspace
from latchwork.utils.text import clean, parse_json

if TYPE_CHECKING:
    from latchwork.export.validating import ValidExport

_MAX_IMPORT_RECORD_BYTES = 65536


def exported_folder(reference: str, store: Store) -> Path | None:
    """Return the folder that `reference` names, or None if it is to be looked up in the store.

    The store takes precedence, so a project's folder called `last` cannot replace the last session.
    """
    if os.sep in reference:
        return Path(reference)
    if reference.lower() == "last" or store.matching(reference):
        return None
    return Path(reference) if os.path.isdir(reference) else None  # noqa: PTH112


def session_folder(reference: str, workspace: Path, store: Store) -> Path:
    """Return the session's folder in the store. An export is first validated and imported into it."""
    source = exported_folder(reference, store)
    if source is None:
        return store.find(reference, workspace)
    from latchwork.export.validating import validate  # An ordinary resume starts faster without it.

    exported = validate(source)
    newest = next(store.newest_first(workspace), None)
    if newest and _is_unused_copy(newest, source):
        return newest  # An earlier resume imported it and was then refused.
    folder = store.create(preferred_id=exported.manifest.session)
    try:
        _copy_to_store(exported, folder, workspace)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise AgentError(
                ExitReason.SESSION, f"cannot copy {source} to {folder}: {error.strerror}"
            ) from error
        raise
    return folder


def _copy_to_store(exported: "ValidExport", folder: Path, workspace: Path) -> None:
    from latchwork.session.changes import ORIGINALS

    for number, patch in enumerate(exported.patches(), 1):
        shutil.copyfile(patch, imported_patch(folder, number))
    if originals := exported.file(ORIGINALS):
        shutil.copyfile(originals, folder / ORIGINALS)
    set_workspace(folder, workspace)
    # Without its ImportEvent the journal would be trusted, so it is moved into place only once it has one.
    draft = folder / "importing"
    draft.mkdir()
    with closing(Journal(draft)) as journal:
        shutil.copyfile(exported.folder / FILE_NAME, journal.path)
        journal.append(ImportEvent(clean(str(exported.folder.resolve())), clean(str(workspace))))
    journal.path.rename(folder / FILE_NAME)
    draft.rmdir()


def _is_unused_copy(folder: Path, source: Path) -> bool:
    """Return whether the stored journal is the exported one followed by only the record of its import."""
    with (
        suppress(OSError, *RECORD_ERRORS),
        (source / FILE_NAME).open("rb") as exported,
        (folder / FILE_NAME).open("rb") as stored,
    ):
        if all(stored.read(len(line)) == line for line in exported):
            rest = stored.read(_MAX_IMPORT_RECORD_BYTES).splitlines()
            return len(rest) == 1 and parse_json(rest[0])["type"] == ImportEvent.type
    return False
