import asyncio
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.core.errors import AgentError, ExitReason
from latchwork.workspace.snapshots import capture, snapshots
from latchwork.workspace.snapshots.snapshots import Snapshots
from tests.support.programs import needs

pytestmark = [pytest.mark.anyio, needs("git")]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def shots(root, store):
    return Snapshots(root, store, "one")


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder, *arguments):
    command = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    write(folder, files)
    git(folder, "init")
    git(folder, "add", "--force", *files)
    git(folder, "commit", "-m", "files")


async def since(shots, old):
    return {change.path: change.kind for change in await shots.changes(old.tree, (await shots.take()).tree)}


async def seen(shots):
    return set(await since(shots, snapshots.Snapshot(capture.EMPTY_TREE)))


async def test_additions_edits_deletions_modes_and_links_are_changes(root, shots):
    write(root, {"same": "1", "edit": "1", "gone": "1", "run.sh": "1", "swap": "1", "dir/file": "1"})
    old = await shots.take()
    write(root, {"edit": "2", "sub/new": b"\0\xff"})
    (root / "gone").unlink()
    (root / "run.sh").chmod(0o755)
    (root / "link").symlink_to("nowhere")
    (root / "swap").unlink()
    shutil.rmtree(root / "dir")
    write(root, {"swap/inner": "1", "dir": "1"})
    assert await since(shots, old) == {
        **dict.fromkeys(["sub/new", "link", "swap/inner", "dir"], "added"),
        **dict.fromkeys(["edit", "run.sh"], "modified"),
        **dict.fromkeys(["gone", "swap", "dir/file"], "deleted"),
    }
    new = await shots.take()
    assert await shots.read(old.tree, "edit") == b"1"
    assert await shots.read(new.tree, "link") == b"nowhere"
    for path in ("gone", "sub", "sub/", "../edit", "", "/edit", "e*"):
        assert await shots.read(new.tree, path) is None


async def test_a_workspace_may_start_and_end_empty(root, shots):
    empty = await shots.take()
    write(root, {"a/b": ""})
    assert await since(shots, empty) == {"a/b": "added"}
    (root / "a/b").unlink()
    assert await shots.take() == empty


async def test_no_git_setting_alters_bytes_or_runs_a_program(root, shots, home, monkeypatch):
    commit(root, {"tracked": "x"})
    ran = home / "ran"
    config = f'[core]\nautocrlf=true\nfsmonitor=touch {ran}\n[filter "f"]\nclean=touch {ran}\n'
    write(home, {".gitconfig": config})
    files = {"crlf.txt": b"a\r\n$Id: 1 $\r\n", "wide.u16": "é\r\n".encode("utf-16")}
    attributes = "*.txt text eol=lf ident filter=f\n*.u16 working-tree-encoding=UTF-16\n"
    write(root, files | {".git/config": config, ".gitattributes": attributes})
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"):
        monkeypatch.setenv(name, str(ran))
    tree = (await shots.take()).tree
    assert {name: await shots.read(tree, name) for name in files} == files
    assert not ran.exists()


async def test_a_subfolder_obeys_every_ignore_file_above_it_but_keeps_tracked_files(root, store, home):
    commit(root, {".gitignore": "*.log\n/app/out\n", "app/kept.log": "", "outside": ""})
    write(home, {".gitconfig": "[core]\nexcludesFile=~/ignore\n", "ignore": "*.swp\n"})
    write(root, {".git/info/exclude": "private\n"})
    write(root / "app", dict.fromkeys(["a.log", "out/x", "a.swp", "private", "main.py"], ""))
    assert await seen(Snapshots(root / "app", store, "s")) == {"kept.log", "main.py"}


@pytest.mark.parametrize("rule", ["*", "scratch/"])
async def test_a_workspace_that_its_repository_ignores_is_still_watched(root, store, rule):
    commit(root, {".gitignore": rule})
    write(root, {"scratch/deep/main.py": ""})
    assert await seen(Snapshots(root / "scratch/deep", store, "s")) == {"main.py"}


async def test_nested_repositories_are_plain_files_and_no_git_folder_is_touched(root, shots):
    commit(root / "module", {"m.py": "", ".gitignore": "*.o\n", "kept.o": ""})
    commit(root, {"top": "", ".gitignore": ""})
    git(root, "add", "module")
    commit(root / "vendor/nested", {"n.py": ""})
    write(root, {"module/junk.o": "", "vendor/nested/new.py": ""})

    def git_folders():
        return {path: path.stat().st_mtime_ns for path in root.rglob("*") if ".git" in path.parts}

    before = git_folders()
    module = {"module/m.py", "module/.gitignore", "module/kept.o"}
    assert await seen(shots) == {"top", ".gitignore", "vendor/nested/n.py", "vendor/nested/new.py", *module}
    assert git_folders() == before


