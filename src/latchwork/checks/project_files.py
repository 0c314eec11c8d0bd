"""A bounded look at the project's own files."""

import os
from collections import deque
from functools import cached_property
from itertools import islice
from pathlib import Path

from latchwork.text import read_text

MAX_READS = 300  # files opened in search of one kind of test
_MAX_ENTRIES = 30_000
_MAX_FOLDER_ENTRIES = 3_000  # so that one folder of data cannot use up the whole look
_MAX_BYTES = 1_000_000
_FOREIGN = {"node_modules", "site-packages", "vendor", "third_party", "target", "build", "dist", "venv"}


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root

    def first(self, *names: str) -> str | None:
        """The first of `names` that is a file."""
        return next((name for name in names if os.path.isfile(self.root / name)), None)  # noqa: PTH113

    def read(self, name: str) -> str:
        """The file's text, or nothing if it is missing or unreadable."""
        try:
            return read_text(self.root / name, _MAX_BYTES) if self.first(name) else ""
        except (OSError, ValueError):
            return ""

    @cached_property
    def files(self) -> list[str]:
        """Relative paths, test folders and shallow ones first, without dependencies or build output."""
        found: list[str] = []
        folders = deque([""])
        seen = 0
        while folders and seen < _MAX_ENTRIES:
            folder = folders.popleft()
            entries = self._entries(folder)
            seen += min(len(entries), _MAX_FOLDER_ENTRIES) + 1
            if folder and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    found.append(folder + entry.name)
                elif entry.name in ("test", "tests"):
                    folders.appendleft(f"{folder}{entry.name}/")
                elif entry.name not in _FOREIGN and not entry.name.startswith((".", "__pycache__")):
                    folders.append(f"{folder}{entry.name}/")
        return found

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as entries:
                limit = _MAX_FOLDER_ENTRIES if folder else 3 * _MAX_ENTRIES
                return sorted(islice(entries, limit), key=lambda entry: entry.name)
        except OSError:
            return []
