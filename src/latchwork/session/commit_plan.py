"""Work out what a commit of a session's changes contains, and what the user's index must become."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from latchwork.core.errors import AgentError, ExitReason, SessionStep, resume_step
from latchwork.session.changes import SessionChanges, TurnSnapshots
from latchwork.utils.format import join_limited
from latchwork.workspace.repository import Entries, Entry, Repository, Staged
from latchwork.workspace.staging import MergeConflictError, Staging


class Step(NamedTuple):
    """One change that the session made to a file."""

    old: Entry | None
    new: Entry | None


@dataclass
class CommitPlan:
    """The files that a commit changes, and their versions for the index if it goes on the current branch."""

    files: dict[str, Entry | None] = field(default_factory=dict)
    index: dict[str, Entry | None] = field(default_factory=dict)
    staged: dict[str, Staged] = field(default_factory=dict)  # What the index has for those files now.
    notes: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # The session changed these, but they are not work.


class CommitPlanner:
    """Repeats the session's changes on top of a commit, which leaves the user's uncommitted work out."""

    def __init__(self, changes: SessionChanges, repository: Repository, staging: Staging) -> None:
        """`staging` is on top of the new commit's parent."""
        self._changes = changes
        self._repository = repository
        self._staging = staging
        self._plan = CommitPlan()

    async def plan(
        self, turns: Sequence[TurnSnapshots], *, moves_head: bool, follows_head: bool
    ) -> CommitPlan:
        """Plan the commit of these turns. Raise unless it can have all of their work and nothing else.

        `follows_head` says that the parent is the commit that is checked out.
        """
        plan, parent = self._plan, self._staging.files
        steps, final = await self._steps(turns)
        base = await self._base_files() if follows_head else None
        filtered = await self._repository.filtered(steps)
        await self._plan_filtered(filtered, final)
        overlapping = []
        for path, file_steps in steps.items():
            if path in filtered:
                continue
            # The parent may have some of the work, if the model has committed. That is no one else's edit.
            if base is not None and _joined(file_steps) == [Step(base.get(path), final[path])]:
                plan.files[path] = final[path]
                continue
            try:
                plan.files[path] = await self._repeat(file_steps, parent.get(path), final[path])
            except MergeConflictError:
                overlapping.append(path)
        _refuse(
            "the session edited files that git does not have", [p for p in overlapping if p not in parent]
        )
        _refuse("the session's changes overlap with changes that it did not make in", overlapping)

        plan.files = {path: entry for path, entry in plan.files.items() if entry != parent.get(path)}
        ignored = await self._repository.ignored(plan.files.keys() - parent.keys())
        if ignored:
            plan.notes.append(f"not committed, as git ignores them: {join_limited(sorted(ignored))}")
            plan.files = {path: entry for path, entry in plan.files.items() if path not in ignored}
            plan.left_out |= ignored
        if unseen := sorted(await self._changes.changed_unseen() - steps.keys()):
            plan.notes.append(f"not committed, as the snapshots have no copy: {join_limited(unseen)}")
        if moves_head and plan.files:
            await self._plan_index(steps, final, turns[0].started_at)
        return plan

    async def uncommitted(self, commit: str) -> list[str]:
        """Return the user's files that the last snapshot has in another state than the planned commit."""
        snapshots, repository = self._changes.snapshots, self._repository
        last = self._changes.turns[-1].end
        committed = await repository.files(commit)
        present = await snapshots.paths(last)
        untracked = present - committed.keys()
        untracked -= repository.nested(untracked, committed)
        suspects = await repository.possibly_changed(commit) & committed.keys()
        # A snapshot lacks a file that is too large, which does not make it deleted.
        suspects = {
            path for path in suspects if path in present or not os.path.lexists(repository.root / path)
        }
        suspects -= await repository.filtered(suspects & present)
        entries = await self._staging.entries(last, suspects)
        edited = {path for path in suspects if entries[path] != committed[path]}
        return sorted((untracked | edited) - self._plan.left_out)

    async def _steps(self, turns: Sequence[TurnSnapshots]) -> tuple[dict[str, list[Step]], Entries]:
        """Return the changes to each file in order, and the files as they are at the end."""
        changes, staging = self._changes, self._staging
        self._plan.left_out = await changes.check_outputs(await changes.file_histories())
        changed = [await changes.changed(turn.start, turn.end) - self._plan.left_out for turn in turns]
        for turn, paths in zip(turns, changed, strict=True):
            uncopied = paths.intersection(await changes.without_copy(turn.start, turn.end))
            _refuse(
                "these files are too large or were ignored, and so have no copy", uncopied, can_resume=False
            )
        patches = changes.imported_patches if turns[0] is changes.turns[0] else []
        paths = set[str]().union(*changed, *[await staging.patched_paths(patch) for patch in patches])
        nested = self._repository.nested(paths, staging.files)
        _refuse("these files are in a submodule or nested repository", nested, can_resume=False)

        trees = {tree for turn in turns for tree in (turn.start, turn.end)}
        entries = {tree: await staging.entries(tree, paths) for tree in trees}
        steps: dict[str, list[Step]] = {path: [] for path in sorted(paths)}
        if patches:
            imported = entries[turns[0].start]
            originals, absent = await staging.unapply(imported, patches)
            for path in paths:
                steps[path].append(Step(originals[path], imported[path]))
            if absent:
                names = join_limited([patch.name for patch in absent])
                self._plan.notes.append(f"not committed, as the files do not have it: the work in {names}")
        for turn, turn_paths in zip(turns, changed, strict=True):
            for path in turn_paths:
                steps[path].append(Step(entries[turn.start][path], entries[turn.end][path]))
        real = {path: [step for step in each if step.old != step.new] for path, each in steps.items()}
        return {path: each for path, each in real.items() if each}, entries[turns[-1].end]

    async def _base_files(self) -> dict[str, Entry]:
        """Return the files of the commit that was checked out when the session's changes began."""
        base = self._changes.base_commit
        return await self._repository.files(base and await self._repository.resolve(base))

    async def _plan_filtered(self, paths: set[str], final: Entries) -> None:
        """Plan the files that only a filter program can store, which must be deleted or committed already."""
        self._plan.files |= {path: None for path in paths if final[path] is None}
        written = {path for path in paths if final[path]}
        written -= await self._repository.ignored(written)
        if written and self._staging.base:
            written -= self._staging.files.keys() - await self._repository.possibly_changed(
                self._staging.base
            )
        _refuse("git filters are never run, and one is needed to store", written)

    async def _repeat(self, steps: list[Step], parent: Entry | None, final: Entry | None) -> Entry | None:
        """Return the parent's version of a file with the session's changes."""
        if final == parent:
            return parent
        # If a step began with the parent's version, the user has committed or reverted all before it.
        first = max((number for number, step in enumerate(steps) if step.old == parent), default=0)
        version = parent
        for step in _joined(steps[first:]):
            version = await self._staging.merge(version, *step)
        # The user may have rewritten the session's lines since, and then nothing has tested those.
        if steps[-1].new != final and await self._staging.merge(final, parent, version) != final:
            raise MergeConflictError
        return version

    async def _plan_index(self, steps: dict[str, list[Step]], final: Entries, started_at: float) -> None:
        """Add the commit's changes to what is staged, so that the user's own staged changes stay the same."""
        plan = self._plan
        plan.staged = {
            path: file for path, file in (await self._repository.staged()).items() if path in plan.files
        }
        overlapping = []
        for path, version in plan.files.items():
            file = plan.staged.get(path)
            is_own = file and (
                file.written_at > started_at or file.entry in [step.new for step in steps[path]]
            )
            if is_own and version == final[path]:  # The session staged a version that it has since replaced.
                plan.index[path] = version
                continue
            try:
                plan.index[path] = await self._staging.merge(
                    file.entry if file else None, self._staging.files.get(path), version
                )
            except MergeConflictError:
                overlapping.append(path)
        _refuse("the session's changes overlap with staged changes in", overlapping)


def _joined(steps: list[Step]) -> list[Step]:
    """Return the steps, with one for each run of them that no edit of the user's interrupts."""
    joined: list[Step] = []
    for step in steps:
        if joined and joined[-1].new == step.old:
            joined[-1] = Step(joined[-1].old, step.new)
        else:
            joined.append(step)
    return joined


def _refuse(reason: str, paths: Collection[str], *, can_resume: bool = True) -> None:
    """Raise if there are any paths. `can_resume` says that the rest can be committed once these are."""
    if paths:
        step = "commit these files yourself"
        raise AgentError(
            ExitReason.CONFLICT,
            f"nothing was committed, because {reason}: {join_limited(sorted(paths))}",
            [
                SessionStep("diff"),
                resume_step(lead=f"{step}, then") if can_resume else f"{step}, and the rest",
            ],
            {"paths": sorted(paths)},
        )
