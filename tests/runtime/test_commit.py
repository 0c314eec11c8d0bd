"""Turns are played straight into a journal here; tests/e2e/test_commit.py drives the real command."""

import asyncio
import os
from contextlib import closing
from copy import copy
from dataclasses import replace

import pytest

from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.result import Result
from latchwork.runtime.commit import commit_work, require_committable
from latchwork.session.patch import make_patch
from latchwork.session.session import Session
from latchwork.session.store import imported_patch
from latchwork.workspace import repository
from latchwork.workspace.files.git import GitError
from latchwork.workspace.repository import Repository, head_commit
from latchwork.workspace.snapshots.capture import MAX_FILE_BYTES
from tests.support.played import Played
from tests.support.trees import contents

pytestmark = pytest.mark.anyio


def lines(**edits):
    """Nine lines, far enough apart to merge. The keys name those to replace."""
    return "".join(f"{edits.get(name, name)}\n\n\n" for name in "abcdefghi")


class Committing(Played):
    async def commit_work(self, branch=None, killed=False):
        self.notices = []
        with closing(Session(self.folder)) as session:
            session.replay()
            session.open(self.root, lambda event: self.notices.append(getattr(event, "text", "")))
            # Only whether a check ran matters to the commit.
            result = Result(session=session.id, answer="Fix it.", checks=(None,))
            commit = await commit_work(session, self.store, self.root, branch, result)
            if not killed:
                session.emit(replace(result, commit=commit, checks=()))
            return commit

    async def edit(self, files):
        async with self.turn():
            self.write(files)

    async def refusal(self, branch=None):
        """The cause of a refused commit, which must leave everything as it was."""
        before = self.state()
        with pytest.raises(AgentError) as refused:
            await self.commit_work(branch)
        assert refused.value.reason is ExitReason.CONFLICT
        assert self.state() == before
        return refused.value.cause

    def state(self):
        return contents(self.root), self.git("show-ref", "--head"), self.git("ls-files", "-sv")

    def status(self):
        return self.git("status", "--porcelain").splitlines()

    def committed(self, name="HEAD"):
        return self.git("show", "-z", "--name-only", "--no-renames", "--format=", name).split("\0")[:-1]


