"""Decides whether the model's claim to be done holds. Outside discuss mode, only this grants exit 0."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latchwork.checks import objections
from latchwork.checks.bench import Bench
from latchwork.checks.changes import Changes
from latchwork.checks.originals import Doubt, Edits, try_originals
from latchwork.checks.rewind import Rewind
from latchwork.checks.testrun import TestRun
from latchwork.config.settings import TestSettings
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import CheckResult, Demands, Emit, KnownFailures, Notice, Result
from latchwork.session.history import History
from latchwork.wording import counted, listed, shortened
from latchwork.workspace.snapshots import Change

_BRIEFED = 20  # known failures that the model is told by name


class Verdict:
    def __init__(
        self,
        root: Path,
        demands: Demands,
        bench: Bench,
        changes: Changes,
        history: History,
        emit: Emit,
        tests: TestSettings,
        withheld: Sequence[str],
    ) -> None:
        """The turn must have started. `withheld` names the variables that commands do not get."""
        assert history.turn
        self._root = root
        self._demands = demands
        self._bench = bench
        self._changes = changes
        self._history = history
        self._emit = emit
        self._tests = tests
        self._withheld = withheld
        self._rewind = Rewind(bench, changes, history.turn.session, emit)
        self._verified = False
        self._rejected_tree: str | None = None
        self._writes_at_rejection = 0
        self._edits = Edits()
        self._doubts: dict[str, Doubt | None] = {}  # by the tree that was tried with the original tests
        changes.at_end.append(self._find_edits)

    async def prepare(self) -> None:
        """Find the known failures, if they are allowed. Call it before the first request."""
        if not self._tests.allow_known_failures:
            return
        checks, known = self._bench.checks, self._history.known_failures or {}
        if untried := [command for command in checks if command not in known]:
            for run in await self._rewind.on_baseline(untried):
                known = {**known, run.command: run.failures}
                if run.state != "green" and not run.failures:
                    self._emit(Notice(f"`{run.command}` fails but names no test, so nothing is forgiven"))
            self._emit(KnownFailures(known))
        self._bench.known_failures = {command: known[command] for command in checks}

    def briefing(self) -> str:
        """What the model must know once `prepare` has run; often nothing."""
        known = list(dict.fromkeys(name for names in self._bench.known_failures.values() for name in names))
        if not known:
            return ""
        names = listed(known, _BRIEFED)
        return f"These tests already fail, and may stay so unless the task is to fix them: {names}"

    async def judge(self, *, answered: bool = False) -> str | None:
        """Returns None if the turn is complete, or what the model must mend; raises if it has failed."""
        await self._bench.shell.stop_background()
        needs_changes = answered or self._demands.require_changes
        is_idle = needs_changes and not await self._changes.by_the_model(self._history.check_wrote)
        is_question = answered and is_idle
        was_latched = self._bench.breaker.latched
        if was_latched and await self._changes.tree() == self._bench.latched_tree:
            raise await self._with_hints(self._latched("nothing was changed after that"))

        runs = await self._run_check(is_question)
        red = [run for run in runs if not run.acceptable]
        missing = [path for path in self._demands.expected_files if not os.access(self._root / path, os.F_OK)]
        if was_latched and (red or not runs):
            detail = objections.describe(red) or "there is no check to show that it was mended"
            raise await self._with_hints(self._latched(detail))
        await self._require_available(red)
        if red or missing:
            return await self._reject(red, missing, is_question)
        if self._demands.require_changes and is_idle:
            cause = "the model ended the turn with every file as it was"
            raise AgentError(Ending.NO_CHANGES, cause, [f'agent resume {SESSION} "Make the change now."'])

        was_warned = any(doubt and doubt.weakened for doubt in self._doubts.values())
        doubt = await self._doubt() if runs and not is_question else None
        if doubt and doubt.weakened:
            if was_latched:
                raise self._latched(f"the check is green only with edited tests: {doubt.why}")
            if was_warned:
                raise objections.tests_weakened(doubt, self._edits.edited)
            return objections.mend_the_tests(doubt, self._edits.edited)
        reservation = self._reservation(runs, doubt)
        if reservation:
            self._emit(Notice(f"not verified: {reservation}"))
        self._verified = not reservation
        return None

    def refuse_if_latched(self, detail: str) -> None:
        if self._bench.breaker.latched:
            raise self._latched(detail)

    def complete(self, result: Result, changed: Sequence[Change]) -> Result:
        """Fill in what was seen. `changed` is what `Changes.end` returned."""
        runs, edited = self._bench.last_check, set(self._edits.edited)
        return replace(
            result,
            verified=self._verified,
            checks=tuple(CheckResult(run.command, run.state == "green", run.failures) for run in runs),
            edited_tests=tuple(change.path for change in changed if change.path in edited),
            known_failures=self._bench.still_failing,
        )

    async def _run_check(self, is_question: bool) -> list[TestRun]:
        bench = self._bench
        if self._demands.no_verify:
            return []
        if is_question and self._demands.check_detected and not self._history.red_seen:
            return []
        if not bench.checks and (command := self._history.last_red_command):
            from latchwork.checks.stand_in import repeatable

            command = repeatable(command)
            self._emit(Notice(f"there is no check, so the model's last red test run stands in: {command}"))
            bench.checks = (command,)
        if not bench.checks:
            return []
        all_acceptable = all(run.acceptable for run in bench.last_check)
        if bench.check_is_current and (all_acceptable or self._rejected_tree):
            return bench.last_check
        return await bench.check("verdict")

    async def _reject(self, red: Sequence[TestRun], missing: Sequence[str], is_question: bool) -> str:
        tree = await self._changes.tree()
        if is_question or await self._is_as_rejected(tree):
            error = objections.check_failed(red, missing, is_question=is_question)
            raise await self._with_hints(error) if red else error
        self._rejected_tree, self._writes_at_rejection = tree, self._changes.writes
        return objections.mend_the_check(red, missing, self._withheld)

    async def _is_as_rejected(self, tree: str) -> bool:
        if self._rejected_tree is None:
            return False
        since = await self._changes.snapshots.changes(self._rejected_tree, tree)
        only_by_the_check = all(change.path in self._history.check_wrote for change in since)
        return only_by_the_check or self._changes.writes == self._writes_at_rejection

    async def _require_available(self, red: Sequence[TestRun]) -> None:
        """A script that is the model's to write is merely red, until it has been told so once."""
        for run in red:
            if run.state != "unavailable":
                continue
            own = [*self._demands.expected_files, *(change.path for change in await self._changes.so_far())]
            if not any(path in run.command for path in own) or await self._is_as_rejected(
                await self._changes.tree()
            ):
                last_words = shortened(run.output.strip().rpartition("\n")[2], 200)
                raise objections.check_unavailable(run.command, last_words or run.reason)

    async def _doubt(self) -> Doubt | None:
        if self._tests.edits == "free":
            return None
        tree = await self._changes.tree()
        await self._find_edits(await self._changes.snapshots.changes(await self._changes.baseline(), tree))
        if self._edits.edited and tree not in self._doubts:
            unrecorded = await self._changes.snapshots.unrecorded()
            self._doubts[tree] = await try_originals(
                self._rewind, self._bench.last_check, self._edits, unrecorded, self._tests.edits == "strict"
            )
        return self._doubts.get(tree)

    async def _find_edits(self, changed: Sequence[Change]) -> None:
        from latchwork.checks.edits import EditFinder  # slow to load, and not needed for the first request

        baseline, snapshots = await self._changes.baseline(), self._changes.snapshots
        checks = self._bench.checks or self._demands.checks
        self._edits = await EditFinder(self._root, snapshots, baseline, changed, self._tests.paths).find(
            checks
        )

    async def _with_hints(self, error: AgentError) -> AgentError:
        """Add the causes of a red check that are not the model's doing."""
        touched = tuple(change.path for change in await self._changes.so_far())
        failures = {name for run in self._bench.last_check for name in run.failures}
        untouched = [name for name in failures - self._bench.seen_passing if not name.startswith(touched)]
        if untouched and not self._tests.allow_known_failures:
            error.next_steps.append(f"agent resume {SESSION} --allow-known-failures")
        if self._withheld:
            objections.add_withheld(error, self._withheld)
        return error

    def _latched(self, detail: str) -> AgentError:
        return objections.latched(self._bench.breaker.limit, detail)

    def _reservation(self, runs: Sequence[TestRun], doubt: Doubt | None) -> str:
        """Why work that is accepted cannot be called verified; nothing if it can."""
        if doubt:
            return f"{doubt.why}; review the edits to {listed(self._edits.edited)}"
        if runs:
            known = self._bench.still_failing
            return f"{counted(len(known), 'known failure')} left: {listed(known)}" if known else ""
        if self._demands.no_verify:
            return "--no-verify was given"
        if self._demands.checks:
            return "a question was answered and nothing changed, so the check was not run"
        return "no check was found; name one with --verify"
