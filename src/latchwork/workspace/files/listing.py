"""Ask git which files belong to a project: those that it tracks or would offer to add, less caches.

Paths are bytes, relative to the listed folder. The path of a folder ends in a slash.
"""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from latchwork.core.errors import AgentError
from latchwork.utils.concurrency import run_concurrently
from latchwork.utils.paths import project_folders, repository_top
from latchwork.workspace.files.git import GitError, git

MAX_LISTING_SECONDS = 30

# These options choose the ignore files that a listing obeys. None of them hides a tracked file.
GIT_RULES = ("--exclude-standard",)
NO_RULES = ()
_DOT_IGNORE_RULES = ("--exclude-per-directory=.ignore",)

CACHE_FOLDERS = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"),
    *("*.egg-info", ".eggs", "htmlcov", ".nyc_output", ".gradle"),
)
# The first two are often links to a folder.
CACHE_FILES = ("node_modules", ".venv", ".coverage", ".coverage.*", "*.pyc", ".eslintcache", ".DS_Store")
_EXCLUDES = [f"--exclude={name}/" for name in CACHE_FOLDERS] + [f"--exclude={name}" for name in CACHE_FILES]
# A folder is generated if it has one of these marker files inside it, or a build file beside it.
_CACHE_MARKER = re.compile(rb"\0\? ([^\0]+/)(?:CACHEDIR\.TAG|pyvenv\.cfg|CMakeCache\.txt)(?=\0)")
_BUILD_FOLDERS = {
    b"Cargo.toml": b"target/",
    b"pom.xml": b"target/",
    b"build.gradle": b"build/",
    b"build.gradle.kts": b"build/",
}
_UNTRACKED = re.compile(rb"\0\? ([^\0]+)")
_TRACKED = re.compile(rb"\0[^?][^\t]++\t([^\0]++)")
_SUBMODULE = re.compile(rb" 160000 \w{40,} \d\t([^\0]+)")
_UNREADABLE = re.compile(rb"^warning: could not open directory '(.+/)': ", re.MULTILINE)
# Git runs outside the sandbox here, so a repository's config must not make it run a program or fetch.
_PASSIVE = ("--no-optional-locks", "-c", "core.fsmonitor=", "-c", "protocol.allow=never")


@dataclass
class FileListing:
    files: set[bytes] = field(default_factory=set)  # A tracked one may be gone from the disk.
    ignored: set[bytes] = field(default_factory=set)  # This is complete only if `with_ignored` was set.
    unreadable: set[bytes] = field(default_factory=set)  # Git could not open these folders.


async def list_files(
    root: Path,
    folder: Path | None = None,
    *,
    rules: tuple[str, ...] = GIT_RULES,
    with_ignored: bool = False,
    empty_git_dir: Path | None = None,
    timeout: float = MAX_LISTING_SECONDS,
) -> FileListing:
    """List the files of the workspace `root`, or of one folder. An ignored folder is listed all the same.

    `empty_git_dir` is used where there is no repository that git can read. By default a temporary one is.
    """
    async with _git_session(empty_git_dir, timeout) as git_dir:
        return await _Lister(git_dir, rules, with_ignored).list(root, folder or root)


async def list_visible_files(
    root: Path,
    folder: Path | None = None,
    *,
    with_ignored: bool = False,
    timeout: float = MAX_LISTING_SECONDS,
    listing: FileListing | None = None,
) -> FileListing:
    """List the files to show to the model, which leaves out those that a `.ignore` file names as well.

    Snapshots do not obey `.ignore`, so that a change to such a file is still seen and can be undone.
    `listing` is what `list_files` returns for the folder, if the caller has it already.
    """
    folder = folder or root
    listing = listing or await list_files(root, folder, with_ignored=with_ignored, timeout=timeout)
    above = {*project_folders(folder), root}
    has_rules = any(os.path.lexists(parent / ".ignore") for parent in above)
    if has_rules or any(path.endswith(b"/.ignore") for path in listing.files):
        allowed = await list_files(root, folder, rules=_DOT_IGNORE_RULES, timeout=timeout)
        # If the rules hide the whole folder, then naming it was a request to see inside.
        if allowed.files or folder == root:
            hidden = listing.files - allowed.files
            return FileListing(listing.files - hidden, listing.ignored | hidden, listing.unreadable)
    return listing


