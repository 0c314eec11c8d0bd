import os
from contextlib import closing

import pytest

from latchwork.session.journal import Journal
from latchwork.session.listing import PruneResult, prune
from latchwork.session.store import Store
from latchwork.workspace.snapshots.snapshots import Snapshots
from tests.support.journals import opening, write_journal

pytestmark = pytest.mark.anyio


@pytest.fixture
def store(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a.txt").write_text("a")
    return Store(tmp_path / "state")


async def session(store, name, used, snapshot=True):
    root = store.root.parent / "work"
    folder = write_journal(store.sessions / name, opening(root))
    os.utime(folder / "journal.jsonl", (used, used))
    snapshots = Snapshots(root, store.snapshots, name)
    return (snapshots, (await snapshots.take()).tree) if snapshot else None


async def test_snapshots_go_with_the_last_session_of_their_workspace_but_saved_edits_stay(store):
    await session(store, "old", 100)
    snapshots, tree = await session(store, "new", 300)
    (saved := store.root / "saved/old-1").mkdir(parents=True)
    assert prune(store, store.newest_first(), 200) == PruneResult(["old"])
    assert await snapshots.read(tree, "a.txt") == b"a"
    assert prune(store, store.newest_first(), 400) == PruneResult(["new"], snapshot_stores=1)
    assert saved.exists() and not [path for path in store.root.rglob("*") if path.is_file()]


async def test_a_live_session_keeps_itself_and_the_snapshots_that_it_is_about_to_use(store):
    await session(store, "old", 100)
    await session(store, "live", 100, snapshot=False)
    with closing(Journal(store.sessions / "live")):
        assert prune(store, store.newest_first(), 200) == PruneResult(["old"], ["live"])


async def test_snapshots_that_hold_a_killed_runs_swapped_files_stay(store):
    snapshots, tree = await session(store, "old", 100)
    [trees] = store.snapshots.iterdir()
    (store.snapshots / f"swap-{trees.name}.json").write_text("{}")
    assert prune(store, store.newest_first(), 200) == PruneResult(["old"])
    assert await snapshots.read(tree, "a.txt") == b"a"
