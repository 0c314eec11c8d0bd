"""Create and find the folders in which sessions are stored."""

import fcntl
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.session.journal import FILE_NAME
from latchwork.utils import paths
from latchwork.utils.text import clean, parse_json

_HEADER_BYTES = 65536
_ID = re.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_GENERATED_ID = re.compile("[0-9a-f]{8}")
_SECONDS_TO_LOCK = 60  # A private folder that is still unlocked after this long has been abandoned.
_WORKSPACE_FILE = "workspace"


@dataclass(frozen=True)
class Store:
    """The folder that contains all of a user's sessions and snapshots."""

    root: Path
    is_temporary: bool = False
    private: Path | None = None  # With --no-session, this has the sessions and snapshots of the one run.

    @property
    def sessions(self) -> Path:
        return (self.private or self.root) / "sessions"

    @property
    def snapshots(self) -> Path:
        return (self.private or self.root) / "snapshots"

    @property
    def locks(self) -> Path:
        """The folder of the workspaces' locks, which a run without a session must see too."""
        return self.root / "snapshots"

    @property
    def saved(self) -> Path:
        """The folder for copies of the user's files, which outlive any session."""
        return self.root / "saved"

    def create(self, preferred_id: str | None = None) -> Path:
        """Create a session's folder, under `preferred_id` if that is a valid id and is free."""
        folder = self._create(preferred_id) if preferred_id and is_valid_id(preferred_id) else None
        while folder is None:
            folder = self._create(new_id())
        return folder

    def create_named(self, session_id: str) -> Path:
        """Create the folder of a session with this id, or raise if the id is taken."""
        folder = self._create(session_id)
        # A run that was killed before its first record leaves a folder that could never be resumed.
        if folder is None and _is_empty(self.sessions / session_id):
            return self.sessions / session_id
        if folder is None:
            steps = [f"agent resume {session_id}", "or give another --session-id"]
            raise AgentError(ExitReason.SESSION, f"there is a session {session_id} already", steps)
        return folder

    def _create(self, session_id: str) -> Path | None:
        folder = self.sessions / session_id
        try:
            # Ids are found in any letter case, and some file systems ignore it too.
            if not _GENERATED_ID.fullmatch(session_id) and self._with_id(session_id):
                return None
            folder.mkdir(mode=0o700)
        except FileExistsError:
            return None
        except OSError as error:
            raise AgentError(ExitReason.SESSION, f"cannot make {folder}: {error.strerror}") from error
        return folder

    def find(self, reference: str, workspace: Path) -> Path:
        """Return the session's folder for an id, a unique prefix of one, or `last`."""
        if reference.lower() == "last":
            if newest := next(self.newest_first(workspace), None):
                return newest
            raise self._not_found(f"no session has run in {workspace}")
        matches = self._with_id(reference) or self.matching(reference)
        if len(matches) == 1:
            return self.sessions / matches[0]
        if matches:
            raise AgentError(
                ExitReason.SESSION, f"{reference!r} fits several sessions: {', '.join(matches[:10])}"
            )
        raise self._not_found(f"there is no session {reference!r} in {self.sessions}")

    def _not_found(self, cause: str) -> AgentError:
        if self.is_temporary:
            cause += "; any in the usual state folder can only be read, as that cannot be written"
        return AgentError(ExitReason.SESSION, cause)

    def matching(self, reference: str) -> list[str]:
        """Return the ids that start with `reference`."""
        prefix = reference.strip().lower()
        names = (folder.name for folder in self.sessions.iterdir())
        return sorted(name for name in names if prefix and name.lower().startswith(prefix))

    def _with_id(self, session_id: str) -> list[str]:
        return [name for name in self.matching(session_id) if len(name) == len(session_id.strip())]

    def newest_first(self, workspace: Path | None = None) -> Iterator[Path]:
        """Yield the sessions' folders, of one workspace or of all, the most recently written first."""
        written = {}
        for folder in self.sessions.iterdir():
            with suppress(OSError):
                written[folder] = (folder / FILE_NAME).stat().st_mtime_ns
        for folder in sorted(written, key=written.__getitem__, reverse=True):
            if workspace is None or workspace_of(folder) == clean(str(workspace)):
                yield folder


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(file.stat().st_size for file in folder.iterdir())


def new_id() -> str:
    return os.urandom(4).hex()


def is_valid_id(text: str) -> bool:
    """Return whether the text can name a session: it is one plain file name, and not the word `last`."""
    return bool(_ID.fullmatch(text)) and text.lower() != "last"


def process_marker(folder: Path) -> str:
    """Return what marks a session's processes. Two stores on a machine may have sessions of one name."""
    return folder.name if _GENERATED_ID.fullmatch(folder.name) else str(folder)


@contextmanager
def private_store(store: Store) -> Iterator[Store]:
    """Yield a store that is deleted afterwards. It lies inside the user's, which the sandbox protects."""
    parent = store.root / "unsaved"
    parent.mkdir(mode=0o700, exist_ok=True)
    for abandoned in parent.iterdir():
        with suppress(OSError), _locked(abandoned):
            if time.time() - abandoned.stat().st_mtime > _SECONDS_TO_LOCK:
                shutil.rmtree(abandoned)
    folder = Path(tempfile.mkdtemp(dir=parent))
    with _locked(folder, wait=True):
        try:
            yield _create_folders(replace(store, private=folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def open_store() -> Store:
    """Return the user's store, or a private temporary one if the state folder cannot be written."""
    if state_dir := paths.state_dir():
        with suppress(OSError):
            return _create_folders(Store(state_dir))
    try:
        # The name is fixed, so that the next command finds the sessions again.
        fallback = Path(tempfile.gettempdir()) / f"agent-state-{os.getuid()}"
        fallback.mkdir(mode=0o700, exist_ok=True)
        status = fallback.lstat()
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
            raise PermissionError(f"{fallback} is not private")
        return _create_folders(Store(fallback, is_temporary=True))
    except OSError as error:
        raise AgentError(
            ExitReason.SESSION,
            f"there is nowhere to keep sessions: {error}",
            ["point XDG_STATE_HOME at a folder that you can write"],
        ) from error


def _create_folders(store: Store) -> Store:
    store.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    store.sessions.mkdir(mode=0o700, exist_ok=True)
    if not os.access(store.sessions, os.W_OK):
        raise PermissionError(f"{store.sessions} is read-only")
    return store


def is_live(folder: Path) -> bool:
    """Return whether a process has the session's journal locked."""
    try:
        with (folder / FILE_NAME).open("rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def imported_patch(folder: Path, number: int) -> Path:
    """Return the path of a patch of the work done before an import, for which there are no snapshots."""
    return folder / f"earlier-{number}.patch"


def imported_patches(folder: Path) -> list[Path]:
    """Return the patches of the work done before each import, oldest first."""
    patches: list[Path] = []
    while (patch := imported_patch(folder, len(patches) + 1)).exists():
        patches.append(patch)
    return patches


def set_workspace(folder: Path, workspace: Path) -> None:
    """Record that the session has moved, so that finding `last` need not read whole journals."""
    (folder / _WORKSPACE_FILE).write_bytes(clean(str(workspace)).encode())


def workspace_of(folder: Path) -> str | None:
    """Return the workspace that the session is listed under, or None if that cannot be read."""
    try:
        with suppress(FileNotFoundError):
            return (folder / _WORKSPACE_FILE).read_bytes().decode()
        with (folder / FILE_NAME).open("rb") as journal:
            return str(parse_json(journal.readline(_HEADER_BYTES))["workspace"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
