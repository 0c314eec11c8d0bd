"""What the file tools share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from latchwork.text import NotTextError, printable
from latchwork.tools.base import P, Tool, ToolError
from latchwork.workspace.diffs import unified_diff
from latchwork.workspace.files import FileError, Files
from latchwork.workspace.saving import save
from latchwork.workspace.textfile import TextFile, with_lf


class Change(NamedTuple):
    """A write that is worked out, but not yet made."""

    path: Path
    before: TextFile
    data: bytes


class FileTool(Tool[P]):
    def __init__(self, files: Files) -> None:
        self.files = files

    def store(self, change: Change) -> str:
        """Save the file's new bytes, and return the diff."""
        save(change.path, change.data)
        self.files.note_written(change.path, change.before.data, change.data)
        return self.diff(change)

    def diff(self, change: Change) -> str:
        path, before, data = change
        after = with_lf(before.encoding.decode(data, "replace"))
        return unified_diff(self.files.label(path), before.text, after)


@contextmanager
def reporting(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file into a result that names it."""
    shown = printable(name[:200])
    try:
        yield
    except FileError as error:
        raise ToolError(f"{shown}: {error}") from None
    except NotTextError:
        raise ToolError(f"{shown}: a binary file, not text.") from None
    except OSError as error:
        raise ToolError(f"{shown}: {error.strerror or error}. Nothing was changed.") from None
