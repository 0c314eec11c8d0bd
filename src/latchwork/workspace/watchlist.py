"""What one session remembers of its snapshots, so that a change of ignore rules fools nobody."""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from latchwork.workspace.capture import Capture
from latchwork.workspace.listing import Listing, parents
from latchwork.workspace.trees import Trees, replace_file


class Watchlist:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._first_tree = ""
        self._later: set[bytes] = set()  # watched, but not in the first tree
        self.ignored_since: dict[bytes, int] = {}
        self._saved = b""
        self.watched: set[bytes] = set()  # every path that has been in a snapshot
        self.unrecorded: set[bytes] = set()  # existed at some time with no copy kept

    @classmethod
    async def load(cls, file: Path, trees: Trees) -> "Watchlist":
        self = cls(file)
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._saved = file.read_bytes()
            self._first_tree, later, unrecorded, ignored = json.loads(self._saved)
            self._later = set(map(os.fsencode, later))
            self.unrecorded = set(map(os.fsencode, unrecorded))
            self.ignored_since = {os.fsencode(path): since for path, since in ignored.items()}
            self.watched = await trees.paths(self._first_tree) | self._later
        return self

    def select(self, root: Path, listing: Listing) -> set[bytes]:
        """The paths to snapshot. A file that is no longer ignored joins them only once it changes."""
        selected = listing.files | self.watched
        if not self.ignored_since:
            return selected
        for path in listing.files - self.watched:
            times = [self.ignored_since[p] for p in (path, *parents(path)) if p in self.ignored_since]
            if times and _modified(root, path) < min(times):
                selected.remove(path)
            elif times:
                self.unrecorded.add(path)
        return selected

    def record(self, capture: Capture, ignored: set[bytes], started_ns: int) -> None:
        if self._first_tree:
            self._later |= capture.files.keys() - self.watched
        self._first_tree = self._first_tree or capture.tree
        self.watched.update(capture.files)
        self.unrecorded.update(capture.left_out)
        self.ignored_since = dict.fromkeys(ignored, started_ns) | self.ignored_since
        since = {os.fsdecode(path): time for path, time in sorted(self.ignored_since.items())}
        state = json.dumps([self._first_tree, _names(self._later), _names(self.unrecorded), since]).encode()
        if state != self._saved:
            replace_file(self._file, state)
            self._saved = state


def _names(paths: Iterable[bytes]) -> list[str]:
    return sorted(map(os.fsdecode, paths))


def _modified(root: Path, path: bytes) -> int:
    try:
        return (root / os.fsdecode(path)).lstat().st_ctime_ns
    except OSError:
        return 0
