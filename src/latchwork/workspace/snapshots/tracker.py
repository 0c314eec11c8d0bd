"""Track what has changed in the workspace since the session's start or its last completed turn."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from latchwork.core.events import (
    CheckWritesEvent,
    Emit,
    NoticeEvent,
    SnapshotEvent,
    WriteSpan,
    WriteSpansEvent,
)
from latchwork.utils.atomic import DRAFT
from latchwork.utils.format import join_limited
from latchwork.workspace.files.ignored import dividing_time
from latchwork.workspace.snapshots.snapshots import Change, Snapshot, Snapshots, Versions


@dataclass
class CheckWrites:
    """The trees before and after a check ran, and how they differ. The last two are set when it has ended."""

    before: str
    after: str = ""
    changes: Sequence[Change] = ()


class History(Protocol):
    """What the session's journal says about the writes since the baseline."""

    check_outputs: dict[str, str]
    write_spans: list[WriteSpan]


class ChangeTracker:
    """Takes one turn's snapshots, and compares them with the baseline."""

    def __init__(self, snapshots: Snapshots, emit: Emit, history: History) -> None:
        self.snapshots = snapshots
        self.writes = 0  # This goes up whenever something that can write runs.
        self._emit = emit
        self._history = history
        self._spans: list[WriteSpan] = []
        self._open_span: WriteSpan | None = None
        self._start: asyncio.Future[SnapshotEvent] | None = None
        self._is_paused = False
        self._reported: set[str] = set()  # The user has been told that snapshots leave these out.

    def begin(self, previous: SnapshotEvent | None, originals: Versions | None = None) -> None:
        """Start the turn's first snapshot in the background, so that it overlaps the first request.

        `previous` is the session's latest snapshot. An imported session has `originals` instead.
        """
        self._start = asyncio.create_task(self._take_first_snapshot(previous, originals))

    def note_write(self) -> None:
        """Record that something ran which may have changed a file."""
        self.writes += 1

    def start_span(self, packages: tuple[str, ...] = ()) -> None:
        """Count what is written from now on as the model's own writing, or as its install of `packages`."""
        if self._open_span is None or self._open_span.packages != packages:
            self.end_span()
            self._open_span = WriteSpan(dividing_time(), 0, packages)

    def end_span(self) -> None:
        """Count what is written from now on as the work of a package manager, a build or a test."""
        if self._open_span:
            self._spans.append(replace(self._open_span, end=dividing_time()))
            self._open_span = None

    @property
    def write_spans(self) -> list[WriteSpan]:
        """The spans that have ended since the baseline, in order."""
        return [*self._history.write_spans, *self._spans]

    def journal_spans(self) -> None:
        """Leave this turn's spans to the next, which has the same baseline."""
        self.end_span()
        spans, self._spans = tuple(self._spans), []
        if spans:
            self._emit(WriteSpansEvent(spans))

    async def baseline(self) -> str:
        """Return the tree that changes are measured from, once the first snapshot is done."""
        return (await self._first_snapshot()).baseline

    async def tree(self) -> str:
        """Take a snapshot, and return its tree."""
        await self._first_snapshot()
        snapshot = await self.snapshots.take()
        self._report_left_out(snapshot)
        return snapshot.tree

    async def since_baseline(self, tree: str | None = None) -> list[Change]:
        """Return how `tree` differs from the baseline. The default is the workspace as it is."""
        return await self.snapshots.changes(await self.baseline(), tree or await self.tree())

    async def agent_changes(self) -> list[Change]:
        """Return the files that the agent changed since the baseline.

        Until a tool that can write has run, any change in this turn was made by another process,
        as with `agent run | tee log`, and is left out.
        """
        tree = await self.tree() if self.writes else (await self._first_snapshot()).tree
        return await self._without_check_outputs(tree)

    @asynccontextmanager
    async def track_check_writes(self) -> AsyncIterator[CheckWrites]:
        """Journal the files that only the block has changed, so that they do not count as work."""
        writes = CheckWrites(await self.tree())
        yield writes
        writes.after = await self.tree()
        writes.changes = await self.snapshots.changes(writes.before, writes.after)
        if writes.changes:
            work = {change.path for change in await self._without_check_outputs(writes.before)}
            written = tuple(change.path for change in writes.changes if change.path not in work)
            if written:
                self._emit(CheckWritesEvent(written, writes.after))

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Journal the files before and after a time in which nothing of the agent's can write."""
        await self._mark("end")
        try:
            yield
        except Exception:  # After a cancellation, `end` closes the pause.
            await self._mark("start")
            raise
        await self._mark("start")

    async def _mark(self, moment: Literal["start", "end"]) -> None:
        # The baseline stays, so that the verdict never takes a change on trust.
        self._emit(SnapshotEvent(moment, await self.tree(), await self.baseline()))
        self._is_paused = moment == "end"
        dividing_time()  # An ignored file's time must show on which side of the record it was written.

    async def reset_baseline(self) -> None:
        """Make the workspace as it is the baseline."""
        tree = await self.tree()
        if tree == await self.baseline():
            return
        start = SnapshotEvent("start", tree, tree)
        self._emit(start)
        self._start = asyncio.get_running_loop().create_future()
        self._start.set_result(start)

    async def end(self) -> tuple[list[Change], list[Change]]:
        """Take the turn's last snapshot. Return the changes since the baseline, and those that are work."""
        if self._start is None:
            return [], []
        # Tools wait for the first snapshot, so nothing has been written if it is still under way.
        self._start.cancel()
        [start] = await asyncio.gather(self._start, return_exceptions=True)
        if isinstance(start, BaseException):
            return [], []
        tree = await self.tree()
        if self._is_paused:
            self._emit(SnapshotEvent("start", tree, start.baseline))
        self._emit(SnapshotEvent("end", tree, start.baseline))
        changes = await self.since_baseline(tree)
        return changes, await self._without_check_outputs(tree) if self._history.check_outputs else changes

    async def _without_check_outputs(self, tree: str) -> list[Change]:
        """Return the changes since the baseline, less the files that are still as a check left them."""
        outputs = dict(self._history.check_outputs)
        for written in set(filter(None, outputs.values())):
            for change in await self.snapshots.changes(written, tree):
                if outputs.get(change.path) == written:
                    del outputs[change.path]
        return [change for change in await self.since_baseline(tree) if change.path not in outputs]

    async def _first_snapshot(self) -> SnapshotEvent:
        assert self._start, "the turn has not begun"
        return await asyncio.shield(self._start)

    async def _take_first_snapshot(
        self, previous: SnapshotEvent | None, originals: Versions | None
    ) -> SnapshotEvent:
        snapshot = await self.snapshots.take()
        if previous and previous.moment == "start" and await self._drop_drafts(previous.tree, snapshot.tree):
            snapshot = await self.snapshots.take()
        self._report_left_out(snapshot)
        if previous and previous.moment == "end":
            # The user's edits between the turns become part of the baseline.
            baseline = await self.snapshots.overlay(previous.baseline, previous.tree, snapshot.tree)
        elif previous:
            # After a crash the user's edits cannot be told from the model's, so all count as changes.
            baseline = previous.baseline
        elif originals:
            baseline = await self.snapshots.with_versions(snapshot.tree, originals)
        else:
            baseline = snapshot.tree
        start = SnapshotEvent("start", snapshot.tree, baseline)
        self._emit(start)
        return start

    def _report_left_out(self, snapshot: Snapshot) -> None:
        if paths := [path for path in snapshot.left_out if path not in self._reported]:
            self._reported.update(paths)
            note = f"too large to watch for changes: {join_limited(paths)}; no diff or commit will have these"
            self._emit(NoticeEvent(note))

    async def _drop_drafts(self, old_tree: str, new_tree: str) -> bool:
        """Delete the temporary files of saves that a kill cut short. Return whether there were any."""
        changes = await self.snapshots.changes(old_tree, new_tree)
        drafts = [change.path for change in changes if DRAFT.fullmatch(Path(change.path).name)]
        if drafts:
            await self.snapshots.restore(old_tree, drafts)
        return bool(drafts)
