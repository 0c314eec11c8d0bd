"""Read the project's files on behalf of a model that has no tools."""

import asyncio
import os
import stat
from collections.abc import Callable, Mapping, Sequence

from latchwork.agent.edit_formats.references import ProjectIndex
from latchwork.agent.edit_formats.selection import Clues, Selection, select
from latchwork.utils.text import clean, decode
from latchwork.verification.tampering.edits import TestFiles
from latchwork.workspace.files.access import Files
from latchwork.workspace.snapshots.tracker import ChangeTracker

MAX_FILE_BYTES = 500_000


class ProjectView:
    """The files that a model may be shown. `may_read` applies the permission rules to a path."""

    def __init__(
        self, files: Files, changes: ChangeTracker, may_read: Callable[[str], bool], test_globs: Sequence[str]
    ) -> None:
        self.is_test = TestFiles(test_globs).holds
        self._files = files
        self._changes = changes
        self._may_read = may_read

    def read(self, path: str) -> str | None:
        """Return a file's text. A link, a binary file and a very large one have none."""
        try:
            full_path = self._files.root / path
            status = os.lstat(full_path)
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
                return decode(full_path.read_bytes())
        except (OSError, ValueError):
            pass
        return None

    async def select(self, clues: Clues, room: int, versions: Mapping[str, str | None]) -> Selection:
        """Choose what to show, in at most `room` bytes.

        `versions` maps a path to a text that replaces the one on disk, or to None if it counts as absent.
        """
        paths = await self._changes.snapshots.paths(await self._changes.tree())
        paths -= {path for path, text in versions.items() if text is None}

        def read(path: str) -> str | None:
            return versions[path] if path in versions else self.read(path)

        def may_show(path: str) -> bool:
            return (
                clean(path) == path and self._files.may_read(self._files.root / path) and self._may_read(path)
            )

        def choose() -> Selection:
            return select(ProjectIndex(self._files.root, paths, read, may_show, self.is_test), clues, room)

        selection = await asyncio.to_thread(choose)
        # A file that is shown in part counts as read too, because a reply is merged into the whole of it.
        for path, text in selection.originals.items():
            if path not in versions and self.read(path) == text:
                self._files.note_read(self._files.root / path)
        return selection
