"""The tools write_file and edit_file."""

from pathlib import Path

from pydantic import Field

from latchwork.tools.base import Params, ToolOutput
from latchwork.tools.file_tool import FileEdit, FileTool, reporting
from latchwork.utils.text import clean
from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.matching import NothingNearError, line_number, plan_edit
from latchwork.workspace.files.textfile import TextFile, with_lf

_SHORT_FILE = 2_000  # Showing this many characters costs less than the request that would read them.


class WriteParams(Params):
    path: str
    content: str


class WriteFile(FileTool[WriteParams]):
    name = "write_file"
    description = "Create a file, or overwrite one that you have read."
    params = WriteParams
    writes = True

    async def run(self, params: WriteParams) -> ToolOutput:
        with reporting(params.path):
            change = await self._plan(params)
            existed, label = change.path.exists(), self.files.label(change.path)
            if existed and change.data == change.before.data:
                return ToolOutput(f"{label} already has this content.")
            diff = self.store(change)
        verb = "Replaced" if existed else "Created"
        if existed and not diff:
            verb = "Converted the line ends of"
        return ToolOutput(f"{verb} {label}.{await self.remarks(change)}", diff=diff)

    async def preview(self, params: WriteParams) -> str:
        with reporting(params.path):
            change = await self._plan(params)
        return self.diff(change) or f"{self.files.label(change.path)}: no line changes"

    async def _plan(self, params: WriteParams) -> FileEdit:
        path = self.files.resolve_for_write(params.path)
        await self.files.refuse_dependency(path)
        # Nothing is awaited from here to the save, so no other call can change the file in between.
        before = TextFile.load(path) if path.exists() else TextFile(b"")
        return self.overwrite(path, before, clean(params.content))


class EditParams(Params):
    path: str
    old: str
    new: str
    all: bool | None = Field(None, description="Replace every match")


class EditFile(FileTool[EditParams]):
    name = "edit_file"
    description = "Replace `old`, copied exactly and unique in the file, with `new`."
    params = EditParams
    writes = True

    async def run(self, params: EditParams) -> ToolOutput:
        with reporting(params.path):
            change, where = await self._plan(params)
            diff = self.store(change)
        return ToolOutput(
            f"Edited {self.files.label(change.path)} {where}.{await self.remarks(change)}", diff=diff
        )

    async def preview(self, params: EditParams) -> str:
        with reporting(params.path):
            change, _ = await self._plan(params)
        return self.diff(change)

    async def _plan(self, params: EditParams) -> tuple[FileEdit, str]:
        """Return the change, and a phrase that says where in the file it is."""
        old, new = with_lf(clean(params.old)), with_lf(clean(params.new))
        if not old:
            raise FileError("`old` is empty. Give the text to replace, or use write_file.")
        path = self.files.resolve_for_write(params.path)
        await self.files.refuse_dependency(path)
        # Nothing is awaited from here to the save, so no other call can change the file in between.
        before = TextFile.load(self.files.resolve_for_read(params.path))
        if old == new and params.old != params.new:
            raise FileError("an edit keeps the line ends. To convert CRLF or LF, write_file the same text.")
        if old == new:
            raise FileError(f"this changes nothing: `new` is `old`. {self._advice(path, before.text)}")
        try:
            splices, ignoring = plan_edit(before.text, old, new, bool(params.all))
        except NothingNearError as error:
            raise FileError(f"{error} {self._advice(path, before.text)}") from None
        data = before.spliced(splices)
        if data == before.data:
            raise FileError("this edit changes nothing.")
        line = line_number(before.text, splices[0].start)
        where = f"at line {line}" if len(splices) == 1 else f"in {len(splices)} places"
        if ignoring:
            where += f" (matched ignoring {ignoring})"
        return FileEdit(path, before, data), where

    def _advice(self, path: Path, text: str) -> str:
        """Tell the model how to get `old` right. A short file is shown whole, and then counts as read."""
        if len(text) > min(_SHORT_FILE, self.files.output_limit):
            return "Read the file and copy the text exactly."
        self.files.note_read(path)
        if not text:
            return "It is empty: use write_file."
        return f"Copy `old` from the file, which holds:\n{text}"
