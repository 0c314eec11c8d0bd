"""Where sessions live, and how the user's word for one is resolved."""

import json
import os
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

    def create(self) -> Path:
        while True:
            folder = self.sessions / os.urandom(4).hex()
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
        prefix = reference.strip().lower()
        matches = sorted(
            each.name for each in self.sessions.iterdir() if prefix and each.name.startswith(prefix)
        )
        if len(matches) == 1:
            return self.sessions / matches[0]
        if matches:
            raise AgentError(
                Ending.SESSION, f"{reference!r} fits several sessions: {', '.join(matches[:10])}"
            )
        raise AgentError(Ending.SESSION, f"there is no session {reference!r} in {self.sessions}")

    def newest_first(self, workspace: Path | None = None) -> Iterator[Path]:
        """By when each was last written to."""
        written = {}
        for folder in self.sessions.iterdir():
            with suppress(OSError):
                written[folder] = (folder / FILE_NAME).stat().st_mtime_ns
        for folder in sorted(written, key=written.__getitem__, reverse=True):
            if workspace is None or _workspace_of(folder) == clean(str(workspace)):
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


def _workspace_of(folder: Path) -> object:
    try:
        with (folder / FILE_NAME).open("rb") as journal:
            return json.loads(journal.readline(_HEADER_BYTES))["workspace"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
