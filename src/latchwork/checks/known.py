"""When a red run is forgiven for failing only tests that failed before the work began."""

from collections.abc import Collection
from dataclasses import replace

from latchwork.checks.testrun import TestRun

_FORGIVEN = "Only tests that failed before you began; you may finish."


def forgive(run: TestRun, known: Collection[str]) -> TestRun:
    """A run that broke off, or in which no test got to run, may hide any number of new failures."""
    ran_a_test = bool(run.passed_count) or not run.unloaded.issuperset(run.failures)
    if run.failures and run.explained and ran_a_test and all(name in known for name in run.failures):
        return replace(run, forgiven=True, reason=f"{run.reason}, all known", text=f"{_FORGIVEN}\n{run.text}")
    return run
