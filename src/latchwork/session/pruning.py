"""Deletes old sessions, and the snapshots of workspaces that then have none."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.session.journal import FILE_NAME, Journal
from latchwork.session.listing import summarize
from latchwork.session.store import Store, is_live
from latchwork.workspace.snapshots import folder_name


@dataclass
class Pruned:
    sessions: list[str] = field(default_factory=list)
    in_use: list[str] = field(default_factory=list)
    snapshot_stores: int = 0


def prune(store: Store, folders: Iterable[Path], unused_since: float) -> Pruned:
    pruned = Pruned()
    try:
        for folder in folders:
            with suppress(FileNotFoundError):  # another prune was there first
                if (folder / FILE_NAME).stat().st_mtime < unused_since:
                    (pruned.sessions if _delete(store, folder) else pruned.in_use).append(folder.name)
        pruned.snapshot_stores = _free_snapshots(store, pruned.sessions)
    except OSError as error:
        raise AgentError(Ending.SESSION, f"cannot delete {error.filename}: {error.strerror}") from error
    return pruned


def _delete(store: Store, folder: Path) -> bool:
    try:
        journal = Journal(folder)  # held, so that no resume starts meanwhile
    except AgentError:
        if is_live(folder):
            return False
        raise
    with closing(journal):
        _discard(store, folder)
    return True


def _free_snapshots(store: Store, deleted: Collection[str]) -> int:
    """A workspace's sessions share their snapshots, and nothing locks them, so they go all or none."""
    remaining = set(store.sessions.iterdir())
    sessions = {folder_name(folder.name) for folder in remaining}
    gone = {folder_name(name) for name in deleted}
    unclaimed = []
    for trees in store.snapshots.glob("[0-9a-f]" * len(folder_name(""))):
        if (store.snapshots / f"swap-{trees.name}.json").exists():
            continue  # they hold the only copy of files that a killed run had set aside
        watchlists = {each.name for each in trees.glob("sessions/*")}
        for name in watchlists & gone:
            (trees / "sessions" / name).unlink(missing_ok=True)
        if not watchlists & sessions:
            unclaimed.append(trees)
    # A run in the middle of its first snapshot has no watchlist yet.
    workspaces = (summarize(folder).workspace for folder in remaining if unclaimed and is_live(folder))
    busy = {folder_name(os.path.realpath(workspace)) for workspace in workspaces if workspace}
    freed = 0
    for trees in unclaimed:
        if trees.name not in busy and remaining.issuperset(store.sessions.iterdir()):
            _discard(store, trees)
            freed += 1
    return freed


def _discard(store: Store, folder: Path) -> None:
    """In one step as others see it. What an interrupted prune leaves goes with the next."""
    (trash := store.root / "trash").mkdir(mode=0o700, exist_ok=True)
    folder.rename(trash / os.urandom(8).hex())
    for each in trash.iterdir():
        shutil.rmtree(each, ignore_errors=True)
