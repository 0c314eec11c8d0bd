"""Text as people really save it, and text made safe to show."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

# How much of a file's start decides whether it is text, and how wide its characters are.
SNIFF_BYTES = 8192

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Windows reads the five bytes that cp1252 leaves undefined as controls, so every byte round-trips.
_CP1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_CP1252_BYTES = codecs.charmap_build(_CP1252)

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
    """How a file stores its text. What it decodes, it encodes back to the same bytes."""

    name: str = "utf-8"
    bom: bytes = b""

    def decode(self, data: bytes, errors: str = "strict") -> str:
        data = data.removeprefix(self.bom)
        if self.name == "cp1252":
            return codecs.charmap_decode(data, errors, _CP1252)[0]
        return data.decode(self.name, errors)

    def encode(self, text: str, errors: str = "strict") -> bytes:
        if self.name == "cp1252":
            return codecs.charmap_encode(text, errors, _CP1252_BYTES)[0]
        return self.bom + text.encode(self.name, errors)


def sniff(data: bytes) -> Encoding:
    """Judge by the start of a file alone, which cannot tell cp1252 from UTF-8."""
    head = data[:SNIFF_BYTES]
    for bom, name in _BOMS:
        if head.startswith(bom):
            return Encoding(name, bom)
    if b"\0" not in head:
        return Encoding()
    # Mostly Latin UTF-16 has a zero in every other byte.
    for name, high in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        mostly_latin = len(head) % 2 == 0 and high.count(0) * 2 > len(high)
        if mostly_latin and not re.search("[\x00-\x08\x0e-\x1a]", head.decode(name, "replace")):
            return Encoding(name)
    raise NotTextError("it is binary, not text")


def detect(data: bytes) -> Encoding:
    """The encoding of a whole file."""
    encoding = sniff(data)
    return utf8_or_cp1252(data) if encoding == Encoding() else encoding


def utf8_or_cp1252(data: bytes) -> Encoding:
    if data.isascii():
        return Encoding()
    # UTF-8 with a stray byte is still UTF-8: cp1252 text hardly ever forms a valid sequence.
    valid = data.decode("utf-8", "ignore").encode()
    valid_high_bytes = len(valid) - len(valid.decode("ascii", "ignore"))
    return Encoding() if valid_high_bytes >= len(data) - len(valid) else Encoding("cp1252")


def decode(data: bytes) -> str:
    """The text in `data`, with LF line ends."""
    text = detect(data).decode(data, "replace")
    if "\0" in text:
        raise NotTextError("it is binary, not text")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def read_text(path: Path, limit: int) -> str:
    """Decode a file of at most `limit` bytes."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise TooLargeError(f"it is over the limit of {limit:,} bytes")
    return decode(data)


def clean(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Remove whatever a terminal would act on. Every kind of line break becomes a plain newline."""
    return _CONTROL.sub("", _SEQUENCE.sub("", _LINE_BREAK.sub("\n", clean(text))))
