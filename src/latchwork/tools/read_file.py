"""The read_file tool. Lines have no numbers, so that they can be copied into an edit as they are."""

import asyncio
from contextlib import closing
from pathlib import Path

from pydantic import Field

from latchwork.core.images import MAX_IMAGE_BYTES, as_image, dimensions
from latchwork.tools.base import Params, ToolOutput
from latchwork.tools.file_tool import FileTool, reporting
from latchwork.utils.format import truncate_bytes
from latchwork.utils.text import NotTextError, clean, has_surrogates, read_blocks
from latchwork.workspace.files.access import FileError

_MAX_COUNTED_BYTES = 256 << 20
_CRLF_NOTE = "[CRLF line ends, which break a script; write_file with the same text converts them]"


class ReadParams(Params):
    path: str
    offset: int | None = Field(None, ge=0, description="First line, from 1")
    limit: int | None = Field(None, ge=1, description="Number of lines")


class ReadFile(FileTool[ReadParams]):
    name = "read_file"
    description = "Read a text file or image."
    params = ReadParams

    async def run(self, params: ReadParams) -> ToolOutput:
        with reporting(params.path):
            path = self.files.resolve_for_read(params.path)
            if path.is_dir():
                raise FileError("a folder. List it with search.")
            try:
                return await self._read_page(path, params.offset or 1, params.limit)
            except NotTextError:
                if image := _read_image(path, self.files.label(path)):
                    return image
                raise

    async def _read_page(self, path: Path, first: int, limit: int | None) -> ToolOutput:
        room = self.files.output_limit
        stored_text = await _text_from(path, first, room)
        text = clean(stored_text)
        lines = _fitting_lines(text, limit, room)
        reaches_end = "".join(lines) == text
        is_whole = first == 1 and reaches_end
        forget = self.files.note_read(path, None if is_whole else range(first, first + len(lines)))
        page = text if reaches_end else _partial_page(text, lines, first, room, await _length_of(path))
        if has_surrogates(stored_text):
            page += (
                f"\n[{self.files.label(path)} is not valid UTF-8: \ufffd marks bytes that do not decode."
                " Edits keep them, and can add only ASCII]"
            )
        if is_whole and _is_crlf_script(path):
            page += f"\n{_CRLF_NOTE}"
        return ToolOutput(page or "[empty file]", on_compacted=forget)


def _read_image(path: Path, label: str) -> ToolOutput | None:
    """Return the file as an image result, or None if it is not an image."""
    with path.open("rb") as file:
        data = file.read(MAX_IMAGE_BYTES + 1)
    try:
        image = as_image(data)
    except ValueError as error:
        raise FileError(f"{error}, so it cannot be shown.") from None
    if image is None:
        return None
    size = "x".join(map(str, dimensions(data) or ()))
    return ToolOutput(f"[{label}: {image.media_type}, {size}, {len(data):,} bytes]", images=(image,))


async def _text_from(path: Path, first: int, room: int) -> str:
    """Return the text from line `first` on: all of it, or more than `room` characters."""
    text = ""
    line = 1
    ends_mid_line = False
    with closing(read_blocks(path)) as blocks:
        for block in filter(None, blocks):
            if line < first:
                ends_mid_line = not block.endswith("\n")
                skipped = min(block.count("\n"), first - line)
                line += skipped
                block = block.split("\n", skipped)[-1] if line == first else ""
                await asyncio.sleep(0)  # This lets a long skip be cancelled.
            text += block
            if len(text) > room:
                break
    if first > 1 and not text:
        last_line = line if ends_mid_line else line - 1
        raise FileError(f"offset {first} is past the last line, {last_line}.")
    return text


def _fitting_lines(text: str, limit: int | None, room: int) -> list[str]:
    """Return the whole lines at the start of the text that fit in `room` bytes, with their line ends."""
    fitting = truncate_bytes(text, room)
    *ended, last = fitting.split("\n")
    lines = [f"{line}\n" for line in ended]
    if last and fitting == text:
        lines.append(last)
    return lines[:limit]


def _partial_page(text: str, lines: list[str], first: int, room: int, length: str) -> str:
    """Return part of a file, and a note that says which part it is and how to go on."""
    if not lines:
        start = truncate_bytes(text, room)
        return (
            f"{start}\n[line {first} of {length} is cut at {len(start):,} characters; "
            f"search finds text in it; offset={first + 1} continues after it]"
        )
    shown = "".join(lines)
    following = first + len(lines)
    return f"{shown}[lines {first}-{following - 1} of {length} shown; offset={following} continues]"


async def _length_of(path: Path) -> str:
    """Return the number of lines in a file, or its size where counting them would take seconds."""
    size = path.stat().st_size
    if size > _MAX_COUNTED_BYTES:
        return f"a {size >> 20:,} MiB file"
    lines, ends_mid_line = 0, False
    with closing(read_blocks(path)) as blocks:
        for block in filter(None, blocks):
            lines += block.count("\n")
            ends_mid_line = not block.endswith("\n")
            await asyncio.sleep(0)  # This lets a long count be cancelled.
    return str(lines + 1 if ends_mid_line else lines)


def _is_crlf_script(path: Path) -> bool:
    with path.open("rb") as file:
        first_line = file.readline(256)
    return first_line.startswith(b"#!") and first_line.endswith(b"\r\n")
