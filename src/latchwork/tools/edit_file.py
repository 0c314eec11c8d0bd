"""edit_file: replace one piece of a file."""

from pathlib import Path

from pydantic import Field

from latchwork.text import clean
from latchwork.tools.base import Output, Params
from latchwork.tools.file_tool import Change, FileTool, reporting
from latchwork.workspace.files import FileError
from latchwork.workspace.matching import NothingNearError, line_number, plan_edit
from latchwork.workspace.textfile import TextFile, with_lf

_SHORT_FILE = 2_000  # characters: showing that many costs less than the request that would read them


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

    async def run(self, params: EditParams) -> Output:
        # Nothing is awaited from load to store, so no other call can slip a change in between.
        with reporting(params.path):
            change, where = self._plan(params)
            diff = self.store(change)
        return Output(f"Edited {self.files.label(change.path)} {where}.", diff=diff)

    async def preview(self, params: EditParams) -> str:
        with reporting(params.path):
            return self.diff(self._plan(params)[0])

    def _plan(self, params: EditParams) -> tuple[Change, str]:
        """The change, and words for where it falls."""
        old, new = with_lf(clean(params.old)), with_lf(clean(params.new))
        if not old:
            raise FileError("`old` is empty. Give the text to replace, or use write_file.")
        path = self.files.admit_write(params.path)
        before = TextFile.load(self.files.admit_read(params.path))
        if old == new:
            raise FileError(f"this changes nothing: `new` is `old`. {self._way_on(path, before.text)}")
        try:
            splices, ignoring = plan_edit(before.text, old, new, bool(params.all))
        except NothingNearError as error:
            raise FileError(f"{error} {self._way_on(path, before.text)}") from None
        data = before.spliced(splices)
        if data == before.data:
            raise FileError("this edit changes nothing.")
        line = line_number(before.text, splices[0].start)
        where = f"at line {line}" if len(splices) == 1 else f"in {len(splices)} places"
        how = f" (matched ignoring {ignoring})" if ignoring else ""
        return Change(path, before, data), where + how

    def _way_on(self, path: Path, text: str) -> str:
        if len(text) > min(_SHORT_FILE, self.files.output_limit):
            return "Read the file and copy the text exactly."
        self.files.note_read(path)
        return f"Copy `old` from the file, which holds:\n{text}" if text else "It is empty: use write_file."
