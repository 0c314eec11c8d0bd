"""Work out what a session changed in its workspace."""

import base64
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import (
    CheckWritesEvent,
    ImportEvent,
    SessionStartEvent,
    SnapshotEvent,
    ToolResultEvent,
    TurnStartEvent,
    UndoEvent,
)
from latchwork.session.journal import read_journal
from latchwork.session.state import SessionState
from latchwork.session.store import Store, imported_patches
from latchwork.utils.text import clean, parse_json
from latchwork.workspace.snapshots.snapshots import Snapshots, Versions
from latchwork.workspace.snapshots.trees import EXECUTABLE, PLAIN, SYMLINK

# An export has this file if some of its changes have not passed a verdict.
ORIGINALS = "originals.json"


@dataclass
class TurnSnapshots:
    """The first and last snapshots of a turn, or of one part of a turn that has several."""

    number: int
    start: str
    started_at: float
    last_seen_at: float  # The turn is known to have been running until this time.
    end: str  # This equals `start` until a later snapshot is known.
    # If the turn did not finish, `end` is the next snapshot that exists, and may contain the user's edits.
    finished: bool = False
    position: int = 0  # The place of its first snapshot in the journal.
    # The files that the check or a hook wrote, each with the tree that has it as written.
    check_outputs: dict[str, str] = field(default_factory=dict)


@dataclass
class FileHistory:
    """The turns that changed a file, and the turns before which the user edited it."""

    turns: list[TurnSnapshots]
    edited_before: list[TurnSnapshots] = field(default_factory=list)


@dataclass
class SessionChanges:
    """The snapshots of a session's turns since its last undo or import."""

    root: Path
    snapshots: Snapshots
    turns: list[TurnSnapshots]
    undone: bool  # The changes of earlier turns were undone.
    imported_patches: list[Path]
    lacks_last_snapshot: bool  # The last turn was killed or is still running.
    base_commit: str | None = None
    unrestored: tuple[str, ...] = ()  # The last undo had no copy of these.
    _differences: dict[tuple[str, str], set[str]] = field(default_factory=dict, init=False, repr=False)

    async def file_histories(self) -> dict[str, FileHistory]:
        """Return the history of each file that the session changed, sorted by path."""
        await self.ensure_last_snapshot()
        files: dict[str, FileHistory] = {}
        for turn in self.turns:
            for path in await self.changed(turn.start, turn.end):
                file = files.get(path)
                if file is None:
                    files[path] = FileHistory([turn])
                elif not await self._differs(path, file.turns[0].start, turn.start):
                    # The file was back in its original state, so the earlier turns no longer matter.
                    file.turns = [turn]
                else:
                    if await self._differs(path, file.turns[-1].end, turn.start):
                        file.edited_before.append(turn)
                    file.turns.append(turn)
        return dict(sorted(files.items()))

    async def check_outputs(self, files: dict[str, FileHistory]) -> set[str]:
        """Return those of the files that nothing but the check or a hook has changed."""
        outputs = set()
        for path, file in files.items():
            for turn in file.turns:
                written = turn.check_outputs.get(path)
                # An old journal does not name the tree.
                if written is None or (written and await self._differs(path, written, turn.end)):
                    break
            else:
                outputs.add(path)
        return outputs

    async def without_copy(self, before: str, after: str) -> list[str]:
        """Return the files that would seem to be added or deleted only because a snapshot has no copy."""
        snapshots = self.snapshots
        unrecorded = await snapshots.unrecorded()
        return [
            change.path
            for change in await snapshots.changes(before, after)
            if change.path in unrecorded
            and change.kind == "modified"
            and not (await snapshots.holds(before, change.path) and await snapshots.holds(after, change.path))
        ]

    async def changed_unseen(self) -> set[str]:
        """Return the files that a turn may have changed although the snapshots keep no copy of them."""
        return {path for path in await self.snapshots.unrecorded() if self.may_have_changed(path)}

    def may_have_changed(self, path: str) -> bool:
        """Return whether a file that the snapshots leave out is missing, or was written during a turn."""
        written = change_time(self.root / path)
        return written is None or any(
            turn.started_at < written and (written <= turn.last_seen_at or not turn.finished)
            for turn in self.turns
        )

    async def changed(self, old: str, new: str) -> set[str]:
        """Return the paths that differ between two trees."""
        return {change.path for change in await self.snapshots.changes(old, new)}

    async def before(self, files: dict[str, FileHistory]) -> str:
        """Return a tree of these files as the session found them."""
        return await self.snapshots.gather({path: file.turns[0].start for path, file in files.items()})

    async def after(self, files: dict[str, FileHistory]) -> str:
        """Return a tree of these files as the session left them."""
        return await self.snapshots.gather({path: file.turns[-1].end for path, file in files.items()})

    def require_workspace(self) -> None:
        if not self.root.is_dir():
            raise AgentError(ExitReason.SESSION, f"the session's workspace, {self.root}, is gone")

    async def ensure_last_snapshot(self) -> None:
        """Use the workspace's current files as the end of a last turn that has no snapshot of its end."""
        if self.lacks_last_snapshot:
            self.require_workspace()
            self.turns[-1].end = (await self.snapshots.take()).tree
            self.lacks_last_snapshot = False

    async def _differs(self, path: str, old: str, new: str) -> bool:
        if (old, new) not in self._differences:
            self._differences[old, new] = await self.changed(old, new)
        return path in self._differences[old, new]


