"""Restore paths of a workspace to how they are in a tree.

Folders are entered one descriptor at a time, so nothing is ever written or removed through a link.
"""

import asyncio
import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from latchwork.utils.atomic import replacing
from latchwork.utils.concurrency import run_to_completion
from latchwork.workspace.files.listing import CACHE_FOLDERS, folders_of, parents
from latchwork.workspace.snapshots.trees import (
    EXECUTABLE,
    ORDINARY_PERMISSIONS,
    SYMLINK,
    PermissionBits,
    TreeEntry,
    Trees,
    batches,
)

_LINK_ABOVE_BYTES = 2**20
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


async def restore(
    root: Path,
    trees: Trees,
    tree: str,
    paths: Iterable[bytes],
    at_hand: Callable[[bytes], bytes | None] | None = None,
) -> dict[bytes, str]:
    """Restore every path that can be, and return the reason for each one that cannot.

    `at_hand` returns a file's content if it has a quicker way to that than asking git.
    """
    entries = await trees.entries(tree)
    restorer = _Restorer(root, entries, trees.permissions(tree))
    wanted = sorted(set(paths))
    absent = [path for path in wanted if path not in entries]
    # A thread cannot be cancelled, and one left writing would race with whatever cleans up.
    await run_to_completion(asyncio.to_thread(restorer.remove, absent))
    present = {path: entries[path] for path in wanted if path in entries}
    if at_hand:
        for batch in batches(dict(present)):
            for path in await run_to_completion(asyncio.to_thread(restorer.copy, batch, at_hand)):
                del present[path]
    for path in [path for path, entry in present.items() if entry.size is None]:
        restorer.failures[path] = "its content was in the repository, and is no longer"
        del present[path]
    async for contents in trees.contents(present):
        await run_to_completion(asyncio.to_thread(restorer.write, contents))
    return restorer.failures


def obstacles(root: Path, path: str) -> list[str]:
    """Return the files and links that must go before a file can be put at `path`."""
    for parent in reversed(Path(path).parents[:-1]):
        if not _is_folder(root / parent):
            return [str(parent)] if os.path.lexists(root / parent) else []
    if not _is_folder(root / path):
        return []
    return [str(file.relative_to(root)) for file in _files_outside_caches(root / path)]


def save_copies(root: Path, paths: Iterable[str], folder: Path) -> None:
    """Copy to `folder` those of the files that exist, before a restore replaces them."""
    real_root = root.resolve()
    for path in paths:
        source, target = root / path, folder / path
        is_behind_link = source.parent.resolve() != real_root / Path(path).parent
        if is_behind_link or not (source.is_symlink() or source.is_file()):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        status = source.lstat()
        # A restore never writes into a file, so a hard link keeps one that is large or cannot be read.
        is_unreadable = not status.st_mode & stat.S_IRUSR
        if is_unreadable or (status.st_size > _LINK_ABOVE_BYTES and status.st_nlink == 1):
            with contextlib.suppress(OSError):
                target.hardlink_to(source)
                continue
        shutil.copy2(source, target, follow_symlinks=False)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files_outside_caches(folder: Path) -> Iterator[Path]:
    for child in folder.iterdir():
        if not _is_folder(child):
            yield child
        elif not any(fnmatchcase(child.name, name) for name in CACHE_FOLDERS):
            yield from _files_outside_caches(child)


class _Restorer:
    def __init__(self, root: Path, entries: Mapping[bytes, TreeEntry], permissions: PermissionBits) -> None:
        self.failures: dict[bytes, str] = {}
        self._root = root
        self._entries = entries
        self._permissions = permissions

    def remove(self, paths: list[bytes]) -> None:
        """Remove these files, and the folders that this empties unless the tree has them."""
        if not paths:
            return
        for path in paths:
            with self._recording_failure(path, harmless=_ABSENT), self._open_parent(path) as (folder, name):
                if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                    os.unlink(name, dir_fd=folder)
        for emptied in sorted(folders_of(paths) - folders_of(self._entries), reverse=True):
            with contextlib.suppress(OSError), self._open_parent(emptied[:-1]) as (folder, name):
                os.rmdir(name, dir_fd=folder)

    def write(self, contents: Mapping[bytes, bytes]) -> None:
        for path, content in contents.items():
            with self._recording_failure(path), self._open_parent(path, create=True) as (folder, name):
                self._replace(folder, name, path, content)

    def copy(self, paths: Iterable[bytes], read: Callable[[bytes], bytes | None]) -> list[bytes]:
        """Write the files whose content `read` has, and return their paths."""
        copied = []
        for path in paths:
            if (content := read(path)) is not None:
                self.write({path: content})
                copied.append(path)
        return copied

    def _replace(self, folder: int, name: bytes, path: bytes, content: bytes) -> None:
        old = None
        with contextlib.suppress(FileNotFoundError):
            old = os.lstat(name, dir_fd=folder)
        if old and stat.S_ISDIR(old.st_mode):
            self._remove_folder(path)
        mode = self._entries[path].mode
        with replacing(Path(os.fsdecode(name)), dir_fd=folder, fixed_name=True) as draft:
            if mode == SYMLINK:
                os.symlink(content, draft, dir_fd=folder)
            else:
                _create(folder, draft, content, mode == EXECUTABLE, self._permissions.get(path), old)

    def _remove_folder(self, path: bytes) -> None:
        folder = self._root / os.fsdecode(path)
        if any(_files_outside_caches(folder)):
            raise OSError(errno.ENOTEMPTY, "a folder with other files is in its place")
        shutil.rmtree(folder)

    @contextlib.contextmanager
    def _open_parent(self, path: bytes, create: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield a descriptor of the path's folder, opened without following links, and its last name."""
        parts = path.split(b"/")
        *above, name = parts
        if b"\0" in path or {b"", b".", b"..", b".git"} & {part.lower() for part in parts}:
            raise OSError(errno.EINVAL, "it is not a path that snapshots hold")
        folder = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part, whole in zip(above, reversed([*parents(path)]), strict=True):
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(part, self._permissions.get(whole, 0o777) | stat.S_IRWXU, dir_fd=folder)
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                os.close(folder)
                folder = inner
            yield folder, name
        finally:
            os.close(folder)

    @contextlib.contextmanager
    def _recording_failure(self, path: bytes, harmless: tuple[int, ...] = ()) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in harmless:
                return
            if error.errno in (errno.ENOTDIR, errno.ELOOP):
                self.failures[path] = "a file or link is in its folder's place"
            else:
                self.failures[path] = error.strerror or str(error)


def _create(
    folder: int, name: Path, content: bytes, executable: bool, bits: int | None, old: os.stat_result | None
) -> None:
    """Create a file with the recorded permission bits, else those of the old file, else the umask's."""
    if bits is None and old and stat.S_ISREG(old.st_mode) and old.st_mode & 0o777 in ORDINARY_PERMISSIONS:
        bits = old.st_mode & 0o666 | (0o111 if executable else 0)
    initial = 0o777 if executable else 0o666
    if bits is not None:
        initial = 0o600  # The file stays private until it has its owner and its permissions.
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, initial, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        if old:
            with contextlib.suppress(OSError):  # Only root may give a file away.
                os.fchown(descriptor, old.st_uid, old.st_gid)
        if bits is not None:
            os.fchmod(descriptor, bits)
