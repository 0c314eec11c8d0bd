"""Decide what an agent's paths mean and which it may touch, and remember what it has read."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from latchwork.utils.paths import AmbiguousNameError, absolute_path, entry_names, real_path, stored_entry
from latchwork.utils.text import clean, decode
from latchwork.workspace.files.listing import is_left_out
from latchwork.workspace.sandbox.locations import is_within
from latchwork.workspace.sandbox.policy import Access, Policy
from latchwork.workspace.sandbox.refusals import RefusalReporter, explain

# Files are changed in memory, so only up to this size.
MAX_EDIT_BYTES = 16 << 20

_DEPENDENCY_FOLDERS = {"node_modules", ".venv", "venv", "site-packages"}
# The file tools run outside the sandbox, where /proc shows the secrets of this process and its parent.
_PROCESS_FILES = re.compile(r"/proc/(\d+/|kcore)")


class FileError(Exception):
    """The request is refused. The message is for the model, and says what to do instead."""


@dataclass(eq=False)
class _Reading:
    """The lines of a file that the model was shown, counted from one. None means all of them."""

    digest: bytes
    lines: range | None = None


class Files:
    """One agent's access to the files of a workspace. `output_limit` is the bytes in one result."""

    def __init__(
        self,
        root: Path,
        output_limit: int = 30_000,
        policy: Policy | None = None,
        on_refusal: Callable[[str], object] | None = None,
    ) -> None:
        self.root = root.resolve()
        self.output_limit = output_limit
        self._policy = policy or Policy(self.root, Path(tempfile.gettempdir()))
        self._refusals = RefusalReporter(on_refusal)
        self._readings: dict[Path, list[_Reading]] = {}

    def may_read(self, path: Path) -> bool:
        """Return whether the sandbox lets a path be read. It may be relative to the root."""
        real = os.path.realpath(self.root / path)
        return not _PROCESS_FILES.match(real) and self._policy.access(Path(real)) >= Access.READ

    def resolve_for_read(self, name: str) -> Path:
        """Return the real path of an existing file or folder. Every read starts here."""
        path = self._resolve(name)
        if not self.may_read(path):
            self._refuse(path)
        if not path.exists():
            raise FileError(f"not found.{self._suggestion(path)}")
        _refuse_special(path)
        return path

    def resolve_for_write(self, name: str) -> Path:
        """Return the real path of a file that the sandbox lets be written."""
        path = self._resolve(name)
        self._require_writable(path)
        if path.is_dir() or name.endswith("/"):
            raise FileError("a folder, not a file.")
        if path.exists():
            _refuse_special(path)
        return path

    def resolve_link(self, name: str) -> Path | None:
        """Return the path of a symbolic link that may be removed, or None if the name is not a link."""
        if "\0" in name:
            return None
        folder, last = os.path.split(name.rstrip("/"))
        try:
            link = stored_entry(self._resolve(folder or "."), last, strict=True)
        except AmbiguousNameError as error:
            raise FileError(f"{error}.") from None
        if not link.is_symlink():
            return None
        self._require_writable(link)
        return link

    async def refuse_dependency(self, path: Path) -> None:
        """Refuse a write in a dependency folder that snapshots leave out, as it could not be undone."""
        if not path.is_relative_to(self.root):
            return
        parts = {part.casefold() for part in path.relative_to(self.root).parts}
        if parts & _DEPENDENCY_FOLDERS and await is_left_out(self.root, path):
            raise FileError("in an ignored dependency folder. Change the project's own code instead.")

    def note_read(self, path: Path, lines: range | None = None) -> Callable[[], None]:
        """Record that the model was shown these lines, or the whole file. Return a way to take that back."""
        reading = _Reading(b"", lines)
        if path.stat().st_size <= MAX_EDIT_BYTES:
            with path.open("rb") as file:
                reading.digest = hashlib.file_digest(file, "sha256").digest()
        self._readings[path] = [*self._current_readings(path, reading.digest), reading]

        def forget() -> None:
            reading.lines = range(0)

        return forget

    def note_written(self, path: Path, before: bytes, after: bytes) -> None:
        """Record the model's own change, so that a file which it had read still counts as read."""
        readings = self._current_readings(path, _digest(before))
        whole_readings = [reading for reading in readings if reading.lines is None]
        if before and whole_readings:
            # The same readings carry on, so that compaction can still take them back.
            for reading in whole_readings:
                reading.digest = _digest(after)
            self._readings[path] = whole_readings
        elif not before or (readings and _first_unseen_line(readings, before) is None):
            self._readings[path] = [_Reading(_digest(after))]
        elif readings:
            # The change has moved the lines, so it is no longer known which of them were shown.
            self._readings[path] = [_Reading(_digest(after), range(0))]

    def require_read_first(self, path: Path, content: bytes) -> None:
        """Refuse to overwrite content that the model has not seen."""
        if not content:
            return
        if path not in self._readings:
            raise FileError("exists and has not been read. Read it first, or edit part of it.")
        readings = self._current_readings(path, _digest(content))
        if not readings:
            raise FileError("changed since you read it. Read it again first.")
        if line := _first_unseen_line(readings, content):
            raise FileError(
                "you have seen only part of it, and the rest would be lost. Edit that part, or first read on"
                f" from line {line}."
            )

    def label(self, path: Path) -> str:
        """Return the path as the model is shown it, which inside the workspace is relative."""
        return clean(str(self._relative(path)))

    def _relative(self, path: Path) -> Path:
        return path.relative_to(self.root) if path.is_relative_to(self.root) else path

    def _require_writable(self, path: Path) -> None:
        parts = {part.casefold() for part in self._relative(path).parts}
        if ".git" in parts or is_within(path, self._policy.git_folders):
            raise FileError("files in .git cannot be written. Use git commands.")
        if self._policy.access(path) != Access.WRITE:
            self._refuse(path)

    def _current_readings(self, path: Path, digest: bytes) -> list[_Reading]:
        return [reading for reading in self._readings.get(path, ()) if reading.digest == digest]

    def _refuse(self, path: Path) -> NoReturn:
        note = clean(explain(self._policy, path))
        self._refusals.report(note)
        raise FileError(f"{note}.")

    def _resolve(self, name: str) -> Path:
        if not name or "\0" in name or clean(name) != name:
            raise FileError("not a valid path.")
        try:
            path = real_path(absolute_path(name, self.root), strict=True)
        except AmbiguousNameError as error:
            raise FileError(f"{error}.") from None
        if _PROCESS_FILES.match(str(path)):
            raise FileError("the files of processes are closed to this tool. Use a command.")
        return path

    def _suggestion(self, missing: Path) -> str:
        import difflib

        names = {name.casefold(): name for name in entry_names(missing.parent)[:2000]}
        close = difflib.get_close_matches(missing.name.casefold(), names, n=1, cutoff=0.8)
        if close:
            return f" Did you mean {self.label(missing.parent / names[close[0]])}?"
        return " Find files with search."


def _first_unseen_line(readings: list[_Reading], content: bytes) -> int | None:
    spans = [reading.lines for reading in readings if reading.lines is not None]
    if len(spans) < len(readings):
        return None
    line = 1
    for span in sorted(spans, key=lambda span: span.start):
        if span.start <= line:
            line = max(line, span.stop)
    line_count = decode(content).removesuffix("\n").count("\n") + 1
    return line if line <= line_count else None


def _refuse_special(path: Path) -> None:
    if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise FileError("a pipe, socket or device, not a regular file.")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