def read_changes(folder: Path, store: Store, current_workspace: Path | None = None) -> SessionChanges:
    """Return the changes of the session in `folder`.

    `current_workspace` is used if it is the session's, because a journal cannot store every path exactly.
    """
    workspace = ""
    number = 0
    undone = False
    base_commit = None
    unrestored: tuple[str, ...] = ()
    turns: list[TurnSnapshots] = []
    for position, (event, time) in enumerate(read_journal(folder)):
        match event:
            case SessionStartEvent():
                workspace = event.workspace
            case TurnStartEvent():
                workspace, number, base_commit = event.workspace, event.number, event.base_commit
            case SnapshotEvent(moment="start"):
                if turns and not turns[-1].finished:
                    turns[-1].end = event.tree
                    if turns[-1].number == number:  # The turn was not killed, but moved its baseline.
                        turns[-1].last_seen_at = time
                        turns[-1].finished = True
                turns.append(TurnSnapshots(number, event.tree, time, time, end=event.tree, position=position))
            case SnapshotEvent() if turns:
                turns[-1].end = event.tree
                turns[-1].last_seen_at = time
                turns[-1].finished = True
            case ToolResultEvent() if turns and turns[-1].number == number:
                turns[-1].last_seen_at = time
            case CheckWritesEvent() if turns and not turns[-1].finished:
                turns[-1].check_outputs |= dict.fromkeys(event.paths, event.tree)
            case UndoEvent():
                turns, undone, unrestored = [], True, event.unrestored
            case ImportEvent():  # An export contains no snapshots.
                turns, undone = [], False
                workspace = event.workspace
    root = Path(workspace)
    if current_workspace and clean(str(current_workspace)) == workspace:
        root = current_workspace
    return SessionChanges(
        root,
        Snapshots(root, store.snapshots, folder.name),
        turns,
        undone,
        imported_patches(folder),
        lacks_last_snapshot=bool(turns) and not turns[-1].finished,
        base_commit=base_commit,
        unrestored=unrestored,
    )


def change_time(file: Path) -> float | None:
    """Return when a file last changed, or None if it is missing."""
    try:
        return os.lstat(file).st_ctime
    except OSError:
        return None


async def originals_document(folder: Path, changes: SessionChanges) -> str | None:
    """Return the text of originals.json, or None if there are no snapshots to make it from."""
    history = SessionState()
    for entry in read_journal(folder):
        history.apply(entry.event)
    if history.needs_baseline:
        return stored_originals(folder)
    if history.snapshot is None or not changes.turns:
        return None
    await changes.ensure_last_snapshot()
    versions = await changes.snapshots.versions(history.snapshot.baseline, changes.turns[-1].end)
    document: dict[str, list[str] | None] = {}
    for path, version in versions.items():
        if version is None:
            document[path] = None
        else:
            mode, content = version
            document[path] = [mode.decode(), base64.b64encode(content).decode()]
    return json.dumps(document)


def stored_originals(folder: Path) -> str | None:
    """Return the text of the folder's originals.json, or None if it has none."""
    path = folder / ORIGINALS
    return path.read_text(errors="replace") if path.is_file() else None


def read_originals(folder: Path) -> Versions:
    """Return the original files of an imported session. They are untrusted, so each entry is checked."""
    try:
        document = parse_json((folder / ORIGINALS).read_text(errors="replace"))
        return {path: _parse_original(path, entry) for path, entry in document.items()}
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        cause = f"the export's last turn did not complete, and cannot be judged without a sound {ORIGINALS}"
        raise AgentError(ExitReason.SESSION, cause, ["start a new session with agent run"]) from None


def _parse_original(path: str, entry: list[str] | None) -> tuple[bytes, bytes] | None:
    """Return a file's mode and content, or None if the file did not exist."""
    if b"\0" in os.fsencode(path) or {"", ".", "..", ".git"} & set(path.lower().split("/")):
        raise ValueError(f"{path!r} is not a path inside the workspace")
    if entry is None:
        return None
    mode = entry[0].encode()
    if mode not in (PLAIN, EXECUTABLE, SYMLINK):
        raise ValueError(f"{path!r} has an unknown mode")
    return mode, base64.b64decode(entry[1], validate=True)
