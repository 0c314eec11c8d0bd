"""Read and update the user's git repository, without running any program that its config names.

The model may have written that config and the hooks, and git runs outside the sandbox here.
Paths are relative to the workspace, which may be a folder below the top of the repository.
"""

import asyncio
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from latchwork.utils.paths import repository_top
from latchwork.workspace.files.git import GitError, git

BRANCHES = "refs/heads/"
SUBMODULE = b"160000"

_DEFAULT_IDENTITY = {"name": "latchwork", "email": "agent@latchwork.invalid"}
_LOCK_WAIT_SECONDS = 2.0
_LOCK_POLL_SECONDS = 0.05
_MAX_NAME_BYTES = 250  # A branch is a file, and the name of its lock is five bytes longer.

_USER_VARIABLES = re.compile(
    r"HOME|XDG_CONFIG_HOME|TZ|GIT_(AUTHOR|COMMITTER)_DATE|GIT_CONFIG_(GLOBAL|(NO)?SYSTEM|COUNT|(KEY|VALUE)_\d+)"
)
_NO_PROGRAMS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=")
# Each filter and each hook in the config has a name of its own, under which it must be switched off.
_SWITCHES = {"filter": ("clean=", "smudge=", "process=", "required=false"), "hook": ("enabled=false",)}
_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or git am",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}
_TREE_ENTRY = re.compile(rb"(\d+) \w+ (\w+)\t([^\0]+)\0")
_INDEX_ENTRY = re.compile(rb"(\w) (\d+) (\w+) 0\t([^\0]+)\0  ctime: (\d+):(\d+)")


class Entry(NamedTuple):
    """A file as git stores it."""

    mode: bytes
    blob: bytes


Entries = Mapping[str, Entry | None]  # None stands for no file.


class Staged(NamedTuple):
    """A file in an index."""

    entry: Entry
    written_at: float  # When the file that was staged had last been changed, or 0 if git does not know.
    tag: str  # This is the letter that `git ls-files -v` prints.


async def head_commit(root: Path) -> str | None:
    """Return the commit that is checked out, or None if there is no repository or it has no commit."""
    top = repository_top(root)
    return await Repository(root, top).resolve("HEAD") if top else None


async def committed_since(root: Path, base: str | None) -> set[str]:
    """Return the workspace's files that differ between the commit `base` and HEAD."""
    head, top = await head_commit(root), repository_top(root)
    if top is None or head == base:
        return set()
    repository = Repository(root, top)
    before, after = await repository.files(base), await repository.files(head)
    return {path for path, _ in before.items() ^ after.items()}


async def is_branch_name(name: str) -> bool:
    """Return whether git accepts this as the name of a new branch."""
    if name in ("HEAD", "@") or name.startswith("-") or "\0" in name:
        return False
    try:
        await git("check-ref-format", BRANCHES + name, cwd=Path(os.sep))
    except (GitError, UnicodeError):
        return False
    return all(len(part) <= _MAX_NAME_BYTES for part in os.fsencode(name).split(b"/"))


async def open_repository(root: Path) -> "Repository | None":
    """Return the repository around a workspace, with the user's config, or None if there is none."""
    root = root.resolve()
    top = repository_top(root)
    if top is None:
        return None
    inherited = {name: value for name, value in os.environ.items() if _USER_VARIABLES.fullmatch(name)}
    repository = Repository(root, top, {"GIT_CONFIG_NOSYSTEM": "0", **inherited})
    listed = os.fsdecode(await repository.git("config", "--list", "-z"))
    config = dict(item.partition("\n")[::2] for item in listed.split("\0"))
    switches: set[str] = set()
    for key in config:
        section, _, name = key.rpartition(".")[0].partition(".")
        if section in _SWITCHES and key.count(".") > 1:
            if "=" in name:
                raise GitError(f"the {section} {name!r} in git's config cannot be switched off")
            switches.update(f"{section}.{name}.{switch}" for switch in _SWITCHES[section])
    return replace(repository, config=config, overrides=(*_NO_PROGRAMS, *switches))


