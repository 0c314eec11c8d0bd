"""Put back the files of a run of version 0.1.0 that was killed while it ran the original tests.

That version swapped them into the workspace itself, and kept a record until it had put the files back.
"""

import asyncio
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils.atomic import DRAFT
from latchwork.utils.concurrency import try_lock
from latchwork.utils.format import join_limited
from latchwork.utils.text import parse_json
from latchwork.verification.execution.execute import drop_stale_bytecode
from latchwork.workspace.snapshots.snapshots import Snapshots, folder_name


async def recover(root: Path, store_folder: Path) -> str | None:
    """Undo a swap that a killed run left behind. Return a note for the user if that changed anything."""
    store = _SwapStore(root, store_folder)
    if not store.record_file.exists():
        return None
    with store.open_lock() as lock:
        if not try_lock(lock):
            return None  # The run that made the swap is still alive.
        return await store.recover()


@dataclass(frozen=True)
class _SwapRecord:
    """What it takes to undo a swap. The names of the fields are a stored format, and must not change."""

    session: str
    own: str  # The tree that the workspace must return to.
    borrowed: str  # The tree that the swapped files come from.
    paths: list[str]


class _SwapState(NamedTuple):
    """How the workspace differs from the tree that it must return to."""

    tree: str
    still_swapped: set[str]
    rewritten: set[str]  # Something other than the swap has changed these files.


class _SwapStore:
    """Keeps the record and the lock of one workspace's swap, and undoes the swap."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._root = root.resolve()
        self._folder = folder
        self.record_file = folder / f"swap-{folder_name(self._root)}.json"

    def open_lock(self) -> IO[bytes]:
        with self._coded_errors():
            return self.record_file.with_suffix(".lock").open("wb")

    async def recover(self) -> str | None:
        """Undo the swap of a killed run, but leave alone every file that has changed since."""
        record = self._read()
        if record is None:
            return None
        snapshots = Snapshots(self._root, self._folder, record.session)
        state = await _inspect(record, snapshots)
        copies = await self._keep_copies(snapshots, record.own, state.rewritten)
        drafts = {path for path in state.rewritten if DRAFT.fullmatch(Path(path).name)}
        await self._restore(record, snapshots, (set(record.paths) - state.rewritten) | drafts)
        actions = []
        if state.still_swapped:
            actions.append(f"put back {join_limited(sorted(state.still_swapped))}")
        if copies:
            actions.append(f"left what has changed since, and saved the session's versions of it in {copies}")
        if not actions:
            return None
        return f"session {record.session} was killed while it ran the original tests: {'; '.join(actions)}"

    def _read(self) -> _SwapRecord | None:
        with self._coded_errors():
            if not self.record_file.exists():
                return None
            return _SwapRecord(**parse_json(self.record_file.read_bytes()))

    async def _restore(self, record: _SwapRecord, snapshots: Snapshots, paths: set[str]) -> None:
        await snapshots.restore(record.own, paths)
        await asyncio.to_thread(drop_stale_bytecode, self._root, time.time())
        with self._coded_errors():
            self.record_file.unlink()

    async def _keep_copies(self, snapshots: Snapshots, tree: str, paths: set[str]) -> Path | None:
        """Copy those of `paths` that `tree` has into a new folder. Return it, or None if there are none."""
        if not paths:
            return None
        present = paths & await snapshots.paths(tree)
        if not present:
            return None
        with self._coded_errors():
            folder = Path(tempfile.mkdtemp(prefix="kept-", dir=self._folder))
        await snapshots.restore(tree, present, into=folder)
        return folder

    @contextmanager
    def _coded_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError) as error:
            cause = f"the note of swapped test files, {self.record_file}, cannot be used: {error}"
            step = f"check that {self._folder} can be written; if the note is damaged, delete it"
            raise AgentError(ExitReason.SESSION, cause, [step]) from error


async def _inspect(record: _SwapRecord, snapshots: Snapshots) -> _SwapState:
    tree = (await snapshots.take()).tree
    changed = {change.path for change in await snapshots.changes(record.own, tree)}
    changed -= await snapshots.unrecorded()
    unlike_original = {change.path for change in await snapshots.changes(record.borrowed, tree)}
    still_swapped = changed.intersection(record.paths) - unlike_original
    return _SwapState(tree, still_swapped, rewritten=changed - still_swapped)
