"""Writing a file so that a failure leaves the old content, and its mode, owner and links survive."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from pathlib import Path

DRAFT_PREFIX = ".latchwork-"
# A file that a save or a restore was killed in the middle of.
DRAFT = re.compile(re.escape(DRAFT_PREFIX) + "[0-9a-f]{12}")


def save(path: Path, data: bytes) -> None:
    """`path` has its symlinks resolved already."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _swap_in(path, data)
    elif not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    elif path.stat().st_nlink > 1:
        _overwrite(path, data)
    else:
        try:
            _swap_in(path, data)
        except OSError as error:
            # Someone else's file, a folder closed to new files, or a file that is a mount point.
            if error.errno not in (errno.EPERM, errno.EACCES, errno.EBUSY, errno.EROFS):
                raise
            _overwrite(path, data)


def _swap_in(path: Path, data: bytes) -> None:
    draft = path.with_name(DRAFT_PREFIX + os.urandom(6).hex())
    try:
        with draft.open("xb", buffering=0) as file:
            if path.exists():
                _copy_attributes(path, draft)
            _write_at(file.fileno(), data, 0)
            if path.exists():
                shutil.copymode(path, draft)  # writing clears the set-id bits
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _copy_attributes(source: Path, draft: Path) -> None:
    old, new = source.stat(), draft.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.chown(draft, old.st_uid, old.st_gid)
    shutil.copystat(source, draft)
    os.utime(draft)


def _overwrite(path: Path, data: bytes) -> None:
    """Keep the inode. That cannot be atomic, so a copy of the old content outlives a crash."""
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
            # Growing first meets a full disk before any old byte is touched.
            _write_at(file.fileno(), data[len(original) :], len(original))
            _write_at(file.fileno(), data[: len(original)], 0)
            file.truncate(len(data))
            os.fsync(file.fileno())
            is_whole = True
        finally:
            if not is_whole:  # should this fail too, the copy stays
                file.truncate(len(original))
                _write_at(file.fileno(), original, 0)
            Path(backup.name).unlink()


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)