@dataclass(frozen=True)
class Repository:
    """A repository, seen from a workspace inside it. A method raises GitError if git fails."""

    root: Path
    top: Path
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    overrides: tuple[str, ...] = _NO_PROGRAMS
    work_tree: Path | None = None  # A folder that git is to read files from, in place of `top`.

    @cached_property
    def prefix(self) -> str:
        """The workspace's path from the top, with a slash after each folder."""
        return "".join(f"{part}/" for part in self.root.relative_to(self.top).parts)

    async def git(self, *arguments: str | Path, feed: bytes = b"") -> bytes:
        """Run git at the top of the work tree, and return its output."""
        work_tree = self.work_tree or self.top
        settings = (word for override in self.overrides for word in ("-c", override))
        # Naming the git directory also skips git's test of who owns it.
        location = ("--git-dir", self.top / ".git", "--work-tree", work_tree)
        return await git(*settings, *location, *arguments, cwd=work_tree, env=self.env, feed=feed)

    async def line(self, *arguments: str | Path, feed: bytes = b"") -> str:
        """Run git, and return the one line that it prints."""
        return os.fsdecode(await self.git(*arguments, feed=feed)).removesuffix("\n")

    async def git_path(self, name: str) -> Path:
        """Return where git keeps one of its own files, such as `index`."""
        return self.top / await self.line("rev-parse", "--git-path", name)

    async def resolve(self, name: str) -> str | None:
        """Return the commit that a name stands for, or None if there is none."""
        with suppress(GitError):
            return await self.line("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return None

    async def current_branch(self) -> str | None:
        """Return the branch that is checked out, even if it has no commit yet. None is a detached HEAD."""
        with suppress(GitError):
            return (await self.line("symbolic-ref", "--quiet", "HEAD")).removeprefix(BRANCHES)
        return None

    async def branches(self) -> dict[str, bool]:
        """Return the name of each branch, and whether any work tree has it checked out."""
        form = "--format=%(refname:strip=2)%(if)%(worktreepath)%(then) used%(end)"
        lines = os.fsdecode(await self.git("for-each-ref", form, BRANCHES)).split("\n")[:-1]
        return {line.removesuffix(" used"): line.endswith(" used") for line in lines}

    async def contains(self, tip: str, commit: str) -> bool:
        """Return whether `commit` is `tip` or one of its ancestors."""
        try:
            await self.git("merge-base", "--is-ancestor", commit, tip)
        except GitError:  # Git answers no by failing.
            return False
        return True

    async def unfinished_operation(self) -> str | None:
        """Return what the user has to finish before the next commit, such as "a merge"."""
        git_dir = Path(await self.line("rev-parse", "--absolute-git-dir"))
        for name, operation in _OPERATIONS.items():
            if (git_dir / name).exists():
                return operation
        return "the resolution of a conflict" if await self.git("ls-files", "--unmerged") else None

    async def lasting_lock(self, name: str) -> Path | None:
        """Return the lock on one of git's files, if it outlasts those that editors take for a moment."""
        lock = await self.git_path(f"{name}.lock")
        try:
            async with asyncio.timeout(_LOCK_WAIT_SECONDS):
                while os.path.lexists(lock):
                    await asyncio.sleep(_LOCK_POLL_SECONDS)
        except TimeoutError:
            return lock
        return None

    async def files(self, commit: str | None) -> dict[str, Entry]:
        """Return the workspace's files and submodules in a commit."""
        listed = await self.git("ls-tree", "-r", "-z", commit) if commit else b""
        return {
            path: Entry(mode, blob)
            for mode, blob, name in _TREE_ENTRY.findall(listed)
            if (path := self.from_top(name))
        }

    async def staged(self) -> dict[str, Staged]:
        """Return the workspace's files in the index."""
        listed = await self.git("ls-files", "-z", "-v", "--stage", "--debug")
        return {
            path: Staged(Entry(mode, blob), int(seconds) + int(nanoseconds) / 1e9, tag.decode())
            for tag, mode, blob, name, seconds, nanoseconds in _INDEX_ENTRY.findall(listed)
            if (path := self.from_top(name))
        }

    async def possibly_changed(self, commit: str) -> set[str]:
        """Return the tracked files that may differ from a commit. Git judges by their sizes and times."""
        listed = await self.git("diff-index", "-z", "--name-only", "--ignore-submodules=all", commit, "--")
        return set(filter(None, map(self.from_top, listed.split(b"\0"))))

    async def ignored(self, paths: Collection[str]) -> set[str]:
        """Return those of the paths that are untracked and ignored."""
        # The leading dot keeps git from reading a name such as `:(top)` as a pathspec.
        feed = b"".join(b"./%s\0" % self.to_top(path) for path in paths)
        try:
            listed = await self.git("check-ignore", "-z", "--stdin", feed=feed) if paths else b""
        except GitError:  # Git answers "none" by failing.
            return set()
        return set(filter(None, (self.from_top(name[2:]) for name in listed.split(b"\0"))))

    async def filtered(self, paths: Collection[str]) -> set[str]:
        """Return those of the paths whose stored form is made by a filter program."""
        fields = (await self.git("check-attr", "-z", "--stdin", "filter", feed=self.names(paths))).split(
            b"\0"
        )
        # Git LFS files must be stored as pointers even where its program is not installed.
        drivers = {"lfs"} | {
            key.removeprefix("filter.").rpartition(".")[0]
            for key, command in self.config.items()
            if command and key.startswith("filter.") and key.endswith((".clean", ".process"))
        }
        names = (
            name
            for name, value in zip(fields[:-1:3], fields[2::3], strict=True)
            if os.fsdecode(value) in drivers
        )
        return set(filter(None, map(self.from_top, names)))

    def nested(self, paths: Collection[str], files: Mapping[str, Entry]) -> set[str]:
        """Return those of the paths that are in a submodule or nested repository, given a commit's files."""
        inner = {
            folder
            for folder in {parent for path in paths for parent in Path(path).parents[:-1]}
            if (str(folder) in files and files[str(folder)].mode == SUBMODULE)
            or (not (self.root / folder).is_symlink() and os.path.lexists(self.root / folder / ".git"))
        }
        return {path for path in paths if path not in files and not inner.isdisjoint(Path(path).parents)}

    async def read(self, entry: Entry) -> bytes:
        return await self.git("cat-file", "blob", entry.blob.decode())

    async def stage(self, entries: Entries) -> None:
        """Put these versions in the index, all or none."""
        if not entries:
            return
        lines = []
        for path, entry in entries.items():
            # Git needs an id of the right length even for a removal, which mode 0 stands for.
            lines.append(b"%s %s\t%s\0" % (*(entry or (b"0", self._null_id)), self.to_top(path)))
        await self.git("update-index", "-z", "--index-info", feed=b"".join(sorted(lines)))

    async def refresh(self, staged: Mapping[str, Staged]) -> None:
        """Give index entries the flags that they had before `stage`, and have git note which are clean."""
        flagged = {
            "--skip-worktree": [path for path, file in staged.items() if file.tag in "Ss"],
            "--assume-unchanged": [path for path, file in staged.items() if file.tag.islower()],
        }
        for option, paths in flagged.items():
            if paths:
                await self.git("update-index", option, "-z", "--stdin", feed=self.names(paths))
        await self.git("update-index", "-q", "--ignore-submodules", "--refresh")

    async def write_commit(self, tree: str, parent: str | None, message: str) -> str:
        """Store an unsigned commit with the user's identity, and return its id. No branch moves."""
        identity = {
            f"GIT_{role}_{part}".upper(): self._identity(role, part)
            for role in ("author", "committer")
            for part in _DEFAULT_IDENTITY
        }
        command = ("-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", tree)
        parents = ("-p", parent) if parent else ()
        return await replace(self, env={**self.env, **identity}).line(
            *command, *parents, feed=message.encode()
        )

    async def move(self, branch: str | None, old: str | None, new: str, reason: str) -> None:
        """Move or create a branch, or else the current one. Fail unless it is still at `old`."""
        ref = ("--no-deref", BRANCHES + branch) if branch else ("HEAD",)
        await self.git("update-ref", "-m", reason, *ref, new, old or "")

    def names(self, paths: Collection[str]) -> bytes:
        """Return the paths as git reads them with `-z --stdin`."""
        return b"".join(self.to_top(path) + b"\0" for path in paths)

    def to_top(self, path: str) -> bytes:
        return os.fsencode(self.prefix + path)

    def from_top(self, name: bytes) -> str | None:
        """Return the path in the workspace of a name that git printed, or None if it is outside."""
        path = os.fsdecode(name)
        return path.removeprefix(self.prefix) if path.startswith(self.prefix) else None

    @property
    def object_format(self) -> str:
        return self.config.get("extensions.objectformat", "sha1")

    @property
    def _null_id(self) -> bytes:
        return b"0" * (64 if self.object_format == "sha256" else 40)

    def _identity(self, role: str, part: str) -> str:
        """Return a name or an email address, from git's sources in git's order, but never a guess."""
        return (
            os.environ.get(f"GIT_{role}_{part}".upper())
            or self.config.get(f"{role}.{part}")
            or self.config.get(f"user.{part}")
            or (part == "email" and os.environ.get("EMAIL"))
            or _DEFAULT_IDENTITY[part]
        )
