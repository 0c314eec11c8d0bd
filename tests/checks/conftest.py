"""Turns without a model: the test makes the edits, and a real verdict judges them with real runners."""

import shutil
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from latchwork.checks.bench import Bench
from latchwork.checks.breaker import Breaker
from latchwork.checks.changes import Changes
from latchwork.checks.verdict import Verdict
from latchwork.config.settings import TestSettings as Settings
from latchwork.events import Checked, Demands, Notice, Result, TurnStarted
from latchwork.session.history import History
from latchwork.workspace.shell import Shell
from latchwork.workspace.snapshots import Snapshots


class Stage:
    def __init__(self, folder, resources):
        self.root, self.store, self.outside = folder / "work", folder / "store", folder / "outside"
        for each in (self.root, self.outside, folder / "scratch"):
            each.mkdir()
        self.shell = Shell(self.root, folder / "scratch")
        self.shell.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        resources.push_async_callback(self.shell.aclose)
        self.snapshots = Snapshots(self.root, self.store, "s1")
        self.history = History()
        self.events = []

    def emit(self, event):
        self.history.apply(event)
        self.events.append(event)

    @property
    def notices(self):
        return "\n".join(event.text for event in self.events if isinstance(event, Notice))

    @property
    def runs(self):
        return [event.by for event in self.events if isinstance(event, Checked)]

    def write(self, files):
        """A value is the content, None to delete, or an old and a new piece of text."""
        for name, content in files.items():
            path = self.root / name
            if content is None:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                continue
            if isinstance(content, tuple):
                assert content[0] in path.read_text()
                content = path.read_text().replace(*content)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.root / name).read_text()

    async def begin(self, *checks, withheld=(), **settings):
        demands = Demands(checks)
        self.emit(
            TurnStarted(
                session="s1",
                number=1,
                workspace=str(self.root),
                model="",
                mode="",
                demands=demands,
                config={},
            )
        )
        changes = Changes(self.snapshots, self.emit)
        changes.begin(self.history.snapshot)
        bench = Bench(self.shell, checks, Breaker(Settings(**settings).max_failures), changes, self.emit)
        turn = Turn(self, demands, changes, bench, withheld)
        turn.verdict = turn.verdict_with(**settings)
        await turn.verdict.prepare()
        await changes.baseline()
        return turn


@dataclass
class Turn:
    stage: Stage
    demands: Demands
    changes: Changes
    bench: Bench
    withheld: tuple
    verdict: Verdict = None

    def verdict_with(self, **settings):
        stage = self.stage
        parts = (self.demands, self.bench, self.changes, stage.history, stage.emit)
        return Verdict(stage.root, *parts, Settings(**settings), self.withheld)

    def write(self, files):
        self.stage.write(files)
        self.changes.note_write()

    async def end(self):
        self.changed = await self.changes.end()
        return self.verdict.complete(Result(), self.changed)


@pytest.fixture
async def stage(tmp_path):
    async with AsyncExitStack() as resources:
        yield Stage(tmp_path, resources)