async def test_a_linked_worktree_and_a_foreign_owner_keep_their_tracked_files(root, store, tmp_path):
    commit(root, {".gitignore": "*.log", "kept.log": ""})
    git(root, "worktree", "add", tmp_path / "linked")
    if os.geteuid() == 0:
        for folder in (root, root / ".git", tmp_path / "linked"):
            os.chown(folder, 12345, 12345)
    for folder in (root, tmp_path / "linked"):
        assert await seen(Snapshots(folder, store, "s")) == {".gitignore", "kept.log"}


async def test_a_broken_repository_and_config_do_not_stop_a_snapshot(root, shots, home):
    write(root, {".git": "gitdir: /nowhere", "a": ""})
    write(home, {".gitconfig": "[[["})
    assert await seen(shots) == {"a"}


async def test_an_empty_git_folder_above_does_not_lengthen_the_paths_in_a_patch(root, shots):
    (root.parent / ".git").mkdir()
    write(root, {"a": "1"})
    assert b"+++ b/a\n" in await shots.patch(capture.EMPTY_TREE, (await shots.take()).tree)


async def test_an_edit_that_keeps_size_and_time_is_seen(root, shots):
    for number in range(4):
        old = await shots.take()
        write(root, {"a": str(number)})
        os.utime(root / "a", (1, 1))
        assert list(await since(shots, old)) == ["a"]


async def test_caches_are_not_changes_without_any_ignore_file(root, shots):
    caches = ["a/__pycache__/a.pyc", ".pytest_cache/v", ".coverage", "p.egg-info/PKG", "node_modules/x/i.js"]
    caches += [".venv/bin/python", "env/pyvenv.cfg", "env/lib/x.py", "rust/target/debug/app"]
    sources = {"rust/Cargo.toml", "src/target/aim.py", ".coveragerc"}
    write(root, dict.fromkeys([*caches, *sources], ""))
    assert await seen(shots) == sources


async def test_a_file_stays_watched_once_ignored_even_after_a_resume(root, store, shots):
    write(root, {"first": "1"})
    await shots.take()
    write(root, {"later": "1"})
    old = await shots.take()
    write(root, {".gitignore": "*\n", "first": "2", "later": "2"})
    assert await seen(Snapshots(root, store, "another")) == set()
    assert await since(Snapshots(root, store, "one"), old) == {"first": "modified", "later": "modified"}


@pytest.mark.parametrize("in_repository", [False, True])
async def test_dropping_an_ignore_rule_never_makes_an_old_file_added(root, store, shots, in_repository):
    (commit if in_repository else write)(root, {".gitignore": ".env\ndata/\n"})
    write(root, dict.fromkeys([".env", "only/.env", "mixed/.env", "mixed/a", "data/deep/db"], "secret"))
    (root / "empty/too").mkdir(parents=True)
    old = await shots.take()
    write(root, {".gitignore": "", "only/new.py": "", "empty/too/new.py": ""})
    resumed = Snapshots(root, store, "one")
    expected = {".gitignore": "modified", "only/new.py": "added", "empty/too/new.py": "added"}
    assert await since(resumed, old) == expected
    write(root, {".env": "edited"})
    assert await since(resumed, old) == expected | {".env": "modified"}


async def test_our_state_inside_the_workspace_is_left_out(home):
    write(home, {"notes": "", ".local/state/agent/sessions/1/journal.jsonl": ""})
    assert await seen(Snapshots(home, home / "store", "s")) == {"notes"}


async def test_a_folder_replaced_by_a_link_is_not_followed(root, shots, tmp_path):
    write(root, {"lib/deep/a": "1"})
    old = await shots.take()
    (root / "lib").rename(tmp_path / "elsewhere")
    (root / "lib").symlink_to(tmp_path / "elsewhere")
    assert await since(shots, old) == {"lib": "added", "lib/deep/a": "deleted"}


async def test_a_folder_is_not_followed_when_an_ignored_link_replaces_it(root, store, shots, tmp_path):
    write(root, {"lib/a": "1", "library": "1"})
    old = await shots.take()
    (root / "lib").rename(tmp_path / "elsewhere")
    (root / "lib").symlink_to(tmp_path / "elsewhere")
    write(root, {".gitignore": "*\n"})
    assert await since(Snapshots(root, store, "one"), old) == {"lib/a": "deleted"}


