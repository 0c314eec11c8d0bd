import os
import shutil

import pytest

from latchwork.core.errors import AgentError
from latchwork.workspace.snapshots.restoring import save_copies
from latchwork.workspace.snapshots.snapshots import Snapshots

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/sub").mkdir(parents=True)
    (tmp_path / "root/sub/file").write_text("old")
    return tmp_path / "root"


@pytest.fixture
def snapshots(root, tmp_path):
    return Snapshots(root, tmp_path / "store", "session")


async def test_private_files_and_folders_come_back_private_with_a_fresh_time(root, snapshots):
    (root / "sub/file").chmod(0o600)
    (root / "sub").chmod(0o700)
    os.utime(root / "sub/file", (1, 1))
    first = (await snapshots.take()).tree
    (root / "other").write_text("the user's")
    overlaid = await snapshots.overlay(first, await snapshots.gather({}), (await snapshots.take()).tree)
    for tree in (first, overlaid, await snapshots.gather({"sub/file": first})):
        shutil.rmtree(root / "sub")
        await snapshots.restore(tree, ["sub/file"])
        assert [(root / name).stat().st_mode & 0o777 for name in ("sub", "sub/file")] == [0o700, 0o600]
        assert (root / "sub/file").stat().st_mtime > 1


async def test_nothing_is_written_or_removed_through_a_link(root, snapshots, tmp_path):
    (root / "plain").write_text("old")
    tree = (await snapshots.take()).tree
    outside = (root / "sub").rename(tmp_path / "outside")
    for name in ("file", "extra"):
        (outside / name).write_text("theirs")
    (root / "sub").symlink_to(outside)
    (root / "plain").unlink()
    (root / "plain").symlink_to(outside / "file")
    with pytest.raises(AgentError, match=r"sub/file \(a file or link"):
        await snapshots.restore(tree, ["sub/file", "sub/extra", "plain"])
    assert (root / "plain").read_text() == "old"
    await snapshots.restore(tree, ["sub/file", "sub"])
    assert (root / "sub/file").read_text() == "old"
    assert [(outside / name).read_text() for name in ("file", "extra")] == ["theirs", "theirs"]


async def test_a_folder_gives_way_to_a_file_only_if_it_holds_nothing_but_caches(root, snapshots):
    tree = (await snapshots.take()).tree
    (root / "sub/file").unlink()
    (root / "sub/file/__pycache__").mkdir(parents=True)
    for name in ("__pycache__/a.pyc", "a.py"):
        (root / "sub/file" / name).write_text("new")
    with pytest.raises(AgentError, match="a folder with other files"):
        await snapshots.restore(tree, ["sub/file"])
    await snapshots.restore(tree, ["sub/file", "sub/file/a.py"])
    assert (root / "sub/file").read_text() == "old"


@pytest.mark.parametrize("path", ["../victim", ".git/victim"])
async def test_a_path_that_no_snapshot_could_hold_is_refused(root, snapshots, path):
    tree = (await snapshots.take()).tree
    (root / ".git").mkdir()
    (root / path).write_text("kept")
    with pytest.raises(AgentError, match="not a path"):
        await snapshots.restore(tree, [path])
    assert (root / path).read_text() == "kept"


async def test_more_files_than_one_batch_come_back(root, snapshots):
    names = [f"sub/{number}" for number in range(450)]
    for name in names:
        (root / name).write_text(name)
    tree = (await snapshots.take()).tree
    shutil.rmtree(root / "sub")
    await snapshots.restore(tree, names)
    assert [(root / name).read_text() for name in names] == names


def test_a_file_that_cannot_be_read_is_saved_all_the_same(root, tmp_path):
    (root / "sub/file").chmod(0)
    save_copies(root, ["sub/file"], tmp_path / "saved")
    assert (tmp_path / "saved/sub/file").samefile(root / "sub/file")
