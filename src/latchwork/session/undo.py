"""Work out how to take a session's changes back, and keep what that overwrites."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.session.changes import FileHistory, SessionChanges, TurnSnapshots, change_time
from latchwork.session.journal import TIME_PRECISION_S
from latchwork.workspace.snapshots.restoring import obstacles, save_copies

UNDONE = "undone"


@dataclass
class UndoPlan:
    """What an undo would restore, and what it would overwrite."""

    tree: str  # This has the files as the session found them.
    paths: set[str]  # These are to be restored from that tree.
    conflicts: set[str]  # These contain, or may contain, the user's edits.
    between_turns: dict[str, FileHistory] = field(default_factory=dict)  # The user edited these then.
    uncopied: list[str] = field(default_factory=list)  # These changed, but there is no copy to restore.
    ignored: list[str] = field(default_factory=list)  # These changed too, but git ignores them.


async def plan_undo(changes: SessionChanges) -> UndoPlan:
    """Return the plan for undoing the session, without changing anything."""
    snapshots = changes.snapshots
    files = await changes.file_histories()
    now = await snapshots.take()
    unrecorded = await snapshots.unrecorded()
    # Such a file may have been the user's all along, so it must not be removed as new.
    no_original = {
        path
        for path in unrecorded & files.keys()
        if not await snapshots.holds(files[path].turns[0].start, path)
    }
    ignored = set(filter(changes.may_have_changed, await snapshots.ignored() - files.keys() - unrecorded))
    uncopied = no_original | set(filter(changes.may_have_changed, unrecorded - files.keys()))
    files = {path: file for path, file in files.items() if path not in no_original}
    made = {path: turn for path, turn in (await _made_without_copy(changes)).items() if path not in files}
    # A file that is gone without a copy may have been moved or packed into one of those.
    if any(change_time(changes.root / path) is None for path in uncopied - made.keys()):
        made = {path: turn for path, turn in made.items() if change_time(changes.root / path) is None}
    uncopied -= made.keys()

    before, after = await changes.before(files), await changes.after(files)
    current = await snapshots.gather(dict.fromkeys(files, now.tree))
    unread = files.keys() & now.left_out
    made_times = {path: time for path in made if (time := change_time(changes.root / path))}
    paths = await changes.changed(current, before) | unread
    between_turns = {path: file for path, file in files.items() if file.edited_before}
    blocking = {
        obstacle
        for change in await snapshots.changes(current, before)
        if change.kind != "deleted"
        for obstacle in obstacles(changes.root, change.path)
    }.difference(paths, made)
    conflicts = paths & await changes.changed(after, current)
    conflicts |= {path for path in paths if _may_have_user_edits(changes.root / path, files[path].turns)}
    conflicts |= {path for path, time in made_times.items() if _is_after(time, made[path])}
    conflicts |= blocking | between_turns.keys()
    conflicts |= {
        path for path in unread if _is_after(change_time(changes.root / path), files[path].turns[-1])
    }
    paths |= blocking | made_times.keys()
    return UndoPlan(before, paths, conflicts, between_turns, sorted(uncopied), sorted(ignored))


async def _made_without_copy(changes: SessionChanges) -> dict[str, TurnSnapshots]:
    """Return the turn that made each new file that was too large to copy."""
    appeared = await changes.snapshots.appeared()
    made: dict[str, TurnSnapshots] = {}
    for turn, following in itertools.zip_longest(changes.turns, changes.turns[1:]):
        next_start = following.started_at if following else math.inf
        ended = turn.last_seen_at if turn.finished else next_start
        paths = {path for path, time in appeared.items() if turn.started_at < time <= ended}
        if paths:
            made |= dict.fromkeys(paths - await changes.snapshots.paths(turn.start), turn)
    return made


async def save_overwritten(changes: SessionChanges, plan: UndoPlan, stem: Path) -> Path:
    """Save all that the undo overwrites or removes in a new folder named after `stem`, and return it.

    In it, `now` has the files with the user's later edits, and `undone` has the others. `before-turn-N` has
    the user's edits from before that turn, and any further ones within it go to `before-turn-N-part-2`.
    """
    try:
        stem.parent.mkdir(mode=0o700, exist_ok=True)
        names = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(1))
        folder = next(name for name in names if not name.exists())
        folder.mkdir()
        save_copies(changes.root, plan.paths - plan.conflicts, folder / UNDONE)
        if plan.conflicts:
            (folder / "now").mkdir()
            save_copies(changes.root, plan.conflicts, folder / "now")
        parts: Counter[int] = Counter()
        for turn in changes.turns:
            paths = [path for path, file in plan.between_turns.items() if turn in file.edited_before]
            if paths:
                parts[turn.number] += 1
                part = f"-part-{parts[turn.number]}" if parts[turn.number] > 1 else ""
                turn_folder = folder / f"before-turn-{turn.number}{part}"
                turn_folder.mkdir()
                await changes.snapshots.restore(turn.start, paths, into=turn_folder)
    except OSError as error:
        cause = f"the files cannot be saved first, so nothing was undone: {error}"
        step = f"check that the file can be read, and that {stem.parent} has free space"
        raise AgentError(ExitReason.SESSION, cause, [step]) from error
    return folder


def _may_have_user_edits(file: Path, turns: list[TurnSnapshots]) -> bool:
    """Return whether the file was written after a killed turn was last known to be running."""
    written = change_time(file)
    return any(not turn.finished and _is_after(written, turn) for turn in turns)


def _is_after(time: float | None, turn: TurnSnapshots) -> bool:
    return time is not None and time > turn.last_seen_at + TIME_PRECISION_S
