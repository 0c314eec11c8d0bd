"""Find the tests that should have run at the end, and did not."""

import re
from collections.abc import Callable, Mapping, Sequence

from latchwork.verification.evidence.patch import Patch
from latchwork.verification.execution.names import (
    Comparison,
    file_of,
    files_of,
    stable_name,
    tests_inside,
)
from latchwork.verification.execution.outcome import TestRun

IsExempt = Callable[[str | None], bool]  # It takes a test's file, or None if that is not known.

_BEFORE_TITLE = re.compile(r".*(?:::| > )")


def unfixed_tests(baseline: TestRun, final: TestRun, patch: Patch, is_exempt: IsExempt) -> list[str]:
    """Return the tests that failed at the baseline, and are now skipped or gone."""
    comparison = Comparison(baseline, final)
    names = [*comparison.went("failed", "skipped"), *comparison.went("failed", None)]
    return [name for name in names if not is_exempt(file_of(name, patch.all_tests))]


def dropped_tests(
    pairs: Sequence[tuple[TestRun, TestRun]], patch: Patch, is_exempt: IsExempt
) -> tuple[list[str], list[str]]:
    """Return the tests that passed at the baseline and are now skipped, and those that are gone.

    `pairs` has each command's runs on the baseline and on the final files. While as many tests have come
    as have gone, they count as moved or renamed.
    """
    skipped, gone, new = [], [], []
    for baseline, final in pairs:
        comparison = Comparison(baseline, final)
        skipped += comparison.went("passed", "skipped")
        gone += comparison.went("passed", None)
        new += [name for name in final.passes if name not in comparison.before]

    def guarded(names: Sequence[str]) -> list[str]:
        return [name for name in names if not is_exempt(file_of(name, patch.all_tests))]

    gone = guarded(gone)
    if len(gone) <= len(new):
        return guarded(skipped), []
    moved = set(map(_title, new))
    return guarded(skipped), [name for name in gone if _title(name) not in moved] or gone


def never_ran(patch: Patch, final: Sequence[TestRun]) -> list[str]:
    """Return the tests that the turn added and that did not pass, as far as the runners name their tests."""
    if not any(patch.added.values()) or not all(run.passes for run in final):
        return []
    ran = "\n".join(name for run in final for name in (*run.passes, *run.failures))
    return [
        f"{name} in {path}"
        for path, names in sorted(patch.added.items())
        for name in sorted(names)
        if not re.search(rf"(?<![^\W_]){re.escape(name.strip())}(?![^\W_])", ran)
    ]


def ran_changed_tests(patch: Patch, final: Sequence[TestRun]) -> bool:
    """Return whether tests or their data changed, unless the runs show that they left all of those out."""
    if not patch.changes_tests:
        return False
    files = files_of((name for run in final for name in run.passes), patch.all_tests)
    if not files or None in files:
        return True
    return any(path in files or not patch.defined.get(path) for path in patch.tests)


def left_red(
    failing: Mapping[str, str | None], final: Sequence[TestRun], patch: Patch, is_exempt: IsExempt
) -> list[str]:
    """Return the tests that failed when last seen and did not run at the end. `failing` has their runners."""
    runners = {run.runner for run in final if run.passes}
    ran = [name for run in final for name in (*run.passes, *run.failures)]
    titles = {stable_name(_title(name)) for name in ran}
    return [
        name
        for name, runner in failing.items()
        if runner in runners
        and stable_name(_title(name)) not in titles
        and not tests_inside(name, ran)
        and not is_exempt(file_of(name, patch.all_tests))
    ]


def _title(name: str) -> str:
    """Return a test's name without its file and its class, which a move would change."""
    title = _BEFORE_TITLE.sub("", name)
    return title if title != name else name.rpartition(".")[2]