async def test_fifos_and_unreadable_files_do_not_break_a_snapshot(root, shots, monkeypatch):
    write(root, {"pipe": "", "locked": "", "fine": ""})
    old = await shots.take()
    (root / "pipe").unlink()
    os.mkfifo(root / "pipe")
    write(root, {"locked": "changed"})
    real_open = os.open

    def refusing_open(path, *arguments, **options):  # no mode keeps root out
        if os.fsdecode(path).endswith("locked"):
            raise PermissionError
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing_open)
    assert (await shots.take()).left_out == ("locked",)
    assert await since(shots, old) == {"pipe": "deleted", "locked": "modified"}


async def test_a_huge_file_is_named_and_never_counts_as_added_or_deleted(root, store, shots):
    write(root, {"huge": "", "grows": "small"})
    os.truncate(root / "huge", 5 * 2**30)
    old = await shots.take()
    assert old.left_out == ("huge",)
    assert await shots.take() == old
    os.truncate(root / "huge", 1)
    os.truncate(root / "grows", 5 * 2**30)
    assert await since(shots, old) == {"huge": "modified", "grows": "modified"}
    assert sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) < 10_000


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(snapshots, "MAX_FILES", 1), (snapshots, "MAX_LISTING_SECONDS", 0)],
)
async def test_a_workspace_past_a_limit_is_refused_with_a_way_on(
    root, shots, monkeypatch, module, limit, value
):
    write(root, {"a": "12", "b": "34"})
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(AgentError, match="too large") as caught:
        await shots.take()
    assert caught.value.reason is ExitReason.USAGE
    assert "-C DIR" in caught.value.next_steps[0]


async def test_missing_git_an_unusable_store_and_a_lost_tree_are_coded(root, shots, monkeypatch):
    write(root, {"file": ""})
    tree = (await shots.take()).tree
    for failing in (Snapshots(root, root / "file/store", "s").take(), shots.changes(tree, "1" * 40)):
        with pytest.raises(AgentError, match="cannot be") as caught:
            await failing
        assert caught.value.reason is ExitReason.SESSION
    monkeypatch.setenv("PATH", str(root))
    with pytest.raises(AgentError, match="git is needed"):
        await shots.take()


TAKE = """
import asyncio, pathlib, resource, sys
from latchwork.workspace.snapshots.snapshots import Snapshots
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
asyncio.run(Snapshots(*map(pathlib.Path, sys.argv[1:]), "one").take())
"""


async def test_a_write_that_dies_halfway_is_coded_and_spoils_nothing(root, store, shots):
    content = os.urandom(500_000)
    write(root, {"a": content})
    died = subprocess.run([sys.executable, "-c", TAKE, root, store], capture_output=True, text=True)
    assert "AgentError: a snapshot of" in died.stderr
    assert await shots.read((await shots.take()).tree, "a") == content


async def test_cancellation_at_any_step_spoils_nothing(root, shots):
    for step in range(8):
        write(root, {"a": str(step)})
        taking = asyncio.create_task(shots.take())
        await asyncio.wait([taking], timeout=step * 0.003)
        taking.cancel()
        await asyncio.wait([taking])
        assert await shots.read((await shots.take()).tree, "a") == b"%d" % step


async def test_many_sessions_at_once_agree(root, store):
    write(root, {f"f{number}": str(number) for number in range(120)})
    taken = await asyncio.gather(*(Snapshots(root, store, str(number)).take() for number in range(40)))
    assert len(set(taken)) == 1
    assert await Snapshots(root, store, "0").read(taken[0].tree, "f7") == b"7"


async def test_overlay_carries_only_the_users_edits_into_the_baseline(root, shots):
    write(root, {"model": "0", "user": "0", "dropped": "0"})
    base = await shots.take()
    write(root, {"model": "1", "temporary": "1"})
    before = await shots.take()
    write(root, {"user": "2", "new/file": "2"})
    (root / "dropped").unlink()
    (root / "temporary").unlink()
    after = await shots.take()
    tree = await shots.overlay(base.tree, before.tree, after.tree)
    assert await shots.changes(tree, after.tree) == [snapshots.Change("model", "modified")]
    assert await shots.read(tree, "model") == b"0"
    assert await shots.overlay(base.tree, before.tree, before.tree) == base.tree
    assert await shots.overlay(base.tree, base.tree, after.tree) == after.tree


ODD = ' \t\n\r"\\*?:-#!x漢' + ("\udcff" if sys.platform == "linux" else "")


@settings(max_examples=15)
@given(st.dictionaries(st.text(st.sampled_from(ODD), min_size=1, max_size=5), st.binary(), max_size=5))
def test_any_name_and_content_comes_back_exactly(tmp_path_factory, files):
    root, store = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("store")
    write(root, files)

    async def stored():
        shots = Snapshots(root, store, "s")
        tree = (await shots.take()).tree
        changes = await shots.changes(capture.EMPTY_TREE, tree)
        return {change.path: await shots.read(tree, change.path) for change in changes}

    assert asyncio.run(stored()) == files