async def try_list_files(root: Path) -> FileListing | None:
    """List a workspace's files, or return None. The turn's first snapshot reports why that fails."""
    try:
        return await list_files(root)
    except (AgentError, GitError, OSError):
        return None


async def ask_repository(root: Path, *arguments: str) -> bytes:
    """Return the output of a git command that only reads, or nothing without a repository that answers."""
    top = repository_top(root)
    if top is None:
        return b""
    try:
        return await _Repository(top / ".git", top).git(root, *arguments)
    except GitError:
        return b""


async def unmerged_files(root: Path) -> list[str]:
    """Return the workspace's files for which git's index has a conflict."""
    entries = await ask_repository(root, "ls-files", "-z", "--unmerged")
    return sorted({os.fsdecode(entry.partition(b"\t")[2]) for entry in entries.split(b"\0")[:-1]})


async def is_left_out(root: Path, path: Path) -> bool:
    """Return whether a file under `root` is outside the listing, or would be if it were created."""
    relative = path.relative_to(root)
    name = os.fsencode(relative)
    async with _git_session(None, MAX_LISTING_SECONDS) as git_dir:
        lister = _Lister(git_dir, GIT_RULES, with_ignored=True)
        listing = await lister.list(root, root)
        if os.path.lexists(path) or name in listing.files:
            return name not in listing.files
        if is_cache(relative) or not listing.ignored.isdisjoint(parents(name)):
            return True
        for repository in lister.repositories(root, root):
            if not await repository.ignores(root):
                return await repository.ignores(path)
    return False


def is_cache(path: Path) -> bool:
    """Return whether a path is, or is inside, one of the caches that are never listed unless tracked."""
    return any(fnmatchcase(part, name) for part in path.parts for name in (*CACHE_FOLDERS, *CACHE_FILES))


def parents(path: bytes) -> Iterator[bytes]:
    """Yield each folder above a path, the nearest first."""
    end = len(path) - 1
    while (end := path.rfind(b"/", 0, end)) > 0:
        yield path[: end + 1]


def folders_of(paths: Iterable[bytes]) -> set[bytes]:
    """Return every folder above any of the paths."""
    folders = {path[: path.rfind(b"/") + 1] for path in paths} - {b""}
    return folders | {parent for folder in folders for parent in parents(folder)}


def outside(folders: set[bytes], paths: Iterable[bytes]) -> Iterable[bytes]:
    """Return the paths that are neither one of these folders nor under one."""
    if not folders:
        return paths

    @cache
    def is_outside(folder: bytes) -> bool:
        return folders.isdisjoint((folder, *parents(folder)))

    return (path for path in paths if is_outside(path[: path.rfind(b"/") + 1]))


@asynccontextmanager
async def _git_session(empty_git_dir: Path | None, timeout: float) -> AsyncIterator[Path]:
    """Yield a git directory without an index, and limit the time that the block may take."""
    with ExitStack() as cleanup:
        if empty_git_dir is None:
            # Git skips the name .git, which matters when the temporary folder is inside the workspace.
            empty_git_dir = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), ".git")
            for name in ("objects", "refs"):
                (empty_git_dir / name).mkdir(parents=True)
            (empty_git_dir / "HEAD").write_bytes(b"ref: refs/heads/unused\n")
        try:
            async with asyncio.timeout(timeout):
                yield empty_git_dir
        except TimeoutError:
            raise TimeoutError(f"listing its files takes over {timeout} s") from None


@dataclass(frozen=True)
class _Repository:
    git_dir: Path
    top: Path
    reads_user_config: bool = True  # That is where core.excludesFile names the global ignore file.

    async def git(self, folder: Path, *arguments: str, warnings: bytearray | None = None) -> bytes:
        names = ("HOME", "XDG_CONFIG_HOME") if self.reads_user_config else ()
        env = {name: os.environ[name] for name in names if name in os.environ}
        # Naming the git directory also skips git's test of who owns it.
        location = ("--git-dir", self.git_dir, "--work-tree", self.top)
        on_stderr = None if warnings is None else warnings.extend
        return await git(*_PASSIVE, *location, *arguments, cwd=folder, env=env, on_stderr=on_stderr)

    async def ignores(self, path: Path) -> bool:
        if path == self.top:
            return False
        relative = path.relative_to(self.top)
        if is_cache(relative) or ".git" in relative.parts:
            return True
        try:
            await self.git(self.top, "check-ignore", "--quiet", "--no-index", str(path))
        except GitError:  # Git answers no by failing.
            return False
        return True


