"""All that an export is made from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from latchwork.checks.swap import recover
from latchwork.errors import AgentError
from latchwork.events import Result
from latchwork.export.manifest import MANIFEST, PATCH, read_manifest
from latchwork.export.outcome import Outcome, read_outcome
from latchwork.export.validating import validate
from latchwork.run.secrets import masker_for
from latchwork.session.journal import Entry, read_journal
from latchwork.session.originals import ORIGINALS, originals_document, stored_originals
from latchwork.session.patch import make_patch
from latchwork.session.store import Store, is_live
from latchwork.session.work import read_work
from latchwork.text import clean


@dataclass(frozen=True)
class Source:
    """A session in the store, or an export of one."""

    folder: Path  # it holds the journal
    running: bool
    patch: bytes | None  # None if it cannot be made, and a note says why
    changed_files: list[str]
    notes: list[str]
    earlier_patches: list[Path]
    originals: str | None = None


@dataclass
class Record:
    """A source with its journal copied, so that every file tells of the same moment of a live run."""

    source: Source
    _copy: Path

    def entries(self) -> Iterator[Entry]:
        return read_journal(self._copy)

    @cached_property
    def outcome(self) -> Outcome:
        return read_outcome(self._copy)

    @cached_property
    def result(self) -> Result:
        return self.outcome.result(self.source.running, self.source.changed_files)

    @cached_property
    def shown_patch(self) -> str:
        """For reports: only the patch file itself is exact."""
        return masker_for().mask((self.source.patch or b"").decode(errors="replace"))


async def stored_source(folder: Path, store: Store, workspace: Path, target: Path) -> Source:
    running, work = is_live(folder), read_work(folder, store, workspace)
    try:
        news = work.root.is_dir() and await recover(work.root, store.snapshots)
        patch = await make_patch(work, without=_exported_into(work.root, target))
        originals = await originals_document(folder, work)
    except AgentError as error:  # the journal and the ledger are still worth having
        return Source(folder, running, None, [], [f"there is no patch: {error.cause}"], work.earlier_patches)
    notes = [news, *patch.notes] if news else patch.notes
    paths = [masker_for().mask(clean(path)) for path in patch.paths]
    return Source(folder, running, patch.content, paths, notes, work.earlier_patches, originals)


def exported_source(folder: Path) -> Source:
    exported = validate(folder)
    manifest = exported.manifest
    patch = (folder / PATCH).read_bytes() if PATCH in manifest.sha256 else None
    return Source(
        folder,
        manifest.running,
        patch,
        manifest.changed_files,
        manifest.notes,
        exported.earlier_patches,
        stored_originals(folder) if ORIGINALS in manifest.sha256 else None,
    )


def _exported_into(root: Path, target: Path) -> set[str]:
    """An earlier export in the workspace, which would pass for the work of a turn that has not ended."""
    try:
        inside = target.resolve().relative_to(root.resolve())
        return {str(inside / name) for name in (MANIFEST, *read_manifest(target).sha256)}
    except (AgentError, ValueError):
        return set()
