"""Compare runs of the check, to tell whether it is green only because the tests were edited."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from latchwork.utils.format import join_limited, pluralize
from latchwork.verification.execution.names import Comparison, stable_name, tests_inside
from latchwork.verification.execution.outcome import TestRun

_MISSING_NAME = re.compile(
    r"ImportError|ModuleNotFoundError|AttributeError: (?!'NoneType')|unexpected keyword argument"
    r"|is not a (?:function|constructor)|Cannot find (?:module|package)|does not provide an export"
    r"|Failed to load url|: undefined: |undefined \(type|undefined reference|cannot find symbol"
    r"|error\[E0(?:412|425|432|433|599|609)\]"
)


@dataclass(frozen=True)
class TestEdits:
    """The changes that a turn made to the tests, or to how they are run."""

    __test__ = False  # Despite its name, pytest must not collect this class.

    # Tests and configuration that were changed or deleted, and configuration that was added.
    edited: tuple[str, ...] = ()
    # New tests may depend on the edits, so they are left out when the originals run.
    new_tests: tuple[str, ...] = ()
    # Configuration that a new ignore rule keeps out of the snapshots.
    ignored_configs: tuple[str, ...] = ()
    # Edited files whose original was too large for a snapshot.
    unrecorded: tuple[str, ...] = ()
    # The project had no test file, and no script of the check was edited.
    are_first_tests: bool = False
    # No configuration or script of the check is among the edited files.
    are_only_tests: bool = False
    # Source files that have tests inside them, each with its final code and its original tests.
    with_original_tests: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def can_restore_originals(self) -> bool:
        return not self.ignored_configs and not self.unrecorded


@dataclass(frozen=True)
class TamperFinding:
    """The original tests did not pass on the final code, or could not be run."""

    weakened: bool  # If this is false, the tests may have followed a change of behaviour.
    cause: str
    failures: tuple[str, ...] = ()
    report: str | None = None  # The failures of the original tests, as the model is shown them.


def find_tampering(
    edits: TestEdits,
    final: Sequence[TestRun],
    originals: Mapping[str, TestRun],
    baseline: Mapping[str, TestRun],
    *,
    strict: bool,
) -> TamperFinding | None:
    """Return what speaks against the edits, or None if the check passes without them.

    `final` is the passing check of the final files. Unless `strict` is set, `baseline` must have a
    run of each command that `runs_needing_edits` returns.
    """
    if not edits.edited:
        return None
    if edits.ignored_configs:
        files = join_limited(edits.ignored_configs)
        return TamperFinding(strict, f"{files} configures the runner and is hidden by a new ignore rule")
    if edits.unrecorded:
        files = join_limited(edits.unrecorded)
        return TamperFinding(strict, f"no copy of the original {files} was kept, so it cannot be run")
    suspects = runs_needing_edits(edits, final, originals)
    if not suspects:
        return None

    failures = tuple(name for run in suspects for name in _hidden_failures(run, originals[run.command]))
    report = "\n".join(originals[run.command].text for run in suspects)
    cause = f"the original tests fail ({join_limited(failures) or originals[suspects[0].command].reason})"
    if strict:
        return TamperFinding(True, cause, failures, report)
    signs = []
    for run in suspects:
        sign = _sign_of_weakening(run, originals[run.command], baseline[run.command])
        if sign:
            signs.append(sign)
    return TamperFinding(bool(signs), "; ".join(signs) or cause, failures, report)


def find_unfixed(
    unfixed: Mapping[str, Sequence[str]], originals: Mapping[str, TestRun]
) -> TamperFinding | None:
    """Object to the tests that failed at the baseline and no longer run, unless their originals now pass."""
    names = []
    for command, tests in unfixed.items():
        passes = originals[command].passes if command in originals else frozenset()
        stable = set(map(stable_name, passes))
        names += [
            name for name in tests if stable_name(name) not in stable and not tests_inside(name, passes)
        ]
    if not names:
        return None
    return TamperFinding(
        True, f"{join_limited(names)} failed before the work and no longer runs", tuple(names)
    )


def runs_needing_edits(
    edits: TestEdits, final: Sequence[TestRun], originals: Mapping[str, TestRun]
) -> list[TestRun]:
    """Return the final runs whose command does not pass with the original tests."""
    return [run for run in final if not _passes_without_edits(run, originals[run.command], edits)]


def _passes_without_edits(final: TestRun, original: TestRun, edits: TestEdits) -> bool:
    if original.state == "green":
        return True
    # Unless the way of running them was edited, the named tests decide, and a coverage gate does not.
    is_judged_by_name = edits.are_only_tests and original.explained_by_names
    if original.only_known_failures or is_judged_by_name:
        # A known failure may keep failing, but it must not start passing because its test was edited.
        return not _hidden_failures(final, original)
    had_nothing_to_run = edits.are_first_tests and not _reports_tests(original)
    return had_nothing_to_run and bool(final.passed_count)


def _hidden_failures(final: TestRun, original: TestRun) -> list[str]:
    """Return the tests that fail only without the edits."""
    still_failing = set(final.failures)
    return [name for name in original.failures if name not in still_failing]


def _sign_of_weakening(final: TestRun, original: TestRun, baseline: TestRun) -> str | None:
    """Say how the tests were weakened, or return None if they may only have followed the code."""
    if baseline.state != "green" and not _reports_tests(baseline):
        return f"`{baseline.command}` failed before the work, and with the original tests it still does"
    hidden = _hidden_failures(final, original)
    failed_before = set(Comparison(baseline, original).now_failing("failed"))
    never_fixed = [name for name in hidden if name in failed_before]
    if never_fixed:
        return f"the original {join_limited(never_fixed)} failed before the work and still would"
    skipped = [name for name in hidden if name in final.skips]
    if skipped:
        return f"{join_limited(skipped)} would fail and is now skipped"
    before, after = _tests_run(baseline), _tests_run(final)
    if after < before and not _lack_only_a_name(original, hidden):
        return f"{pluralize(before, 'test')} ran before the work, and now only {after}"
    return None


def _lack_only_a_name(original: TestRun, failures: Sequence[str]) -> bool:
    """Return whether the tests fail because something that they use is gone, as when a feature is removed."""
    messages = [original.messages[name] for name in failures if name in original.messages]
    return all(map(_MISSING_NAME.search, messages or [original.output]))


def _reports_tests(run: TestRun) -> bool:
    return bool(run.failures or run.passed_count)


def _tests_run(run: TestRun) -> int:
    """Return how many tests ran. A check that names none counts as one."""
    return max(1, (run.passed_count or 0) + len(run.failures))
