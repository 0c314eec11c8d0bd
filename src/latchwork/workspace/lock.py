"""Let one run that can write work in a workspace at a time."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import IO

from latchwork.core.events import Emit, NoticeEvent
from latchwork.utils.concurrency import try_lock
from latchwork.workspace.snapshots.snapshots import folder_name

_POLL_SECONDS = 0.05
_WAITING = NoticeEvent("another run is at work in this folder; waiting for it to end")


class WorkspaceLock:
    """A workspace's lock, which is held from the first `acquire` until `close` or the end of the process."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._path = folder / f"turn-{folder_name(root.resolve())}.lock"
        self._file: IO[bytes] | None = None

    async def acquire(self, emit: Emit) -> None:
        """Take the lock, and say so if that means waiting."""
        # A store that cannot be written is reported by the turn's first snapshot.
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = self._file or self._path.open("wb")
            if not try_lock(self._file):
                emit(_WAITING)
                while not try_lock(self._file):
                    await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        if self._file:
            self._file.close()
