"""A session's changes as a patch."""

from collections.abc import Collection
from dataclasses import dataclass

from latchwork.session.work import Touched, Work
from latchwork.wording import listed


@dataclass(frozen=True)
class Patch:
    content: bytes
    notes: list[str]  # where it is more or less than the session's work
    paths: list[str]


async def make_patch(work: Work, without: Collection[str] = ()) -> Patch:
    if not work.spans:  # the workspace may have no snapshots at all
        return Patch(b"", _gaps(work), [])
    snapshots = work.snapshots
    files = {path: file for path, file in (await work.touched()).items() if path not in without}
    own = {path: await _without_the_users_edits(work, path, file) for path, file in files.items()}
    before = await work.before(files)
    after = await snapshots.gather({path: own[path] or file.spans[-1].end for path, file in files.items()})
    if uncopied := await _uncopied(work, before, after):
        rest = files.keys() - set(uncopied)
        before, after = [await snapshots.gather(dict.fromkeys(rest, tree)) for tree in (before, after)]

    notes = [
        f"turn {span.turn} was killed or still runs, so edits that you made after it began may be included"
        for span in work.spans
        if not span.finished
    ]
    if mixed := [path for path, tree in own.items() if tree is None]:
        notes.append(f"your edits between turns cannot be told apart, and are included: {listed(mixed)}")
    if uncopied:
        notes.append(f"changed, but left out for want of a copy: {listed(uncopied)}")
    paths = sorted(await work.changed(before, after))
    return Patch(await snapshots.patch(before, after), notes + _gaps(work), paths)


def _gaps(work: Work) -> list[str]:
    notes = []
    if work.undone:
        notes.append("changes that were undone are left out")
    if work.earlier_patches:
        names = listed([patch.name for patch in work.earlier_patches])
        notes.append(f"changes from before the import are left out; an export has them as {names}")
    return notes


async def _without_the_users_edits(work: Work, path: str, file: Touched) -> str | None:
    """A tree with the file as the session alone would have left it, unless that cannot be worked out."""
    if not any(span in file.edited_before for span in file.spans):
        return file.spans[-1].end
    tree: str | None = file.spans[0].end
    for span in file.spans[1:]:
        tree = tree and await work.snapshots.replay(path, tree, span.start, span.end)
    return tree


async def _uncopied(work: Work, before: str, after: str) -> list[str]:
    """Files that would seem to come or go, only because one of the snapshots has no copy."""
    unrecorded = await work.snapshots.unrecorded()
    return [
        change.path
        for change in await work.snapshots.changes(before, after)
        if change.path in unrecorded
        and change.kind == "modified"
        and not (
            await work.snapshots.holds(before, change.path) and await work.snapshots.holds(after, change.path)
        )
    ]
