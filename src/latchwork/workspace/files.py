"""One agent's access to files: what its paths mean, what it may touch, and what it has read."""

import hashlib
import os
import re
import stat
import subprocess
import tempfile
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from latchwork.paths import home_dir
from latchwork.text import clean
from latchwork.workspace.ignore import is_ignored
from latchwork.workspace.sandbox.policy import Access, Policy, within
from latchwork.workspace.sandbox.refusals import Announcer, explain

# Files are changed in memory, so only up to this size.
MAX_EDIT_BYTES = 16 << 20

_DEPENDENCY_FOLDERS = {"node_modules", ".venv"}
# A project may use these names for its own code.
_DEPENDENCY_FOLDERS_IF_IGNORED = {"venv", "site-packages"}
# We read with our own rights, which reach the secrets in our memory and our parent's environment.
_PROCESS_FILES = re.compile(r"/proc/(\d+/|kcore)")


class FileError(Exception):
    """The request is refused. The message is for the model, and says what to do instead."""


class Files:
    def __init__(
        self,
        root: Path,
        output_limit: int = 30_000,
        policy: Policy | None = None,
        on_refusal: Callable[[str], object] | None = None,
    ) -> None:
        self.root = root.resolve()
        self.output_limit = output_limit  # bytes in one result
        self._policy = policy or Policy(self.root, Path(tempfile.gettempdir()))
        self._announcer = Announcer(on_refusal)
        self._seen: dict[Path, bytes] = {}

    def may_read(self, path: Path) -> bool:
        """`path` is absolute, or relative to the root."""
        real = os.path.realpath(self.root / path)
        return not _PROCESS_FILES.match(real) and self._policy.access(Path(real)) >= Access.READ

    def admit_read(self, name: str) -> Path:
        """The real path of an existing file or folder. Every read starts here."""
        path = self._resolve(name)
        if not self.may_read(path):
            self._refuse(path)
        if not path.exists():
            raise FileError(f"not found.{self._suggestion(path)}")
        _refuse_special(path)
        return path

    def admit_write(self, name: str) -> Path:
        """The real path of a file that may be written. Every write starts here."""
        path = self._resolve(name)
        in_workspace = path.is_relative_to(self.root)
        parts = {part.casefold() for part in (path.relative_to(self.root) if in_workspace else path).parts}
        if ".git" in parts or within(path, self._policy.git_folders):
            raise FileError("files in .git cannot be written. Use git commands.")
        if self._policy.access(path) != Access.WRITE:
            self._refuse(path)
        if in_workspace and self._is_dependency(path, parts):
            raise FileError("in an ignored dependency folder. Change the project's own code instead.")
        if path.is_dir() or name.endswith("/"):
            raise FileError("a folder, not a file.")
        if path.exists():
            _refuse_special(path)
        return path

    def note_read(self, path: Path) -> None:
        if path.stat().st_size <= MAX_EDIT_BYTES:
            with path.open("rb") as file:
                self._seen[path] = hashlib.file_digest(file, "sha256").digest()

    def note_written(self, path: Path, before: bytes, after: bytes) -> None:
        """The model's own change keeps what it knew current, but is no substitute for reading."""
        if not before or self._seen.get(path) == _digest(before):
            self._seen[path] = _digest(after)

    def require_known(self, path: Path, content: bytes) -> None:
        """Refuse to overwrite content that the model has not seen."""
        if content and path not in self._seen:
            raise FileError("exists and has not been read. Read it first, or use edit_file.")
        if content and self._seen[path] != _digest(content):
            raise FileError("changed since you read it. Read it again first.")

    def label(self, path: Path) -> str:
        return clean(str(path.relative_to(self.root) if path.is_relative_to(self.root) else path))

    def _refuse(self, path: Path) -> NoReturn:
        note = clean(explain(self._policy, path))
        self._announcer.tell(note)
        raise FileError(f"{note}.")

    def _is_dependency(self, path: Path, parts: set[str]) -> bool:
        """Snapshots leave these folders out, so a change there could be neither shown nor undone."""
        if parts & _DEPENDENCY_FOLDERS:
            return not _is_tracked(path, self.root)
        return bool(parts & _DEPENDENCY_FOLDERS_IF_IGNORED) and is_ignored(path, self.root)

    def _resolve(self, name: str) -> Path:
        if not name or "\0" in name or clean(name) != name:
            raise FileError("not a valid path.")
        wanted = Path(name)
        # Taken literally this would make a folder called ~, which is dangerous to clean up.
        if wanted.parts[:1] == ("~",) and not (self.root / "~").exists() and (home := home_dir()):
            wanted = home.joinpath(*wanted.parts[1:])
        path = self.root
        for part in wanted.parts:
            path = _stored_form(path, part)
        real = os.path.realpath(path)
        if _PROCESS_FILES.match(real):
            raise FileError("the files of processes are closed to this tool. Use a command.")
        return Path(real)

    def _suggestion(self, missing: Path) -> str:
        import difflib

        names = {name.casefold(): name for name in _names(missing.parent)[:2000]}
        close = difflib.get_close_matches(missing.name.casefold(), names, n=1, cutoff=0.8)
        if close:
            return f" Did you mean {self.label(missing.parent / names[close[0]])}?"
        return " Find files with search."


def _stored_form(folder: Path, name: str) -> Path:
    """Use the entry that differs only in Unicode form (NFC, NFD), so that no look-alike is made."""
    if name.isascii() or os.path.lexists(folder / name):
        return folder / name
    composed = unicodedata.normalize("NFC", name)
    twins = [each for each in _names(folder) if unicodedata.normalize("NFC", each) == composed]
    if len(twins) > 1:
        raise FileError(f"fits several names that look alike: {', '.join(map(ascii, sorted(twins)))}.")
    return folder / (twins[0] if twins else name)


def _is_tracked(path: Path, root: Path) -> bool:
    command = ["git", "-c", "core.fsmonitor=", "--literal-pathspecs", "ls-files", "--", str(path)]
    try:
        done = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except subprocess.TimeoutExpired:
        return False
    return bool(done.stdout)


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def _refuse_special(path: Path) -> None:
    if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise FileError("a pipe, socket or device, not a regular file.")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
