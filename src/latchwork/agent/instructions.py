"""Read the instruction files of the user and of a project, with the files that they import."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from latchwork.agent.mentions import mentioned_files
from latchwork.core.events import Emit, NoticeEvent
from latchwork.utils import paths
from latchwork.utils.text import decode

MAX_INSTRUCTIONS_BYTES = 32_768
MAX_IMPORT_DEPTH = 5
# These two limit all that one folder's file imports, directly or not.
MAX_IMPORTS = 32
MAX_IMPORTED_BYTES = 65_536

_FILE_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_MOST_BYTES_PER_BYTE = 8  # A CRLF in UTF-32 becomes one byte of text.


def standing_instructions(emit: Emit) -> str:
    """Return the user's own AGENTS.md under a heading, or an empty text if there is none."""
    folder = paths.config_dir()
    if folder is None or not os.path.isfile(folder / "AGENTS.md"):  # noqa: PTH113
        return ""
    text = _read(folder / "AGENTS.md", lambda note: emit(NoticeEvent(note)))
    return f"The user's standing instructions:\n{text}" if text else ""


def instruction_files(folder: Path) -> list[Path]:
    """Return the folder's instruction files, in any letter case, in order of preference."""
    found = [paths.in_any_case(folder, name) for name in _FILE_NAMES]
    return [path for path in found if os.path.isfile(path)]  # noqa: PTH113


class ProjectInstructions:
    """Reads the instruction files of the project around `workspace`, and warns once of each problem.

    `may_read` says whether the rules and the sandbox let the model read a path.
    """

    def __init__(self, workspace: Path, may_read: Callable[[Path], bool], emit: Emit) -> None:
        self.workspace = workspace
        self.top = paths.project_folders(workspace)[-1]
        self._may_read = may_read
        self._emit = emit
        self._warnings: set[str] = set()

    def folders_down_to(self, folder: Path) -> list[Path]:
        """Return the folders from the project's top down to this one, or none if it lies outside."""
        return [each for each in reversed([folder, *folder.parents]) if each.is_relative_to(self.top)]

    def for_root(self, root: Path) -> list[str]:
        """Return a text for each file that applies to all the work of an agent in `root`."""
        return [section for sections in self._by_folder(root, root) for section in sections]

    def for_folder(self, folder: Path, root: Path) -> list[str]:
        """Return a text for each file that `folder` adds to those above it, for an agent in `root`."""
        by_folder = self._by_folder(folder, root)
        return by_folder[-1] if by_folder else []

    def _by_folder(self, last: Path, root: Path) -> list[list[str]]:
        included: set[Path] = set()
        return [list(self._sections(folder, root, included)) for folder in self.folders_down_to(last)]

    def _sections(self, folder: Path, root: Path, included: set[Path]) -> Iterator[str]:
        """Yield the folder's first usable file and its imports, less those that are `included` already."""
        for path in instruction_files(folder):
            real = paths.real_path(path)
            if real in included:
                return
            # The rules are about the model's calls, so the workspace's own file is sent in spite of them.
            is_exempt = real == path and self.workspace.is_relative_to(folder)
            text = _read(path, self._warn) if is_exempt or self._admits(path) else ""
            if text:
                included.add(real)
                yield f"The project's instructions ({os.path.relpath(path, root)}):\n{text}"
                for imported, content in self._imports(real, text, folder, included):
                    yield f"Imported by those instructions ({os.path.relpath(imported, root)}):\n{content}"
                return

    def _imports(
        self, file: Path, text: str, folder: Path, included: set[Path]
    ) -> Iterator[tuple[Path, str]]:
        """Yield each file that `file` imports, with its text. The direct ones come first."""
        count = size = 0
        queue = [(file, text, 1)]
        for importer, source, depth in queue:
            for path in mentioned_files(source, [importer.parent, folder]):
                real = paths.real_path(path)
                if real in included or not self._admits(path):
                    continue
                if depth > MAX_IMPORT_DEPTH:
                    self._warn(f"{path} is left out: imports may be nested {MAX_IMPORT_DEPTH} deep")
                    continue
                content = _read(path, self._warn)
                if count == MAX_IMPORTS or size + len(content.encode()) > MAX_IMPORTED_BYTES:
                    limit = f"{MAX_IMPORTS} files and {MAX_IMPORTED_BYTES // 1024} KiB"
                    self._warn(f"{path} is left out: {file} may import {limit}")
                elif content:
                    count += 1
                    size += len(content.encode())
                    included.add(real)
                    queue.append((real, content, depth + 1))
                    yield real, content

    def _admits(self, path: Path) -> bool:
        """Return whether a file may be sent. An untrusted project must not send the user's private files."""
        real = paths.real_path(path)
        if not real.is_relative_to(self.top):
            reason = "it leads to a file outside the project"
        elif ".git" in map(str.casefold, real.relative_to(self.top).parts):
            reason = "it is one of git's own files"
        elif not self._may_read(path):
            reason = "a deny rule or the sandbox covers it"
        else:
            return True
        self._warn(f"{path} is left out: {reason}")
        return False

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self._emit(NoticeEvent(text))


def _read(path: Path, warn: Callable[[str], object]) -> str:
    """Return the start of a file's text, or an empty text if it cannot be read."""
    try:
        with path.open("rb") as file:
            data = decode(file.read((MAX_INSTRUCTIONS_BYTES + 2) * _MOST_BYTES_PER_BYTE)).encode()
    except (OSError, ValueError) as error:
        warn(f"{path} is left out: {error}")
        return ""
    text = data[:MAX_INSTRUCTIONS_BYTES].decode(errors="ignore").strip()
    if len(data) > MAX_INSTRUCTIONS_BYTES:
        warn(f"only the first {MAX_INSTRUCTIONS_BYTES // 1024} KiB of {path} go into the prompt")
        return f"{text}\n[cut here; the rest is in {path}]"
    return text
