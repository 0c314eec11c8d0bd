"""Run tests and checks, so that the breaker and the journal see every run."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from latchwork.core.errors import ExitReason
from latchwork.core.events import (
    BreakerEvent,
    CheckEvent,
    CheckPurpose,
    NoticeEvent,
    ProgressEvent,
    Requirements,
    Suite,
)
from latchwork.session.session import Session
from latchwork.utils.text import clean
from latchwork.verification.breaker import Breaker
from latchwork.verification.command_kinds import named_packages, only_builds, only_reads, only_tests
from latchwork.verification.execution.execute import run_tests
from latchwork.verification.execution.narrowing import Selection
from latchwork.verification.execution.outcome import TestRun
from latchwork.verification.run_memory import RunMemory
from latchwork.verification.suites import is_affected, lacks_tool
from latchwork.workspace.shell.lines import require_every_line
from latchwork.workspace.shell.shell import Shell
from latchwork.workspace.snapshots.tracker import ChangeTracker
from latchwork.workspace.view import View

GRACE_ITERATIONS = 3  # The replies that the model has left once the breaker has latched.
_MAX_RUNS_TO_SETTLE = 3


def apply_known_failures(run: TestRun, known: Collection[str]) -> TestRun:
    """Mark the run as acceptable if every failure in it is a known one."""
    if not run.failures or any(name not in known for name in run.failures):
        return run
    # A run that broke off, or in which no test got to run, may hide any number of new failures.
    ran_a_test = bool(run.passed_count) or not run.unloaded.issuperset(run.failures)
    if not (run.explained and ran_a_test):
        return run
    text = f"Only tests that failed before you began; you may finish.\n{run.text}"
    return replace(run, only_known_failures=True, reason=f"{run.reason}, all known", text=text)


async def run_check_command(
    shell: Shell,
    command: str,
    reports: Sequence[str],
    timeout: float | None = None,
    only: Selection | None = None,
) -> TestRun:
    """Run one command of the check. Each of its lines must pass."""
    run = await run_tests(shell, require_every_line(command), timeout=timeout, reports=reports, only=only)
    return replace(run, command=command)


class CheckRunner:
    """Runs the tests of one turn, for the model and for the verdict."""

    def __init__(
        self,
        shell: Shell,
        session: Session,
        changes: ChangeTracker,
        breaker: Breaker,
        requirements: Requirements,
        *,
        allow_known_failures: bool,
        reports: Sequence[str] = (),
        baseline_runs: dict[str, TestRun] | None = None,
    ) -> None:
        """Create a runner. `baseline_runs` is shared with the run's other attempts."""
        self.shell = shell
        self.breaker = breaker
        self.last_check: list[TestRun] = []
        self.latched_tree: str | None = None  # The files as they were when the breaker latched.
        self.is_unsettled = False  # The files changed during every run of the last check.
        self.memory = RunMemory(shell, changes, {} if baseline_runs is None else baseline_runs)
        # These are the tests of the runs in the real workspace.
        self.seen_passing: set[str] = set()
        self.seen_failing: set[str] = set()
        self.last_seen_failing: dict[str, str | None] = {}  # Each has its runner, and has not passed since.
        self._session = session
        self._changes = changes
        self._checks = requirements.checks_in_force
        self._suites = requirements.suites
        self._left_out: set[str] = set()  # The user has been told once that these commands did not run.
        self._allow_known_failures = allow_known_failures
        self._reports = reports

    @property
    def checks(self) -> tuple[str, ...]:
        """The commands of the check, or the one that a verdict of this turn has used for want of a check."""
        fallback = self._session.history.fallback_check
        return (fallback,) if fallback else self._checks

    @property
    def known_failures(self) -> dict[str, tuple[str, ...]]:
        """The tests that may keep failing, by each command of the check that was tried on the baseline."""
        if not self._allow_known_failures:
            return {}
        recorded = self._session.history.known_failures
        keys = {command: self._as_journalled(command) for command in self._checks}
        return {command: recorded[key] for command, key in keys.items() if key in recorded}

    @property
    def latch_message(self) -> str:
        """What the model is told once the breaker has latched."""
        return (
            f"{ExitReason.TEST_ITERATION_LIMIT.code}: {self.breaker.limit} test runs in a row were red, so"
            f" no more are run in this turn. That leaves you {GRACE_ITERATIONS} replies in all to make a last"
            " fix and call finish; the check is then run once more."
        )

    def rearm_breaker(self) -> None:
        """Clear the breaker's count, and lift a latch that an earlier turn has left."""
        if self.breaker.latched:
            self._session.emit(BreakerEvent(latched=False))
        self.breaker.rearm()

    def known_failures_in(self, runs: Sequence[TestRun]) -> tuple[str, ...]:
        """Return the failures of these runs that may keep failing."""
        by_command = self.known_failures
        found: list[str] = []
        for run in runs:
            # A command of the model's own may run the tests of any part of the check.
            commands = [run.command] if run.command in self._checks else self._checks
            known = {name for command in commands for name in by_command.get(command, ())}
            if known:
                found += [name for name in run.failures if self._as_journalled(name) in known]
        return tuple(dict.fromkeys(found))

    def note_command(self, line: str) -> None:
        """Take note of a command of the model's, before it runs."""
        if only_reads(line):
            return
        packages = named_packages(line)
        if not only_builds(line):
            self._changes.start_span()
        elif packages:
            self._changes.start_span(packages)
        else:
            self._changes.end_span()
        if only_tests(line):
            return
        # It may install or start what a test needs, so another outcome after it is no sign of chance.
        self.memory.forget_outcomes()
        if only_builds(line):
            self.memory.forget_failed_baseline_runs()

    async def run_test_command(
        self, command: str, timeout: float | None, shell: Shell | None = None
    ) -> TestRun:
        """Run a test command that the model chose, in the shell of the agent that chose it."""
        self.note_command(command)
        shell = shell or self.shell
        if command.strip() in self.checks and shell.root == self.shell.root:
            [run], _ = await self.memory.observe(
                partial(self._run_each, [command.strip()], "model", timeout, shell)
            )
        else:
            run = await self._run(command, "model", timeout, shell)
        await self._count([run], is_check=self.checks == (run.command.strip(),))
        return run

    async def run_checks(self, commands: Sequence[str], by: Literal["model", "verdict"]) -> list[TestRun]:
        """Run these commands as the check, and count them as one run. Only the turn's time cap applies.

        For a verdict, they are run again if the files changed meanwhile, as they do under a formatter.
        """
        self.last_check = []
        for _ in range(_MAX_RUNS_TO_SETTLE if by == "verdict" else 1):
            runs, self.is_unsettled = await self.memory.observe(partial(self._run_available, commands, by))
            if not self.is_unsettled:
                break
        self.last_check = runs
        if runs:
            await self._count(runs, is_check=True)
        return runs

    async def reuse_check(self, commands: Sequence[str], *, even_if_red: bool) -> list[TestRun] | None:
        """Return the latest run of each command, if they all still apply to the files as they are."""
        runs = await self.memory.current_runs(commands, self._left_out, even_if_red=even_if_red)
        if runs is None:
            return None
        if runs != self.last_check:
            self.last_check = runs
        self.is_unsettled = False
        return self.last_check

    def runs_on(self, tree: str) -> list[TestRun]:
        """Return the latest run of each command of the check, if they were all of these files."""
        return self.memory.runs_on(tree, [each for each in self.checks if each not in self._left_out])

    def revise_last_check(self, runs: Sequence[TestRun]) -> None:
        """Replace the runs of the last check with these, which say what reruns have shown."""
        self.last_check = list(runs)
        self.memory.revise(runs)

    async def survey(self) -> list[TestRun]:
        """Run the check to see what fails before any work is done. The breaker does not count it."""
        baseline_runs = self.memory.baseline_runs
        known = [baseline_runs[command] for command in self.checks if command in baseline_runs]
        is_known = len(known) == len(self.checks) and not any(run.in_view for run in known)
        if known and is_known and await self._changes.tree() == await self._changes.baseline():
            self.seen_failing.update(name for run in known for name in run.failures)
            return known
        runs, _ = await self.memory.observe(partial(self._run_available, self.checks, "baseline"))
        return runs

    async def run_on_untouched(self, commands: Sequence[str]) -> list[TestRun]:
        """Run the commands in a workspace that is still the baseline. The breaker does not count it."""
        runs, _ = await self.memory.observe(partial(self._run_each, commands, "baseline", None, self.shell))
        await self.shell.stop_background()
        return runs

    async def rerun(self, command: str, only: Selection | None) -> TestRun:
        """Run some of the check's tests again, to see whether they failed by chance."""
        return await self.memory.observe_rerun(partial(self._run, command, "rerun", None, self.shell, only))

    async def run_in_view(
        self, view: View, command: str, by: CheckPurpose, timeout: float | None, only: Selection | None
    ) -> TestRun:
        """Run a command of the check in a view. The breaker does not count it."""
        self._session.emit(ProgressEvent(f"running {command} in a copy"))
        run = await run_check_command(view.shell, view.translate(command), self._reports, timeout, only)
        return self._journal(replace(run, command=command, in_view=True), by, only)

    async def _run_each(
        self, commands: Sequence[str], by: CheckPurpose, timeout: float | None, shell: Shell
    ) -> list[TestRun]:
        return [await self._run(command, by, timeout, shell) for command in commands]

    async def _run(
        self,
        command: str,
        by: CheckPurpose,
        timeout: float | None,
        shell: Shell,
        only: Selection | None = None,
    ) -> TestRun:
        """Run one command in the real workspace, and journal it."""
        self._session.emit(ProgressEvent(f"running {command}"))
        if by != "model" or command.strip() in self.checks:
            run = await run_check_command(shell, command, self._reports, timeout, only)
        else:
            run = await run_tests(shell, command, timeout=timeout, reports=self._reports, is_check=False)
        if shell.root != self.shell.root:
            folder = shell.root.relative_to(self.shell.root)
            run = apply_known_failures(run, set(self.known_failures_in([run])))
            return self._journal(replace(run, command=f"cd {shlex.quote(str(folder))} && {command}"), by)
        self.seen_passing |= run.passes
        self.seen_failing.update(run.failures)
        for name in run.passes.intersection(self.last_seen_failing):
            del self.last_seen_failing[name]
        if by != "baseline":
            self.last_seen_failing |= dict.fromkeys(run.failures, run.runner)
        return self._journal(run, by, only)

    def _journal(self, run: TestRun, by: CheckPurpose, only: Selection | None = None) -> TestRun:
        """Journal the run, and return it with the known failures forgiven."""
        if not run.only_known_failures:
            run = apply_known_failures(run, set(self.known_failures_in([run])))
        seconds = round(run.duration, 2)
        self._session.emit(
            CheckEvent(
                run.command, by, run.state, run.reason, run.failures, run.passed_count, seconds, bool(only)
            )
        )
        return run

    async def _run_available(self, commands: Sequence[str], by: CheckPurpose) -> list[TestRun]:
        """Run the commands, but leave out a detected suite that is not installed and is not called for."""
        suites = {suite.command: suite for suite in self._suites}
        runs = []
        for command in commands:
            suite = suites.get(command)
            missing = (
                f"{suite.tool} is not installed" if suite and await lacks_tool(suite, self.shell) else ""
            )
            if missing and await self._leave_out(suite, missing):
                continue
            run = await self._run(command, by, None, self.shell)
            if missing and run.state != "green" and not run.passed_count:
                run = replace(run, state="unavailable", reason=missing, text=f"{missing}\n{run.text}")
            if run.state != "unavailable" or not await self._leave_out(suite, "its tools are not installed"):
                runs.append(run)
        return runs

    async def _leave_out(self, suite: Suite | None, reason: str) -> bool:
        """Return whether the check can do without this suite. If so, tell the user."""
        if suite is None or len(self._suites) == 1:
            return False
        changes = await self._changes.agent_changes()
        if is_affected(suite, self._suites, [change.path for change in changes]):
            return False
        if suite.command not in self._left_out:
            self._left_out.add(suite.command)
            self._session.emit(NoticeEvent(f"`{suite.command}` did not run: {reason}"))
        return True

    async def _count(self, runs: Sequence[TestRun], *, is_check: bool) -> None:
        """Tell the breaker of the runs. One that is neither red nor green leaves the count as it is."""
        command = " && ".join(" ".join(run.command.split()) for run in runs)
        passes = {name for run in runs for name in run.passes}
        if any(run.state == "red" and not run.only_known_failures for run in runs):
            new_failures: set[str] = set()
            for run in runs:
                new_failures |= set(run.failures).difference(self.known_failures_in([run]))
            self.breaker.record_red(command, new_failures, passes)
        elif all(run.acceptable for run in runs):
            self.breaker.record_green(command, passes, is_check=is_check)
        if self.breaker.latched and self.latched_tree is None:
            self.latched_tree = await self._changes.tree()
            self._session.emit(BreakerEvent(latched=True))
            note = f"the test breaker latched after {self.breaker.limit} red runs in a row"
            self._session.emit(NoticeEvent(note))

    def _as_journalled(self, text: str) -> str:
        """Return the text as the session's state has it, with any secret masked."""
        return self._session.masker.mask(clean(text))
