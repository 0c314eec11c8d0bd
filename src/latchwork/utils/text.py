"""Turn bytes into text without guessing their encoding, and make text safe to show."""

import codecs
import io
import json
import re
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BLOCK_BYTES = 1 << 20
_HEAD_BYTES = 8192  # This much of a file's start decides whether it is binary.
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1a\ufffd]")

_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_BREAK = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# No sequence reaches past the start of the next one, which keeps the scan linear.
_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]"
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f\n]*+(?:\x07|\x1b\\|\x9c)"
    r"|\x1b[ -/]*+[0-~]"
)


class NotTextError(ValueError):
    """The data is binary."""


class TooLargeError(ValueError):
    """The file is over the caller's limit."""


@dataclass(frozen=True)
class Encoding:
    """How a file stores its text: a Unicode codec, and the byte order mark if it has one."""

    name: str
    bom: bytes

    def decode(self, data: bytes) -> str:
        """Return the text after the mark. In UTF-8, each invalid byte becomes a lone surrogate."""
        return self.decoder().decode(data.removeprefix(self.bom), final=True)

    def decoder(self) -> codecs.IncrementalDecoder:
        errors = "surrogateescape" if self.name == "utf-8" else "replace"
        return codecs.getincrementaldecoder(self.name)(errors)

    def encode(self, text: str) -> bytes:
        """Return the mark and the text, with the invalid bytes that `decode` kept put back."""
        return self.bom + text.encode(self.name, "surrogateescape")


def detect_encoding(data: bytes) -> Encoding:
    """Return the Unicode encoding that the first bytes show. Raise NotTextError for binary data."""
    name = json.detect_encoding(data).removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        # The byte order is named, so that an edit writes the file back in the same one.
        name += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    bom = "\ufeff".encode(name)
    if data.startswith(bom):
        return Encoding(name, bom)
    if _is_binary(data[:_HEAD_BYTES], name):
        raise NotTextError("it is binary, not text")
    return Encoding(name, b"")


def _is_binary(head: bytes, encoding: str) -> bool:
    """Return whether the data has a zero byte and is over a tenth unprintable. One NUL is never enough."""
    if b"\0" not in head:
        return False
    text = head.decode(encoding, "replace")
    unprintable = _UNPRINTABLE.findall(text)
    return unprintable != ["\0"] and len(unprintable) * 10 > len(text)


def decoding_problem(data: bytes) -> str | None:
    """Return where the data is not valid in its encoding, or None if all of it decodes."""
    encoding = detect_encoding(data).name
    try:
        data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        return f"not valid {encoding.upper()} (byte 0x{data[error.start]:02X} on line {line})"
    return None


def decode(data: bytes) -> str:
    """Return the text with LF line ends. Each byte that does not decode becomes U+FFFD."""
    text = clean(detect_encoding(data).decode(data))
    if "\n" in text:
        return text.replace("\r\n", "\n")
    return text.replace("\r", "\n")


def read_text(path: Path, limit: int) -> str:
    """Read and `decode` a file of at most `limit` bytes."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise TooLargeError(f"it is over the limit of {limit:,} bytes")
    return decode(data)


def read_blocks(path: Path) -> Generator[str, None, None]:
    """Yield the text of a file of any size, with LF line ends, in blocks that may end anywhere.

    Invalid UTF-8 comes as lone surrogates, so `clean` the text before showing it.
    """
    with path.open("rb") as file:
        encoding = detect_encoding(file.read(_HEAD_BYTES))
        file.seek(len(encoding.bom))
        decoder = io.IncrementalNewlineDecoder(encoding.decoder(), translate=True)
        while data := file.read(BLOCK_BYTES):
            yield decoder.decode(data)
    yield decoder.decode(b"", final=True)


def has_surrogates(text: str) -> bool:
    """Return whether the text has lone surrogates, which stand for bytes that did not decode."""
    return not text.isascii() and bool(_SURROGATE.search(text))


def clean(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Remove whatever a terminal would act on. Every kind of line break becomes a plain newline."""
    text = _LINE_BREAK.sub("\n", clean(text))
    return _CONTROL.sub("", _SEQUENCE.sub("", text))


def parse_json(text: str | bytes | bytearray, **options: Any) -> Any:
    """Parse JSON from outside the program. Every defect, too deep nesting included, is a ValueError."""
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
