"""Remember what the check showed on which files, and tell whether a run still applies."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence, Set
from typing import NamedTuple

from latchwork.verification.execution.names import names_tests, outcomes_of
from latchwork.verification.execution.outcome import TestRun
from latchwork.workspace.files.ignored import change_times, is_disposable
from latchwork.workspace.files.outline import is_code
from latchwork.workspace.shell.shell import Shell
from latchwork.workspace.snapshots.tracker import ChangeTracker, CheckWrites


class _Seen(NamedTuple):
    """A command's latest run, and the state of the workspace when it ended."""

    run: TestRun
    tree: str
    ignored: frozenset[str]
    writes: int
    time: int


class RunMemory:
    """One turn's runs of the check in the real workspace, each tied to the files that it ran on."""

    def __init__(self, shell: Shell, changes: ChangeTracker, baseline_runs: dict[str, TestRun]) -> None:
        self.baseline_runs = baseline_runs  # By command.
        self._shell = shell
        self._changes = changes
        self._seen: dict[str, _Seen] = {}
        # The outcomes that each test has had, by tree, since a command last changed anything else.
        self._outcomes: dict[str, dict[str, set[str]]] = {}
        self._rewritten: set[str] = set()  # The check has written these files.

    async def observe(self, run_all: Callable[[], Awaitable[list[TestRun]]]) -> tuple[list[TestRun], bool]:
        """Run commands of the check, and remember for which files their runs hold.

        Also return whether files that they may have read changed meanwhile.
        """
        changes = self._changes
        changes.end_span()
        was_busy, writes_before = self._shell.busy, changes.writes
        async with changes.track_check_writes() as writes:
            runs = await run_all()
        # A file that the check adds, or writes every time, is its output, unless it is code.
        has_changed = any(
            is_code(change.path) or (change.kind != "added" and change.path not in self._rewritten)
            for change in writes.changes
        )
        self._rewritten.update(change.path for change in writes.changes)
        ran_alone = not was_busy and not self._shell.busy and changes.writes == writes_before
        for run in runs:
            self._seen.pop(run.command, None)
        if ran_alone and not has_changed:
            ignored = changes.snapshots.last_ignored
            for run in runs:
                self._seen[run.command] = _Seen(run, writes.after, ignored, changes.writes, time.time_ns())
            self._record_outcomes(runs, writes)
            if writes.before == await changes.baseline():
                self.baseline_runs |= {run.command: run for run in runs if run.state in ("green", "red")}
        return runs, has_changed

    async def observe_rerun(self, rerun: Callable[[], Awaitable[TestRun]]) -> TestRun:
        """Run some tests again. Their outcomes are recorded, but the command's latest run stays."""
        async with self._changes.track_check_writes() as writes:
            run = await rerun()
        # A run that names no test would count as an outcome of the whole command.
        self._record_outcomes([run] if names_tests(run) else [], writes)
        seen = self._seen.get(run.command)
        if seen and seen.tree == writes.before:
            self._seen[run.command] = seen._replace(tree=writes.after)
        return run

    def revise(self, runs: Sequence[TestRun]) -> None:
        """Put each run in place of the latest of its command."""
        for run in runs:
            if run.command in self._seen:
                self._seen[run.command] = self._seen[run.command]._replace(run=run)

    def forget_outcomes(self) -> None:
        """Take no outcome so far as a sign that a test is flaky."""
        self._outcomes.clear()

    def forget_failed_baseline_runs(self) -> None:
        for command in [key for key, run in self.baseline_runs.items() if run.state != "green"]:
            del self.baseline_runs[command]

    async def flaky_tests(self) -> list[str]:
        """Return the tests of the check that have both failed and passed on the files as they are."""
        outcomes = self._outcomes.get(await self._changes.tree(), {})
        return [name for name, seen in outcomes.items() if {"passed", "failed"} <= seen]

    async def current_runs(
        self, commands: Sequence[str], left_out: Set[str], *, even_if_red: bool
    ) -> list[TestRun] | None:
        """Return the latest run of each command, if they all still apply to the files as they are.

        A command in `left_out` needs no run, until something is written that may call for one.
        """
        seen = [self._seen[command] for command in commands if command in self._seen]
        unseen = {command for command in commands if command not in self._seen}
        if not seen or not unseen <= left_out:
            return None
        has_written = any(each.writes != self._changes.writes for each in seen)
        is_green = all(each.run.acceptable for each in seen)
        if (has_written and unseen) or not (is_green or (even_if_red and not has_written)):
            return None
        tree = await self._changes.tree()
        if any(each.tree != tree for each in seen):
            return None
        if has_written and await asyncio.to_thread(self._has_new_ignored_files, seen):
            return None
        return [each.run for each in seen]

    def runs_on(self, tree: str, commands: Sequence[str]) -> list[TestRun]:
        """Return the latest run of each command, if they were all of these files."""
        seen = [self._seen.get(command) for command in commands]
        runs = [each.run for each in seen if each and each.tree == tree]
        return runs if len(runs) == len(seen) else []

    def _record_outcomes(self, runs: Sequence[TestRun], writes: CheckWrites) -> None:
        outcomes = self._outcomes[writes.after] = self._outcomes.setdefault(writes.before, {})
        for run in runs:
            if not run.timed_out:
                for name, outcome in outcomes_of(run).items():
                    outcomes.setdefault(name, set()).add(outcome)

    def _has_new_ignored_files(self, seen: Sequence[_Seen]) -> bool:
        """Return whether an ignored file has come, gone or changed since the first of these runs ended."""
        root, ignored = self._shell.root, self._changes.snapshots.last_ignored
        if any(not is_disposable(root / path) for each in seen for path in each.ignored ^ ignored):
            return True
        since = min(each.time for each in seen)
        return any(changed > since for _, changed in change_times(root, ignored))
