"""read_file. Lines carry no numbers, so that they can be copied into an edit as they are."""

import asyncio
from contextlib import closing
from pathlib import Path

from pydantic import Field

from latchwork.text import NotTextError
from latchwork.tools.base import Output, Params
from latchwork.tools.file_tool import FileTool, reporting
from latchwork.workspace.blocks import read_blocks
from latchwork.workspace.files import FileError


class ReadParams(Params):
    path: str
    offset: int | None = Field(None, ge=0, description="First line, from 1")
    limit: int | None = Field(None, ge=1, description="Number of lines")


class ReadFile(FileTool[ReadParams]):
    name = "read_file"
    description = "Read a text file or image."
    params = ReadParams

    async def run(self, params: ReadParams) -> Output:
        first, room = params.offset or 1, self.files.output_limit
        with reporting(params.path):
            path = self.files.admit_read(params.path)
            if path.is_dir():
                raise FileError("a folder. List it with search.")
            try:
                text = await _text_from(path, first, room)
            except NotTextError:
                if picture := _picture(path, self.files.label(path)):
                    return picture
                raise
            self.files.note_read(path)
        return Output(_page(text, first, params.limit, room) or "[empty file]")


def _picture(path: Path, label: str) -> Output | None:
    from latchwork.images import MAX_IMAGE_BYTES, as_image, dimensions

    with path.open("rb") as file:
        data = file.read(MAX_IMAGE_BYTES + 1)
    try:
        image = as_image(data)
    except ValueError as error:
        raise FileError(f"{error}, so it cannot be shown.") from None
    if image is None:
        return None
    size = "x".join(map(str, dimensions(data) or ()))
    return Output(f"[{label}: {image.media_type}, {size}, {len(data):,} bytes]", images=(image,))


async def _text_from(path: Path, first: int, room: int) -> str:
    """The text from line `first` on: all of it, or more than `room` characters."""
    text, line, open_line = "", 1, False
    with closing(read_blocks(path)) as blocks:
        for block in filter(None, blocks):
            if line < first:
                open_line = not block.endswith("\n")
                skipped = min(block.count("\n"), first - line)
                line += skipped
                block = block.split("\n", skipped)[-1] if line == first else ""
                await asyncio.sleep(0)  # a long skip can be cancelled
            text += block
            if len(text) > room:
                break
    if first > 1 and not text:
        raise FileError(f"offset {first} is past the last line, {line - 1 + open_line}.")
    return text


def _page(text: str, first: int, limit: int | None, room: int) -> str:
    fitting = text[:room].encode()[:room].decode(errors="ignore")
    *lines, _ = fitting.split("\n")
    if fitting == text and (limit is None or limit >= len(lines) + (not text.endswith("\n"))):
        return text
    if not lines:
        return (
            f"{fitting}\n[line {first} is cut at {len(fitting):,} characters; "
            f"search finds text in it; offset={first + 1} continues after it]"
        )
    lines = lines[:limit]
    following = first + len(lines)
    return "\n".join([*lines, f"[lines {first}-{following - 1} shown; offset={following} continues]"])
