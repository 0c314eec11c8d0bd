"""Run the check on other files than the user's, out of their sight, and remember what it showed."""

import hashlib
import json
import time
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from latchwork.core.errors import AgentError
from latchwork.core.events import CheckPurpose
from latchwork.utils.atomic import replace_file
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.execution.narrowing import Selection
from latchwork.verification.execution.outcome import TestRun
from latchwork.workspace.view import View
from latchwork.workspace.workspace import Workspace

# Old code may never end, so a run gets this many times as long as it took on the final files.
_TIMEOUT_FACTOR = 5
_MIN_TIMEOUT = 60
_MIN_TIMEOUT_WITH_BUILD = 600  # A view may have to build everything.
_INTERPRETED_RUNNERS = {"pytest", "unittest", "node", "jest", "vitest", "mocha"}
_KEEP_SECONDS = 7 * 24 * 3600
_MAX_KEPT = 50
# These differ between two shells or two CI jobs without changing what a test does.
_INCIDENTAL_VARIABLES = (
    "_",
    "SHLVL",
    "OLDPWD",
    "TERM",
    "SSH_",
    "TMUX",
    "XDG_SESSION",
    "AGENT_",
    "LATCHWORK_",
)


class TreeRunner:
    """Runs commands in one view, which is made when it is first needed. The breaker does not count them."""

    def __init__(
        self, workspace: Workspace, check_runner: CheckRunner, without: Collection[str] = ()
    ) -> None:
        self._workspace = workspace
        self._check_runner = check_runner
        self._without = without
        self._resources = AsyncExitStack()
        self._view: View | None = None

    async def run(
        self, final: TestRun, tree: str, by: CheckPurpose, only: Selection | None = None
    ) -> TestRun:
        """Run the command of `final` on a tree. The run is unavailable if no view can be made."""
        floor = _MIN_TIMEOUT if final.runner in _INTERPRETED_RUNNERS else _MIN_TIMEOUT_WITH_BUILD
        return await self.run_command(
            final.command, tree, by, max(floor, _TIMEOUT_FACTOR * final.duration), only
        )

    async def run_command(
        self, command: str, tree: str, by: CheckPurpose, timeout: float | None, only: Selection | None = None
    ) -> TestRun:
        try:
            view = self._view = self._view or await View.open(self._workspace, self._resources, self._without)
            await view.show(tree)
        except (OSError, AgentError) as error:
            await self.close()
            reason = f"no copy of the workspace can be made ({getattr(error, 'cause', error)})"
            return TestRun(command, "unavailable", None, reason, reason)
        run = await self._check_runner.run_in_view(view, command, by, timeout, only)
        await view.shell.stop_background()
        # A failure that names either folder may come from the copying, and not from the code.
        plain = {name: text for name, text in run.messages.items() if not view.is_mentioned_in(_errors(text))}
        return replace(run, self_evident=frozenset(name for name in plain if _is_assertion(plain[name])))

    async def close(self) -> None:
        """Delete the view. The next run makes another, with the ignored files as they are then."""
        self._view = None
        await self._resources.aclose()


def _errors(message: str) -> str:
    """Return a failure's message without the frames of its traceback."""
    return "\n".join(line for line in message.split("\n") if not line.lstrip().startswith(("File ", "at ")))


def _is_assertion(message: str) -> bool:
    return "AssertionError" in message or "expect(received)" in message


class GreenRuns:
    """The workspace's green runs, kept across sessions so that one turn's result is the next one's baseline.

    A red run is not kept: it may have had a passing cause, and would then count as proof for any change.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._folder = workspace.snapshots.folder / "green-runs"
        variables = workspace.settings.environment.items()
        self._environment = sorted(
            item for item in variables if not item[0].startswith(_INCIDENTAL_VARIABLES)
        )

    def get(self, command: str, tree: str) -> TestRun | None:
        file = self._file(command, tree)
        try:
            if time.time() - file.stat().st_mtime > _KEEP_SECONDS:
                return None
            runner, count, passes, skips = json.loads(file.read_bytes())
        except (OSError, ValueError):
            return None
        run = TestRun(command, "green", 0, "green", runner=runner, passed_count=count, explained=True)
        return replace(run, passes=frozenset(passes), skips=frozenset(skips))

    def put(self, runs: Sequence[TestRun], tree: str) -> None:
        # The record only saves time, so a store that is full or read-only is no error.
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            for run in (run for run in runs if run.state == "green"):
                record = [run.runner, run.passed_count, sorted(run.passes), sorted(run.skips)]
                replace_file(self._file(run.command, tree), json.dumps(record).encode())
            for old in sorted(self._folder.iterdir(), key=lambda file: file.stat().st_mtime)[:-_MAX_KEPT]:
                old.unlink()

    def _file(self, command: str, tree: str) -> Path:
        key = json.dumps([tree, command, self._environment])
        return self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]
