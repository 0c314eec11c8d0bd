"""Write files so that a failure or a crash leaves the old content whole."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

DRAFT_PREFIX = ".latchwork-"
DRAFT = re.compile(re.escape(DRAFT_PREFIX) + "[0-9a-f]{12}")


@contextlib.contextmanager
def replacing(path: Path, *, dir_fd: int | None = None, fixed_name: bool = False) -> Iterator[Path]:
    """Yield the path of a draft to create, and rename the draft over `path` if the block succeeds.

    With `fixed_name`, a retry removes the draft that a killed process left, but writers must take turns.
    """
    seed = os.fsencode(path.name) if fixed_name else os.urandom(16)
    draft = path.with_name(DRAFT_PREFIX + hashlib.sha256(seed).hexdigest()[:12])
    _discard(draft, dir_fd)
    try:
        yield draft
        os.replace(draft, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    finally:
        _discard(draft, dir_fd)


def replace_file(path: Path, data: bytes) -> None:
    """Write one of the program's own files. A reader sees either the old content or the new."""
    with replacing(path) as draft:
        draft.write_bytes(data)


def save(path: Path, data: bytes) -> None:
    """Write one of the user's files, keeping its mode, owner and hard links.

    Symbolic links in `path` must be resolved already.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _save_by_rename(path, data)
    elif not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    elif path.stat().st_nlink > 1:
        _save_in_place(path, data)
    else:
        try:
            _save_by_rename(path, data)
        except OSError as error:
            # These mean another user's file, a folder closed to new files, or a mount point.
            if error.errno not in (errno.EPERM, errno.EACCES, errno.EBUSY, errno.EROFS):
                raise
            _save_in_place(path, data)


def _save_by_rename(path: Path, data: bytes) -> None:
    with replacing(path) as draft, draft.open("xb", buffering=0) as file:
        if path.exists():
            _copy_attributes(path, draft)
        _write_at(file.fileno(), data, 0)
        if path.exists():
            shutil.copymode(path, draft)  # Writing has cleared the set-id bits.
        os.fsync(file.fileno())


def _copy_attributes(source: Path, draft: Path) -> None:
    old, new = source.stat(), draft.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.chown(draft, old.st_uid, old.st_gid)
    shutil.copystat(source, draft)
    os.utime(draft)


def _save_in_place(path: Path, data: bytes) -> None:
    """Overwrite the file's own inode. That cannot be atomic, so a backup outlives a crash."""
    original = path.read_bytes()
    is_whole = True
    with (
        path.open("r+b") as file,
        tempfile.NamedTemporaryFile(prefix="latchwork-backup-", delete=False) as backup,
    ):
        try:
            _write_at(backup.fileno(), original, 0)
            os.fsync(backup.fileno())
            is_whole = False
            # The file grows first, so that a full disk is found before any old byte is touched.
            _write_at(file.fileno(), data[len(original) :], len(original))
            _write_at(file.fileno(), data[: len(original)], 0)
            file.truncate(len(data))
            os.fsync(file.fileno())
            is_whole = True
        finally:
            # If putting the old content back fails too, the backup is not deleted.
            if not is_whole:
                file.truncate(len(original))
                _write_at(file.fileno(), original, 0)
            Path(backup.name).unlink()


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def _discard(draft: Path, dir_fd: int | None) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft, dir_fd=dir_fd)
