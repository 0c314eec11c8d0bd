"""write_file: create a file, or replace one that the model has seen."""

import re

from latchwork.text import clean
from latchwork.tools.base import Output, Params
from latchwork.tools.file_tool import Change, FileTool, reporting
from latchwork.workspace.files import FileError
from latchwork.workspace.textfile import TextFile

_COMMENT = r"""(?:^\W*?|\s)(?:\#|//|/\*|<!--|--|;|%|\(\*|\{-|\.\.\.|\u2026)|^\s*(?:[*'!(\["]|rem\b|::)"""
_SUBJECT = (
    r"(?:code|file|content|implementation|function|method|class|line|test|import|module|logic|config\w*|"
    r"document|section|script|style|setting)(?:e?s)?"
)
_PLACEHOLDER = (
    r"\b(?:rest|remainder|remaining|everything else|other|existing|previous|original)\b.{0,50}"
    r"\b(?:unchanged|the same|as before|as is|omitted|unmodified|untouched)\b"
    rf"|\b(?:rest|remainder) of (?:the |your )?(?:\w+ )?{_SUBJECT}(?: (?:goes )?here)?\W*$"
    r"|(?:\.\.\.|\u2026)\W*(?:keep )?(?:existing|remaining|previous|original|other|unchanged) "
    rf"(?:\w+ )?{_SUBJECT}\b"
    rf"|^\W*(?:keep )?(?:existing|remaining) {_SUBJECT}(?: (?:goes )?here)?\W*$"
    r"|^\W*(?:unchanged|same as before)\W*$|\bomitted for brevity\b"
)


class WriteParams(Params):
    path: str
    content: str


class WriteFile(FileTool[WriteParams]):
    name = "write_file"
    description = "Create a file, or overwrite one that you have read."
    params = WriteParams
    writes = True

    async def run(self, params: WriteParams) -> Output:
        with reporting(params.path):
            change = self._plan(params)
            existed, label = change.path.exists(), self.files.label(change.path)
            if existed and change.data == change.before.data:
                return Output(f"{label} already has this content.")
            diff = self.store(change)
        return Output(f"{'Replaced' if existed else 'Created'} {label}.", diff=diff)

    async def preview(self, params: WriteParams) -> str:
        with reporting(params.path):
            change = self._plan(params)
        return self.diff(change) or f"{self.files.label(change.path)}: no line changes"

    def _plan(self, params: WriteParams) -> Change:
        content = clean(params.content)
        path = self.files.admit_write(params.path)
        before = TextFile.load(path) if path.exists() else TextFile(b"")
        self.files.require_known(path, before.data)
        _refuse_placeholder(before.text, content)
        return Change(path, before, before.replaced(content))


def _refuse_placeholder(before: str, after: str) -> None:
    """A shorter file with a new comment such as "rest unchanged" has lost what that stands for."""
    if len(after) >= len(before) and after.count("\n") >= before.count("\n"):
        return
    known = set(map(str.strip, before.split("\n")))
    for line in map(str.strip, after.split("\n")):
        suspect = len(line) < 160 and line not in known and re.search(_COMMENT, line, re.IGNORECASE)
        if suspect and re.search(_PLACEHOLDER, line, re.IGNORECASE):
            raise FileError(
                f"not written: {line!r} stands for text that would be lost. "
                "Send the whole content, or use edit_file."
            )
