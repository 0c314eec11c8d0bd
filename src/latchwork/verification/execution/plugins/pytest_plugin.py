"""A pytest plugin that reports each test as it ends, and keeps the run going past failures."""

from __future__ import annotations

import os
from typing import Any

import pytest
from latchwork_report_file import ReportFile, read_selection

_NO_TESTS_STATUS = 5
_KEEP_GOING = "latchwork_keep_going"


def pytest_configure(config: Any) -> None:
    # The variable is removed, so that xdist's workers and runs inside tests stay silent.
    folder = os.environ.pop("LATCHWORK_REPORTS", None)
    keeps_going = bool(folder and os.environ.get("LATCHWORK_KEEP_GOING"))
    if keeps_going or getattr(config, "workerinput", {}).get(_KEEP_GOING):
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
    if folder:
        config.pluginmanager.register(Recorder(folder, config, keeps_going))
    if os.environ.get("LATCHWORK_ONLY"):
        config.pluginmanager.register(Selector())


class Selector:
    """Leaves out the tests that were not asked for."""

    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        is_wanted = read_selection()
        root = getattr(config, "rootpath", None) or config.rootdir
        parts = [(item, *item.nodeid.partition("::")) for item in items]
        items[:] = [item for item, file, _, name in parts if is_wanted(f"{root}/{file}", name)]


class Recorder:
    """Writes a line of JSON for the start, for each test and for the end of the session."""

    def __init__(self, folder: str, config: Any, keeps_going: bool) -> None:
        self.folder = folder
        self.config = config
        self.keeps_going = keeps_going
        self.file = ReportFile(folder)
        self.session: Any = None
        self.cut_short = False

    def record(self, report: Any) -> None:
        file, _, name = report.nodeid.partition("::")
        message = ""
        if report.failed:
            printed = "".join(f"\n{title}:\n{text[-500:]}" for title, text in report.sections[-2:])
            message = _short_traceback(report.longrepr)[-6000:] + printed
        root = getattr(self.config, "rootpath", None) or self.config.rootdir
        self.file.write(outcome=report.outcome, file=f"{root}/{file}", name=name, message=message)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        with self.file:
            node.workerinput[_KEEP_GOING] = self.keeps_going

    def pytest_sessionstart(self, session: Any) -> None:
        self.session = session
        with self.file:
            self.file.write(start="pytest")

    def pytest_collectreport(self, report: Any) -> None:
        with self.file:
            if not report.passed:
                self.record(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        with self.file:
            is_subtest = hasattr(report, "context")
            if report.failed or (not is_subtest and (report.when == "call" or report.skipped)):
                self.record(report)

    def pytest_keyboard_interrupt(self) -> None:
        self.cut_short = True  # pytest.exit() can end a run early with status 0.

    def pytest_unconfigure(self) -> None:
        with self.file:
            if self.session is not None and not self.cut_short:
                ok = getattr(self.session, "exitstatus", 0) in (0, _NO_TESTS_STATUS)
                self.file.write(end=ok, stopped=bool(self.session.shouldfail or self.session.shouldstop))
            self.file.close()
        os.environ["LATCHWORK_REPORTS"] = self.folder


def _short_traceback(failure: Any) -> str:
    """Return the traceback without the source that surrounds each failing line."""
    if not hasattr(failure, "reprtraceback"):
        return str(failure)
    lines = str(failure).splitlines()
    if not any(line.startswith(">") for line in lines):
        return str(failure)
    return "\n".join(line for line in lines if line.strip("_ ") and not line.startswith(" "))
