"""Take an attempt's work out of the workspace, and put it back, without losing anything.

The user's edits stay where they are. Whatever is overwritten or removed is first copied to a folder.
"""

import asyncio
import itertools
import math
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.core.attempt_events import SetAsideEvent
from latchwork.core.events import (
    ImportEvent,
    NoticeEvent,
    SnapshotEvent,
    UndoEvent,
    WriteSpan,
    WriteSpansEvent,
)
from latchwork.session.journal import TIME_PRECISION_S, read_journal
from latchwork.session.session import Session
from latchwork.utils import paths
from latchwork.utils.atomic import DRAFT, replace_file
from latchwork.utils.concurrency import run_to_completion
from latchwork.utils.format import join_limited
from latchwork.workspace.files.ignored import change_times, dividing_time, is_dependency_folder
from latchwork.workspace.snapshots.restoring import obstacles, save_copies
from latchwork.workspace.snapshots.snapshots import Snapshots

_IGNORED_AT_START = "ignored-at-start"
_IS_OUT = "work-is-out"  # This file exists while none of the attempt's work is in the workspace.
_FILES, _IGNORED, _REPLACED = "files", "ignored", "replaced"  # These are the folders of the copies.


@dataclass
class _Timeline:
    """What a session's snapshots say about who changed the files."""

    origin: str = ""  # The baseline at the session's start.
    latest: SnapshotEvent | None = None
    user_edits: list[tuple[str, str]] = field(default_factory=list)  # The trees before and after each.
    working: list[tuple[float, float]] = field(default_factory=list)  # The agent could write in these times.
    # A kill leaves it open who wrote between these trees, and between these times.
    unclear_trees: list[tuple[str, str]] = field(default_factory=list)
    unclear_times: list[tuple[float, float]] = field(default_factory=list)
    _latest_time: float = 0

    def add(self, snapshot: SnapshotEvent, time: float) -> None:
        previous, self.latest = self.latest, snapshot
        time -= TIME_PRECISION_S
        previous_time, self._latest_time = self._latest_time, time
        if snapshot.moment == "end":
            if self.working:
                self.working[-1] = self.working[-1][0], time
            return
        if previous is None:
            self.origin = snapshot.baseline
        elif previous.moment == "end" or previous.baseline != snapshot.baseline:
            self.user_edits.append((previous.tree, snapshot.tree))
        else:
            self.unclear_trees.append((previous.tree, snapshot.tree))
            self.unclear_times.append((previous_time, time))
        # After a kill, the last time of work goes on into the next turn.
        if previous is None or previous.moment == "end":
            self.working.append((time, math.inf))


@dataclass(frozen=True)
class Merged:
    """A tree made of two sides' changes, and the files in which they overlapped."""

    tree: str
    conflicts: set[str]


@dataclass(frozen=True)
class Switch:
    """A change to make in the workspace."""

    tree: str
    paths: set[str]  # These are to be made as they are in that tree.
    overlaps: set[str]  # These have edits of the user's that cannot stay.
    unclear: set[str]  # These may have such edits, made after a kill.


