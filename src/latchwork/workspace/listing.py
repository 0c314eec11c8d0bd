"""Which files of a workspace count: what git tracks or would offer to add, less the tools' caches."""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from latchwork.paths import repository_top
from latchwork.workspace.git import GitError, git

CACHE_FOLDERS = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"),
    *("*.egg-info", ".eggs", "htmlcov", ".nyc_output", ".gradle"),
)
# The first two are often links to a folder.
CACHE_FILES = ("node_modules", ".venv", ".coverage", ".coverage.*", "*.pyc", ".eslintcache", ".DS_Store")
_EXCLUDES = [f"--exclude={name}/" for name in CACHE_FOLDERS] + [f"--exclude={name}" for name in CACHE_FILES]
# A file that shows a folder to be generated: one inside it, or a build file beside it.
_CACHE_SIGN = re.compile(rb"\0\? ([^\0]+/)(?:CACHEDIR\.TAG|pyvenv\.cfg)(?=\0)")
_BUILD_FOLDERS = {
    b"Cargo.toml": b"target/",
    b"pom.xml": b"target/",
    b"build.gradle": b"build/",
    b"build.gradle.kts": b"build/",
}
_UNTRACKED = re.compile(rb"\0\? ([^\0]+)")
_TRACKED = re.compile(rb"\0[^?][^\t]++\t([^\0]++)")
_SUBMODULE = re.compile(rb" 160000 \w{40,} \d\t([^\0]+)")
# Listing reads a repository's config, which must not make it run a program or fetch.
_PASSIVE = ("--no-optional-locks", "-c", "core.fsmonitor=", "-c", "protocol.allow=never")


@dataclass
class Listing:
    files: set[bytes] = field(default_factory=set)  # tracked ones may be gone from the disk
    ignored: set[bytes] = field(default_factory=set)  # a folder ends in a slash


async def list_files(root: Path, own_git_dir: Path) -> Listing:
    """`own_git_dir` has no index, and stands in where there is no repository that git can read."""
    return await _list(root, repository_top(root), own_git_dir)


def is_cache(path: Path) -> bool:
    return any(fnmatchcase(part, name) for part in path.parts for name in (*CACHE_FOLDERS, *CACHE_FILES))


async def _list(folder: Path, top: Path | None, own_git_dir: Path) -> Listing:
    entries, ignored = await _ask_git(folder, top, own_git_dir)
    entries = b"\0" + entries  # so that every entry follows one
    listing, nested = await asyncio.to_thread(_parse, entries, ignored)
    for name in nested:
        inner = folder / os.fsdecode(name)
        if inner.resolve() == inner != folder and os.access(inner, os.R_OK | os.X_OK) and inner.is_dir():
            found = await _list(inner, inner, own_git_dir)
            listing.files.update(name + path for path in found.files)
            listing.ignored.update(name + path for path in found.ignored)
    return listing


async def _ask_git(folder: Path, top: Path | None, own_git_dir: Path) -> tuple[bytes, bytes]:
    # The user's config is read here alone, for the sake of core.excludesFile.
    home = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
    tracked = b""
    if top:
        theirs = _Repository(top / ".git", top, folder, home)
        with contextlib.suppress(GitError):
            if top == folder or not await theirs.ignores_folder():
                return await theirs.list()
            # In a folder that its repository ignores, the outer rules would hide all the work.
            tracked = await theirs.git("ls-files", "-z", "-t", "--stage")
    try:
        entries, ignored = await _Repository(own_git_dir, folder, folder, home).list()
    except GitError:  # the user's config may be broken
        entries, ignored = await _Repository(own_git_dir, folder, folder, {}).list()
    return tracked + entries, ignored


@dataclass
class _Repository:
    git_dir: Path
    top: Path
    folder: Path
    env: dict[str, str]

    async def git(self, *arguments: str) -> bytes:
        # Naming the git directory also skips git's test of who owns it.
        where = ("--git-dir", self.git_dir, "--work-tree", self.top)
        return await git(*_PASSIVE, *where, *arguments, cwd=self.folder, env=self.env)

    async def list(self) -> tuple[bytes, bytes]:
        others = ("ls-files", "-z", "--others", "--exclude-standard", *_EXCLUDES)
        entries, ignored = await asyncio.gather(
            self.git(*others, "-t", "--stage"),
            self.git(*others, "--ignored", "--directory"),
            return_exceptions=True,
        )
        return _unless_failed(entries), _unless_failed(ignored)

    async def ignores_folder(self) -> bool:
        if is_cache(self.folder.relative_to(self.top)):
            return True
        try:
            await self.git("check-ignore", "--quiet", "--no-index", str(self.folder))
        except GitError:  # its way of saying no
            return False
        return True


def _unless_failed(result: bytes | BaseException) -> bytes:
    if isinstance(result, BaseException):
        raise result
    return result


def _parse(entries: bytes, ignored: bytes) -> tuple[Listing, set[bytes]]:
    """The listing, and the folders that git did not enter because they are repositories."""
    others = _UNTRACKED.findall(entries)
    generated = set(_generated_folders(entries) if others else ())
    if generated:
        generated &= folders_of(others)
    files = set(outside(generated, others))
    nested = {path for path in files if path.endswith(b"/")}
    files -= nested
    files.update(_TRACKED.findall(entries))
    nested.update(path + b"/" for path in _SUBMODULE.findall(entries))
    # Git also names a folder that no rule matches if all that it holds is ignored.
    names = set(ignored.split(b"\0")[:-1])
    names -= {parent for name in names for parent in parents(name)} | {b"./"}
    return Listing(files, names | generated), nested


def _generated_folders(entries: bytes) -> Iterator[bytes]:
    yield from _CACHE_SIGN.findall(entries)
    for build_file, generated in _BUILD_FOLDERS.items():
        for before in entries.split(build_file + b"\0")[:-1]:
            entry = before.rpartition(b"\0")[2]
            folder = entry[2:] if entry.startswith(b"?") else entry.partition(b"\t")[2]
            if not folder or folder.endswith(b"/"):
                yield folder + generated


def folders_of(paths: Iterable[bytes]) -> set[bytes]:
    """Every folder above any of the paths, with its final slash."""
    folders = {path[: path.rfind(b"/") + 1] for path in paths} - {b""}
    return folders.union([parent for folder in folders for parent in parents(folder)])


def outside(folders: set[bytes], paths: Iterable[bytes]) -> Iterable[bytes]:
    """The paths that are neither one of these folders nor under one."""
    is_clear = cache(lambda folder: folders.isdisjoint((folder, *parents(folder))))
    return (path for path in paths if is_clear(path[: path.rfind(b"/") + 1])) if folders else paths


def parents(path: bytes) -> Iterator[bytes]:
    """Each folder above a path, with its final slash."""
    end = len(path) - 1
    while (end := path.rfind(b"/", 0, end)) > 0:
        yield path[: end + 1]
