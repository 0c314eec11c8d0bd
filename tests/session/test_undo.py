"""Turns are played straight into a journal here; tests/e2e/test_undo.py drives the real command."""

import os
import random
import shutil

import pytest

from latchwork.core.errors import AgentError
from latchwork.core.events import SnapshotEvent, ToolResultEvent
from latchwork.core.messages import ToolResult
from latchwork.session.patch import make_patch
from latchwork.session.undo import plan_undo
from latchwork.workspace.snapshots.capture import MAX_FILE_BYTES
from tests.support.played import Played
from tests.support.trees import contents

pytestmark = pytest.mark.anyio

NAMES = ["a", "b.txt", "sp ace", 'q"\\', "new\nline", "-n", "*", "日本", "\x1b[2J", ":(top)"]
BODIES = [b"", b"one\n", b"a\r\nb\r\n", b"no end", b"\xff\xfe\0a", b"caf\xe9\n", b"\x1b[31m\n-- \n"]
LINES = "".join(f"{number}\n" for number in range(20))


@pytest.fixture
def played(tmp_path):
    usual = os.umask(0o022)
    yield Played(tmp_path)
    os.umask(usual)


def clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def scramble(root, chance, steps):
    for _ in range(steps):
        path = root
        for name in chance.choices(NAMES[:3], k=chance.randrange(3)):
            path /= name
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
        path /= chance.choice(NAMES[: chance.choice([3, len(NAMES)])])
        action = chance.choice(["write", "write", "append", "chmod", "link", "remove"])
        is_file = not path.is_symlink() and path.is_file()
        if action == "append" and is_file:
            path.write_bytes(path.read_bytes() + chance.choice(BODIES[1:]))
        elif action == "chmod" and is_file:
            path.chmod(chance.choice([0o644, 0o755, 0o600]))
        else:
            clear(path)
            if action == "link":
                path.symlink_to(chance.choice(["a", "..", "nowhere"]))
            elif action != "remove":
                path.write_bytes(chance.choice(BODIES) + chance.randbytes(chance.choice([0, 3, 300])))
                path.chmod(chance.choice([0o644, 0o644, 0o755, 0o600, 0o750]))


def as_git_sees(files):
    return {name: f if isinstance(f, str) else (f[0] & 0o100, f[1]) for name, f in files.items()}


@pytest.mark.parametrize("seed", range(int(os.environ.get("UNDO_SEEDS", "12"))))
async def test_a_tree_changed_at_random_is_undone_to_the_same_bytes(played, seed):
    chance = random.Random(seed)
    scramble(played.root, chance, 25)
    played.commit()
    scramble(played.root, chance, 10)  # uncommitted and untracked work
    before, repository = contents(played.root), contents(played.root / ".git")
    for _ in range(chance.randint(1, 3)):
        async with played.turn():
            scramble(played.root, chance, 15)
    after = contents(played.root)
    assert after != before

    plan, _ = await played.undo()

    assert not plan.conflicts
    assert contents(played.root) == before
    assert contents(played.root / ".git") == repository
    await played.apply_patch()
    assert as_git_sees(contents(played.root)) == as_git_sees(after)


async def test_edits_between_turns_stay_out_of_the_patch_and_are_saved_by_a_forced_undo(played):
    played.write({"shared": LINES, "mine": "old"})
    async with played.turn():
        played.write({"shared": "first\n" + LINES})
    mine = played.read("shared").replace("10\n", "user\n")
    played.write({"shared": mine, "mine": "new"})
    async with played.turn():
        played.write({"shared": mine + "last\n"})

    plan, saved = await played.undo()

    assert plan.conflicts == {"shared"}
    assert (played.read("shared"), played.read("mine")) == (LINES, "new")
    assert (saved / "now/shared").read_text() == mine + "last\n"
    assert (saved / "before-turn-2/shared").read_text() == mine
    await played.apply_patch()
    assert played.read("shared") == f"first\n{LINES}last\n"


async def test_an_edit_between_turns_that_the_session_then_wiped_is_not_lost(played):
    played.write({"file": "original\n"})
    async with played.turn():
        played.write({"file": "model\n"})
    played.write({"file": "user\n"})
    async with played.turn():
        played.write({"file": "original\n"})
    assert "cannot be told apart" in (await make_patch(played.changes())).notes[0]
    _, saved = await played.undo()
    assert (saved / "before-turn-2/file").read_text() == "user\n"


async def test_a_file_first_touched_in_a_later_turn_returns_to_the_users_version(played):
    async with played.turn():
        played.write({"one": "model"})
    played.write({"two": "user"})
    async with played.turn():
        played.write({"two": "model"})
    plan, _ = await played.undo()
    assert (plan.conflicts, contents(played.root)) == (set(), {"two": (0o644, b"user")})


