"""Turns without a model: the test makes the edits, and a real verdict judges them with real runners."""

import shutil
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from latchwork.config.settings import TestSettings as Settings
from latchwork.core.errors import AgentError
from latchwork.core.events import CheckEvent, NoticeEvent, Requirements, TurnStartEvent
from latchwork.core.result import Result, with_error
from latchwork.session.session import Session
from latchwork.verification.breaker import Breaker
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.verifier import Verifier
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.shell.environment import user_environment
from latchwork.workspace.snapshots.snapshots import Snapshots
from latchwork.workspace.snapshots.tracker import ChangeTracker
from latchwork.workspace.workspace import Workspace, WorkspaceSettings


class Stage:
    def __init__(self, folder, resources):
        self.root, self.store, self.outside = folder / "work", folder / "store", folder / "outside"
        for path in (self.root, self.outside, folder / "scratch", folder / "s1"):
            path.mkdir()
        self.snapshots = Snapshots(self.root, self.store, "s1")
        self._resources = resources
        self._scratch = folder / "scratch"
        self.open_workspace()
        self.events = []
        self.session = Session(folder / "s1")
        resources.callback(self.session.close)
        self.session.open(self.root, self.events.append)
        self.emit = self.session.emit

    def open_workspace(self, mode="off", backend="auto"):
        environment = user_environment(self.root)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        settings = WorkspaceSettings(backend, environment, 30_000, "", lambda _refusal: None)
        policy = Policy(self.root, self._scratch, mode)
        self.workspace = Workspace(policy, self.snapshots, settings, self._resources)
        self.shell = self.workspace.shell

    @property
    def notices(self):
        return "\n".join(event.text for event in self.events if isinstance(event, NoticeEvent))

    @property
    def runs(self):
        return [event.by for event in self.events if isinstance(event, CheckEvent)]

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

    async def begin(self, *checks, withheld=(), **options):
        settings = Settings(**options)
        requirements = Requirements(checks, evidence=settings.require)
        self.emit(TurnStartEvent("s1", 1, str(self.root), "model", "act", requirements, {}))
        changes = ChangeTracker(self.snapshots, self.emit, self.session.history)
        changes.begin(self.session.history.snapshot)
        check_runner = CheckRunner(
            self.shell,
            self.session,
            changes,
            Breaker(settings.max_failures),
            requirements,
            allow_known_failures=settings.allow_known_failures,
        )
        verifier = Verifier(
            self.workspace, self.session, requirements, settings, check_runner, changes, withheld
        )
        await verifier.prepare()
        await changes.baseline()
        return Turn(self, changes, check_runner, verifier)


@dataclass
class Turn:
    stage: Stage
    changes: ChangeTracker
    check_runner: CheckRunner
    verifier: Verifier

    def write(self, files):
        self.changes.start_span()
        self.stage.write(files)
        self.changes.note_write()

    async def shell(self, line):
        """Run a command as the model would."""
        self.changes.note_write()
        self.check_runner.note_command(line)
        result = await self.stage.shell.run(line)
        assert result.exit_code == 0, result.output

    async def finish(self):
        """Ask to finish until the verdict is final, and return the result."""
        try:
            while await self.verifier.verify():
                pass
        except AgentError as error:
            return with_error(await self.end(), error)
        return await self.end()

    async def run_tests(self):
        """Run the check as the model would."""
        return await self.check_runner.run_checks(self.check_runner.checks, "model")

    async def end(self):
        changed, _ = await self.changes.end()
        await self.verifier.record_final_edits(changed)
        return self.verifier.add_to_result(Result(), changed)


@pytest.fixture
async def stage(tmp_path):
    async with AsyncExitStack() as resources:
        yield Stage(tmp_path, resources)
