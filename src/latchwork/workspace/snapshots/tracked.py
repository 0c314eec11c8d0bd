"""Remember which paths a session's snapshots cover, and which they have seen without keeping a copy."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.utils.atomic import replace_file
from latchwork.workspace.files.listing import FileListing, parents
from latchwork.workspace.snapshots.capture import Capture
from latchwork.workspace.snapshots.trees import Trees


@dataclass
class TrackedPaths:
    """The paths that one session's snapshots cover, which stay covered when the ignore rules change."""

    file: Path
    first_tree: str | None = None
    watched: set[bytes] = field(default_factory=set)  # These have been in a snapshot.
    added_later: set[bytes] = field(default_factory=set)  # These are watched, but not in the first tree.
    unrecorded: set[bytes] = field(default_factory=set)  # These existed at some time with no copy kept.
    ignored_since: dict[bytes, int] = field(default_factory=dict)
    # The first snapshot did not leave these out. Each has the time of the one that first did.
    appeared: dict[bytes, int] = field(default_factory=dict)
    saved_state: bytes | None = None

    @classmethod
    async def load(cls, file: Path, trees: Trees) -> "TrackedPaths":
        """Read a session's record. One that is missing or damaged starts empty."""
        try:
            state = file.read_bytes()
            first_tree, later_names, unrecorded, ignored, *more = json.loads(state)
        except (FileNotFoundError, ValueError):
            return cls(file)
        added_later = set(map(os.fsencode, later_names))
        return cls(
            file,
            first_tree,
            watched=await trees.paths(first_tree) | added_later,
            added_later=added_later,
            unrecorded=set(map(os.fsencode, unrecorded)),
            ignored_since=_by_path(ignored),
            appeared=_by_path(more[0] if more else {}),
            saved_state=state,
        )

    def select(self, root: Path, listing: FileListing) -> set[bytes]:
        """Return the paths to snapshot. A file whose ignore rule was dropped joins them once it changes."""
        selected = listing.files | self.watched
        if not self.ignored_since:
            return selected
        for path in listing.files - self.watched:
            ignored = self.ignored_since.keys() & {path, *parents(path)}
            if not ignored:
                continue
            if _change_time(root, path) < min(self.ignored_since[name] for name in ignored):
                selected.remove(path)
            else:
                self.unrecorded.add(path)
        return selected

    def record(self, capture: Capture, ignored: set[bytes], started_ns: int) -> None:
        """Add the paths that a snapshot found, and save the record if that changes it."""
        if self.first_tree is None:
            self.first_tree = capture.tree
        else:
            self.added_later |= capture.files.keys() - self.watched
            self.appeared |= dict.fromkeys(capture.left_out.keys() - self.unrecorded, started_ns)
        self.watched.update(capture.files)
        self.unrecorded.update(capture.left_out)
        self.ignored_since = dict.fromkeys(ignored, started_ns) | self.ignored_since
        names = [_names(self.added_later), _names(self.unrecorded)]
        times = [_by_name(self.ignored_since), _by_name(self.appeared)]
        state = json.dumps([self.first_tree, *names, *times]).encode()
        if state != self.saved_state:
            replace_file(self.file, state)
            self.saved_state = state


def _names(paths: Iterable[bytes]) -> list[str]:
    return sorted(map(os.fsdecode, paths))


def _by_name(times: Mapping[bytes, int]) -> dict[str, int]:
    return {os.fsdecode(path): time for path, time in sorted(times.items())}


def _by_path(times: Mapping[str, int]) -> dict[bytes, int]:
    return {os.fsencode(name): time for name, time in times.items()}


def _change_time(root: Path, path: bytes) -> int:
    try:
        return (root / os.fsdecode(path)).lstat().st_ctime_ns
    except OSError:
        return 0
