"""Look for a test that fails on the baseline's source and passes on the final files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from latchwork.verification.evidence.other_trees import TreeRunner
from latchwork.verification.evidence.patch import Patch
from latchwork.verification.execution.names import Comparison, files_of
from latchwork.verification.execution.narrowing import Selection, selects_by_file, selects_by_name
from latchwork.verification.execution.outcome import TestRun


@dataclass
class Proof:
    tests: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    problem: str | None = None  # Why a failure in the view was not believed.


def selection_of(tests: Collection[str], run: TestRun, files: Collection[str]) -> Selection | None:
    """Return what to ask of the runner to get these tests, or None if it must run them all."""
    if run.command in tests:
        return None
    if selects_by_name(run):
        return Selection(tests=tuple(tests))
    found = files_of(tests, files)
    if None in found or not selects_by_file(run):
        return None
    return Selection(tuple(sorted(filter(None, found))), tuple(tests))


class ProofFinder:
    """Tries the tests that the turn changed, and those that it turned green, on the baseline's source."""

    def __init__(self, patch: Patch, runner: TreeRunner, seen_failing: Collection[str]) -> None:
        self._patch = patch
        self._runner = runner
        self._seen_failing = seen_failing  # These have failed in the real workspace.

    async def find(self, pairs: Sequence[tuple[TestRun, TestRun]]) -> Proof:
        """Search each command, given its runs on the baseline and on the final files."""
        proof = Proof()
        tree = await self._patch.old_source_tree()
        if tree != self._patch.final:
            for baseline, final in pairs:
                await self._search(baseline, final, tree, proof)
        return proof

    async def _search(self, baseline: TestRun, final: TestRun, tree: str, proof: Proof) -> None:
        patch = self._patch
        turned_green = _turned_green(baseline, final)
        if tree == patch.baseline and baseline.in_view:
            first = baseline
        elif turned_green or patch.changes_tests:
            only = self._candidates(final, turned_green)
            if only == Selection():
                return  # The changed tests belong to another command.
            first = await self._runner.run(final, tree, "proof", only)
        else:
            return
        if first.state == "unavailable":
            proof.problem = first.reason
        failing = _turned_green(first, final)
        if first.command in failing and baseline.passes:
            failing = sorted(final.passes - baseline.passes) or [final.command]
        elif first.unloaded:
            # What does not load fails all of its tests, and the new ones among them say why.
            failing = [name for name in failing if name not in baseline.passes] or failing
        if not failing:
            return

        only = selection_of(failing, final, patch.all_tests)
        if not self._is_believable(failing, first, baseline):
            control = await self._runner.run(final, patch.final, "control", only)
            failing = _passing(failing, final, control)
            if not failing:
                proof.problem = "the tests fail in a copy of the workspace even with the change"
                return
        has_failed_twice = first is not baseline and set(failing) <= set(turned_green)
        if not has_failed_twice and ((only and not first.unloaded) or first.timed_out):
            second = await self._runner.run(final, tree, "proof", only)
            proof.flaky += _passing(failing, final, second)
        flaky = set(proof.flaky)
        proof.tests += [name for name in failing if name not in flaky]

    def _candidates(self, final: TestRun, turned_green: Sequence[str]) -> Selection | None:
        """Return the tests that could be proof. None stands for all, as when only their data has changed."""
        patch = self._patch
        changed = [path for path in patch.tests if path in patch.final_paths]
        if final.command in turned_green:
            return None
        if selects_by_name(final):
            defined = {name for names in patch.defined.values() for name in names}
            has_only_test_code = all(patch.defined.get(path) for path in changed)
            return Selection(tests=(*sorted(defined), *turned_green)) if has_only_test_code else None
        if not selects_by_file(final):
            return None
        own_files = files_of(final.passes, patch.all_tests)
        files = files_of(turned_green, patch.all_tests) | own_files.intersection(changed)
        has_helpers = any(not patch.defined.get(path) and path not in own_files for path in changed)
        if None in files or (has_helpers and not files) or (None in own_files and changed):
            return None
        return Selection(tuple(sorted(filter(None, files))))

    def _is_believable(self, failing: Sequence[str], run: TestRun, baseline: TestRun) -> bool:
        """Return whether it is clear, without a control run, that the view is not what makes them fail."""
        if all(name in self._seen_failing for name in failing):
            return True
        others_pass = bool(run.passes) or (baseline.in_view and bool(baseline.passes))
        return others_pass and run.self_evident.issuperset(failing)


def _turned_green(before: TestRun, final: TestRun) -> list[str]:
    """Return the tests that failed in the first run and pass in the final one, by their final names."""
    comparison = Comparison(before, final)
    names = []
    for name in comparison.went("failed", "passed"):
        names += [other for other in comparison.counterparts(name) if other in final.passes] or [name]
    return list(dict.fromkeys(names))


def _passing(names: Sequence[str], final: TestRun, other: TestRun) -> list[str]:
    """Return those of the final run's tests that also pass in another."""
    comparison = Comparison(final, other)
    return [name for name in names if comparison.outcome_now(name) == "passed"]
