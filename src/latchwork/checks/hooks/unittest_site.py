"""Loaded as `sitecustomize`: has `python -m unittest` report each test, and changes nothing else."""

import os
import sys

TYPE_CHECKING = False  # every Python process of the run loads this, so it imports little
if TYPE_CHECKING:
    from typing import Any

_OUTCOMES = {
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}


def _report_unittest(folder: str) -> None:
    import json
    import tempfile
    import unittest

    descriptor = tempfile.mkstemp(".jsonl", dir=folder)[0]
    encode, write_bytes = json.JSONEncoder().encode, os.write
    outermost: list[Any] = []  # tests may run suites of their own

    def write(**event: object) -> None:
        write_bytes(descriptor, (encode(event) + "\n").encode())

    def observe(result: "Any", method: str, arguments: "Any") -> None:
        if method == "startTestRun" and not outermost:
            outermost.append(result)
            write(start="unittest")
        elif not outermost or result is not outermost[0] or method == "startTestRun":
            return
        elif method == "stopTestRun":
            if sys.exc_info()[0] is None and not (result.shouldStop and result.wasSuccessful()):
                write(end=result.wasSuccessful())
        elif arguments[-1] is not None:  # None: a subtest that passed
            test, error = arguments[0], arguments[-1]
            message = result._exc_info_to_string(error, test) if isinstance(error, tuple) else ""
            write(outcome=_OUTCOMES[method], name=test.id(), message=message[-6000:])

    def watch(method: str) -> None:
        original = getattr(unittest.TextTestResult, method)

        def watched(result: "Any", *arguments: "Any") -> None:
            original(result, *arguments)
            observe(result, method, arguments)

        setattr(unittest.TextTestResult, method, watched)

    for method in (*_OUTCOMES, "startTestRun", "stopTestRun"):
        watch(method)


def _load_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if not __file__.startswith(entry + os.sep)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _load_the_hidden_sitecustomize()
    if (
        " -m unittest " in " ".join([*getattr(sys, "orig_argv", ()), ""])
        and "LATCHWORK_REPORTS" in os.environ
    ):
        _report_unittest(os.environ.pop("LATCHWORK_REPORTS"))
