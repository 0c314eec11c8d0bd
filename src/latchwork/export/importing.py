"""An exported folder given as SESSION, and its way into the store."""

import os
import shutil
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from latchwork.errors import AgentError, Ending
from latchwork.events import Imported
from latchwork.session.journal import FILE_NAME, Journal
from latchwork.session.store import Store, earlier_patch, set_workspace
from latchwork.text import clean

if TYPE_CHECKING:
    from latchwork.export.validating import Exported

_LONGEST_IMPORT_RECORD = 65536


def exported_folder(reference: str, store: Store) -> Path | None:
    """None if it names a session in the store. A project's folder called `last` cannot stand in for one."""
    if os.sep in reference:
        return Path(reference)
    is_ours = reference.lower() == "last" or store.matching(reference)
    return Path(reference) if not is_ours and os.path.isdir(reference) else None  # noqa: PTH112


def session_folder(reference: str, workspace: Path, store: Store) -> Path:
    """The folder in the store. An export is validated, and copied there as a session of this workspace."""
    source = exported_folder(reference, store)
    if source is None:
        return store.find(reference, workspace)
    from latchwork.export.validating import validate

    exported = validate(source)
    newest = next(store.newest_first(workspace), None)
    if newest and _is_unused_copy(newest, source):
        return newest  # a resume that was refused, and is now tried again
    folder = store.create(wanted=exported.manifest.session)
    try:
        _copy(exported, folder, workspace)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise AgentError(Ending.SESSION, f"cannot copy {source} to {folder}: {error.strerror}") from error
        raise
    return folder


def _copy(exported: "Exported", folder: Path, workspace: Path) -> None:
    from latchwork.export.manifest import PATCH
    from latchwork.session.originals import ORIGINALS

    patches = exported.earlier_patches
    if PATCH in exported.manifest.sha256 and (exported.folder / PATCH).stat().st_size:
        patches.append(exported.folder / PATCH)
    for number, patch in enumerate(patches, 1):
        shutil.copyfile(patch, earlier_patch(folder, number))
    if ORIGINALS in exported.manifest.sha256:
        shutil.copyfile(exported.folder / ORIGINALS, folder / ORIGINALS)
    set_workspace(folder, workspace)
    # Without its Imported record the copy would be trusted, so it gets its name only once that is there.
    (draft := folder / "importing").mkdir()
    with closing(Journal(draft)) as journal:
        shutil.copyfile(exported.folder / FILE_NAME, journal.path)
        journal.append(Imported(clean(str(exported.folder.resolve())), clean(str(workspace))))
    journal.path.rename(folder / FILE_NAME)
    draft.rmdir()


def _is_unused_copy(folder: Path, source: Path) -> bool:
    with (
        suppress(OSError),
        (source / FILE_NAME).open("rb") as theirs,
        (folder / FILE_NAME).open("rb") as ours,
    ):
        if all(ours.read(len(line)) == line for line in theirs):
            rest = ours.read(_LONGEST_IMPORT_RECORD).splitlines()
            return len(rest) == 1 and rest[0].startswith(f'{{"type":"{Imported.type}"'.encode())
    return False
