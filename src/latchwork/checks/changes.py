"""What has changed in the workspace since the session's start or its last completed turn."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from latchwork.events import CheckWrote, Emit, Notice, SnapshotTaken
from latchwork.wording import listed
from latchwork.workspace.saving import DRAFT
from latchwork.workspace.snapshots import Change, Snapshots, Versions


class Changes:
    def __init__(self, snapshots: Snapshots, emit: Emit) -> None:
        self.snapshots = snapshots
        self.writes = 0  # goes up whenever something that can write runs
        self.at_end: list[Callable[[list[Change]], Awaitable[object]]] = []  # each gets the final changes
        self._emit = emit
        self._start = ""
        self._baseline: asyncio.Future[str] | None = None

    def begin(self, earlier: SnapshotTaken | None, originals: Versions | None = None) -> None:
        """Start the turn's first snapshot, which overlaps its first request. An import brings `originals`."""
        self._baseline = asyncio.create_task(self._begin(earlier, originals))

    def note_write(self) -> None:
        self.writes += 1

    @asynccontextmanager
    async def not_the_models(self) -> AsyncIterator[None]:
        """Journal the files that only what runs in here has changed."""
        before = {change.path for change in await self.so_far()}
        yield
        if wrote := {change.path for change in await self.so_far()} - before:
            self._emit(CheckWrote(tuple(sorted(wrote))))

    async def by_the_model(self, check_wrote: Collection[str]) -> list[Change]:
        """Until a tool has written, what changes (a log under `tee`, say) is someone else's doing."""
        baseline = await self.baseline()
        changed = await self.snapshots.changes(baseline, await self.tree() if self.writes else self._start)
        return [change for change in changed if change.path not in check_wrote]

    async def baseline(self) -> str:
        assert self._baseline, "the turn has not begun"
        return await asyncio.shield(self._baseline)

    async def tree(self) -> str:
        await self.baseline()
        return (await self.snapshots.take()).tree

    async def so_far(self) -> list[Change]:
        return await self.snapshots.changes(await self.baseline(), await self.tree())

    async def disown(self) -> None:
        """Count what has been written so far as part of the baseline."""
        baseline, tree = await self.baseline(), await self.tree()
        if tree != baseline:
            self._start = tree
            self._emit(SnapshotTaken("start", tree, tree))
            self._baseline = asyncio.get_running_loop().create_future()
            self._baseline.set_result(tree)

    async def end(self) -> list[Change]:
        if self._baseline is None:
            return []
        self._baseline.cancel()  # if it is still under way, nothing can have been written yet
        [baseline] = await asyncio.gather(self._baseline, return_exceptions=True)
        if isinstance(baseline, BaseException):
            return []
        tree = await self.tree()
        self._emit(SnapshotTaken("end", tree, baseline))
        changed = await self.snapshots.changes(baseline, tree)
        for listener in self.at_end:
            await listener(changed)
        return changed

    async def _begin(self, earlier: SnapshotTaken | None, originals: Versions | None) -> str:
        now = await self.snapshots.take()
        if earlier and earlier.moment == "start" and await self._drop_drafts(earlier.tree, now.tree):
            now = await self.snapshots.take()
        self._start = now.tree
        if now.left_out:
            self._emit(Notice(f"too large to watch for changes: {listed(now.left_out)}"))
        if earlier is None:
            baseline = await self.snapshots.with_versions(now.tree, originals) if originals else now.tree
        elif earlier.moment == "end":
            baseline = await self.snapshots.overlay(earlier.baseline, earlier.tree, now.tree)
        else:
            # After a crash the user's edits cannot be told from the model's, so none is forgiven.
            baseline = earlier.baseline
        self._emit(SnapshotTaken("start", now.tree, baseline))
        return baseline

    async def _drop_drafts(self, before: str, now: str) -> bool:
        """A kill in the middle of a save leaves its draft behind."""
        changes = await self.snapshots.changes(before, now)
        drafts = [each.path for each in changes if DRAFT.fullmatch(Path(each.path).name)]
        if drafts:
            await self.snapshots.restore(before, drafts)
        return bool(drafts)
