"""Make a patch of a session's own changes, in the form in which the user's repository stores its files."""

from collections.abc import Collection
from dataclasses import dataclass

from latchwork.session.changes import FileHistory, SessionChanges
from latchwork.utils.format import join_limited
from latchwork.workspace.files.git import GitError
from latchwork.workspace.repository import Repository, open_repository
from latchwork.workspace.staging import open_staging


@dataclass(frozen=True)
class SessionPatch:
    """A session's changes in the form that `git apply` takes."""

    content: bytes
    notes: list[str]  # These say where the patch has more or less than the session's own changes.
    paths: list[str]


async def make_patch(changes: SessionChanges, excluded: Collection[str] = ()) -> SessionPatch:
    """Return the patch of the session's own changes, leaving out the `excluded` paths."""
    if not changes.turns:  # The workspace may have no snapshots at all.
        return SessionPatch(b"", _omission_notes(changes), [])
    snapshots = changes.snapshots
    files = {path: file for path, file in (await changes.file_histories()).items() if path not in excluded}
    outputs = await changes.check_outputs(files)
    files = {path: file for path, file in files.items() if path not in outputs}
    trees = {path: await _tree_without_user_edits(changes, path, file) for path, file in files.items()}
    before = await changes.before(files)
    after = await snapshots.gather({path: trees[path] or file.turns[-1].end for path, file in files.items()})
    if uncopied := await changes.without_copy(before, after):
        rest = files.keys() - set(uncopied)
        before = await snapshots.gather(dict.fromkeys(rest, before))
        after = await snapshots.gather(dict.fromkeys(rest, after))

    notes = [
        f"turn {turn.number} was killed or still runs, so edits that you made after it began may be included"
        for turn in changes.turns
        if not turn.finished
    ]
    mixed = [path for path, tree in trees.items() if tree is None]
    notes += _note("your edits between turns cannot be told apart, and are included", mixed)
    notes += _note("changed, but left out for want of a copy", uncopied)
    notes += _note("left out, as only the check or a hook wrote them", outputs)
    patch = await _patch_between(changes, before, after)
    return SessionPatch(patch.content, notes + patch.notes + _omission_notes(changes), patch.paths)


async def _patch_between(changes: SessionChanges, before: str, after: str) -> SessionPatch:
    """Return the patch between two trees. Without a repository to ask, it has the bytes on disk."""
    paths = sorted(await changes.changed(before, after))
    notes = []
    try:
        if paths and (repository := await open_repository(changes.root)):
            return await _converted_patch(changes, repository, before, after, paths)
    except (GitError, OSError) as error:
        notes.append(f"the patch has the files as they are on disk, as git cannot convert them: {error}")
    return SessionPatch(await changes.snapshots.patch(before, after), notes, paths)


async def _converted_patch(
    changes: SessionChanges, repository: Repository, before: str, after: str, paths: list[str]
) -> SessionPatch:
    """Return the patch between the files as git stores them, with notes on what a fresh clone lacks."""
    snapshots = changes.snapshots
    base = await repository.resolve(changes.base_commit or "HEAD") or await repository.resolve("HEAD")
    async with open_staging(repository, snapshots, base, keep_objects=False) as staging:
        nested = repository.nested(paths, staging.files)
        filtered = await repository.filtered(set(paths) - nested)
        ordinary = set(paths) - nested - filtered
        found, old_versions = await staging.converted(before, ordinary)
        _, new_versions = await staging.converted(after, ordinary)
        if old_versions or new_versions:
            before = await snapshots.with_versions(before, old_versions)
            after = await snapshots.with_versions(after, new_versions)
            paths = sorted(await changes.changed(before, after))
        content = await snapshots.patch(before, after)

        notes = _note("in a submodule or nested repository, which git apply --index does not reach", nested)
        notes += _note("stored through a git filter, which the patch has not been through", filtered)
        uncommitted = {path for path in ordinary if found[path] != staging.files.get(path)}
        if base and uncommitted and not await staging.applies(content):
            untracked = uncommitted - staging.files.keys()
            lead = f"the patch does not apply to a clean checkout of {base[:12]}"
            notes += _note(f"{lead}, which does not have", untracked)
            notes += _note(f"{lead}, and builds on uncommitted changes to", uncommitted - untracked)
    return SessionPatch(content, notes, paths)


def _note(text: str, paths: Collection[str]) -> list[str]:
    return [f"{text}: {join_limited(sorted(paths))}"] if paths else []


def _omission_notes(changes: SessionChanges) -> list[str]:
    notes = []
    if changes.undone:
        notes.append("changes that were undone are left out")
    if changes.imported_patches:
        names = join_limited([patch.name for patch in changes.imported_patches])
        notes.append(f"changes from before the import are left out; an export has them as {names}")
    return notes


async def _tree_without_user_edits(changes: SessionChanges, path: str, file: FileHistory) -> str | None:
    """Return a tree that has the file without the user's edits, or None if they cannot be separated."""
    if not any(turn in file.edited_before for turn in file.turns):
        return file.turns[-1].end
    tree = file.turns[0].end
    for turn in file.turns[1:]:
        replayed = await changes.snapshots.replay(path, tree, turn.start, turn.end)
        if replayed is None:
            return None
        tree = replayed
    return tree
