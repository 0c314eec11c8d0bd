import subprocess

import pytest

from latchwork.core.events import SnapshotEvent
from latchwork.session.patch import make_patch
from tests.support.played import Played
from tests.support.trees import contents

pytestmark = pytest.mark.anyio


@pytest.fixture
def played(tmp_path, monkeypatch):
    played = Played(tmp_path)
    monkeypatch.setenv("HOME", str(played.home))
    return played


def apply_in_clone(played, patch):
    clone = played.outside / "clone"
    played.git("clone", "-q", ".", clone)
    subprocess.run(["git", "apply", "--index"], input=patch.content, cwd=clone, env=played.env, check=True)
    return clone


async def test_what_only_the_check_wrote_is_left_out_and_is_still_undone(played):
    played.write({"code": "old\n", "tracked.log": "old\n"}).commit()
    before = contents(played.root)
    async with played.turn() as session:
        played.write({"code": "new\n"})
        await played.check_writes(session, {"report": "1\n", "tracked.log": "1\n", "golden": "check\n"})
        played.write({"golden": "model\n"})
    async with played.turn() as session:
        await played.check_writes(session, {"report": "2\n", "code": "formatted\n"})
    patch = await make_patch(played.changes())
    assert patch.paths == ["code", "golden"]
    assert b"+formatted" in patch.content
    assert patch.notes == ["left out, as only the check or a hook wrote them: report, tracked.log"]
    await played.undo()
    assert contents(played.root) == before


async def test_a_turn_that_moved_its_baseline_was_not_killed(played):
    async with played.turn() as session:
        await played.check_writes(session, {"report": "1\n"})
        tree = await played.snapshot()
        session.emit(SnapshotEvent("start", tree, tree))
        played.write({"code": "new\n"})
    patch = await make_patch(played.changes())
    assert (patch.paths, patch.notes) == (
        ["code"],
        ["left out, as only the check or a hook wrote them: report"],
    )


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_files_that_git_converts_apply_in_a_clone_and_in_place(played, object_format):
    def files(word):
        return {
            "run.bat": f"one\r\n{word}\r\n",
            "wide.txt": f"one\n{word}\n".encode("utf-16-le"),
            "id.c": f"$Id$\n{word}\n",
            "legacy.auto": f"one\r\n{word}\r\n",
        }

    played.git("init", "-q", f"--object-format={object_format}")
    played.write({"legacy.auto": files("two")["legacy.auto"]}).commit()
    attributes = "*.bat text eol=crlf\n*.txt working-tree-encoding=UTF-16LE\n*.c ident\n*.auto text=auto\n"
    played.write({".gitattributes": attributes, **files("two")}).commit()
    (played.root / "id.c").unlink()
    played.git("checkout", "id.c")
    repository = contents(played.root / ".git")
    edited = files("three") | {"id.c": played.read("id.c").replace("two", "three"), "new.bat": "new\r\n"}
    async with played.turn():
        played.write(edited)

    patch = await make_patch(played.changes())

    assert patch.notes == []
    assert contents(played.root / ".git") == repository
    clone = apply_in_clone(played, patch)
    played.git("add", "-A")
    assert played.git("-C", clone, "write-tree") == played.git("write-tree")
    await played.undo()
    await played.apply_patch()
    assert contents(played.root) == contents(clone)


async def test_what_a_fresh_clone_cannot_take_is_named(played):
    played.write({"dirty": "old\n", "a.bin": "pointer\n", ".gitattributes": "*.bin filter=lfs\n"}).commit()
    played.write({"dirty": "mine\n", "untracked": "mine\n", "inner/file": "old\n"})
    played.git("init", "-q", "inner")
    async with played.turn():
        played.write(dict.fromkeys(["dirty", "untracked", "inner/file", "a.bin"], "model\n"))
    patch = await make_patch(played.changes())
    reasons = {note.rpartition(": ")[2]: note for note in patch.notes}
    assert "nested repository" in reasons["inner/file"]
    assert "git filter" in reasons["a.bin"]
    assert "does not have" in reasons["untracked"]
    assert "uncommitted changes" in reasons["dirty"]
    after = contents(played.root)
    await played.undo()
    await played.apply_patch()
    assert contents(played.root) == after


async def test_a_repository_that_git_cannot_read_still_gives_a_patch(played):
    played.commit()
    async with played.turn():
        played.write({"file": "new\n", ".git/config": "[broken"})
    patch = await make_patch(played.changes())
    assert patch.paths == ["file"]
    assert "as they are on disk" in patch.notes[0]
