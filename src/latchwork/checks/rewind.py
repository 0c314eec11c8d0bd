"""Runs the check on the workspace as it was before the work, in whole or in part."""

from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack

from latchwork.checks.bench import Bench
from latchwork.checks.changes import Changes
from latchwork.checks.swap import swapped
from latchwork.checks.testrun import TestRun
from latchwork.events import By, Emit


class Rewind:
    """The breaker counts none of these runs."""

    def __init__(self, bench: Bench, changes: Changes, session: str, emit: Emit) -> None:
        self._bench = bench
        self._changes = changes
        self._session = session
        self._emit = emit

    async def with_originals(self, commands: Sequence[str], paths: Collection[str]) -> list[TestRun]:
        return await self._run(commands, paths, "originals")

    async def on_baseline(self, commands: Sequence[str]) -> list[TestRun]:
        paths = [change.path for change in await self._changes.so_far()]
        runs = await self._run(commands, paths, "baseline")
        if not paths:  # so there was no swap to clear away what the check wrote
            await self._changes.disown()
        return runs

    async def _run(self, commands: Sequence[str], paths: Collection[str], by: By) -> list[TestRun]:
        shell, snapshots, baseline = (
            self._bench.shell,
            self._changes.snapshots,
            await self._changes.baseline(),
        )
        async with AsyncExitStack() as stack:
            if paths:
                swap = swapped(shell, snapshots, self._session, baseline, paths, self._emit)
                await stack.enter_async_context(swap)
            runs = [await self._bench.execute(command, None, by) for command in commands]
            await shell.stop_background()
        return runs