async def test_a_change_of_permissions_alone_is_undone(played):
    played.write({"secret": "text", "shared": "text"})
    (played.root / "secret").chmod(0o600)
    before = contents(played.root)
    async with played.turn():
        (played.root / "secret").chmod(0o644)
        (played.root / "shared").chmod(0o400)
    plan, _ = await played.undo()
    assert (plan.conflicts, contents(played.root)) == (set(), before)


async def test_later_files_in_the_way_are_conflicts_even_if_ignored(played):
    played.write({"file": "old", "folder/inner": "old", ".gitignore": "*.log\n"})
    before = contents(played.root)
    async with played.turn():
        clear(played.root / "file")
        clear(played.root / "folder")
    played.write({"file/x.log": "mine", "folder": "mine too"})
    plan, saved = await played.undo()
    assert plan.conflicts == {"file/x.log", "folder"}
    assert contents(saved / "now") == {"file/x.log": (0o644, b"mine"), "folder": (0o644, b"mine too")}
    assert contents(played.root) == before


async def test_an_undo_that_stopped_half_way_can_be_run_again(played):
    played.write({"a": "old", "b/c": "old", "d": "old"})
    before = contents(played.root)
    async with played.turn():
        clear(played.root / "b")
        played.write({"a": "new", "b": "new", "d": "new", "e": "new"})
    changes = played.changes()
    await changes.snapshots.restore((await plan_undo(changes)).tree, ["a", "b"])
    plan, _ = await played.undo()
    assert (plan.conflicts, plan.paths, contents(played.root)) == (set(), {"b/c", "d", "e"}, before)


async def test_after_a_kill_what_the_turn_was_seen_to_write_is_undone_without_force(played):
    async with played.turn(killed=True) as session:
        played.write({"seen": "model"})
        session.emit(ToolResultEvent(ToolResult("1", "write_file", "done")))
    plan, _ = await played.undo()
    assert (plan.conflicts, contents(played.root)) == (set(), {})


async def test_files_with_no_copy_are_named_and_never_removed(played):
    played.write({"shrunk": "", "gone": "", "grown": "small", ".env": "1", ".gitignore": ".env"})
    for name in ("shrunk", "gone"):
        os.truncate(played.root / name, MAX_FILE_BYTES + 1)
    async with played.turn():
        played.write({"shrunk": "model", ".env": "model", ".gitignore": ""})
        clear(played.root / "gone")
        os.truncate(played.root / "grown", MAX_FILE_BYTES + 1)
    patch = await make_patch(played.changes())
    assert patch.content.count(b"diff --git") == 1
    assert patch.notes == ["changed, but left out for want of a copy: .env, grown, shrunk"]
    plan, _ = await played.undo()
    assert (plan.uncopied, plan.conflicts) == ([".env", "gone", "shrunk"], set())
    assert [played.read(name) for name in ("shrunk", ".env", "grown")] == ["model", "model", "small"]


async def test_a_moved_file_with_no_copy_stays_in_the_workspace(played):
    os.truncate(played.write({"video": ""}).root / "video", MAX_FILE_BYTES + 1)
    async with played.turn():
        (played.root / "video").rename(played.root / "moved")
    plan, _ = await played.undo()
    assert ("video" in plan.uncopied, (played.root / "moved").exists()) == (True, True)


async def test_a_patch_applies_in_a_workspace_below_the_top_of_its_repository(played):
    played.write({"sub dir/file": "old\n"}).commit()
    played.root /= "sub dir"
    async with played.turn():
        played.write({"file": "new\n"})
    await played.undo()
    await played.apply_patch()
    assert played.read("file") == "new\n"


async def test_nothing_is_undone_if_the_edits_cannot_be_saved(played):
    async with played.turn():
        played.write({"file": "model"})
    played.write({"file": "user"})
    (played.store.root / "saved").touch()
    with pytest.raises(AgentError, match="cannot be saved"):
        await played.undo()
    assert played.read("file") == "user"


async def test_edits_before_two_parts_of_one_turn_are_both_saved(played):
    async with played.turn() as session:
        for edit in ("first", "second"):
            played.write({"file": "model"})
            session.emit(SnapshotEvent("end", await played.snapshot(), ""))
            played.write({"file": edit})
            session.emit(SnapshotEvent("start", await played.snapshot(), ""))
        played.write({"file": "model"})
    _, saved = await played.undo()
    assert (saved / "before-turn-1/file").read_text() == "first"
    assert (saved / "before-turn-1-part-2/file").read_text() == "second"
