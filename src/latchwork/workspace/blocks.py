"""Reading a text file of any size in pieces."""

import codecs
import io
from collections.abc import Generator, Iterator
from pathlib import Path

from latchwork.text import SNIFF_BYTES, Encoding, sniff, utf8_or_cp1252

BLOCK_BYTES = 1 << 20


def read_blocks(path: Path) -> Generator[str, None, None]:
    """Decoded text with LF line ends, cut anywhere. Raises NotTextError for a binary file."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    with path.open("rb") as file:
        encoding = sniff(file.read(SNIFF_BYTES))
        file.seek(len(encoding.bom))
        for text in _guessed(file) if encoding == Encoding() else _declared(file, encoding):
            yield newlines.decode(text)
    yield newlines.decode("", final=True)


def _declared(file: io.BufferedReader, encoding: Encoding) -> Iterator[str]:
    return codecs.iterdecode(iter(lambda: file.read(BLOCK_BYTES), b""), encoding.name, "replace")


def _guessed(file: io.BufferedReader) -> Iterator[str]:
    while data := file.read(BLOCK_BYTES):
        for _ in range(3):  # finish a UTF-8 character that the block would split
            if b"\x80" <= file.peek(1)[:1] <= b"\xbf":
                data += file.read(1)
        yield utf8_or_cp1252(data).decode(data, "replace")
