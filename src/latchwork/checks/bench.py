"""Every test run goes through here, so that the breaker and the journal see them all."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from latchwork.checks.breaker import Breaker
from latchwork.checks.changes import Changes
from latchwork.checks.known import forgive
from latchwork.checks.testrun import TestRun
from latchwork.errors import Ending
from latchwork.events import By, Checked, Emit, Notice, Progress
from latchwork.workspace.shell import Shell

GRACE_ITERATIONS = 3


class Bench:
    def __init__(
        self, shell: Shell, checks: Sequence[str], breaker: Breaker, changes: Changes, emit: Emit
    ) -> None:
        self.shell = shell
        self.checks = tuple(checks)
        self.breaker = breaker
        self.last_check: list[TestRun] = []
        self.latched_tree: str | None = None
        self.known_failures: dict[str, tuple[str, ...]] = {}  # by the command of the check
        self.seen_passing: set[str] = set()  # in this turn
        self._changes = changes
        self._emit = emit
        self._checked_at: int | None = None

    @property
    def latch_message(self) -> str:
        return (
            f"{Ending.TEST_ITERATION_LIMIT.code}: {self.breaker.limit} test runs in a row were red, so"
            f" no more are run in this turn. That leaves you {GRACE_ITERATIONS} replies in all to make a last"
            " fix and call finish; the check is then run once more."
        )

    @property
    def check_is_current(self) -> bool:
        """Whether nothing that can write has run beside the last check, or since."""
        return self._checked_at == self._changes.writes

    @property
    def still_failing(self) -> tuple[str, ...]:
        """The known failures among those of the last check."""
        known = {run.command: self._known(run.command) for run in self.last_check}
        names = (name for run in self.last_check for name in run.failures if name in known[run.command])
        return tuple(dict.fromkeys(names))

    async def run(self, command: str, timeout: float | None, shell: Shell | None = None) -> TestRun:
        """A test command of the model's own choosing, in the shell of the agent that chose it."""
        run = await self.execute(command, timeout, "model", shell)
        await self._count([run], is_check=self.checks == (run.command.strip(),))
        return run

    async def check(self, by: Literal["model", "verdict"]) -> list[TestRun]:
        """The whole check, which only the turn's time cap bounds."""
        undisturbed_at = None if self.shell.busy else self._changes.writes
        self._checked_at, self.last_check = None, []
        async with self._changes.not_the_models():
            self.last_check = [await self.execute(command, None, by) for command in self.checks]
        self._checked_at = None if self.shell.busy else undisturbed_at
        await self._count(self.last_check, is_check=True)
        return self.last_check

    async def execute(
        self, command: str, timeout: float | None, by: By, shell: Shell | None = None
    ) -> TestRun:
        """One journalled run, which the breaker does not count."""
        from latchwork.checks.execute import run_tests  # the report readers can wait for the first run

        self._emit(Progress(f"running {command}"))
        run = forgive(await run_tests(shell or self.shell, command, timeout=timeout), self._known(command))
        if shell and shell.root != self.shell.root:
            command = f"cd {shlex.quote(str(shell.root.relative_to(self.shell.root)))} && {command}"
            run = replace(run, command=command)
        self.seen_passing |= run.passes
        seconds = round(run.duration, 2)
        self._emit(Checked(command, by, run.state, run.reason, run.failures, run.passed_count, seconds))
        return run

    def _known(self, command: str) -> set[str]:
        """A command of the model's own may run the tests of any part of the check."""
        parts = [command] if command in self.checks else self.known_failures
        return {name for part in parts for name in self.known_failures.get(part, ())}

    async def _count(self, runs: Sequence[TestRun], *, is_check: bool) -> None:
        command = " && ".join(" ".join(run.command.split()) for run in runs)
        passes = {name for run in runs for name in run.passes}
        if any(run.state == "red" and not run.forgiven for run in runs):
            failures = {name for run in runs for name in set(run.failures) - self._known(run.command)}
            self.breaker.red(command, failures, passes)
        elif all(run.acceptable for run in runs):
            self.breaker.green(command, passes, is_check=is_check)
        if self.breaker.latched and self.latched_tree is None:
            self.latched_tree = await self._changes.tree()
            self._emit(Notice(f"the test breaker latched after {self.breaker.limit} red runs in a row"))
