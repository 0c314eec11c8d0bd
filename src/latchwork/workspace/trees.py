"""A git directory of our own that holds trees of files, byte for byte.

It has no work tree, index or refs. Contents reach it through `git fast-import`, which knows nothing
of attributes, filters or hooks, takes no lock, and never collects garbage.
"""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from latchwork.workspace.git import GitError, git

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
SUFFIX = "+"  # in a tree's name, what follows this is not git's
PLAIN, EXECUTABLE, SYMLINK = b"100644", b"100755", b"120000"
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
_ABANDONED_AFTER = 3600  # seconds
_BATCH_FILES = 200  # their names must fit in a pipe
_BATCH_BYTES = 16 * 2**20
_LISTED = re.compile(rb"(\d+) blob (\w+) +(\d+)\t([^\0]+)\0")
_RAW_DIFF = re.compile(rb":\d+ (\d+) \w+ (\w+) (\w)\0([^\0]+)\0")


class Difference(NamedTuple):
    mode: bytes  # this and the blob are of the new side
    blob: bytes
    status: bytes
    path: bytes


class Entry(NamedTuple):
    mode: bytes
    blob: bytes
    size: int


class Trees:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self) -> None:
        """By hand: unlike `git init`, this is safe to interrupt and to run many times at once."""
        if (self.folder / "HEAD").exists():
            return
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("objects/pack", "refs", "sessions"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        replace_file(self.folder / "config", _CONFIG)
        replace_file(self.folder / "HEAD", b"ref: refs/heads/unused\n")

    async def edit(self, base: str, edits: Iterable[bytes]) -> str:
        """The tree that `remove`, `put` and `link` make of `base`."""
        self._sweep()
        options = ("--quiet", "--done", "--depth=0", "--big-file-threshold=1m")
        answer = await self._git("fast-import", *options, feed=_import_stream(git_name(base), edits))
        return EMPTY_TREE if answer.startswith(b"missing") else answer.split()[2].decode()

    async def differences(self, old: str, new: str) -> list[Difference]:
        old, new = git_name(old), git_name(new)
        if old == new:
            return []
        raw = await self._git("diff-tree", "-r", "-z", "--no-renames", "--end-of-options", old, new)
        return [Difference(*fields) for fields in _RAW_DIFF.findall(raw)]

    async def paths(self, tree: str) -> set[bytes]:
        return set(
            (await self._git("ls-tree", "-r", "-z", "--name-only", "--", git_name(tree))).split(b"\0")[:-1]
        )

    async def entries(self, tree: str) -> dict[bytes, Entry]:
        return _entries(await self._git("ls-tree", "-r", "-z", "--long", "--", git_name(tree)))

    async def contents(self, entries: Mapping[bytes, Entry]) -> AsyncIterator[dict[bytes, bytes]]:
        """By path, a few at a time."""
        for batch in _batches(entries):
            output = await self._git("cat-file", "--batch", feed=[e.blob + b"\n" for e in batch.values()])
            found, end = {}, 0
            for path, entry in batch.items():
                header = b"%s blob %d\n" % (entry.blob, entry.size)
                if not output.startswith(header, end):
                    raise GitError(f"the object {entry.blob.decode()} is missing")
                start = end + len(header)
                found[path], end = output[start : start + entry.size], start + entry.size + 1
            yield found

    async def patch(self, old: str, new: str, folder: str) -> bytes:
        """`folder` goes before every path."""
        options = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        prefixes = (f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}")
        return await self._git(
            "diff-tree", *options, *prefixes, "--end-of-options", git_name(old), git_name(new)
        )

    async def merge(self, ours: Entry, base: Entry, theirs: Entry) -> bytes | None:
        """`ours` with the change from `base` to `theirs`; None if they clash, or are not text."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            files = [Path(folder, name) for name in ("ours", "base", "theirs")]
            for file, entry in zip(files, (ours, base, theirs), strict=True):
                file.write_bytes(await self._git("cat-file", "blob", entry.blob.decode()))
            try:
                return await self._git("merge-file", "--stdout", *map(str, files))
            except GitError:
                return None

    async def read(self, tree: str, path: str) -> bytes | None:
        entry = await self.entry(tree, path)
        return await self._git("cat-file", "blob", entry.blob.decode()) if entry else None

    async def entry(self, tree: str, path: str) -> Entry | None:
        listed = await self._git("--literal-pathspecs", "ls-tree", "-z", "--long", "--", git_name(tree), path)
        return _entries(listed).get(os.fsencode(path))

    async def _git(self, *arguments: str, feed: Iterable[bytes] = ()) -> bytes:
        return await git("--git-dir=.", *arguments, cwd=self.folder, feed=feed)

    def _sweep(self) -> None:
        """Remove the half-written files of runs that were killed."""
        for pattern in ("objects/pack/tmp_*", "tmp_*", "fast_import_crash_*"):
            for litter in self.folder.glob(pattern):
                with contextlib.suppress(OSError):
                    if time.time() - litter.stat().st_mtime > _ABANDONED_AFTER:
                        litter.unlink()


def git_name(tree: str) -> str:
    return tree.partition(SUFFIX)[0]


def remove(path: bytes) -> bytes:
    return b"D %s\n" % _quoted(path)


def put(path: bytes, mode: bytes, content: bytes) -> tuple[bytes, ...]:
    return b"M %s inline %s\ndata %d\n" % (mode, _quoted(path), len(content)), content, b"\n"


def link(path: bytes, mode: bytes, blob: bytes) -> bytes:
    return b"M %s %s %s\n" % (mode, blob, _quoted(path))


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, whenever we are killed."""
    draft = path.with_name(f"tmp_{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _entries(listed: bytes) -> dict[bytes, Entry]:
    return {path: Entry(mode, blob, int(size)) for mode, blob, size, path in _LISTED.findall(listed)}


def _batches(entries: Mapping[bytes, Entry]) -> Iterator[dict[bytes, Entry]]:
    batch, size = {}, 0
    for path, entry in entries.items():
        batch[path] = entry
        size += entry.size
        if len(batch) == _BATCH_FILES or size > _BATCH_BYTES:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _import_stream(base: str, edits: Iterable[bytes]) -> Iterator[bytes]:
    # A tree can only be built in a commit. A random message keeps two runs' packs from sharing a name.
    yield b"commit refs/heads/unused\ncommitter <> 0 +0000\ndata 16\n%s\n" % os.urandom(8).hex().encode()
    if base != EMPTY_TREE:
        yield link(b"", b"040000", base.encode())
    yield from edits
    yield b'ls ""\n\nreset refs/heads/unused\ndone\n'


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % path.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
