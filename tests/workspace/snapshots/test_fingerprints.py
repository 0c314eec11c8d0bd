"""Snapshots see every change when git, and not Python, examines the files."""

import os
import shutil

import pytest

from latchwork.workspace.snapshots import capture, fingerprints, snapshots
from latchwork.workspace.snapshots.snapshots import Snapshots
from tests.support.command import Project

pytestmark = pytest.mark.anyio

FILES = {
    "a.txt": "one\n",
    "empty": "",
    "deep/b.txt": "two\n",
    "deep/é \n.txt": "x",
    "d" * 200 + "/c": "three",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "INDEX_ABOVE_FILES", 2)
    monkeypatch.setattr(fingerprints, "_SETTLED_AFTER_NS", 0)
    project = Project(tmp_path).write(FILES)
    (project.root / "link").symlink_to("a.txt")
    for name in (*FILES, "link"):  # Git reads a file whose time is that of the index.
        os.utime(project.root / name, (1000, 1000), follow_symlinks=False)
    return project


async def indexed(project):
    """Return a session and its tree, once the index has every file."""
    session = Snapshots(project.root, project.outside, "one")
    for _ in range(100):  # A file is not indexed within a clock tick of its writing.
        tree = (await session.take()).tree
        *_, examined = await capture.survey(project.root, session._trees)
        if not examined:
            return session, tree
        capture.renew_index(project.root, session._trees, capture.last_capture(session._trees))
    raise AssertionError(f"these are still examined: {examined}")


async def changed(session, tree):
    return {change.path for change in await session.changes(tree, (await session.take()).tree)}


def behind_a_link(root):
    (root / "deep").rename(root.parent / "moved")
    (root / "deep").symlink_to(root.parent / "moved")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda root: None, set()),
        (lambda root: (root / "a.txt").write_text("ONE\n"), {"a.txt"}),
        (lambda root: (root / "empty").write_text("x"), {"empty"}),
        (lambda root: (root / "a.txt").write_text(""), {"a.txt"}),
        (lambda root: (root / "a.txt").chmod(0o755), {"a.txt"}),
        (lambda root: (root / "link").unlink(), {"link"}),
        (lambda root: shutil.rmtree(root / "deep"), {"deep/b.txt", "deep/é \n.txt"}),
        (behind_a_link, {"deep", "deep/b.txt", "deep/é \n.txt"}),
    ],
)
async def test_a_change_to_an_indexed_file_is_seen(project, change, expected):
    session, tree = await indexed(project)
    change(project.root)
    assert await changed(session, tree) == expected


async def test_a_file_that_came_after_the_index_is_examined(project):
    session, _ = await indexed(project)
    project.write({"new.txt": "one"})
    tree = (await session.take()).tree
    project.write({"new.txt": "two"})
    assert await changed(session, tree) == {"new.txt"}


async def test_a_folder_that_is_put_back_as_it_was_indexed_is_seen(project):
    session, tree = await indexed(project)
    (project.root / "deep").rename(project.home / "deep")
    shutil.copytree(project.home / "deep", project.root / "deep")
    project.write({"deep/b.txt": "a trial"})
    assert await changed(session, tree) == {"deep/b.txt"}
    shutil.rmtree(project.root / "deep")
    (project.home / "deep").rename(project.root / "deep")
    assert await changed(session, tree) == set()


@pytest.mark.parametrize("damage", ["removed", "cut", "another's"])
async def test_an_index_that_is_not_the_captures_own_is_not_believed(project, damage):
    session, tree = await indexed(project)
    project.write({"a.txt": "ONE\n"})
    os.utime(project.root / "a.txt", (2000, 2000))
    index = session.folder / "stat-index"
    if damage == "removed":
        index.unlink()
    elif damage == "cut":
        index.write_bytes(index.read_bytes()[:20])
    else:
        now = fingerprints.fingerprints(project.root, [b"a.txt"])
        fingerprints.write_index(project.root, session.folder, now)
    assert await changed(session, tree) == {"a.txt"}


def test_a_recent_file_stays_out_of_the_index(project, monkeypatch):
    monkeypatch.setattr(fingerprints, "_SETTLED_AFTER_NS", 3600 * 10**9)
    files = fingerprints.fingerprints(project.root, [b"a.txt"])
    assert fingerprints.write_index(project.root, project.outside, files)[1] == {b"a.txt"}


async def test_a_copy_elsewhere_has_the_trees_content_whatever_is_on_the_disk(project):
    session, tree = await indexed(project)
    project.write({"a.txt": "in a later snapshot"})
    await session.take()
    project.write({"deep/b.txt": "in no snapshot"})
    await session.restore(tree, FILES, into=project.home)
    assert {name: (project.home / name).read_text() for name in FILES} == FILES
