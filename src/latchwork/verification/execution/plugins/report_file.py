"""The files through which a Python runner is told which tests to run, and reports them."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import suppress

# These are bound now, because tests may patch the modules or fake the file system.
from os import close, fstat, mkdir, unlink, write
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_encode = json.JSONEncoder().encode


def read_selection() -> Callable[[str, str], bool]:
    """Return a function that says whether a test, given by its file and its name, is to be run.

    A test outside the project always is, since it may belong to a run that one of the tests has started.
    """
    try:
        selection = json.loads(Path(os.environ["LATCHWORK_ONLY"]).read_text())
    except (KeyError, OSError, ValueError):
        return lambda _file, _name: True
    root, files = selection["root"], set(selection["files"])
    # A test's parameters may differ from run to run, so it is run with all of them.
    tests = {name.partition("[")[0] for name in selection["tests"]}

    def is_wanted(file: str, name: str) -> bool:
        file = os.path.realpath(file)
        if not file.startswith(root + os.sep):
            return True
        names = {each.partition("[")[0] for each in (name, os.path.relpath(file, root) + "::" + name)}
        return file in files and (not tests or not tests.isdisjoint(names))

    return is_wanted


class ReportFile:
    """A report, with a line of JSON for each event.

    Used as a context manager, it keeps any fault in the block from reaching the runner. The report is
    deleted instead, and the runner's output and exit status are judged in its place.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._path: str | None = None
        with self:
            self._descriptor, self._path = tempfile.mkstemp(".jsonl", dir=folder)
            self._inode = fstat(self._descriptor).st_ino

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        with suppress(OSError):
            if self._path:
                unlink(self._path)  # noqa: PTH108
            mkdir(f"{self._folder}/gave-up")  # noqa: PTH102
        self._path = None
        return True

    def write(self, **event: object) -> None:
        """Append an event, unless the report was given up."""
        if not self._path:
            return
        line = (_encode(event) + "\n").encode()
        # A test may have closed the descriptor, whose number may by now be that of another file.
        if fstat(self._descriptor).st_ino != self._inode or write(self._descriptor, line) < len(line):
            raise OSError("the report cannot be written")

    def close(self) -> None:
        """Close the file, and keep it."""
        if self._path:
            self._path = None
            close(self._descriptor)
