"""Turn the files on disk into a tree, reading only those that changed since the last time."""

import asyncio
import contextlib
import marshal
import os
import stat
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils.atomic import replace_file
from latchwork.utils.concurrency import run_both, try_lock
from latchwork.workspace.files.listing import folders_of
from latchwork.workspace.snapshots import committed
from latchwork.workspace.snapshots.fingerprints import (
    Fingerprints,
    changed_since_index,
    fingerprints,
    write_index,
)
from latchwork.workspace.snapshots.trees import (
    EMPTY_TREE,
    EXECUTABLE,
    PLAIN,
    SYMLINK,
    Trees,
    put,
    remove,
    unusual_permissions,
)

MAX_FILE_BYTES = 32 * 2**20
# These limit what one snapshot copies. What comes after a session's first is mostly a command's output.
MAX_FIRST_BYTES = 2**30
MAX_LATER_BYTES = 128 * 2**20
# A snapshot with more new content than this borrows what is committed, but still copies the smallest files.
BORROW_ABOVE_BYTES = 16 * 2**20
_ALWAYS_COPIED_BYTES = 2 * 2**20
_HASHED_AT_ONCE = 50  # A thread cannot be cancelled, so each gets little work.
_LOCK_TIMEOUT = 30
_MARSHAL_VERSION = 2  # Later versions are slower, as they keep a table of every object that they write.
_UNSETTLED = -1  # This equals no fingerprint, because hash() never returns it.


@dataclass
class Capture:
    """A stored tree, with the fingerprints of its files and the folders above them."""

    tree: str = EMPTY_TREE
    files: Fingerprints = field(default_factory=dict)
    folders: set[bytes] = field(default_factory=set)
    left_out: Fingerprints = field(default_factory=dict)
    lender: str = ""  # If the tree borrows files, this is a commit that has all of them.
    index_id: bytes = b""  # This names the index that goes with these fingerprints, if there is one.
    unindexed: set[bytes] = field(default_factory=set)  # It lacks these files, or has an older state.


def too_large(root: Path, why: str) -> AgentError:
    """Return the error for a workspace that is over one of the limits."""
    steps = ["run in the project's own folder, or name it with -C DIR", "list bulky folders in .gitignore"]
    return AgentError(ExitReason.USAGE, f"the workspace {root} is too large to snapshot: {why}", steps)


def last_capture(trees: Trees) -> Capture:
    """Return the workspace's latest capture, or an empty one if its record cannot be read."""
    try:
        return Capture(*marshal.loads((trees.folder / "fingerprints").read_bytes()))
    except (OSError, ValueError, EOFError, TypeError):
        return Capture()


async def survey(root: Path, trees: Trees) -> tuple[Capture, Fingerprints, Collection[bytes]]:
    """Return the latest capture, its files' fingerprints as they are now, and those that were examined."""
    changed, last = await run_both(
        changed_since_index(root, trees.folder), asyncio.to_thread(last_capture, trees)
    )
    if last.index_id not in changed:
        return last, await asyncio.to_thread(fingerprints, root, last.files), last.files
    doubtful = (changed | last.unindexed) & last.files.keys()
    files = dict(last.files)
    for path in doubtful:
        del files[path]
    files |= await asyncio.to_thread(fingerprints, root, doubtful)
    return last, files, doubtful


def renew_index(root: Path, trees: Trees, latest: Capture) -> None:
    """Index a capture's files, so that the next survey need not examine them."""
    index_id, unindexed = write_index(root, trees.folder, latest.files)
    _save(trees, replace(latest, index_id=index_id, unindexed=unindexed))


def read_unchanged(root: Path, path: bytes, latest: Capture) -> bytes | None:
    """Return a file's content from the disk, if that is still what a capture has."""
    try:
        content = _read(os.fsencode(root) + b"/" + path)[1]
    except OSError:
        return None
    return content if fingerprints(root, [path]) == {path: latest.files.get(path)} else None


async def capture(root: Path, trees: Trees, files: Fingerprints, last: Capture, *, is_first: bool) -> Capture:
    """Store the files whose fingerprints differ from those of `last`, and return the new capture.

    A session's first capture tries again what was left out, and makes sure of what is borrowed.
    """
    has_moved_on = is_first and last.lender and last.lender != await committed.head(root)
    left_out = {} if is_first else dict(last.left_out.items() & files.items())
    if left_out:
        files = {path: value for path, value in files.items() if path not in left_out}
    if files == last.files and not has_moved_on:
        return replace(last, left_out=left_out)
    async with _write_lock(trees) as waited:
        if waited:
            last = await asyncio.to_thread(last_capture, trees)
        new = replace(last, files=dict(files), left_out=left_out)
        sizes = await asyncio.to_thread(_changed_sizes, root, last, new)
        if last.index_id:
            # A changed file can match the index again, as when its folder is moved away and back.
            new.unindexed = (last.unindexed & files.keys()) | sizes.keys()
        borrowed = {}
        if has_moved_on or sum(sizes.values()) > BORROW_ABOVE_BYTES:
            borrowed = await _borrow(root, trees, last, new, sizes)
        copied = {path: size for path, size in sizes.items() if path not in borrowed}
        # A file that is read again only because it was so recent has been counted before.
        counted = {path: size for path, size in copied.items() if last.files.get(path) != _UNSETTLED}
        for path in _bulk(counted, last, MAX_FIRST_BYTES if is_first else MAX_LATER_BYTES):
            _leave_out(new, path)
        gone = [path for path in last.files if path not in new.files]
        if gone or sizes:
            new.tree = await trees.edit(last.tree, _edits(root, gone, copied.keys() & new.files.keys(), new))
            new.tree = await trees.link(new.tree, borrowed)
            if last.lender and not is_first:
                await trees.keep_replaced(last.tree, new.tree)
            new.folders = await asyncio.to_thread(folders_of, new.files)
            new.tree = await asyncio.to_thread(_with_permissions, root, trees, last, new, sizes)
        if gone or sizes or (new.left_out, new.lender) != (last.left_out, last.lender):
            await asyncio.to_thread(_save, trees, new)
    return new


