"""Puts earlier versions of some files in the workspace for a while, and always takes them out again.

Both versions are in snapshots, and a note of the swap is saved before any file is touched. Whoever
finds a note whose lock is free knows that its writer was killed, and finishes the job.
"""

import asyncio
import fcntl
import hashlib
import json
import os
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from latchwork.checks.bytecode import drop_doubtful_bytecode
from latchwork.errors import AgentError, Ending
from latchwork.events import Emit, Notice
from latchwork.wording import listed
from latchwork.workspace.saving import DRAFT
from latchwork.workspace.shell import Shell
from latchwork.workspace.snapshots import Snapshots
from latchwork.workspace.trees import EMPTY_TREE, replace_file

_LOCK_POLL = 0.05  # seconds


@dataclass(frozen=True)
class _Note:
    session: str
    own: str  # the tree that the workspace must come back to
    borrowed: str
    paths: list[str]


@asynccontextmanager
async def swapped(
    shell: Shell, snapshots: Snapshots, session: str, tree: str, paths: Collection[str], emit: Emit
) -> AsyncIterator[None]:
    """Within the block `paths` are as in `tree`. After it the whole workspace is as it was before."""
    desk = _Desk(shell.root, snapshots.store)
    with desk.open_lock() as lock:
        while not _acquire(lock):
            await asyncio.sleep(_LOCK_POLL)
        if sentence := await desk.recover():
            emit(Notice(sentence))
        own = (await snapshots.take()).tree
        # A file with no stored copy could not be put back, and ignore rules decide what is stored.
        movable = set(paths) - await snapshots.unrecorded()
        note = _Note(session, own, tree, sorted(p for p in movable if Path(p).name != ".gitignore"))
        desk.write(note)
        try:
            await snapshots.restore(tree, note.paths)
            yield
        finally:
            await _uninterrupted(desk.put_back(note, snapshots, shell, emit))


async def recover(root: Path, store: Path) -> str | None:
    """Undo a swap that a killed run left. Returns a sentence for the user if there was any of it left."""
    desk = _Desk(root, store)
    if not desk.note_file.exists():
        return None
    with desk.open_lock() as lock:
        return await desk.recover() if _acquire(lock) else None


class _Desk:
    """Where the note and the lock of one workspace are kept."""

    def __init__(self, root: Path, store: Path) -> None:
        self._root = root.resolve()
        self._store = store
        self.note_file = store / f"swap-{hashlib.sha256(os.fsencode(self._root)).hexdigest()[:20]}.json"

    def open_lock(self) -> IO[bytes]:
        with self._coded_errors():
            return self.note_file.with_suffix(".lock").open("wb")

    def write(self, note: _Note) -> None:
        with self._coded_errors():
            replace_file(self.note_file, json.dumps(asdict(note)).encode())

    async def put_back(self, note: _Note, snapshots: Snapshots, shell: Shell, emit: Emit) -> None:
        await shell.stop_background()
        now, _, rewritten = await _survey(note, snapshots)
        # Most likely the tests wrote these, but a person may have.
        if folder := await self._keep_copies(snapshots, now, rewritten):
            files = listed(sorted(rewritten))
            emit(Notice(f"took back what was written while the originals ran ({files}); copies: {folder}"))
        await self._finish(note, snapshots, rewritten.union(note.paths))

    async def recover(self) -> str | None:
        if (note := self._read()) is None:
            return None
        snapshots = Snapshots(self._root, self._store, note.session)
        _, borrowed, rewritten = await _survey(note, snapshots)
        folder = await self._keep_copies(snapshots, note.own, rewritten)
        drafts = {path for path in rewritten if DRAFT.fullmatch(Path(path).name)}
        await self._finish(note, snapshots, (set(note.paths) - rewritten) | drafts)
        done = [f"put back {listed(sorted(borrowed))}"] if borrowed else []
        if folder:
            done.append(f"left what has changed since, and saved the session's versions of it in {folder}")
        killed = f"session {note.session} was killed while it ran the original tests"
        return f"{killed}: {'; '.join(done)}" if done else None

    def _read(self) -> _Note | None:
        with self._coded_errors():
            return _Note(**json.loads(self.note_file.read_bytes())) if self.note_file.exists() else None

    async def _finish(self, note: _Note, snapshots: Snapshots, paths: set[str]) -> None:
        await snapshots.restore(note.own, paths)
        await asyncio.to_thread(drop_doubtful_bytecode, self._root, time.time())
        with self._coded_errors():
            self.note_file.unlink()

    async def _keep_copies(self, snapshots: Snapshots, tree: str, paths: set[str]) -> Path | None:
        held = await snapshots.changes(EMPTY_TREE, tree) if paths else []
        if not (wanted := paths.intersection(file.path for file in held)):
            return None
        with self._coded_errors():
            folder = Path(tempfile.mkdtemp(prefix="kept-", dir=self._store))
        await snapshots.restore(tree, wanted, into=folder)
        return folder

    @contextmanager
    def _coded_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError) as error:
            cause = f"the note of swapped test files, {self.note_file}, cannot be used: {error}"
            step = f"check that {self._store} can be written; if the note is damaged, delete it"
            raise AgentError(Ending.SESSION, cause, [step]) from error


async def _survey(note: _Note, snapshots: Snapshots) -> tuple[str, set[str], set[str]]:
    """The tree as it is, the files that are still swapped, and those that something else has changed."""
    now = (await snapshots.take()).tree
    astray = {change.path for change in await snapshots.changes(note.own, now)} - await snapshots.unrecorded()
    borrowed = astray.intersection(note.paths) - {c.path for c in await snapshots.changes(note.borrowed, now)}
    return now, borrowed, astray - borrowed


def _acquire(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # any other is a file system without locks
        return not isinstance(error, BlockingIOError)
    return True


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """A cancellation takes effect only once the work is done."""
    task = asyncio.create_task(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled
