"""Gather the facts about the model's work, and act on the verdict that they lead to."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from latchwork.config.settings import TestSettings
from latchwork.core.errors import ExitReason
from latchwork.core.events import KnownFailuresEvent, NoticeEvent, Requirements
from latchwork.core.result import CheckResult, Result
from latchwork.session.session import Session
from latchwork.utils.format import join_limited, last_lines
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.evidence.grading import Findings
from latchwork.verification.execution.outcome import TestRun
from latchwork.verification.requirements import fallback_check_command
from latchwork.verification.tampering.originals import TestEdits, runs_needing_edits
from latchwork.verification.verdict import (
    Facts,
    Verdict,
    breaker_latched,
    decide,
    evidence_of,
    objection_to_check,
    tampering,
)
from latchwork.workspace.snapshots.snapshots import Change
from latchwork.workspace.snapshots.tracker import ChangeTracker
from latchwork.workspace.workspace import Workspace

if TYPE_CHECKING:
    from latchwork.verification.evidence.collector import EvidenceCollector
    from latchwork.verification.evidence.patch import Patch

_MAX_NAMES_IN_BRIEFING = 20


class _Rejection(NamedTuple):
    """The state of the workspace when a red check was last sent back to the model."""

    tree: str
    writes: int


class Verifier:
    """Decides whether the work of one turn is done. Outside discuss mode, nothing else grants exit 0."""

    def __init__(
        self,
        workspace: Workspace,
        session: Session,
        requirements: Requirements,
        settings: TestSettings,
        check_runner: CheckRunner,
        changes: ChangeTracker,
        withheld_variables: Sequence[str],
    ) -> None:
        self._session = session
        self._requirements = requirements
        self._settings = settings
        self._check_runner = check_runner
        self._changes = changes
        self._withheld_variables = withheld_variables
        self._workspace = workspace
        self._root = workspace.root
        self._verdicts: list[Verdict] = []
        self._last_facts: Facts | None = None
        self._rejection: _Rejection | None = None
        # The facts about the last green check, which hold for as long as that check does.
        self._examined: tuple[Sequence[TestRun], Facts] | None = None
        self._final_edits = TestEdits()

    @cached_property
    def _collector(self) -> "EvidenceCollector":
        # Its many patterns take time to compile, which would delay the first request.
        from latchwork.verification.evidence.collector import EvidenceCollector

        return EvidenceCollector(
            self._workspace, self._session, self._settings, self._check_runner, self._changes
        )

    async def prepare(self) -> None:
        """Find the known failures, if they are allowed. Call this before the first request."""
        if not self._settings.allow_known_failures:
            return
        known = self._check_runner.known_failures
        untried = [command for command in self._check_runner.checks if command not in known]
        if not untried:
            return
        by_command = dict(self._session.history.known_failures)
        try:
            runs = await self._collector.run_before_work(untried)
        finally:
            await self._collector.close_view()
        for run in runs:
            by_command[run.command] = run.failures
            if run.state != "green" and not run.failures:
                note = f"`{run.command}` fails but names no test, so no failure counts as known"
                self._session.emit(NoticeEvent(note))
        self._session.emit(KnownFailuresEvent(by_command))

    def briefing(self) -> str | None:
        """Return what the model is told about the known failures, if there are any."""
        names = [name for names in self._check_runner.known_failures.values() for name in names]
        if not names:
            return None
        listed = join_limited(list(dict.fromkeys(names)), _MAX_NAMES_IN_BRIEFING)
        return f"These tests already fail, and may stay so unless the task is to fix them: {listed}"

    async def verify(self, *, answered: bool = False) -> str | None:
        """Return None if the turn is complete, or else what the model must fix. Raise if it has failed."""
        self._last_facts = None
        facts = await self.gather_facts(answered=answered)
        verdict, self._last_facts = decide(facts), facts
        self._verdicts.append(verdict)
        if verdict.outcome == "failed":
            raise verdict.as_error()
        if verdict.outcome == "retry":
            if verdict.reason is ExitReason.CHECK_FAILED:
                self._rejection = _Rejection(await self._changes.tree(), self._changes.writes)
            return verdict.message
        if verdict.outcome == "unverified":
            self._session.emit(NoticeEvent(f"not verified: {verdict.message}"))
        return None

    async def gather_facts(self, *, answered: bool = False) -> Facts:
        """Stop the background commands, and run what the verdict depends on and no more."""
        await self._check_runner.shell.stop_background()
        self._changes.end_span()
        facts = await self._facts_before_check(answered)
        previous_check = self._check_runner.last_check
        facts = await self._add_final_check(facts)
        if not facts.final or facts.is_question:
            facts = replace(facts, findings=Findings(has_changes=False))
            return await self._add_changes(facts) if objection_to_check(facts) else facts
        try:
            was_judged = self._check_runner.last_check is previous_check and bool(self._verdicts)
            return await self._examine(facts, was_judged=was_judged)
        finally:
            await self._collector.close_view()

    def refuse_if_latched(self, detail: str) -> None:
        """End the turn with the breaker's error if the breaker has latched."""
        if self._check_runner.breaker.latched:
            raise breaker_latched(self._settings.max_failures, detail).as_error()

    def add_to_result(self, result: Result, changed: Sequence[Change]) -> Result:
        """Return the result with what the checks showed. `changed` comes from `ChangeTracker.end`."""
        runs, edited = self._check_runner.last_check, set(self._final_edits.edited)
        facts = self._last_facts
        # After work that was sent back, the files may have changed again.
        if facts and self._verdicts[-1].outcome != "retry":
            evidence, untested = evidence_of(facts), tuple(facts.findings.untested_files)
            result = replace(
                result,
                evidence=evidence.level,
                evidence_reason=evidence.reason,
                untested_files=untested,
                tests=facts.tests,
            )
        return replace(
            result,
            verified=bool(self._verdicts) and self._verdicts[-1].outcome == "verified",
            checks=tuple(
                CheckResult(run.command, run.state == "green", run.failures, last_lines(run.output))
                for run in runs
            ),
            edited_tests=tuple(change.path for change in changed if change.path in edited),
            known_failures=self._check_runner.known_failures_in(runs),
        )

    def failing_tests(self, tree: str) -> int | None:
        """Return how many tests fail on the final files, which `tree` has, or None if that is not known."""
        facts = self._last_facts if self._verdicts and self._verdicts[-1].outcome == "failed" else None
        if facts and facts.broken_files:
            return None
        finding = tampering(facts) if facts else None
        if finding and finding.weakened:
            return len(finding.failures) or 1
        runs = facts.final if facts else self._check_runner.runs_on(tree)
        red = [run for run in runs if run.state != "green"]
        # A file that cannot be loaded, or a runner that names no failure, may hide any number of them.
        if not runs or any(run.unloaded or (run.runner and not run.failures) for run in red):
            return None
        return sum(len(run.failures) or 1 for run in red)

    async def record_final_edits(self, changed: Sequence[Change]) -> None:
        """Find the edited tests among the turn's final changes, so that the result can list them."""
        self._final_edits = await self._find_edits(changed, self._settings.paths)

    async def _facts_before_check(self, answered: bool) -> Facts:
        """Return the facts that running the check would alter, as it can write files or trip the latch."""
        is_idle = False
        if answered or self._requirements.require_changes:
            is_idle = not await self._changes.agent_changes()
        latched, attempts = self._check_runner.breaker.latched, self._session.attempts
        return Facts(
            self._requirements,
            self._settings,
            self._withheld_variables,
            has_other_attempts=bool(attempts.others) and not attempts.has_completed,
            answered=answered,
            is_idle=is_idle,
            latched=latched,
            unchanged_since_latch=latched and await self._changes.tree() == self._check_runner.latched_tree,
            warned_of_weakening=any(each.reason is ExitReason.TESTS_WEAKENED for each in self._verdicts),
            warned_of_evidence=any(each.reason is ExitReason.UNPROVEN for each in self._verdicts),
        )

    async def _add_final_check(self, facts: Facts) -> Facts:
        if facts.unchanged_since_latch:
            runs = self._check_runner.last_check
        else:
            runs = await self._run_check(facts.is_question)
        expected_files = self._requirements.expected_files
        return replace(
            facts,
            final=tuple(runs),
            known_failures=self._check_runner.known_failures_in(runs),
            seen_passing=frozenset(self._check_runner.seen_passing),
            missing_files=[path for path in expected_files if not os.access(self._root / path, os.F_OK)],
        )

    async def _run_check(self, is_question: bool) -> list[TestRun]:
        """Run the check on the final files, unless it is not called for or its last run still applies."""
        if self._requirements.no_verify:
            return []
        if is_question and self._requirements.check_detected and not self._session.history.red_seen:
            return []
        commands = self._check_runner.checks or self._fallback_check()
        if not commands:
            return []
        reused = await self._check_runner.reuse_check(commands, even_if_red=self._rejection is not None)
        return reused or await self._check_runner.run_checks(commands, "verdict")

    def _fallback_check(self) -> tuple[str, ...]:
        """Return the model's last test command as the check, if that run was red."""
        line = self._session.history.last_red_command
        if not line:
            return ()
        command = fallback_check_command(line)
        note = f"there is no check, so the model's last red test run stands in: {command}"
        self._session.emit(NoticeEvent(note))
        return (command,)

    async def _find_broken_files(self) -> dict[str, str]:
        from latchwork.verification.broken_files import BrokenFileFinder

        changes, check_runner = self._changes, self._check_runner
        baseline = await changes.baseline()
        finder = BrokenFileFinder(check_runner.shell, changes.snapshots, baseline, check_runner.checks)
        return await finder.find(await changes.agent_changes())

    async def _add_changes(self, facts: Facts) -> Facts:
        """Add the facts that decide whether work that is not accepted gets another try."""
        tree = await self._changes.tree()
        return replace(
            facts,
            changed_files=[change.path for change in await self._changes.since_baseline(tree)],
            unchanged_since_rejection=await self._is_unchanged_since_rejection(tree),
        )

    async def _is_unchanged_since_rejection(self, tree: str) -> bool:
        if self._rejection is None:
            return False
        if self._changes.writes == self._rejection.writes:
            return True
        changed = await self._changes.snapshots.changes(self._rejection.tree, tree)
        outputs = self._session.history.check_outputs.keys() - {
            change.path for change in await self._changes.agent_changes()
        }
        return all(change.path in outputs for change in changed)

    async def _examine(self, facts: Facts, *, was_judged: bool) -> Facts:
        """Add what the other trees show about the final check. `was_judged` means that its run is not new."""
        if facts.red_runs and self._settings.compare and all(run.state == "red" for run in facts.red_runs):
            facts = await self._add_comparison(facts, may_rerun=not (was_judged or facts.latched))
        findings = Findings(
            is_unsettled=self._check_runner.is_unsettled, flaky=await self._flaky_tests(facts)
        )
        facts = replace(facts, findings=findings)
        if not objection_to_check(facts):
            facts = replace(facts, broken_files=await self._find_broken_files())
        if objection_to_check(facts):
            return await self._add_changes(facts)
        if not (self._examined and self._examined[0] is self._check_runner.last_check):
            self._examined = self._check_runner.last_check, await self._add_evidence(facts)
        known = self._examined[1]
        return replace(
            known,
            warned_of_weakening=facts.warned_of_weakening,
            warned_of_evidence=facts.warned_of_evidence,
            latched=facts.latched,
        )

    async def _add_comparison(self, facts: Facts, *, may_rerun: bool) -> Facts:
        """Add the baseline of a red check, and see whether its new failures are only flaky."""
        baseline = await self._collector.baseline_runs(facts.red_runs)
        if not may_rerun:
            return replace(facts, baseline=baseline)
        final = [
            run if run.acceptable else await self._collector.excuse_flakes(run, baseline[run.command])
            for run in facts.final
        ]
        self._check_runner.revise_last_check(final)
        return replace(facts, baseline=baseline, final=tuple(final))

    async def _flaky_tests(self, facts: Facts) -> list[str]:
        excused = [name for run in facts.final if run.only_flakes for name in run.failures]
        names = dict.fromkeys([*await self._check_runner.memory.flaky_tests(), *excused])
        return [name for name in names if name not in facts.known_failures]

    async def _add_evidence(self, facts: Facts) -> Facts:
        """Add what a green check shows about the change."""
        collector, settings = self._collector, self._settings
        changed = await self._changes.since_baseline()
        all_edits = await self._find_edits(changed, settings.paths)
        patch = await collector.patch(all_edits)
        if settings.compare:
            facts = replace(facts, baseline=await collector.baseline_runs(facts.final))
            await collector.remember(patch, facts.final)
        if settings.edits != "free":
            edits = (
                await self._find_edits(changed, settings.guarded_paths) if settings.may_edit else all_edits
            )
            facts = await self._add_edited_tests(facts, patch, edits)
            finding = tampering(facts)
            if finding and finding.weakened:
                return facts
        findings = await collector.look_at_the_check(
            patch, facts.final, facts.baseline if settings.compare else {}, facts.findings
        )
        if settings.compare and patch.changes and not findings.disbelief:
            findings = await collector.look_for_proof(patch, facts.final, facts.baseline, findings)
        return replace(facts, findings=findings)

    async def _add_edited_tests(self, facts: Facts, patch: "Patch", edits: TestEdits) -> Facts:
        """Add the edits to the tests, and the runs that show whether the green check depends on them."""
        collector = self._collector
        too_large = await collector.changed_without_copy()
        if too_large:
            edited, unrecorded = (
                tuple(sorted({*paths, *too_large})) for paths in (edits.edited, edits.unrecorded)
            )
            edits = replace(edits, edited=edited, unrecorded=unrecorded)
        facts = replace(
            facts, edits=edits, unfixed=collector.unfixed_tests(patch, facts.final, facts.baseline)
        )
        if not edits.can_restore_originals:
            return facts
        if edits.edited:
            facts = replace(
                facts, originals=await collector.original_runs(patch, edits, facts.final, facts.baseline)
            )
            suspects = runs_needing_edits(edits, facts.final, facts.originals)
            if not facts.baseline and self._settings.edits != "strict":
                facts = replace(facts, baseline=await collector.baseline_runs(suspects))
        finding = tampering(facts)
        if finding and finding.weakened:
            # Before the work is refused, make sure that the copying is not what made those tests fail.
            facts = replace(facts, view_problem=await collector.view_problem(patch, facts.final))
        return facts

    async def _find_edits(self, changed: Sequence[Change], globs: Sequence[str]) -> TestEdits:
        if not changed:
            return TestEdits()
        from latchwork.verification.tampering.edits import EditFinder

        baseline = await self._changes.baseline()
        finder = EditFinder(self._root, self._changes.snapshots, baseline, changed, globs)
        return await finder.find(self._check_runner.checks or self._requirements.checks)
