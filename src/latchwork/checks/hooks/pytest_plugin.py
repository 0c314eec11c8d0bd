"""A pytest plugin that reports each test as it ends."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

_NO_TESTS = 5


def pytest_configure(config: Any) -> None:
    # Taken out of the environment, so that xdist's workers and runs inside tests stay silent.
    folder = os.environ.pop("LATCHWORK_REPORTS", None)
    if folder and Path(folder).is_dir():
        config.pluginmanager.register(Recorder(folder, str(config.rootdir)))


class Recorder:
    def __init__(self, folder: str, root: str) -> None:
        self.folder = folder
        self.root = root
        self.file = os.fdopen(tempfile.mkstemp(".jsonl", dir=folder)[0], "w", buffering=1)
        self.encode = json.JSONEncoder().encode  # tests may patch the json module
        self.session: Any = None
        self.cut_short = False

    def write(self, **event: object) -> None:
        self.file.write(self.encode(event) + "\n")

    def record(self, report: Any) -> None:
        file, _, name = report.nodeid.partition("::")
        message = ""
        if report.failed:
            printed = "".join(f"\n{title}:\n{text[-500:]}" for title, text in report.sections[-2:])
            message = _brief(report.longrepr)[-6000:] + printed
        self.write(outcome=report.outcome, file=f"{self.root}/{file}", name=name, message=message)

    def pytest_sessionstart(self, session: Any) -> None:
        self.session = session
        self.write(start="pytest")

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.record(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed or (not is_subtest and (report.when == "call" or report.skipped)):
            self.record(report)

    def pytest_keyboard_interrupt(self) -> None:
        self.cut_short = True  # pytest.exit() can end a run early with status 0

    def pytest_unconfigure(self) -> None:
        if self.session is not None and not self.cut_short:
            self.write(end=getattr(self.session, "exitstatus", 0) in (0, _NO_TESTS))
        self.file.close()
        os.environ["LATCHWORK_REPORTS"] = self.folder


def _brief(failure: Any) -> str:
    """A traceback without the source that surrounds each failing line."""
    if not hasattr(failure, "reprtraceback"):
        return str(failure)
    lines = str(failure).splitlines()
    if not any(line.startswith(">") for line in lines):
        return str(failure)
    return "\n".join(line for line in lines if line.strip("_ ") and not line.startswith(" "))