@pytest.fixture
def empty(tmp_path, monkeypatch):
    played = Committing(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG", "EMAIL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(played.home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return played


@pytest.fixture
def played(empty):
    empty.git("init", "-q", "-b", "main")
    return empty.write({"file": lines(), "other": "old\n"}).commit()


async def test_runs_in_two_folders_of_a_repository_commit_one_after_the_other(played):
    played.write({"a/file": "old\n", "b/file": "old\n"}).commit()
    runs = [copy(played), copy(played)]
    for run, name in zip(runs, "ab", strict=True):
        run.root, run.folder = played.root / name, played.store.create()
        await run.edit({"file": "new\n"})
    await asyncio.gather(*(run.commit_work() for run in runs))
    assert (sorted(played.committed() + played.committed("HEAD~")), played.status()) == (
        ["a/file", "b/file"],
        [],
    )


async def test_the_users_staged_and_unstaged_work_stays_as_it_was(played):
    played.write({"file": lines(a="staged"), "other": "staged\n"}).git("add", "-A")
    played.write({"file": lines(a="staged", i="unstaged"), "notes": "mine\n"})
    async with played.turn() as session:
        played.write({"file": lines(a="staged", e="model", i="unstaged")})
        await played.check_writes(session, {"report": "green\n"})
    files = contents(played.root)

    commit = await played.commit_work()

    assert played.git("rev-parse", "main").strip() == commit
    assert played.committed() == ["file"]
    assert played.git("show", "HEAD:file") == lines(e="model")
    assert played.git("show", ":file") == lines(a="staged", e="model")
    assert played.status() == ["MM file", "M  other", "?? notes", "?? report"]
    assert contents(played.root) == files
    assert played.notices[0] == f"committed 1 file as {commit[:12]} on main"
    assert played.notices[1].endswith("that the commit lacks: file, notes, other")


async def test_every_kind_of_change_is_stored_as_git_would(played):
    played.write({".gitattributes": "*.bat text eol=crlf\n", "run.bat": "a\r\n", "folder/x": "", "tool": ""})
    played.commit().git("update-index", "--assume-unchanged", "run.bat")
    async with played.turn():
        played.write(
            dict.fromkeys(["new\nline", ":(top)", "-n", "*", 'q"\\', "caf\udce9", "run.bat"], "b\r\n")
        )
        (played.root / "tool").chmod(0o755)
        (played.root / "folder/x").unlink()
        (played.root / "folder").rmdir()
        (played.root / "folder").symlink_to("tool")
        (played.root / "other").unlink()
        played.write({"other/inner": b"\0\xff"})
    await played.commit_work()
    assert (played.git("diff-files"), played.status(), len(played.notices)) == ("", [], 2)
    assert played.git("cat-file", "-s", "HEAD:run.bat") == "2\n"
    assert played.git("ls-files", "-v", "run.bat") == "h run.bat\n"


async def test_a_branch_leaves_the_rest_alone_and_later_turns_add_to_it(played):
    before = (played.root / ".git/index").read_bytes(), await head_commit(played.root)
    await played.edit({"file": lines(a="one")})
    first = await played.commit_work("fix/it")
    await played.edit({"file": lines(a="two")})
    second = await played.commit_work("fix/it")
    assert played.git("rev-list", "main..fix/it").split() == [second, first]
    assert played.git("show", "fix/it:file") == lines(a="two")
    assert ((played.root / ".git/index").read_bytes(), await head_commit(played.root)) == before
    await played.edit({})
    assert await played.commit_work("fix/it") is None

    played.git("worktree", "add", "-q", played.outside / "linked", "fix/it")
    assert "another work tree" in await played.refusal("fix/it")
    played.git("worktree", "remove", played.outside / "linked")
    played.git("checkout", "-qf", "fix/it")
    await played.edit({"file": lines()})
    await played.commit_work("fix/it")
    assert (played.status(), played.git("diff", "main", "fix/it")) == ([], "")


@pytest.mark.parametrize("branch", [None, "fix"])
async def test_a_turn_killed_after_its_commit_resumes_without_another(played, branch):
    await played.edit({"file": lines(a="model")})
    commit = await played.commit_work(branch, killed=True)
    await played.edit({})
    assert await played.commit_work(branch) == commit
    assert played.git("rev-list", "--all", "--count") == "2\n"


async def test_a_branch_that_cannot_move_leaves_the_index_and_is_tried_again(played, monkeypatch):
    async def fail(*_):
        raise GitError("the disk is full")

    await played.edit({"file": lines(a="model"), "new": ""})
    with monkeypatch.context() as patched:
        patched.setattr(Repository, "move", fail)
        assert "the disk is full" in await played.refusal()
    await played.edit({})
    await played.commit_work()
    assert (played.committed(), played.status()) == (["file", "new"], [])


async def test_a_stop_between_the_index_and_the_branch_lets_the_commit_finish(played, monkeypatch):
    move = Repository.move

    async def stop_and_move(*arguments):
        task.cancel()
        await move(*arguments)

    monkeypatch.setattr(Repository, "move", stop_and_move)
    await played.edit({"new": ""})
    task = asyncio.create_task(played.commit_work())
    assert await task == await head_commit(played.root)
    assert played.status() == []


async def test_what_the_model_committed_or_staged_on_its_way_is_replaced(played):
    async with played.turn():
        played.write({"file": lines(a="draft", i="debug"), "other": "done\n"}).commit()
        played.write({"new": "draft\n"}).git("add", "new")
        played.write({"file": lines(a="final"), "new": "final\n"})
    await played.commit_work()
    assert (played.committed(), played.status()) == (["file", "new"], [])


async def test_what_the_user_committed_or_reverted_between_turns_is_not_repeated(played):
    await played.edit({"file": lines(a="one"), "other": "unwanted\n", "kept": ""})
    played.git("checkout", "other")
    played.write({"file": lines(a="mine")}).git("commit", "-qam", "mine")
    await played.edit({"file": lines(a="two")})
    await played.commit_work()
    assert (played.committed(), played.status()) == (["file", "kept"], [])


async def test_lines_that_the_user_has_rewritten_since_are_not_committed_untested(played):
    await played.edit({"file": lines(a="wrong")})
    played.write({"file": lines(a="mine")})
    await played.edit({})
    assert "overlap" in await played.refusal()


async def test_an_overlap_is_refused_until_the_user_commits_that_file(played):
    played.write({"file": lines(a="mine")})
    await played.edit({"file": lines(a="mine and the model's"), "new": ""})
    assert (await played.refusal()).endswith("changes that it did not make in: file")
    played.git("commit", "-qam", "both")
    await played.edit({})
    await played.commit_work()
    assert (played.committed(), played.status()) == (["new"], [])


async def test_a_version_that_only_the_index_has_is_not_overwritten(played):
    played.write({"other": "staged\n"}).git("add", "other")
    played.write({"other": "old\n"})
    await played.edit({"other": "model\n"})
    assert "staged changes in: other" in await played.refusal()


@pytest.mark.parametrize(
    ("path", "why"), [("untracked", "git does not have"), ("inner/file", "submodule"), ("a.bin", "filter")]
)
async def test_an_edit_that_a_commit_cannot_carry_is_refused(played, path, why):
    played.write({".gitattributes": "*.bin filter=lfs\n", "a.bin": "pointer\n"}).commit()
    played.write({"untracked": "mine\n", "inner/file": "old\n"}).git("init", "-q", "inner")
    await played.edit({path: "model\n", "new": ""})
    cause = await played.refusal("fix")
    assert why in cause and cause.endswith(f": {path}")


async def test_a_filtered_file_can_be_deleted_or_committed_by_the_user(played):
    played.git("config", "filter.upper.clean", "tr a-z A-Z")
    played.write({".gitattributes": "*.up filter=upper\n", "a.up": "a\n", "b.up": "b\n"}).commit()
    async with played.turn():
        (played.root / "a.up").unlink()
        played.write({"b.up": "model\n"})
    os.utime(played.root / "b.up", (1, 1))  # Git does not trust a time as recent as its index.
    played.git("commit", "-qm", "by hand", "b.up")
    await played.edit({})
    await played.commit_work()
    assert (played.committed(), played.status()) == (["a.up"], [])


async def test_a_new_file_that_is_too_large_or_came_to_be_ignored_is_named(played):
    await played.edit({".env": "secret"})
    async with played.turn():
        await played.snapshot()  # A file's time is coarser than the journal's, and must be later.
        played.write({".gitignore": ".env\n", "huge": ""})
        os.truncate(played.root / "huge", MAX_FILE_BYTES + 1)
    await played.commit_work()
    assert played.committed() == [".gitignore"]
    assert played.notices[1:-1] == [
        "not committed, as git ignores them: .env",
        "not committed, as the snapshots have no copy: huge",
    ]


async def test_no_program_that_the_repository_names_is_run(played):
    program = played.outside / "program"
    program.write_text(f"#!/bin/sh\necho $0 $* >> {played.outside}/ran\n")
    program.chmod(0o755)
    played.write({".gitattributes": "other filter=x.y\n* diff=x merge=x\n"}).commit()
    played.write({"file": lines(a="mine")})
    async with played.turn():
        played.write({"file": lines(a="mine", i="model")})
        os.utime(played.root / "other")  # Git now has to read the file to know that it is unchanged.
        for hook in ("pre-commit", "post-commit", "reference-transaction", "post-index-change"):
            (played.root / ".git/hooks" / hook).symlink_to(program)
        played.git("config", "commit.gpgSign", "true")
        for key in ["filter.x.y.clean", "diff.x.textconv", "merge.x.driver", "gpg.program", "core.fsmonitor"]:
            played.git("config", key, program)
    assert (await make_patch(played.changes())).paths == ["file"]
    assert await played.commit_work()
    assert not (played.outside / "ran").exists()
    played.status()
    assert (played.outside / "ran").exists()


async def test_the_identity_is_the_users_where_there_is_one(empty, monkeypatch):
    empty.git("init", "-q")
    await empty.edit({"first": ""})
    await empty.commit_work()
    (empty.home / ".gitconfig").write_text("[user]\nname = Global\nemail = global@example.com\n")
    empty.git("config", "user.name", "Local")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Variable")
    await empty.edit({"second": ""})
    await empty.commit_work()
    assert empty.git("log", "--format=%an %ae, %cn").splitlines() == [
        "Variable global@example.com, Local",
        "latchwork agent@latchwork.invalid, latchwork",
    ]
    assert empty.status() == []


async def test_a_subfolder_of_a_detached_linked_work_tree_that_another_user_owns(played):
    played.write({"sub dir/file": "old\n"}).commit()
    linked = played.outside / "linked"
    played.git("worktree", "add", "-q", "--detach", linked)
    main, played.root = played.root, linked / "sub dir"
    played.write({"../other": "mine\n"})
    if os.getuid() == 0:
        for folder in (main, main / ".git", linked, linked / ".git"):
            os.chown(folder, 12345, 12345)
    played.env |= {"GIT_DIR": str(linked / ".git"), "GIT_WORK_TREE": str(linked)}
    await played.edit({"file": "new\n"})
    assert await played.commit_work() == await head_commit(played.root) != await head_commit(main)
    assert (played.committed(), played.status()) == (["sub dir/file"], [" M other"])
    assert played.notices[0].endswith("on the detached HEAD")


async def test_imported_work_is_committed_only_if_the_files_have_it(played):
    for number, files in enumerate([{"other": "never applied\n"}, {"file": lines(a="one"), "new": "1\n"}], 1):
        played.git("reset", "-q", "--hard")
        played.write(files).git("add", "-A")
        imported_patch(played.folder, number).write_text(played.git("diff", "--cached"))
    await played.edit({"file": lines(a="two")})
    await played.commit_work()
    assert (played.committed(), played.status()) == (["file", "new"], [])
    assert "earlier-1.patch" in played.notices[1]


async def refused(root, branch=None):
    with pytest.raises(AgentError) as caught:
        await require_committable(root, branch, None)
    return caught.value


async def test_what_would_stop_the_commit_is_refused_beforehand(played, monkeypatch):
    monkeypatch.setattr(repository, "_LOCK_WAIT_SECONDS", 0)
    played.git("branch", "taken/inner")
    for branch in ("main", "main/inner", "taken", "taken/inner"):
        assert (await refused(played.root, branch)).reason is ExitReason.CONFLICT
    for branch in ("a b", "a..b", "-x", "HEAD", "@{-1}", "x.lock", "a\0", "x" * 300):
        assert (await refused(played.root, branch)).reason is ExitReason.USAGE
    assert "not in a git repository" in (await refused(played.outside)).cause
    played.write({".gitignore": "build/\n", "build/file": ""})
    assert "ignores" in (await refused(played.root / "build")).cause
    for name, why in ("index.lock", "index.lock exists"), ("MERGE_HEAD", "a merge is in progress"):
        played.write({f".git/{name}": ""})
        assert why in (await refused(played.root)).cause
    await require_committable(played.root, "free", None)