@dataclass(frozen=True)
class _Lister:
    empty_git_dir: Path
    rules: tuple[str, ...]
    with_ignored: bool

    async def list(self, root: Path, folder: Path) -> FileListing:
        """List a folder, and the repositories inside it, which git does not enter by itself."""
        listing, nested = await self._list_outermost(root, folder)
        for name in nested:
            inner = folder / os.fsdecode(name)
            if inner == folder or inner.resolve() != inner or not inner.is_dir():
                continue
            if not os.access(inner, os.R_OK | os.X_OK):
                listing.unreadable.add(name)
                continue
            found = await self.list(inner, inner)
            listing.files.update(name + path for path in found.files)
            listing.ignored.update(name + path for path in found.ignored)
            listing.unreadable.update(name + path for path in found.unreadable)
        return listing

    def repositories(self, root: Path, folder: Path) -> Iterator[_Repository]:
        """Yield the repositories whose rules could apply to a folder, the best first."""
        if top := repository_top(folder):
            yield _Repository(top / ".git", top)
        if root in folder.parents:
            yield _Repository(self.empty_git_dir, root)
        yield _Repository(self.empty_git_dir, folder)

    async def _list_outermost(self, root: Path, folder: Path) -> tuple[FileListing, set[bytes]]:
        tracked = b""
        for repository in self.repositories(root, folder):
            with suppress(GitError):
                if not await repository.ignores(folder):
                    return await self._list_in(repository, folder, tracked)
                # This repository's rules would hide the whole folder, so only its index is used.
                tracked += await repository.git(folder, "ls-files", "-z", "-t", "--stage")
        # Every attempt has failed, so the user's git config is probably broken.
        repository = _Repository(self.empty_git_dir, folder, reads_user_config=False)
        return await self._list_in(repository, folder, tracked)

    async def _list_in(
        self, repository: _Repository, folder: Path, tracked: bytes
    ) -> tuple[FileListing, set[bytes]]:
        others = ("ls-files", "-z", "--others", *self.rules, *_EXCLUDES)
        warnings = bytearray()
        commands = [repository.git(folder, *others, "-t", "--stage", warnings=warnings)]
        if self.with_ignored:
            commands.append(repository.git(folder, *others, "--ignored", "--directory"))
        entries, *ignored = await run_concurrently(commands)
        # The patterns expect a NUL before every entry.
        listing, nested = await asyncio.to_thread(_parse, b"\0" + tracked + entries, b"".join(ignored))
        # Git's warnings name paths from the top of the work tree.
        prefix = os.fsencode(folder.relative_to(repository.top)) + b"/"
        listing.unreadable = {path.removeprefix(prefix) for path in _UNREADABLE.findall(bytes(warnings))}
        return listing, nested


def _parse(entries: bytes, ignored: bytes) -> tuple[FileListing, set[bytes]]:
    """Return the listing, and the folders that git did not enter because they are repositories."""
    untracked = _UNTRACKED.findall(entries)
    generated = set(_generated_folders(entries)) if untracked else set()
    if generated:
        generated &= folders_of(untracked)
    files = set(outside(generated, untracked))
    nested = {path for path in files if path.endswith(b"/")}
    files -= nested
    files.update(_TRACKED.findall(entries))
    nested.update(path + b"/" for path in _SUBMODULE.findall(entries))
    # Git also names a folder that no rule matches if everything in it is ignored.
    names = set(ignored.split(b"\0")[:-1])
    names -= {parent for name in names for parent in parents(name)} | {b"./"}
    return FileListing(files, names | generated), nested


def _generated_folders(entries: bytes) -> Iterator[bytes]:
    yield from _CACHE_MARKER.findall(entries)
    for build_file, generated in _BUILD_FOLDERS.items():
        for before in entries.split(build_file + b"\0")[:-1]:
            entry = before.rpartition(b"\0")[2]
            folder = entry[2:] if entry.startswith(b"?") else entry.partition(b"\t")[2]
            if not folder or folder.endswith(b"/"):
                yield folder + generated
