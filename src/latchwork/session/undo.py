"""Takes a session's changes back. Planning changes nothing, and the rest is safe to run again."""

import itertools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.session.work import Span, Touched, Work
from latchwork.workspace.restoring import obstacles

_JOURNAL_PRECISION = 0.001  # seconds


@dataclass
class Plan:
    tree: str  # the files as the session found them
    paths: set[str]  # to be made as they are in that tree
    conflicts: set[str]  # those that hold, or may hold, edits of the user's
    uncopied: list[str]  # changed or gone, with nothing to restore them from
    between_turns: dict[str, Touched]


async def plan_undo(work: Work) -> Plan:
    snapshots, files = work.snapshots, await work.touched()
    now = await snapshots.take()
    unrecorded = await snapshots.unrecorded()
    # Such a file may have been the user's all along, so it must not be removed as new.
    no_original = {
        path
        for path in unrecorded & files.keys()
        if not await snapshots.holds(files[path].spans[0].start, path)
    }
    unwatched = (unrecorded | await snapshots.ignored()) - files.keys()
    uncopied = no_original | {path for path in unwatched if _changed_unseen(work, path)}
    files = {path: file for path, file in files.items() if path not in no_original}

    before, after = await work.before(files), await work.after(files)
    current = await snapshots.gather(dict.fromkeys(files, now.tree))
    unread = files.keys() & now.left_out
    paths = await work.changed(current, before) | unread
    between_turns = {path: file for path, file in files.items() if file.edited_before}
    in_the_way = {
        obstacle
        for change in await snapshots.changes(current, before)
        if change.kind != "deleted"
        for obstacle in obstacles(work.root, change.path)
    } - paths
    conflicts = paths & await work.changed(after, current)
    conflicts |= {path for path in paths if _may_be_the_users(work.root / path, files[path].spans)}
    conflicts |= unread | in_the_way | between_turns.keys()
    return Plan(before, paths | in_the_way, conflicts, sorted(uncopied), between_turns)


async def save_edits(work: Work, plan: Plan, stem: Path) -> Path:
    """Into a new folder: `now` has the files as they are, `before-turn-N` as the user had them then."""
    try:
        stem.parent.mkdir(mode=0o700, exist_ok=True)
        names = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(1))
        folder = next(name for name in names if not name.exists())
        (folder / "now").mkdir(parents=True)
        for path in plan.conflicts:
            _copy(work.root, path, folder / "now")
        for span in work.spans:
            if paths := [path for path, file in plan.between_turns.items() if span in file.edited_before]:
                (then := folder / f"before-turn-{span.turn}").mkdir()
                await work.snapshots.restore(span.start, paths, into=then)
    except OSError as error:
        cause = f"your edits cannot be saved, so nothing was undone: {error}"
        step = f"check that the file can be read, and that {stem.parent} has free space"
        raise AgentError(Ending.SESSION, cause, [step]) from error
    return folder


def _copy(root: Path, path: str, folder: Path) -> None:
    source = root / path
    is_behind_a_link = source.parent.resolve() != root.resolve() / Path(path).parent
    if not is_behind_a_link and (source.is_symlink() or source.is_file()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, folder / path, follow_symlinks=False)


def _may_be_the_users(file: Path, spans: list[Span]) -> bool:
    """After a kill, only a file that was last written while the turn was seen alive is surely its work."""
    written = _written(file)
    return written is not None and any(
        not span.finished and written > span.seen_until + _JOURNAL_PRECISION for span in spans
    )


def _changed_unseen(work: Work, path: str) -> bool:
    written = _written(work.root / path)
    return written is None or any(
        span.began < written and (written <= span.seen_until or not span.finished) for span in work.spans
    )


def _written(file: Path) -> float | None:
    try:
        return os.lstat(file).st_ctime
    except OSError:
        return None
