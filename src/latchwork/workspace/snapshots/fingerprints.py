"""Tell which files have changed without reading them.

Git examines files several times faster than Python, so in a large workspace it is given an index of those
that have lain unchanged. Git may compare times in whole seconds, so a recent file stays out of the index.
"""

import hashlib
import os
import stat
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from latchwork.utils.atomic import replace_file
from latchwork.workspace.files.git import GitError, git
from latchwork.workspace.files.listing import outside

Fingerprints = dict[bytes, int]

_SETTLED_AFTER_NS = 2 * 10**9
_INDEX_FILE = "stat-index"
# Every entry names the empty blob. With any other, git would count each empty file as changed.
_BLOB = bytes.fromhex("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391")
_ENTRY = struct.Struct(">10I20sH")


def fingerprints(root: Path, paths: Iterable[bytes]) -> Fingerprints:
    """Return a fingerprint of each file or link. One that cannot be examined never counts as unchanged."""
    return {
        path: _fingerprint(status) if status else time.time_ns() for path, status in _statuses(root, paths)
    }


def without_linked_folders(root: Path, files: Fingerprints, folders: set[bytes]) -> Fingerprints:
    """Drop the files under each folder that a link has replaced, as they are not the workspace's."""
    prefix = os.fsencode(root) + b"/"
    links = {folder for folder in folders if os.path.islink(prefix + folder[:-1])}  # noqa: PTH114
    return {path: files[path] for path in outside(links, files)} if links else files


def write_index(root: Path, git_dir: Path, files: Fingerprints) -> tuple[bytes, set[bytes]]:
    """Index the files that have long had these fingerprints. Return the index's id, and the other files.

    The id is an entry for a file that does not exist, so git names it whenever it has read this index.
    """
    index_id = b".index-" + os.urandom(8).hex().encode()
    entries = {index_id: _entry(index_id, (0,) * 6 + (0o100644, 0, 0, 0))}
    settled_before = time.time_ns() - _SETTLED_AFTER_NS
    for path, status in _statuses(root, files):
        if status and status.st_ctime_ns < settled_before and _fingerprint(status) == files[path]:
            entries[path] = _entry(path, _index_fields(status))
    content = (
        b"DIRC" + struct.pack(">II", 2, len(entries)) + b"".join(map(entries.__getitem__, sorted(entries)))
    )
    replace_file(git_dir / _INDEX_FILE, content + hashlib.sha1(content, usedforsecurity=False).digest())
    return index_id, files.keys() - entries.keys()


async def changed_since_index(root: Path, git_dir: Path) -> set[bytes]:
    """Return the index's id, and its files that have changed or gone. Return nothing if git cannot tell."""
    index = git_dir / _INDEX_FILE
    if not index.exists():
        return set()
    warnings = bytearray()
    try:
        names = await git(
            *("--git-dir", git_dir, "--work-tree", root, "diff-files", "--name-only", "-z"),
            cwd=root,
            env={"GIT_INDEX_FILE": str(index)},
            on_stderr=warnings.extend,
        )
    except GitError:
        return set()
    # Git only warns of a file that it cannot examine.
    return set() if warnings else set(names.split(b"\0")[:-1])


def _statuses(root: Path, paths: Iterable[bytes]) -> Iterator[tuple[bytes, os.stat_result | None]]:
    """Yield each file or link with its status, which is None if it may not be examined."""
    folder = os.open(root, os.O_RDONLY)
    try:
        for path in paths:
            try:
                status = os.lstat(path, dir_fd=folder)
            except PermissionError:
                yield path, None
            except OSError:
                continue
            else:
                if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    yield path, status
    finally:
        os.close(folder)


def _fingerprint(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode))


def _index_fields(status: os.stat_result) -> tuple[int, ...]:
    mode = 0o100755 if status.st_mode & stat.S_IXUSR else 0o100644
    return (
        *divmod(status.st_ctime_ns, 10**9),
        *divmod(status.st_mtime_ns, 10**9),
        status.st_dev,
        status.st_ino,
        stat.S_IFLNK if stat.S_ISLNK(status.st_mode) else mode,
        status.st_uid,
        status.st_gid,
        status.st_size,
    )


def _entry(path: bytes, fields: Iterable[int]) -> bytes:
    """Return an entry of version 2 of git's index format, which pads it with NULs to a multiple of 8."""
    entry = _ENTRY.pack(*[field & 0xFFFFFFFF for field in fields], _BLOB, min(len(path), 0xFFF)) + path
    return entry + bytes(8 - len(entry) % 8)