def _save(trees: Trees, latest: Capture) -> None:
    replace_file(trees.folder / "fingerprints", marshal.dumps(tuple(vars(latest).values()), _MARSHAL_VERSION))


@contextlib.asynccontextmanager
async def _write_lock(trees: Trees) -> AsyncIterator[bool]:
    """Keep runs from storing the same files at once, and yield whether another run was waited for.

    The lock only saves work, so after a timeout the block runs without it.
    """
    with (trees.folder / "lock").open("wb") as lock:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        waited = False
        pause = 0.01
        while time.monotonic() < deadline and not try_lock(lock):
            waited = True
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.25)  # Frequent polling by many runs starves the writer.
        yield waited


def _changed_sizes(root: Path, last: Capture, new: Capture) -> dict[bytes, int]:
    """Return the size of each file that has changed. Those that cannot be kept move to `new.left_out`."""
    return _sizes(root, new, [path for path, value in new.files.items() if last.files.get(path) != value])


def _sizes(root: Path, new: Capture, paths: Iterable[bytes]) -> dict[bytes, int]:
    sizes = {}
    prefix = os.fsencode(root) + b"/"
    for path in paths:
        try:
            status = os.lstat(prefix + path)
        except OSError:
            status = None
        if status is None or status.st_size > MAX_FILE_BYTES or _is_reserved(path, status):
            _leave_out(new, path)
        else:
            sizes[path] = status.st_size
    return sizes


async def _borrow(
    root: Path, trees: Trees, last: Capture, new: Capture, sizes: dict[bytes, int]
) -> dict[bytes, tuple[bytes, bytes]]:
    """Return the mode and the blob of the changed files that are exactly as they are committed.

    A borrowed file that is no longer committed is added to `sizes`, so that it gets copied.
    """
    commit = await committed.head(root)
    blobs = await committed.blobs(root, commit)
    earlier = await trees.borrowed(last.tree) if last.lender else {}
    sizes |= _sizes(root, new, [path for path, _ in earlier.items() - blobs.items() if path in new.files])
    by_size = sorted(sizes.keys() & blobs.keys(), key=lambda path: (sizes[path], path))
    totals = accumulate(sizes[path] for path in by_size)
    large = [path for path, total in zip(by_size, totals, strict=True) if total > _ALWAYS_COPIED_BYTES]
    borrowed = {}
    prefix = os.fsencode(root) + b"/"

    def compare(paths: list[bytes]) -> None:
        for path in paths:
            with contextlib.suppress(OSError):
                mode, content, settled = _read(prefix + path)
                # A filter or a line-end conversion makes the two differ, and the file is then copied.
                if committed.blob_id(content) == blobs[path]:
                    borrowed[path] = mode, blobs[path]
                    if not settled:
                        new.files[path] = _UNSETTLED

    for start in range(0, len(large), _HASHED_AT_ONCE):
        await asyncio.to_thread(compare, large[start : start + _HASHED_AT_ONCE])
    new.lender = commit if borrowed or earlier else ""
    if borrowed:
        trees.start_borrowing()
    return borrowed


def _bulk(sizes: Mapping[bytes, int], last: Capture, limit: int) -> list[bytes]:
    """Return the files to leave out so that the rest fit in `limit` bytes.

    They go in groups of one folder and type, the heaviest first, so that the sources beside them stay.
    """
    excess = sum(sizes.values()) - limit
    if excess <= 0:
        return []
    groups: defaultdict[tuple[bool, bytes, bytes], list[bytes]] = defaultdict(list)
    for path in sizes:
        folder, _, name = path.rpartition(b"/")
        groups[path in last.files, folder, name.rpartition(b".")[2] if b"." in name else b""].append(path)
    weights = {key: sum(sizes[path] for path in paths) for key, paths in groups.items()}
    bulk = []
    for key in sorted(groups, key=lambda key: -weights[key]):
        if excess > 0:
            bulk += groups[key]
            excess -= weights[key]
    return bulk


def _with_permissions(root: Path, trees: Trees, last: Capture, new: Capture, changed: Iterable[bytes]) -> str:
    paths = {*trees.permissions(last.tree), *changed} & new.files.keys()
    return trees.with_permissions(new.tree, unusual_permissions(root, paths | new.folders))


def _is_reserved(path: bytes, status: os.stat_result) -> bool:
    """Return whether git refuses to have this name in a tree."""
    parts = path.lower().split(b"/")
    return b".git" in parts or (b".gitmodules" in parts and stat.S_ISLNK(status.st_mode))


def _edits(root: Path, gone: list[bytes], changed: Iterable[bytes], new: Capture) -> Iterator[bytes]:
    yield from map(remove, gone)
    prefix = os.fsencode(root) + b"/"
    for path in sorted(changed):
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
    """Return a file's git mode, its content, and whether any later write is sure to change its times."""
    now, status = time.time_ns(), os.lstat(path)
    clock_tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
    settled = now - status.st_ctime_ns > clock_tick
    if stat.S_ISLNK(status.st_mode):
        return SYMLINK, os.readlink(path), settled  # noqa: PTH115
    # It may have become a FIFO, or grown, since it was examined.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
        content = file.read(min(status.st_size, MAX_FILE_BYTES)) or b""
    return EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN, content, settled


def _leave_out(new: Capture, path: bytes) -> None:
    new.left_out[path] = new.files.pop(path)
