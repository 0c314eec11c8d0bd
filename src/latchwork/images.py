"""Recognises the kinds of image that every wire takes, and judges their size."""

import base64
import math
import re
import struct
from functools import lru_cache

from latchwork.messages import Image

MAX_IMAGE_BYTES = 3_750_000  # five megabytes in base64, the lowest limit among the providers

# Models pay a token for each patch, up to a size at which they scale down; some pay a flat price.
_PATCH = 28
_FEWEST_TOKENS = 1200
_MOST_TOKENS = 6000

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a[^\0]*+\0",  # text may begin with these letters too
    "image/webp": rb"RIFF....WEBP",
}
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKER = re.compile(rb"\xff[^\xff\0]")


def media_type(data: bytes) -> str | None:
    return next(
        (name for name, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None
    )


def as_image(data: bytes) -> Image | None:
    """None for what is not an image. Raises ValueError for one that is too large, or evidently damaged."""
    if (kind := media_type(data)) is None:
        return None
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"it is an image over the limit of {MAX_IMAGE_BYTES:,} bytes")
    if not dimensions(data):
        raise ValueError(f"it is a damaged or incomplete image ({kind})")
    return Image(kind, base64.b64encode(data).decode())


def dimensions(data: bytes) -> tuple[int, ...] | None:
    """Width and height, if the header makes sense and the file has its ending. Pixels are not decoded."""
    readers = {"image/png": _png, "image/jpeg": _jpeg, "image/gif": _gif, "image/webp": _webp}
    try:
        size = readers[media_type(data) or ""](data)
    except (LookupError, struct.error):
        return None
    return size if size and all(size) else None


@lru_cache(maxsize=32)
def tokens(image: Image) -> int:
    """What the dearer models count for it."""
    try:
        size = dimensions(base64.b64decode(image.data))
    except ValueError:  # a journal may have come from anywhere
        size = None
    patches = math.prod(math.ceil(side / _PATCH) for side in size) if size else _MOST_TOKENS
    return min(max(patches, _FEWEST_TOKENS), _MOST_TOKENS)


def _png(data: bytes) -> tuple[int, ...] | None:
    return struct.unpack_from(">II", data, 16) if b"IHDR" in data[12:16] and b"IEND" in data else None


def _gif(data: bytes) -> tuple[int, ...] | None:
    return struct.unpack_from("<HH", data, 6) if b"\0;" in data[13:] else None


def _jpeg(data: bytes) -> tuple[int, ...] | None:
    at = 2
    while marker := _JPEG_MARKER.search(data, at):
        at = marker.end()
        if data[at - 1] in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, at + 3)[::-1] if data.find(b"\xff\xd9", at) > 0 else None
        at += struct.unpack_from(">H", data, at)[0]  # over the segment, and any thumbnail in it
    return None


def _webp(data: bytes) -> tuple[int, ...] | None:
    length, form = struct.unpack_from("<I4x4s", data, 4)
    if len(data) < length + 8:
        return None
    if form == b"VP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    start, width = {b"VP8L": (21, 14), b"VP8X": (24, 24)}[form]
    bits, mask = int.from_bytes(data[start : start + 6], "little"), (1 << width) - 1
    return (bits & mask) + 1, (bits >> width & mask) + 1
