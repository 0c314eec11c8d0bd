"""The base class of the file tools."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from latchwork.tools.base import P, Tool, ToolError
from latchwork.utils.atomic import save
from latchwork.utils.text import NotTextError, clean, has_surrogates, printable
from latchwork.workspace.files.access import FileError, Files
from latchwork.workspace.files.diffs import unified_diff
from latchwork.workspace.files.git import GitError
from latchwork.workspace.files.textfile import TextFile, with_lf
from latchwork.workspace.shell.shell import Shell


class FileEdit(NamedTuple):
    """A write that is planned, but not yet made."""

    path: Path
    before: TextFile
    data: bytes

    @property
    def text(self) -> str:
        return clean(with_lf(self.before.encoding.decode(self.data)))


class FileTool(Tool[P]):
    """A tool that works on files. The shell runs the compilers that check the syntax of what is written."""

    def __init__(self, files: Files, shell: Shell | None = None) -> None:
        self.files = files
        self._shell = shell

    def limit_output(self, limit: int) -> None:
        self.files.output_limit = limit

    def overwrite(self, path: Path, before: TextFile, content: str) -> FileEdit:
        """Plan the replacement of a whole file, and refuse one that would lose part of it by mistake."""
        from latchwork.workspace.files.inspection import find_placeholder

        self.files.require_read_first(path, before.data)
        if placeholder := find_placeholder(path.name, before.text, content):
            remark, lost = placeholder
            raise FileError(
                f"not written: {remark!r} stands in place of {lost} lines that would be lost. Send the whole"
                " content, or edit only part. If those lines are meant to go, leave that remark out."
            )
        return FileEdit(path, before, before.replaced(content))

    async def remarks(self, change: FileEdit) -> str:
        """Return what the model should know about a saved change, as sentences that follow the result."""
        from latchwork.workspace.files.inspection import syntax_error

        label, before = self.files.label(change.path), change.before
        remarks = ""
        if before.problem and has_surrogates(before.encoding.decode(change.data)):
            remarks += f" Note: {label} is {before.problem}; bytes that do not decode were kept as they are."
        error = await syntax_error(change.path.name, change.text, self._shell)
        if error is None:
            return remarks
        if before.text and await syntax_error(change.path.name, before.text, self._shell):
            return remarks  # The file did not parse before the change either.
        return f"{remarks} Warning: {label} now has a syntax error: {error}"

    def store(self, change: FileEdit) -> str:
        """Save the file's new bytes, and return the diff."""
        save(change.path, change.data)
        self.files.note_written(change.path, change.before.data, change.data)
        return self.diff(change)

    def diff(self, change: FileEdit) -> str:
        """Return the change as a short unified diff."""
        return unified_diff(self.files.label(change.path), change.before.text, change.text)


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
    except GitError as error:
        raise ToolError(f"{shown}: git could not list the project's files: {error}") from None
    except OSError as error:
        raise ToolError(f"{shown}: {error.strerror or error}. Nothing was changed.") from None
