"""Loaded as `sitecustomize` by every Python process of a test run.

It records which modules are imported, leads an editable install to the view if the run is in one, and makes
pytest, unittest and Django report each test.
"""

import os
import sys

TYPE_CHECKING = False  # Every Python process of the run loads this file, so it imports little.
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


class _Recorder:
    """Reports the outermost run of the process. Tests may run suites of their own, which are left out."""

    def __init__(self) -> None:
        self.result: Any = None

    def watch(self, result_class: type, method: str) -> None:
        original = getattr(result_class, method)

        def watched(result: "Any", *arguments: "Any", **keywords: "Any") -> None:
            original(result, *arguments, **keywords)
            if method == "startTestRun":
                self.start(result)
            elif result is self.result:
                raised = sys.exc_info()[0] is not None
                with self.file:
                    self.record(method, [*arguments, *keywords.values()], raised)

        setattr(result_class, method, watched)

    def start(self, result: "Any") -> None:
        # The variable is taken only now, because a launcher such as poetry has the same command line.
        folder = os.environ.pop("LATCHWORK_REPORTS", None)
        if not folder or self.result is not None:
            return
        self.result = result
        self.file = sys.modules["latchwork_report_file"].ReportFile(folder)
        with self.file:
            if os.environ.get("LATCHWORK_KEEP_GOING"):
                result.failfast = False
            self.file.write(start="unittest")

    def record(self, method: str, arguments: "Any", raised: bool) -> None:
        result = self.result
        if method == "stopTestRun":
            if not raised and not (result.shouldStop and result.wasSuccessful()):
                self.file.write(end=result.wasSuccessful(), stopped=result.shouldStop)
        elif arguments[-1] is not None:  # A subtest that passed has None for its error.
            test, error = arguments[0], arguments[-1]
            is_failure = isinstance(error, tuple) and _OUTCOMES[method] == "failed"
            message = result._exc_info_to_string(error, test) if is_failure else ""
            self.file.write(outcome=_OUTCOMES[method], name=test.id(), message=message[-6000:])


def _is_pytest(words: "Any") -> bool:
    """Return whether this process is pytest itself, and not a launcher that may change the import path."""
    # The interpreter's options come first, and the words from the script or module on match `sys.argv`.
    program = words[-len(sys.argv)] if words else ""
    return program.rpartition("/")[2] in ("pytest", "py.test", "-mpytest")


def _report_pytest() -> None:
    """Name our plugin, which a project that turns off pytest's autoload would otherwise never load."""
    theirs = os.environ.get("PYTEST_PLUGINS")
    os.environ["PYTEST_PLUGINS"] = "latchwork_report," + theirs if theirs else "latchwork_report"


def _runs_unittest(words: "Any") -> bool:
    """Return whether this command line starts unittest, or Django's runner that is built on it."""
    names = [word.rpartition("/")[2] for word in words]
    line = " " + " ".join(names) + " "
    is_django = " -m django " in line or any(name in ("manage.py", "django-admin") for name in names)
    return " -m unittest " in line or " -munittest " in line or (is_django and "test" in words)


def _report_unittest() -> None:
    import unittest

    __import__("latchwork_report_file")  # The tests may replace the import path before they start.
    recorder = _Recorder()
    for method in (*_OUTCOMES, "startTestRun", "stopTestRun"):
        recorder.watch(unittest.TextTestResult, method)
    if os.environ.get("LATCHWORK_ONLY"):
        run = unittest.TextTestRunner.run

        def run_selection(runner: "Any", suite: "Any") -> "Any":
            unittest.TextTestRunner.run = run  # type: ignore[method-assign]
            _prune(suite, sys.modules["latchwork_report_file"].read_selection())
            return run(runner, suite)

        unittest.TextTestRunner.run = run_selection  # type: ignore[method-assign,assignment]


def _prune(suite: "Any", is_wanted: "Any") -> bool:
    """Remove the tests that are not wanted from a suite, and return whether to keep it."""
    if hasattr(suite, "_tests"):
        suite._tests = [test for test in suite._tests if _prune(test, is_wanted)]
        return True
    file = getattr(sys.modules.get(type(suite).__module__), "__file__", None)
    return not (file and hasattr(suite, "id")) or bool(is_wanted(file, suite.id()))


def _record_modules(folder: str, opener: "Any" = open) -> None:
    """Write the name and the file of each module that is not the standard library's."""
    standard = os.path.dirname(os.__file__) + os.sep  # noqa: PTH120
    try:
        records = []
        for name, module in list(sys.modules.items()):
            # Asking a lazy module for an attribute would import it.
            file = (
                object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(module, type(os))
                else None
            )
            if isinstance(file, str) and ("-packages" in file or not file.startswith(standard)):
                records.append(os.fsencode(name + " " + os.path.abspath(file)))  # noqa: PTH100
        with opener(folder + "/" + str(os.getpid()) + ".loaded", "wb") as stream:
            stream.write(b"\0".join(records))
    except Exception:
        pass  # Without the record, a run with broken files finds out the same.


def _in_view(path: str) -> str:
    """Return the view's counterpart of a path in the real workspace, unless it only links back there."""
    real, view = os.environ["LATCHWORK_REAL"], os.environ["LATCHWORK_VIEW"]
    resolved = os.path.realpath(path)
    if not (resolved + os.sep).startswith(real + os.sep) or resolved.startswith(view):
        return path
    counterpart = view + resolved[len(real) :]
    return path if os.path.realpath(counterpart) == resolved else counterpart


class _ViewFinder:
    """Wraps the import hook of an editable install, so that it finds the view's files."""

    def __init__(self, finder: "Any") -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._finder, name)

    def find_spec(self, name: str, *arguments: "Any") -> "Any":
        spec = self._finder.find_spec(name, *arguments)
        if not spec or not spec.origin or _in_view(spec.origin) == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        file = _in_view(spec.origin)
        return spec_from_file_location(name, file) if os.access(file, os.F_OK) else None


def _import_from_view() -> None:
    sys.path[:] = [_in_view(entry) if entry else entry for entry in sys.path]
    for index, finder in enumerate(sys.meta_path):
        if "editable" in getattr(finder, "__module__", ""):
            sys.meta_path[index] = _ViewFinder(finder)


def _load_shadowed_sitecustomize() -> None:
    """Load the project's own `sitecustomize`, which this file comes before on the import path."""
    from importlib.machinery import PathFinder

    others = [entry for entry in sys.path if not __file__.startswith(entry + os.sep)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "LATCHWORK_VIEW" in os.environ:
        _import_from_view()
    if "LATCHWORK_LOADED" in os.environ:
        import atexit

        atexit.register(_record_modules, os.environ["LATCHWORK_LOADED"])
    _load_shadowed_sitecustomize()
    if "LATCHWORK_REPORTS" in os.environ:
        if _is_pytest(getattr(sys, "orig_argv", ())):
            _report_pytest()
        elif _runs_unittest(getattr(sys, "orig_argv", ())):
            _report_unittest()
