"""A project whose turns are played straight into a journal, without a model."""

import subprocess
from contextlib import asynccontextmanager, closing

from latchwork.core.events import CheckWritesEvent, Requirements, SnapshotEvent, TurnStartEvent
from latchwork.session.changes import read_changes
from latchwork.session.patch import make_patch
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.session.undo import plan_undo, save_overwritten
from latchwork.workspace.repository import head_commit
from latchwork.workspace.snapshots.snapshots import Snapshots
from tests.support.command import Project


class Played(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.store = Store(folder / "state")
        self.store.sessions.mkdir(parents=True)
        self.folder = self.store.create()
        self.turns = 0

    @asynccontextmanager
    async def turn(self, killed=False):
        snapshots = Snapshots(self.root, self.store.snapshots, self.folder.name)
        with closing(Session(self.folder)) as session:
            if self.turns:
                session.replay()
            self.turns += 1
            session.open(self.root, lambda _event: None)
            base = session.history.base_commit or await head_commit(self.root)
            session.emit(
                TurnStartEvent(session.id, self.turns, str(self.root), "m", "act", Requirements(), {}, base)
            )
            start = (await snapshots.take()).tree
            session.emit(SnapshotEvent("start", start, start))
            yield session
            if not killed:
                session.emit(SnapshotEvent("end", (await snapshots.take()).tree, start))

    async def snapshot(self):
        return (await Snapshots(self.root, self.store.snapshots, self.folder.name).take()).tree

    async def check_writes(self, session, files):
        self.write(files)
        session.emit(CheckWritesEvent(tuple(files), await self.snapshot()))

    def changes(self):
        return read_changes(self.folder, self.store)

    async def undo(self):
        changes = self.changes()
        plan = await plan_undo(changes)
        saved = await save_overwritten(changes, plan, self.store.root / "saved/s") if plan.conflicts else None
        await changes.snapshots.restore(plan.tree, plan.paths)
        return plan, saved

    async def apply_patch(self):
        patch = (await make_patch(read_changes(self.folder, self.store))).content
        subprocess.run(["git", "apply"], input=patch, cwd=self.root, env=self.env, check=True)
