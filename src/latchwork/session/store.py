"""Where sessions live, and how the user's word for one is resolved."""

import fcntl
import itertools
import json
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from latchwork import paths
from latchwork.errors import AgentError, Ending
from latchwork.session.journal import FILE_NAME
from latchwork.text import clean

_HEADER_BYTES = 65536
_ID = re.compile("[0-9a-f]{8}")
_WORKSPACE_FILE = "workspace"


@dataclass(frozen=True)
class Store:
    root: Path
    is_temporary: bool = False

    @property
    def sessions(self) -> Path:
        return self.root / "sessions"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    def create(self, wanted: str = "") -> Path:
        """Under the wanted id, if that is one of ours and is free."""
        while True:
            folder = self.sessions / (wanted if _ID.fullmatch(wanted) else os.urandom(4).hex())
            wanted = ""
            try:
                folder.mkdir(mode=0o700)
            except FileExistsError:
                continue
            except OSError as error:
                raise AgentError(Ending.SESSION, f"cannot make {folder}: {error.strerror}") from error
            return folder

    def find(self, reference: str, workspace: Path) -> Path:
        """An id, a unique prefix of one, or `last`."""
        if reference.lower() == "last":
            if newest := next(self.newest_first(workspace), None):
                return newest
            raise AgentError(Ending.SESSION, f"no session has run in {workspace}")
        matches = self.matching(reference)
        if len(matches) == 1:
            return self.sessions / matches[0]
        if matches:
            raise AgentError(
                Ending.SESSION, f"{reference!r} fits several sessions: {', '.join(matches[:10])}"
            )
        raise AgentError(Ending.SESSION, f"there is no session {reference!r} in {self.sessions}")

    def matching(self, reference: str) -> list[str]:
        prefix = reference.strip().lower()
        return sorted(
            each.name for each in self.sessions.iterdir() if prefix and each.name.startswith(prefix)
        )

    def newest_first(self, workspace: Path | None = None) -> Iterator[Path]:
        """By when each was last written to."""
        written = {}
        for folder in self.sessions.iterdir():
            with suppress(OSError):
                written[folder] = (folder / FILE_NAME).stat().st_mtime_ns
        for folder in sorted(written, key=written.__getitem__, reverse=True):
            if workspace is None or workspace_of(folder) == clean(str(workspace)):
                yield folder


def open_store() -> Store:
    if usual := paths.state_dir():
        with suppress(OSError):
            return _prepared(Store(usual))
    try:
        # A fixed name, so that the next command finds the sessions again.
        fallback = Path(tempfile.gettempdir()) / f"agent-state-{os.getuid()}"
        fallback.mkdir(mode=0o700, exist_ok=True)
        found = fallback.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
            raise PermissionError(f"{fallback} is not private")
        return _prepared(Store(fallback, is_temporary=True))
    except OSError as error:
        raise AgentError(
            Ending.SESSION,
            f"there is nowhere to keep sessions: {error}",
            ["point XDG_STATE_HOME at a folder that you can write"],
        ) from error


def _prepared(store: Store) -> Store:
    store.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    store.sessions.mkdir(mode=0o700, exist_ok=True)
    if not os.access(store.sessions, os.W_OK):
        raise PermissionError(f"{store.sessions} is read-only")
    return store


def is_live(folder: Path) -> bool:
    """Whether a process holds the journal. A shared lock, tried and dropped, takes nothing from it."""
    try:
        with (folder / FILE_NAME).open("rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def earlier_patch(folder: Path, number: int) -> Path:
    """An imported session has no snapshots of what it did before, so it keeps the patches instead."""
    return folder / f"earlier-{number}.patch"


def earlier_patches(folder: Path) -> list[Path]:
    return list(itertools.takewhile(Path.exists, (earlier_patch(folder, n) for n in itertools.count(1))))


def set_workspace(folder: Path, workspace: Path) -> None:
    """For a session whose first record names another: finding `last` must not read whole journals."""
    (folder / _WORKSPACE_FILE).write_bytes(clean(str(workspace)).encode())


def workspace_of(folder: Path) -> str | None:
    """The workspace that it is listed under; None if that cannot be read."""
    try:
        with suppress(FileNotFoundError):
            return (folder / _WORKSPACE_FILE).read_bytes().decode()
        with (folder / FILE_NAME).open("rb") as journal:
            return str(json.loads(journal.readline(_HEADER_BYTES))["workspace"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
