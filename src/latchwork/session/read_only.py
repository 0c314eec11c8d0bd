"""Read sessions from a state folder that cannot be written, such as a mounted backup."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from latchwork.core.errors import AgentError
from latchwork.session.journal import FILE_NAME
from latchwork.session.store import Store, open_store, workspace_of
from latchwork.utils import paths


def readable_stores() -> list[Store]:
    """Return the store that runs use and, if that is not the usual one, the usual one too."""
    state_dir = paths.state_dir()
    usual = [Store(state_dir)] if state_dir and os.access(state_dir / "sessions", os.R_OK | os.X_OK) else []
    try:
        store = open_store()
    except AgentError:
        if not usual:
            raise
        return usual
    return [store, *usual] if store.is_temporary else [store]


def store_to_read(reference: str, workspace: Path) -> Store:
    """Return the store that has the session, or the newer one if two have."""
    stores = readable_stores()
    if len(stores) == 1:
        return stores[0]
    written = {}
    for store in stores:
        with suppress(AgentError, OSError):
            written[store] = (store.find(reference, workspace) / FILE_NAME).stat().st_mtime_ns
    return max(written, key=written.__getitem__, default=stores[-1])


@contextmanager
def with_writable_snapshots(store: Store, folder: Path) -> Iterator[Store]:
    """Yield a store in which the patch of the session in `folder` can be made, which writes new trees."""
    from latchwork.workspace.snapshots.snapshots import Snapshots

    if os.access(store.sessions, os.W_OK):
        yield store
        return
    with tempfile.TemporaryDirectory() as scratch:
        stand_in = Store(Path(scratch))
        stand_in.sessions.symlink_to(store.sessions)
        Snapshots(Path(workspace_of(folder) or ""), stand_in.snapshots, folder.name).read_from(
            store.snapshots
        )
        yield stand_in
