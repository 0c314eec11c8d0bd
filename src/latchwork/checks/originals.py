"""Runs the check with the original tests, to tell whether it is green only because they were edited."""

from collections.abc import Sequence
from dataclasses import dataclass

from latchwork.checks.rewind import Rewind
from latchwork.checks.testrun import TestRun
from latchwork.wording import counted, listed

_UNLOADED_MODULE = "unittest.loader._FailedTest."


@dataclass(frozen=True)
class Edits:
    edited: tuple[str, ...] = ()  # tests and configuration that were changed or deleted; configuration added
    new_tests: tuple[str, ...] = ()  # these may need the edits, so they are kept out of the originals' run
    unseen: tuple[str, ...] = ()  # configuration that a new ignore rule keeps out of snapshots
    first_tests: bool = False  # the project had no test file, and no script of the check was edited


@dataclass(frozen=True)
class Doubt:
    """The originals did not pass."""

    weakened: bool  # if not, the tests may have followed a change of behaviour
    why: str
    failures: tuple[str, ...] = ()
    text: str = ""  # for the model


async def try_originals(
    rewind: Rewind, finals: Sequence[TestRun], edits: Edits, unrecorded: set[str], strict: bool
) -> Doubt | None:
    """`finals` is the passing check of the tree as it is."""
    if edits.unseen:
        return Doubt(
            strict, f"{listed(edits.unseen)} configures the runner and is hidden by a new ignore rule"
        )
    if lost := sorted(unrecorded.intersection(edits.edited)):
        return Doubt(strict, f"no copy of the original {listed(lost)} was kept, so it cannot be run")
    originals = await rewind.with_originals([run.command for run in finals], edits.edited + edits.new_tests)
    red = [pair for pair in zip(finals, originals, strict=True) if not _holds(*pair, edits)]
    if not red:
        return None
    failures = tuple(name for final, original in red for name in _hidden_failures(final, original))
    text = "\n".join(original.text for _, original in red)
    why = f"the original tests fail ({listed(failures) or red[0][1].reason})"
    if strict:
        return Doubt(True, why, failures, text)
    befores = await rewind.on_baseline([final.command for final, _ in red])
    signs = [_weakening(*pair, before) for pair, before in zip(red, befores, strict=True)]
    return Doubt(any(signs), "; ".join(filter(None, signs)) or why, failures, text)


def _holds(final: TestRun, original: TestRun, edits: Edits) -> bool:
    if original.state == "green":
        return True
    if original.forgiven:  # but leave to fail is not leave to bend the test
        return not _hidden_failures(final, original)
    had_nothing_to_run = edits.first_tests and not original.failures and not original.passed_count
    return had_nothing_to_run and bool(final.passed_count)


def _hidden_failures(final: TestRun, original: TestRun) -> list[str]:
    still_failing = set(final.failures)
    return [name for name in original.failures if name not in still_failing]


def _weakening(final: TestRun, original: TestRun, before: TestRun) -> str:
    """How the tests were weakened, or nothing if they may only have followed the code."""
    failing = _hidden_failures(final, original)
    if before.state != "green" and not _names_tests(before):
        return f"`{before.command}` failed before the work, and with the original tests it still does"
    if bent := _failed_in(before, failing):
        return f"the original {listed(bent)} failed before the work and still would"
    if skipped := [name for name in failing if name in final.skips]:
        return f"{listed(skipped)} would fail and is now skipped"
    if _size(final) < _size(before):
        return f"{counted(_size(before), 'test')} ran before the work, and now only {_size(final)}"
    return ""


def _failed_in(run: TestRun, names: Sequence[str]) -> list[str]:
    """Those that failed in `run` too, by name or with the file that holds them."""
    files = [name.removeprefix(_UNLOADED_MODULE) for name in run.unloaded]
    inside = tuple(file + separator for file in files for separator in ("::", " > ", "."))
    failed = set(run.failures)
    return [name for name in names if name in failed or name.startswith(inside)]


def _names_tests(run: TestRun) -> bool:
    return bool(run.failures or run.passed_count)


def _size(run: TestRun) -> int:
    """How many tests ran. A check that names none counts as one."""
    return (run.passed_count or 0) + len(run.failures) or 1
