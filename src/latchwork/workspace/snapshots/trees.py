"""Store trees of files byte for byte, with their permissions, in a private git directory.

Git records only the executable bit. Unusual permissions go into a file of their own, and a tree's name is
git's hash followed by a plus sign and the name of that file.

A tree may borrow a file's content from the user's repository. Only reading looks there: git would not write
an object that it can see elsewhere, and everything that is not borrowed must outlast that repository.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from latchwork.utils.atomic import DRAFT_PREFIX, replace_file
from latchwork.workspace.files.git import GitError, git
from latchwork.workspace.snapshots import committed

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
PLAIN, EXECUTABLE, SYMLINK = b"100644", b"100755", b"120000"
# These follow from a umask and the executable bit, and are not worth a record.
ORDINARY_PERMISSIONS = (0o644, 0o664, 0o755, 0o775)

PermissionBits = dict[bytes, int]  # The keys are paths, and a folder's ends in a slash.

_SEPARATOR = "+"
_CONFIG = b"""\
[core]
bare = true
compression = 1
fsync = objects
fsyncMethod = batch
protectHFS = false
protectNTFS = false
[gc]
auto = 0
pruneExpire = never
"""
_ABANDONED_AFTER_SECONDS = 3600
_BATCH_FILES = 200  # Their hashes must fit in a pipe.
_BATCH_BYTES = 16 * 2**20
_LISTED = re.compile(rb"(\d+) blob (\w+) +(\d+|BAD)\t([^\0]+)\0")
_RAW_DIFF = re.compile(rb":\d+ (\d+) (\w+) (\w+) (\w)\0([^\0]+)\0")


class Difference(NamedTuple):
    """One file that differs between two trees. The mode and the blob are those of the new tree."""

    mode: bytes
    old_blob: bytes
    blob: bytes
    status: bytes
    path: bytes


class TreeEntry(NamedTuple):
    mode: bytes
    blob: bytes
    size: int | None  # This is None if the content cannot be found.


class Trees:
    """The git directory in which one workspace's snapshots are stored."""

    def __init__(self, folder: Path, root: Path) -> None:
        self.folder = folder
        self._root = root
        self._borrows_marker = folder / "objects/info/borrows"
        self._lender: dict[str, str] | None = None

    def create(self) -> None:
        """Create the directory. Unlike `git init`, this is safe to interrupt and to run concurrently."""
        if (self.folder / "HEAD").exists():
            return
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("objects/pack", "objects/info", "refs", "sessions"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        replace_file(self.folder / "config", _CONFIG)
        replace_file(self.folder / "HEAD", b"ref: refs/heads/unused\n")

    async def edit(self, base: str, edits: Iterable[bytes]) -> str:
        """Apply edits from `remove` and `put` to the tree `base`, and return the new tree."""
        self._remove_abandoned_files()
        options = ("--quiet", "--done", "--depth=0", "--big-file-threshold=1m")
        answer = await self._git("fast-import", *options, feed=_import_stream(_git_name(base), edits))
        return EMPTY_TREE if answer.startswith(b"missing") else answer.split()[2].decode()

    async def link(self, base: str, files: Mapping[bytes, tuple[bytes, bytes] | None]) -> str:
        """Return `base` with a mode and a blob, which may be borrowed, at each path. None removes one."""
        if not files:
            return _git_name(base)
        entries = b"".join(
            b"%s %s\t%s\0" % (*(entry or (b"0", b"0" * 40)), path) for path, entry in files.items()
        )
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            if base != EMPTY_TREE:
                await self._git("read-tree", "--end-of-options", _git_name(base), env=index)
            await self._git("update-index", "-z", "--index-info", feed=entries, env=index)
            return (await self._git("write-tree", "--missing-ok", env=index)).decode().strip()

    def start_borrowing(self) -> None:
        """Look in the user's repository, from now on, for content that is not stored here."""
        self._borrows_marker.parent.mkdir(exist_ok=True)
        self._borrows_marker.touch()

    async def borrowed(self, tree: str) -> dict[bytes, bytes]:
        """Return the blob of each of a tree's files that is not stored here."""
        entries = _entries(await self._git("ls-tree", "-r", "-z", "--long", "--", _git_name(tree)))
        return {path: entry.blob for path, entry in entries.items() if entry.size is None}

    async def keep_replaced(self, old: str, new: str) -> None:
        """Copy the borrowed content that `new` replaces, so that an undo does not need the repository."""
        replaced = [each.old_blob for each in await self.differences(old, new) if each.status != b"A"]
        found = await self._git("cat-file", "--batch-check", feed=b"\n".join(replaced))
        if missing := re.findall(rb"(\w+) missing", found):
            with contextlib.suppress(GitError):  # If it is gone there too, a restore will say so.
                await self._read(
                    "pack-objects", "-q", "--window=0", "objects/pack/pack", feed=b"\n".join(missing)
                )

    async def differences(self, old: str, new: str) -> list[Difference]:
        """Return the files whose content or git mode differs between two trees."""
        old, new = _git_name(old), _git_name(new)
        if old == new:
            return []
        raw = await self._git("diff-tree", "-r", "-z", "--no-renames", "--end-of-options", old, new)
        return [Difference(*fields) for fields in _RAW_DIFF.findall(raw)]

    async def paths(self, tree: str) -> set[bytes]:
        names = await self._git("ls-tree", "-r", "-z", "--name-only", "--", _git_name(tree))
        return set(names.split(b"\0")[:-1])

    async def entries(self, tree: str) -> dict[bytes, TreeEntry]:
        return _entries(await self._read("ls-tree", "-r", "-z", "--long", "--", _git_name(tree)))

    async def contents(self, entries: Mapping[bytes, TreeEntry]) -> AsyncIterator[dict[bytes, bytes]]:
        """Yield the contents of the entries by path, a batch at a time."""
        for batch in batches(entries):
            blobs = [entry.blob + b"\n" for entry in batch.values()]
            output = await self._read("cat-file", "--batch", feed=blobs)
            contents = {}
            position = 0
            for path, entry in batch.items():
                header = b"%s blob %d\n" % (entry.blob, entry.size or 0)
                if entry.size is None or not output.startswith(header, position):
                    raise GitError(f"the object {entry.blob.decode()} is missing")
                start = position + len(header)
                contents[path] = output[start : start + entry.size]
                position = start + entry.size + 1
            yield contents

    async def patch(self, old: str, new: str, folder: str) -> bytes:
        """Return a patch from one tree to the other, with `folder` before every path."""
        options = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        prefixes = (f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}")
        return await self._read(
            "diff-tree", *options, *prefixes, "--end-of-options", _git_name(old), _git_name(new)
        )

    async def merge(self, onto: TreeEntry, old: TreeEntry, new: TreeEntry) -> bytes | None:
        """Return `onto` with the change from `old` to `new`, or None if they conflict or are not text."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            files = [Path(folder, name) for name in ("onto", "old", "new")]
            for file, entry in zip(files, (onto, old, new), strict=True):
                file.write_bytes(await self._read("cat-file", "blob", entry.blob.decode()))
            try:
                return await self._git("merge-file", "--stdout", *map(str, files))
            except GitError:
                return None

    async def read(self, tree: str, path: str) -> bytes | None:
        entry = await self.entry(tree, path)
        return await self._read("cat-file", "blob", entry.blob.decode()) if entry else None

    async def entry(self, tree: str, path: str) -> TreeEntry | None:
        listed = await self._read(
            "--literal-pathspecs", "ls-tree", "-z", "--long", "--", _git_name(tree), path
        )
        return _entries(listed).get(os.fsencode(path))

    def permissions(self, tree: str) -> PermissionBits:
        """Return the unusual permissions that are recorded for a tree."""
        name = _permissions_name(tree)
        if not name:
            return {}
        records = (self.folder / "access" / name).read_bytes().split(b"\0")
        return {record[3:]: int(record[:3], 8) for record in records}

    def with_permissions(self, tree: str, permissions: PermissionBits) -> str:
        """Record the permissions, and return the name of the tree that has them."""
        if not permissions:
            return _git_name(tree)
        records = b"\0".join(b"%03o%s" % (bits, path) for path, bits in sorted(permissions.items()))
        file = self.folder / "access" / hashlib.sha256(records).hexdigest()[:20]
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            replace_file(file, records)
        return _git_name(tree) + _SEPARATOR + file.name

    def permission_differences(self, old: str, new: str) -> set[bytes]:
        """Return the files that have other permissions in the two trees, or unusual ones in just one."""
        if _permissions_name(old) == _permissions_name(new):
            return set()
        differing = self.permissions(old).items() ^ self.permissions(new).items()
        return {path for path, _ in differing if not path.endswith(b"/")}

    async def _git(
        self, *arguments: str, feed: bytes | Iterable[bytes] = b"", env: Mapping[str, str] | None = None
    ) -> bytes:
        return await git("--git-dir=.", *arguments, cwd=self.folder, feed=feed, env=env)

    async def _read(self, *arguments: str, feed: bytes | Iterable[bytes] = b"") -> bytes:
        """Run a git command that needs the files' content, some of which may be borrowed."""
        if self._lender is None and self._borrows_marker.exists():
            objects = await committed.objects_folder(self._root)
            self._lender = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": os.fsdecode(_quoted(objects))}
        return await self._git(*arguments, feed=feed, env=self._lender)

    def _remove_abandoned_files(self) -> None:
        """Remove the half-written files of runs that were killed."""
        for pattern in ("objects/pack/tmp_*", "tmp_*", f"{DRAFT_PREFIX}*", "fast_import_crash_*"):
            for file in self.folder.glob(pattern):
                with contextlib.suppress(OSError):
                    if time.time() - file.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                        file.unlink()


def remove(path: bytes) -> bytes:
    """Return the edit that removes a path."""
    return b"D %s\n" % _quoted(path)


def put(path: bytes, mode: bytes, content: bytes) -> tuple[bytes, ...]:
    """Return the pieces of the edit that stores new content at a path."""
    return b"M %s inline %s\ndata %d\n" % (mode, _quoted(path), len(content)), content, b"\n"


def unusual_permissions(root: Path, paths: Iterable[bytes]) -> PermissionBits:
    """Return the permissions on disk of those paths whose permissions are not ordinary."""
    prefix = os.fsencode(root) + b"/"
    permissions = {}
    for path in paths:
        with contextlib.suppress(OSError):
            mode = os.lstat(prefix + path).st_mode
            if mode & 0o777 not in ORDINARY_PERMISSIONS and not stat.S_ISLNK(mode):
                permissions[path] = mode & 0o777
    return permissions


def _git_name(tree: str) -> str:
    return tree.partition(_SEPARATOR)[0]


def _permissions_name(tree: str) -> str:
    return tree.partition(_SEPARATOR)[2]


def _entries(listed: bytes) -> dict[bytes, TreeEntry]:
    return {
        path: TreeEntry(mode, blob, int(size) if size.isdigit() else None)
        for mode, blob, size, path in _LISTED.findall(listed)
    }


def batches(entries: Mapping[bytes, TreeEntry]) -> Iterator[dict[bytes, TreeEntry]]:
    """Split the entries into groups that are quick to read and small enough to hold in memory."""
    batch, size = {}, 0
    for path, entry in entries.items():
        batch[path] = entry
        size += entry.size or 0
        if len(batch) == _BATCH_FILES or size > _BATCH_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _import_stream(base: str, edits: Iterable[bytes]) -> Iterator[bytes]:
    # A tree can only be built in a commit. A random message keeps two runs' packs from sharing a name.
    yield b"commit refs/heads/unused\ncommitter <> 0 +0000\ndata 16\n%s\n" % os.urandom(8).hex().encode()
    if base != EMPTY_TREE:
        yield b'M 040000 %s ""\n' % base.encode()
    yield from edits
    yield b'ls ""\n\nreset refs/heads/unused\ndone\n'


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
