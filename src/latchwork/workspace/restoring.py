"""Makes paths of a workspace as they are in a tree.

Folders are entered one descriptor at a time, so nothing is ever written or removed through a link.
"""

import asyncio
import contextlib
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from latchwork.workspace import access
from latchwork.workspace.listing import CACHE_FOLDERS, folders_of, parents
from latchwork.workspace.saving import DRAFT_PREFIX
from latchwork.workspace.trees import EXECUTABLE, SYMLINK, Entry, Trees

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


async def restore(root: Path, trees: Trees, tree: str, paths: Iterable[bytes]) -> dict[bytes, str]:
    """Does all that it can, and returns the reason for each path that it could not restore."""
    entries = await trees.entries(tree)
    restorer = _Restorer(root, access.load(trees, tree))
    wanted = sorted(set(paths))
    await _to_the_end(restorer.remove, [path for path in wanted if path not in entries], entries)
    async for contents in trees.contents({path: entries[path] for path in wanted if path in entries}):
        await _to_the_end(restorer.write, contents, entries)
    return restorer.failures


def obstacles(root: Path, path: str) -> list[str]:
    """The files and links that must go before a file can be put at `path`."""
    for parent in reversed(Path(path).parents[:-1]):
        if (root / parent).is_symlink() or not (root / parent).is_dir():
            return [str(parent)] if os.path.lexists(root / parent) else []
    return [str(file.relative_to(root)) for file in _held_by(root / path)] if _is_folder(root / path) else []


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _held_by(folder: Path) -> Iterator[Path]:
    for child in folder.iterdir():
        if not _is_folder(child):
            yield child
        elif not any(fnmatchcase(child.name, name) for name in CACHE_FOLDERS):
            yield from _held_by(child)


async def _to_the_end(work: Callable[..., None], *arguments: object) -> None:
    """A thread cannot be cancelled, and one left writing would race with whatever cleans up."""
    running = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


class _Restorer:
    def __init__(self, root: Path, recorded: access.Access) -> None:
        self.failures: dict[bytes, str] = {}
        self._root = root
        self._access = recorded

    def remove(self, paths: list[bytes], entries: Mapping[bytes, Entry]) -> None:
        for path in paths:
            with self._attempt(path, harmless=_ABSENT), self._parent(path) as (folder, name):
                if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                    os.unlink(name, dir_fd=folder)
        for emptied in sorted(folders_of(paths) - folders_of(entries) if paths else (), reverse=True):
            with contextlib.suppress(OSError), self._parent(emptied[:-1]) as (folder, name):
                os.rmdir(name, dir_fd=folder)

    def write(self, contents: Mapping[bytes, bytes], entries: Mapping[bytes, Entry]) -> None:
        for path, content in contents.items():
            with self._attempt(path), self._parent(path, create=True) as (folder, name):
                self._replace(folder, name, path, entries[path].mode, content)

    def _replace(self, folder: int, name: bytes, path: bytes, mode: bytes, content: bytes) -> None:
        old = None
        with contextlib.suppress(FileNotFoundError):
            old = os.lstat(name, dir_fd=folder)
        if old and stat.S_ISDIR(old.st_mode):
            self._clear(path)
        # Always the same name, so that a second try clears what a killed one left.
        draft = (DRAFT_PREFIX + hashlib.sha256(name).hexdigest()[:12]).encode()
        _discard(folder, draft)
        try:
            if mode == SYMLINK:
                os.symlink(content, draft, dir_fd=folder)
            else:
                _write(folder, draft, content, mode == EXECUTABLE, self._access.get(path), old)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _discard(folder, draft)

    def _clear(self, path: bytes) -> None:
        if any(_held_by(folder := self._root / os.fsdecode(path))):
            raise OSError(errno.ENOTEMPTY, "a folder with other files is in its place")
        shutil.rmtree(folder)

    @contextlib.contextmanager
    def _parent(self, path: bytes, create: bool = False) -> Iterator[tuple[int, bytes]]:
        *above, name = parts = path.split(b"/")
        if b"\0" in path or {b"", b".", b"..", b".git"} & {part.lower() for part in parts}:
            raise OSError(errno.EINVAL, "it is not a path that snapshots hold")
        folder = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part, whole in zip(above, reversed([*parents(path)]), strict=True):
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(part, self._access.get(whole, 0o777) | stat.S_IRWXU, dir_fd=folder)
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                os.close(folder)
                folder = inner
            yield folder, name
        finally:
            os.close(folder)

    @contextlib.contextmanager
    def _attempt(self, path: bytes, harmless: tuple[int, ...] = ()) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in harmless:
                in_the_way = error.errno in (errno.ENOTDIR, errno.ELOOP)
                why = "a file or link is in its folder's place" if in_the_way else error.strerror
                self.failures[path] = why or str(error)


def _write(
    folder: int, name: bytes, content: bytes, executable: bool, bits: int | None, old: os.stat_result | None
) -> None:
    if bits is None and old and stat.S_ISREG(old.st_mode) and old.st_mode & 0o777 in access.ORDINARY:
        bits = old.st_mode & 0o666 | (0o111 if executable else 0)
    initial = (0o777 if executable else 0o666) if bits is None else 0o600
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, initial, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        if old:
            with contextlib.suppress(OSError):  # only root may give a file away
                os.fchown(descriptor, old.st_uid, old.st_gid)
        if bits is not None:
            os.fchmod(descriptor, bits)


def _discard(folder: int, name: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