class AttemptFiles:
    """The files that one attempt has changed or left in the workspace.

    Taking them out and putting them back are both safe to repeat after a crash.
    """

    def __init__(self, root: Path, session: Session, snapshots: Snapshots) -> None:
        self._root = root
        self._session = session
        self._snapshots = snapshots

    async def note_ignored(self) -> None:
        """Record which ignored files the attempt starts with. Call this after its first snapshot."""
        record = self._session.folder / _IGNORED_AT_START
        if not record.exists():
            found = await asyncio.to_thread(self._walk, await self._unwatched())
            replace_file(record, b"\0".join(map(os.fsencode, found)))

    async def prepare(self, successor: str, copies: Path) -> SetAsideEvent:
        """Return the event that must be journalled before the work is taken out."""
        (self._session.folder / _IS_OUT).unlink(missing_ok=True)
        now = (await self._snapshots.take()).tree
        baseline = await self._without_work(now, await asyncio.to_thread(self._timeline))
        return SetAsideEvent(successor, now, baseline.tree, str(_unused(copies)))

    async def work(self) -> set[str]:
        """Return the files that have the attempt's changes."""
        now = (await self._snapshots.take()).tree
        baseline = await self._without_work(now, await asyncio.to_thread(self._timeline))
        return await self._changed(baseline.tree, now)

    async def take_out(self, event: SetAsideEvent) -> bool:
        """Take the work out. Return whether the check may have depended on an ignored file that left."""
        may_have_mattered = await self.remove_new_ignored(event)
        await self._apply(await self.plan_taking_out(event), Path(event.folder) / _FILES)
        (self._session.folder / _IS_OUT).touch()
        return may_have_mattered

    async def plan_taking_out(self, event: SetAsideEvent) -> Switch:
        """Return what is left to do until the work is out, without changing anything."""
        if (self._session.folder / _IS_OUT).exists():
            return Switch(event.baseline, set(), set(), set())
        timeline = await asyncio.to_thread(self._timeline)
        switch = await self._plan(event.tree, event.baseline)
        overlaps = switch.overlaps | (await self._without_work(event.tree, timeline)).conflicts
        unclear = {path for trees in timeline.unclear_trees for path in await self._changed(*trees)}
        return Switch(switch.tree, switch.paths, overlaps & switch.paths, unclear & switch.paths)

    async def put_back(self, event: SetAsideEvent) -> None:
        """Put back the work that `take_out` took."""
        (self._session.folder / _IS_OUT).unlink(missing_ok=True)
        await self._apply(await self._plan(event.baseline, event.tree), Path(event.folder) / _REPLACED)
        await self._return_ignored(Path(event.folder) / _IGNORED)

    async def remove_new_ignored(self, event: SetAsideEvent) -> bool:
        """Move out the ignored files that the attempt made, and return whether they may have mattered.

        A file that was there before stays, as there is no copy to go back to.
        """
        try:
            known = (self._session.folder / _IGNORED_AT_START).read_bytes().split(b"\0")
        except FileNotFoundError:
            return False
        await self._snapshots.take()
        timeline = await asyncio.to_thread(self._timeline)
        found = await asyncio.to_thread(self._walk, await self._unwatched())
        kept = {*map(os.fsdecode, known), *await self._snapshots.paths(timeline.origin)}
        logs = paths.output_files()
        # A file that was put back once has a later change time, but still the time of its content.
        new = {
            path: time
            for path, time in found.items()
            if path not in kept
            and any(_is_within(timeline.working, each) for each in (time, _written(self._root / path)))
            and self._root / path not in logs
        }
        folder = Path(event.folder) / _IGNORED
        files = (path for path in new if not path.endswith("/"))
        self._report_unclear(
            {path for path in files if _is_within(timeline.unclear_times, new[path])}, folder
        )
        await run_to_completion(asyncio.to_thread(_move, new, self._root, folder))
        return any(
            is_dependency_folder(folder / path) or self._model_wrote_at(time) for path, time in new.items()
        )

    async def _without_work(self, now: str, timeline: _Timeline) -> Merged:
        """Return the tree `now` with only the user's edits."""
        if timeline.latest is None:
            return Merged(now, set())
        edits = [*timeline.user_edits]
        if timeline.latest.moment == "end":
            edits.append((timeline.latest.tree, now))
        tree, conflicts = timeline.origin, set()
        for before, after in edits:
            merged = await self._merge(tree, before, after, keeps_own=True)
            tree = merged.tree
            conflicts |= merged.conflicts
        return Merged(tree, conflicts)

    async def _plan(self, old: str, new: str) -> Switch:
        """Return what makes the change from `old` to `new` in the workspace."""
        snapshots = self._snapshots
        now = (await snapshots.take()).tree
        merged = await self._merge(now, old, new, keeps_own=False)
        target = merged.tree
        # A kill while a file was being restored leaves its draft behind.
        if drafts := [path for path in await self._changed(old, now) if DRAFT.fullmatch(Path(path).name)]:
            target = await snapshots.with_versions(target, dict.fromkeys(drafts))
        changed = await self._changed(now, target)
        # A file that was too large to record is missing from the trees, and must not be removed for that.
        if unrecorded := await snapshots.unrecorded():
            changed -= unrecorded - await snapshots.paths(target)
        return Switch(target, changed, merged.conflicts.difference(drafts), set())

    async def _apply(self, switch: Switch, copies: Path) -> None:
        if not switch.paths:
            return
        copies = _unused(copies)  # Those from before a crash may be all that is left of an edit.
        await run_to_completion(asyncio.to_thread(save_copies, self._root, switch.paths, copies))
        # The user is told first, so that no kill can leave an edit moved without a word.
        if switch.overlaps:
            names = join_limited(sorted(switch.overlaps))
            self._session.emit(
                NoticeEvent(f"your edits to {names} overlap an attempt's, and are now in {copies}")
            )
        self._report_unclear(switch.unclear - switch.overlaps, copies)
        await self._snapshots.restore(switch.tree, switch.paths)

    def _report_unclear(self, files: set[str], folder: Path) -> None:
        if files:
            what = f"any edits of yours to {join_limited(sorted(files))} cannot be told from the attempt's"
            self._session.emit(NoticeEvent(f"a turn was killed, so {what}, and are now in {folder}"))

    async def _return_ignored(self, folder: Path) -> None:
        """Move the files that `remove_new_ignored` took back, except where another is in the way."""
        if not folder.is_dir():
            return
        found = change_times(folder, [path.name for path in folder.iterdir()], enter_dependencies=False)
        free = {
            path
            for path, _ in found
            if not os.path.lexists(self._root / path) and not obstacles(self._root, path)
        }
        # The verdict knows the model's files by their change times, which a move renews.
        if by_model := {path for path in free if self._model_wrote_at(_written(folder / path))}:
            start = dividing_time()
            await run_to_completion(asyncio.to_thread(_move, by_model, folder, self._root))
            self._session.emit(WriteSpansEvent((WriteSpan(start, dividing_time(), ()),)))
        await run_to_completion(asyncio.to_thread(_move, free - by_model, folder, self._root))

    def _model_wrote_at(self, time_ns: int) -> bool:
        return any(span.start <= time_ns <= span.end for span in self._session.history.write_spans)

    def _timeline(self) -> _Timeline:
        timeline = _Timeline()
        for event, time in read_journal(self._session.folder):
            if isinstance(event, SnapshotEvent):
                timeline.add(event, time)
            elif isinstance(event, UndoEvent | ImportEvent):
                timeline = _Timeline()
        return timeline

    async def _unwatched(self) -> set[str]:
        return {*self._snapshots.last_ignored, *await self._snapshots.unrecorded()}

    def _walk(self, entries: Collection[str]) -> dict[str, int]:
        return dict(change_times(self._root, entries, enter_dependencies=False))

    async def _changed(self, old: str, new: str) -> set[str]:
        return {change.path for change in await self._snapshots.changes(old, new)}

    async def _merge(self, onto: str, old: str, new: str, *, keeps_own: bool) -> Merged:
        """Return `onto` with the change from `old` to `new`. With `keeps_own`, `onto` wins any conflict."""
        if old in (onto, new):
            return Merged(new if old == onto else onto, set())
        snapshots = self._snapshots
        changed = await self._changed(old, new)
        contested = changed & await self._changed(old, onto)
        if contested:
            contested &= await self._changed(onto, new)
        tree, conflicts = await snapshots.overlay(onto, old, new), set()
        if contested:
            replayed = {path: await snapshots.replay(path, onto, old, new) for path in contested}
            winner = onto if keeps_own else new
            as_in_new = await snapshots.gather(dict.fromkeys(contested, new))
            as_merged = await snapshots.gather({path: source or winner for path, source in replayed.items()})
            conflicts = {path for path, source in replayed.items() if source is None}
            tree = await snapshots.overlay(tree, as_in_new, as_merged)
        # A file pushes out a folder of the same name, and a folder a file.
        displaced = await self._changed(onto, tree) - changed
        if displaced and keeps_own:
            own = await snapshots.gather(dict.fromkeys(displaced, onto))
            kept = await snapshots.overlay(tree, await snapshots.gather({}), own)
            tree, displaced = kept, await self._changed(tree, kept) - displaced
        return Merged(tree, conflicts | displaced)


def _is_within(periods: list[tuple[float, float]], time_ns: int) -> bool:
    return any(start <= time_ns / 1e9 <= end for start, end in periods)


def _written(path: Path) -> int:
    try:
        return path.lstat().st_mtime_ns
    except OSError:
        return 0


def _unused(folder: Path) -> Path:
    """Return the folder's path, with a number after it if it is taken."""
    others = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([folder], others) if not path.exists())


def _move(entries: Collection[str], source: Path, target: Path) -> None:
    """Move the files, and then remove the folders if they are empty. A folder's path ends in a slash."""
    for path in entries:
        if not path.endswith("/"):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source / path, target / path)
    for path in sorted(entries, reverse=True):
        if path.endswith("/"):
            with suppress(OSError):
                (source / path).rmdir()
