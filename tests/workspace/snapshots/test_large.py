"""Snapshots of more content than is worth copying. The limits are scaled down."""

import os
import shutil

import pytest

from latchwork.core.errors import AgentError
from latchwork.workspace.snapshots import capture
from latchwork.workspace.snapshots.snapshots import Snapshots
from tests.support.command import Project

pytestmark = pytest.mark.anyio

ASSETS = {f"assets/{number}.bin": os.urandom(50_000) for number in range(6)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "BORROW_ABOVE_BYTES", 100_000)
    monkeypatch.setattr(capture, "_ALWAYS_COPIED_BYTES", 1_000)
    monkeypatch.setattr(capture, "MAX_LATER_BYTES", 100_000)
    (tmp_path / "a:b").mkdir()  # Git separates the places of objects with colons.
    return Project(tmp_path / "a:b").write({"code.py": "one\n", **ASSETS})


def session(project, name="one"):
    return Snapshots(project.root, project.outside, name)


def stored_bytes(project):
    return sum(file.stat().st_size for file in project.outside.rglob("*") if file.is_file())


async def test_committed_files_are_not_copied_and_can_still_be_read(project):
    snapshots = session(project.commit())
    tree = (await snapshots.take()).tree
    assert stored_bytes(project) < 10_000
    await snapshots.restore(tree, ASSETS, into=project.home)
    assert {name: (project.home / name).read_bytes() for name in ASSETS} == ASSETS


async def test_a_file_that_differs_from_its_commit_is_copied_as_it_is(project):
    project.commit().write({"assets/0.bin": b"edited" * 9000})
    tree = (await session(project).take()).tree
    shutil.rmtree(project.root / ".git")
    assert await session(project).read(tree, "assets/0.bin") == b"edited" * 9000


async def test_what_a_session_replaced_outlasts_the_repository(project):
    snapshots = session(project.commit())
    before = (await snapshots.take()).tree
    project.write({"assets/0.bin": "new", "code.py": "two\n"})
    after = (await snapshots.take()).tree
    shutil.rmtree(project.root / ".git")
    assert b"+two" in await snapshots.patch(before, after)
    await snapshots.restore(before, ["assets/0.bin", "code.py"])
    assert (project.root / "assets/0.bin").read_bytes() == ASSETS["assets/0.bin"]


async def test_content_that_went_with_the_repository_is_named_and_its_file_is_left(project):
    snapshots = session(project.commit())
    before = (await snapshots.take()).tree
    shutil.rmtree(project.root / ".git")
    project.write({"assets/0.bin": "new", "code.py": "two\n"})
    await snapshots.take()
    with pytest.raises(AgentError, match=r"assets/0.bin \(its content was in the repository"):
        await snapshots.restore(before, ["assets/0.bin", "code.py"])
    assert (project.read("assets/0.bin"), project.read("code.py")) == ("new", "one\n")


async def test_a_new_session_copies_what_is_no_longer_committed(project):
    snapshots = session(project.commit())
    await snapshots.take()
    while capture._UNSETTLED in capture.last_capture(snapshots._trees).files.values():
        await snapshots.take()
    shutil.rmtree(project.root / ".git")
    later = session(project, "two")
    assert await later.read((await later.take()).tree, "assets/0.bin") == ASSETS["assets/0.bin"]


async def test_bulky_output_is_left_out_for_good_and_the_work_beside_it_is_not(project):
    snapshots = session(project)
    before = (await snapshots.take()).tree
    output = {f"{number}.log": "x" * 100 for number in range(1100)}
    project.write({**output, "new.py": "y" * 5_000, "code.py": "two\n"})
    for _ in range(2):
        after = await snapshots.take()
        assert set(after.left_out) == output.keys()
        assert [change.path for change in await snapshots.changes(before, after.tree)] == [
            "code.py",
            "new.py",
        ]
