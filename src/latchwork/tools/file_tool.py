"""What the file tools share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latchwork.text import NotTextError, printable
from latchwork.tools.base import P, Tool, ToolError
from latchwork.workspace.diffs import unified_diff
from latchwork.workspace.files import FileError, Files
from latchwork.workspace.saving import save
from latchwork.workspace.textfile import TextFile, with_lf


class FileTool(Tool[P]):
    def __init__(self, files: Files) -> None:
        self.files = files

    def store(self, path: Path, before: TextFile, data: bytes) -> str:
        """Save the file's new bytes, and return the diff."""
        save(path, data)
        self.files.note_written(path, before.data, data)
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
