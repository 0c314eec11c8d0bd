"""Turns files on disk into a tree, reading only those that changed since the workspace's last one."""

import asyncio
import contextlib
import fcntl
import marshal
import os
import stat
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.workspace import access
from latchwork.workspace.listing import folders_of, outside
from latchwork.workspace.trees import EMPTY_TREE, EXECUTABLE, PLAIN, SYMLINK, Trees, put, remove, replace_file

MAX_FILE_BYTES = 32 * 2**20
MAX_NEW_BYTES = 2**30
_LOCK_PATIENCE = 30  # seconds
_NO_REFERENCES = 2  # later versions of marshal keep a table of every object that they write
_UNSETTLED = -1  # no fingerprint is this, as hash() never gives it

Fingerprints = dict[bytes, int]


@dataclass
class Capture:
    tree: str = EMPTY_TREE
    files: Fingerprints = field(default_factory=dict)  # just those in the tree
    folders: set[bytes] = field(default_factory=set)  # those above them
    left_out: list[bytes] = field(default_factory=list)


def too_large(root: Path, why: str) -> AgentError:
    steps = ["run in the project's own folder, or name it with -C DIR", "list bulky folders in .gitignore"]
    return AgentError(Ending.USAGE, f"the workspace {root} is too large to snapshot: {why}", steps)


def last_capture(trees: Trees) -> Capture:
    try:
        tree, files, folders = marshal.loads((trees.folder / "fingerprints").read_bytes())
    except (OSError, ValueError, EOFError, TypeError):  # it only saves time
        return Capture()
    return Capture(tree, files, folders)


def fingerprints(root: Path, paths: Iterable[bytes]) -> Fingerprints:
    """Of the paths that are files or links. A path that cannot be looked at never counts as unchanged."""
    found = {}
    folder = os.open(root, os.O_RDONLY)
    try:
        for path in paths:
            try:
                s = os.lstat(path, dir_fd=folder)
            except PermissionError:
                found[path] = time.time_ns()
            except OSError:
                continue
            else:
                if stat.S_ISREG(s.st_mode) or stat.S_ISLNK(s.st_mode):
                    found[path] = hash((s.st_ctime_ns, s.st_mtime_ns, s.st_size, s.st_ino, s.st_mode))
    finally:
        os.close(folder)
    return found


def without_linked_folders(root: Path, files: Fingerprints, folders: set[bytes]) -> Fingerprints:
    """Where a link has replaced a folder, the old paths lead to files that are not the workspace's."""
    prefix = os.fsencode(root) + b"/"
    links = {folder for folder in folders if os.path.islink(prefix + folder[:-1])}  # noqa: PTH114
    return {path: files[path] for path in outside(links, files)} if links else files


async def capture(root: Path, trees: Trees, files: Fingerprints, last: Capture) -> Capture:
    if files == last.files:
        return last
    async with _turn_to_write(trees) as waited:
        if waited:
            last = await asyncio.to_thread(last_capture, trees)
        new = Capture(last.tree, dict(files))
        gone, changed = await asyncio.to_thread(_compare, root, last, new)
        if gone or changed:
            new.tree = await trees.edit(last.tree, _edits(root, gone, changed, new))
            new.folders = await asyncio.to_thread(folders_of, new.files)
            new.tree = await asyncio.to_thread(_with_access, root, trees, last, new, changed)
            record = marshal.dumps((new.tree, new.files, new.folders), _NO_REFERENCES)
            await asyncio.to_thread(replace_file, trees.folder / "fingerprints", record)
    return new


@contextlib.asynccontextmanager
async def _turn_to_write(trees: Trees) -> AsyncIterator[bool]:
    """Keeps runs from storing the same files side by side. That would be safe, so patience is finite."""
    with (trees.folder / "lock").open("wb") as lock:
        deadline, waited, pause = time.monotonic() + _LOCK_PATIENCE, False, 0.01
        while time.monotonic() < deadline:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waited = True
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, 0.25)  # a crowd that asks often starves the one that writes
            except OSError:  # a file system without locks
                break
        yield waited


def _compare(root: Path, last: Capture, new: Capture) -> tuple[list[bytes], list[bytes]]:
    """The paths to remove and to read. Files that cannot be kept move to `new.left_out`."""
    changed, size = [], 0
    prefix = os.fsencode(root) + b"/"
    for path in sorted(path for path, mark in new.files.items() if last.files.get(path) != mark):
        try:
            status = os.lstat(prefix + path)
        except OSError:
            status = None
        if status is None or status.st_size > MAX_FILE_BYTES or _reserved(path, status):
            _leave_out(new, path)
            continue
        changed.append(path)
        size += status.st_size
    if size > MAX_NEW_BYTES:
        raise too_large(root, f"{size >> 20:,} MiB of new files, over the limit of {MAX_NEW_BYTES >> 20:,}")
    return [path for path in last.files if path not in new.files], changed


def _with_access(root: Path, trees: Trees, last: Capture, new: Capture, changed: list[bytes]) -> str:
    paths = {*access.load(trees, last.tree), *changed} & new.files.keys()
    return access.attach(trees, new.tree, access.look_up(root, paths | new.folders))


def _reserved(path: bytes, status: os.stat_result) -> bool:
    """Names that git refuses to have in a tree."""
    parts = path.lower().split(b"/")
    return b".git" in parts or (b".gitmodules" in parts and stat.S_ISLNK(status.st_mode))


def _edits(root: Path, gone: list[bytes], changed: list[bytes], new: Capture) -> Iterator[bytes]:
    yield from map(remove, gone)
    prefix = os.fsencode(root) + b"/"
    for path in changed:
        try:
            mode, content, settled = _read(prefix + path)
        except OSError:
            _leave_out(new, path)
            yield remove(path)
            continue
        if not settled:
            new.files[path] = _UNSETTLED
        yield from put(path, mode, content)


def _read(path: bytes) -> tuple[bytes, bytes, bool]:
    """A file's git mode, its content, and whether any later write is sure to change its times."""
    now, status = time.time_ns(), os.lstat(path)
    clock_tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    settled = now - status.st_ctime_ns > clock_tick
    if stat.S_ISLNK(status.st_mode):
        return SYMLINK, os.readlink(path), settled  # noqa: PTH115
    # It may have become a FIFO, or grown, since we looked.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        content = file.read(min(status.st_size, MAX_FILE_BYTES)) or b""
    return EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN, content, settled


def _leave_out(new: Capture, path: bytes) -> None:
    del new.files[path]
    new.left_out.append(path)
