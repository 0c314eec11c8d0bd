"""The files that our hooks write: one JSON object a line, from `start` to `end`."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from latchwork.checks.reports.report import Report
from latchwork.text import clean

_MAX_LINE = 1_000_000
_PYTHON = ("pytest", "unittest")  # where one name is one test, however often it is reported


def read_reports(folder: Path, root: Path) -> list[Report]:
    reports = (_read(path, root.resolve()) for path in sorted(folder.glob("*.jsonl")) if path.is_file())
    return [report for report in reports if report.seen]


def _read(path: Path, root: Path) -> Report:
    report = Report("")
    for event in _events(path):
        if "start" in event:
            report.runner, report.seen = str(event["start"]), True
        elif "end" in event:
            report.close(ok=event["end"] is True)
        elif event.get("outcome") in ("passed", "failed", "skipped"):
            name = _name(event, report.runner, root)
            name = name if report.runner in _PYTHON or not event.get("name") else report.unique(name)
            report.add(name, event["outcome"], str(event.get("message", "")))
            if event["outcome"] == "failed" and not event.get("name"):
                report.unloaded.add(name)
    report.passed = sum(outcome == "passed" for outcome in report.outcomes.values())
    return report


def _events(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(OSError), path.open("rb") as file:
        while line := file.readline(_MAX_LINE):
            with suppress(ValueError, RecursionError):  # a killed runner leaves half a line
                if isinstance(event := json.loads(line), dict):
                    yield event


def _name(event: dict[str, Any], runner: str, root: Path) -> str:
    """Files are named from the workspace, so that a name does not depend on where the runner started."""
    file = os.path.normpath(str(event["file"])).removeprefix(f"{root}/") if event.get("file") else ""
    separator = "::" if runner == "pytest" else " > "
    return clean(separator.join(filter(None, [file, str(event.get("name", ""))])))
