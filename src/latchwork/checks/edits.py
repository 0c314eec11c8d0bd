"""Picks out, from a turn's changes, those made to the tests or to how they are run."""

import asyncio
import posixpath
from collections.abc import Sequence
from pathlib import Path

from latchwork.checks.originals import Edits
from latchwork.checks.project_files import Project
from latchwork.checks.reach import Reach
from latchwork.checks.runner_config import comparison, hooks_into_runner, is_runner_config
from latchwork.checks.testfiles import TestFiles, matcher
from latchwork.text import decode
from latchwork.workspace.snapshots import Change, Snapshots
from latchwork.workspace.trees import EMPTY_TREE


class EditFinder:
    def __init__(
        self, root: Path, snapshots: Snapshots, baseline: str, changes: Sequence[Change], globs: Sequence[str]
    ) -> None:
        self._project = Project(root)
        self._snapshots = snapshots
        self._baseline = baseline
        self._changes = {change.path: change for change in changes}
        self._tests = TestFiles(globs)
        self._reach = Reach(root, self._original)
        self._old_tests: list[str] | None = None

    async def find(self, checks: Sequence[str]) -> Edits:
        if not self._changes:
            return Edits()
        for command in checks:
            await self._reach.follow(command, is_check=True)
        edited = [path for path, change in self._changes.items() if await self._is_edit(change)]
        ignoring = [path for path in self._changes if posixpath.basename(path) == ".gitignore"]
        hidden = {path: await self._hidden_by(path) for path in ignoring}
        edited += [path for path, files in hidden.items() if files]
        if not edited:
            return Edits()
        added = {path for path, change in self._changes.items() if change.kind == "added"}
        new_tests = [path for path in added.difference(edited) if self._can_leave_out(path)]
        unseen = tuple(file for files in hidden.values() for file in files)
        first_tests = self._reach.files.isdisjoint(edited) and not await self._had_tests("")
        return Edits(tuple(sorted(edited)), tuple(sorted(new_tests)), unseen, first_tests)

    async def _is_edit(self, change: Change) -> bool:
        path = change.path
        if self._tests.exempts(path):
            return False
        if is_runner_config(path) or path in self._reach.files:
            return True
        if change.kind != "added":
            return self._tests.holds(path) or await self._steers_differently(path)
        if path in self._reach.make_targets:  # make would call the target up to date
            return True
        folder, name = posixpath.split(path)
        if self._tests.holds(path) and hooks_into_runner(path, self._project.read(path)):
            return await self._had_tests("" if "__mocks__" in folder else folder)
        # A folder with a go.mod of its own drops out of `./...`.
        if (folder and name == "go.mod") or await self._steers_differently(path):
            return folder in ("", ".cargo") or await self._had_tests(folder)
        return False

    async def _hidden_by(self, ignore_file: str) -> list[str]:
        """New configuration, over existing tests, that the file's new rules ignore."""
        old = set((await self._original(ignore_file)).splitlines())
        rules = [line for line in self._project.read(ignore_file).splitlines() if line not in old]
        ignores = matcher([rule.strip() for rule in rules if rule.strip()[:1] not in "#!"])
        above = ignore_file.removesuffix(".gitignore")
        return [
            path
            for path in await asyncio.to_thread(lambda: self._project.files)
            if path.startswith(above) and is_runner_config(path) and ignores.fullmatch(path[len(above) :])
            if path not in self._changes and not self._tests.exempts(path)
            if await self._snapshots.read(self._baseline, path) is None
            if await self._had_tests(posixpath.dirname(path))
        ]

    async def _steers_differently(self, path: str) -> bool:
        differs = comparison(path, self._reach)
        return differs is not None and differs(await self._original(path), self._project.read(path))

    def _can_leave_out(self, path: str) -> bool:
        is_rust_module = path.endswith(".rs") and "src" in path.split("/")  # the code names it in a `mod`
        return self._tests.holds(path) and not is_rust_module

    async def _had_tests(self, folder: str) -> bool:
        if self._old_tests is None:
            files = await self._snapshots.changes(EMPTY_TREE, self._baseline)
            self._old_tests = [file.path for file in files if self._tests.holds(file.path)]
        return any(path.startswith(posixpath.join(folder, "")) for path in self._old_tests)

    async def _original(self, path: str) -> str:
        if path.startswith(("/", "../")):
            return ""
        if path not in self._changes:
            return self._project.read(path)
        try:
            return decode(await self._snapshots.read(self._baseline, path) or b"")
        except ValueError:
            return ""
