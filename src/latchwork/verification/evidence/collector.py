"""Make the runs that the evidence depends on, and no more."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from latchwork.config.settings import TestSettings
from latchwork.session.session import Session
from latchwork.utils.format import join_limited
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.evidence.grading import Findings
from latchwork.verification.evidence.other_trees import GreenRuns, TreeRunner
from latchwork.verification.evidence.outside_patch import HandWrites
from latchwork.verification.evidence.patch import Patch
from latchwork.verification.evidence.proof import ProofFinder, selection_of
from latchwork.verification.evidence.reach import loaded_modules, recorded_reach
from latchwork.verification.evidence.vanished import (
    dropped_tests,
    left_red,
    never_ran,
    ran_changed_tests,
    unfixed_tests,
)
from latchwork.verification.execution.names import Comparison, files_of, outcomes_of
from latchwork.verification.execution.narrowing import Selection, selects_by_file
from latchwork.verification.execution.outcome import TestRun
from latchwork.verification.project import Project
from latchwork.verification.tampering.edits import TestFiles
from latchwork.verification.tampering.originals import TestEdits
from latchwork.workspace.files.outline import is_code
from latchwork.workspace.snapshots.tracker import ChangeTracker
from latchwork.workspace.workspace import Workspace

MAX_RERUNS = 2


class EvidenceCollector:
    """Runs the check on the baseline, on the original tests and on the old source, for one turn."""

    def __init__(
        self,
        workspace: Workspace,
        session: Session,
        settings: TestSettings,
        check_runner: CheckRunner,
        changes: ChangeTracker,
    ) -> None:
        self._workspace = workspace
        self._session = session
        self._settings = settings
        self._check_runner = check_runner
        self._changes = changes
        self._test_files = TestFiles(settings.paths)
        self._guarded_files = TestFiles(settings.guarded_paths)
        self._runner = TreeRunner(workspace, check_runner)
        self._green_runs = GreenRuns(workspace)

    async def close_view(self) -> None:
        await self._runner.close()

    async def remember(self, patch: Patch, final: Sequence[TestRun]) -> None:
        """Keep the runs of the final files, which are the next turn's baseline."""
        await asyncio.to_thread(self._green_runs.put, final, patch.final)

    async def run_before_work(self, commands: Sequence[str]) -> list[TestRun]:
        """Run the commands on the baseline, before the model has been asked anything."""
        baseline = await self._changes.baseline()
        if await self._changes.tree() != baseline:
            return [
                await self._runner.run_command(command, baseline, "baseline", None) for command in commands
            ]
        runs = await self._check_runner.run_on_untouched(commands)
        # What the check wrote must not count as work.
        await self._changes.reset_baseline()
        return runs

    async def baseline_runs(self, final: Sequence[TestRun]) -> dict[str, TestRun]:
        """Return a run of each of these commands on the baseline, by command."""
        baseline, known = await self._changes.baseline(), self._check_runner.memory.baseline_runs
        is_untouched = not await self._changes.agent_changes()
        runs = {}
        for run in final:
            found = (
                run if is_untouched else known.get(run.command) or self._green_runs.get(run.command, baseline)
            )
            if found is None:
                found = known[run.command] = await self._runner.run(run, baseline, "baseline")
                await asyncio.to_thread(self._green_runs.put, [found], baseline)
            runs[run.command] = found
        return runs

    async def excuse_flakes(self, run: TestRun, baseline: TestRun) -> TestRun:
        """Rerun the tests that fail only since the work. If each then passes, the run is acceptable."""
        failing = Comparison(baseline, run).now_failing("passed")
        if run.command in failing or not failing or not run.explained or run.unloaded:
            return run
        forgiven = self._check_runner.known_failures_in([run])
        has_other_failures = not set(run.failures) <= {*failing, *forgiven}
        paths = await self._changes.snapshots.paths(await self._changes.tree())
        tests = {path for path in paths if is_code(path) and self._test_files.holds(path)}
        for _ in range(MAX_RERUNS):
            only = selection_of(failing, run, tests)
            rerun = await self._check_runner.rerun(run.command, only)
            comparison = Comparison(run, rerun)
            failing = [name for name in failing if comparison.outcome_now(name) != "passed"]
            if not failing and not has_other_failures and not rerun.acceptable and only:
                # Part of a suite cannot pass a coverage gate, so only the whole of it can tell.
                rerun = await self._check_runner.rerun(run.command, None)
            if not failing:
                return replace(run, only_flakes=rerun.acceptable and not has_other_failures)
            if only is None:
                break  # A rerun of the whole suite is too dear to make twice.
        return run

    async def patch(self, edits: TestEdits) -> Patch:
        """Return the turn's changes. `edits` are those among them that are the tests' own."""
        changes = self._changes
        trees = await changes.baseline(), await changes.tree()
        project = Project(self._workspace.root)
        patch = Patch(
            project, changes.snapshots, trees, await changes.agent_changes(), self._test_files, edits
        )
        await patch.load()
        return patch

    async def original_runs(
        self, patch: Patch, edits: TestEdits, final: Sequence[TestRun], baseline: Mapping[str, TestRun]
    ) -> dict[str, TestRun]:
        """Run each command on the final source with the original tests."""
        tree = await patch.original_tests_tree(edits)
        runs = {}
        for run in final:
            only = await self._affected_by(edits, patch, baseline[run.command]) if baseline else None
            original = await self._runner.run(run, tree, "originals", only)
            runs[run.command] = await self._without_flakes(original, run, tree, patch)
        return runs

    async def view_problem(self, patch: Patch, final: Sequence[TestRun]) -> str | None:
        """Return why the view cannot be believed, if the final files do not pass in it."""
        for run in final:
            control = await self._runner.run(run, patch.final, "control")
            if control.exit_code is None and control.state == "unavailable":
                return control.reason
            if not control.acceptable:
                return f"`{run.command}` does not pass in a copy of the workspace ({control.reason})"
        return None

    def unfixed_tests(
        self, patch: Patch, final: Sequence[TestRun], baseline: Mapping[str, TestRun]
    ) -> dict[str, list[str]]:
        """Return the tests that failed at the baseline and no longer run, by command."""
        pairs = [(baseline[run.command], run) for run in final if run.command in baseline]
        return {run.command: unfixed_tests(before, run, patch, self._is_exempt) for before, run in pairs}

    async def look_at_the_check(
        self, patch: Patch, final: Sequence[TestRun], baseline: Mapping[str, TestRun], findings: Findings
    ) -> Findings:
        """Add what the runs so far show, and whether the green depends on anything outside the patch."""
        pairs = [(baseline[run.command], run) for run in final if run.command in baseline]
        skipped, dropped = dropped_tests(pairs, patch, self._is_exempt)
        reach = recorded_reach(patch, final)
        return replace(
            findings,
            disbelief=reach.other_copy or await self._dependence_outside(patch, final),
            skipped=skipped,
            dropped=dropped,
            never_ran=never_ran(patch, final),
            left_red=left_red(self._check_runner.last_seen_failing, final, patch, self._is_exempt),
            has_changes=bool(patch.changes),
            sources=patch.sources,
            untested_files=reach.not_loaded,
            ran_changed_tests=ran_changed_tests(patch, final),
            is_compared=self._settings.compare,
        )

    async def look_for_proof(
        self, patch: Patch, final: Sequence[TestRun], baseline: Mapping[str, TestRun], findings: Findings
    ) -> Findings:
        """Add the proof. If there is none, make sure that the check loads the change."""
        finder = ProofFinder(patch, self._runner, self._check_runner.seen_failing)
        proof = await finder.find([(baseline[run.command], run) for run in final])
        findings = replace(findings, proof=proof.tests, flaky_before=proof.flaky, view_problem=proof.problem)
        if not patch.sources or recorded_reach(patch, final).loaded:
            return findings
        if not proof.tests and not await self._notices_broken_sources(patch, final):
            return replace(findings, untested_files=patch.sources)
        # The check does load a file, so Python's record has missed one that is run without being imported.
        is_refuted = set(findings.untested_files) >= set(patch.sources)
        return replace(findings, untested_files=()) if is_refuted else findings

    async def changed_without_copy(self) -> list[str]:
        """Return the test files that are too large for a snapshot, and that the model changed or deleted."""
        unrecorded = sorted(filter(self._guarded_files.holds, await self._changes.snapshots.unrecorded()))
        spans = self._changes.write_spans
        changed = []
        for path in unrecorded:
            try:
                time = os.lstat(self._workspace.root / path).st_ctime_ns
            except OSError:
                changed.append(path)
            else:
                if any(span.start <= time <= span.end for span in spans):
                    changed.append(path)
        return changed

    def _is_exempt(self, path: str | None) -> bool:
        """Return whether the user has left this test file to the task."""
        if self._settings.edits == "free":
            return True
        return path is not None and self._guarded_files.is_exempt(path)

    async def _notices_broken_sources(self, patch: Patch, final: Sequence[TestRun]) -> bool:
        """Return whether the check turns red when the changed source files are made unparsable."""
        tree = await patch.broken_source_tree()
        for run in final:
            canary = await self._runner.run(run, tree, "canary")
            fails_as_before = bool(canary.failures) and set(canary.failures) <= set(run.failures)
            if not canary.acceptable and not fails_as_before:
                return True
        return False

    async def _affected_by(self, edits: TestEdits, patch: Patch, baseline: TestRun) -> Selection | None:
        """Return the test files whose outcome the edits could change, or None if that could be any."""
        own_files = files_of(outcomes_of(baseline), patch.all_tests)
        if not selects_by_file(baseline) or None in own_files or not own_files.issuperset(edits.edited):
            return None
        importers = await asyncio.to_thread(patch.tests_that_import, edits.edited)
        if importers is None:
            return None
        files = {*edits.edited, *importers, *filter(None, files_of(baseline.failures, patch.all_tests))}
        return Selection(tuple(sorted(files)))

    async def _without_flakes(self, original: TestRun, final: TestRun, tree: str, patch: Patch) -> TestRun:
        """Rerun the original tests that fail, and leave out those that then pass."""
        only = selection_of(original.failures, final, patch.all_tests)
        if original.acceptable or not original.failures or original.unloaded or only is None:
            return original
        passes: set[str] = set()
        for _ in range(MAX_RERUNS):
            passes |= (await self._runner.run(final, tree, "rerun", only)).passes
            if passes.issuperset(original.failures):
                break
        failures = tuple(name for name in original.failures if name not in passes)
        return replace(original, failures=failures, passes=original.passes | passes)

    async def _dependence_outside(self, patch: Patch, final: Sequence[TestRun]) -> str | None:
        """Say what the check needs that a fresh clone with the patch would lack, if there is such a thing."""
        modules = loaded_modules(final)
        ignored = self._changes.snapshots.last_ignored
        writes = await asyncio.to_thread(
            lambda: HandWrites(self._changes.write_spans, patch).find(ignored, modules)
        )
        if writes.disbelief or not writes.ignored_files:
            return writes.disbelief
        root = self._workspace.root.resolve()
        imported = [path for path in writes.ignored_files if str(root / path) in modules]
        needed = imported
        if self._settings.compare:
            is_needed = await self._needs(writes.ignored_files, patch, final)
            needed = (imported or list(writes.ignored_files)) if is_needed else []
        if not needed:
            return None
        names = join_limited(needed, 3)
        if (await self._changes.snapshots.unrecorded()).isdisjoint(needed):
            return f"the check depends on {names}, which git ignores and the patch lacks"
        return f"the check depends on {names}, which the snapshots leave out and the patch lacks"

    async def _needs(self, files: Sequence[str], patch: Patch, final: Sequence[TestRun]) -> bool:
        """Return whether the check fails in a view without the files, and passes in one with them."""
        lacking = TreeRunner(self._workspace, self._check_runner, without=files)
        try:
            runs = [await lacking.run(run, patch.final, "clone") for run in final]
        finally:
            await lacking.close()
        # A test may skip itself when a file is missing.
        fails = [
            before
            for before, run in zip(final, runs, strict=True)
            if not run.acceptable or not run.skips.isdisjoint(before.passes)
        ]
        return bool(fails) and await self.view_problem(patch, fails) is None
