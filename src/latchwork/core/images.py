"""Recognise an image, read its size from its header, and estimate its tokens."""

import base64
import math
import re
import struct
from functools import lru_cache

from latchwork.core.messages import Image

MAX_IMAGE_BYTES = 3_750_000  # This is 5 MB in base64, the lowest limit among the providers.

# Models count a token for each square patch, up to a size at which they scale the image down.
# The minimum covers the models that count a flat amount.
_PATCH_PIXELS = 28
_MIN_IMAGE_TOKENS = 1200
_MAX_IMAGE_TOKENS = 6000

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a[^\0]*+\0",  # The NUL tells it from text that begins this way.
    "image/webp": rb"RIFF....WEBP",
}
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKER = re.compile(rb"\xff[^\xff\0]")


def _media_type(data: bytes) -> str | None:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return name
    return None


def as_image(data: bytes) -> Image | None:
    """Return the image in `data`, or None if it is not one.

    Raise ValueError if the image is too large or visibly damaged.
    """
    media_type = _media_type(data)
    if media_type is None:
        return None
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"it is an image over the limit of {MAX_IMAGE_BYTES:,} bytes")
    if not dimensions(data):
        raise ValueError(f"it is a damaged or incomplete image ({media_type})")
    return Image(media_type, base64.b64encode(data).decode())


def dimensions(data: bytes) -> tuple[int, int] | None:
    """Return an image's width and height, or None if its header or its ending is damaged.

    The pixels are not decoded.
    """
    media_type = _media_type(data)
    if media_type is None:
        return None
    readers = {
        "image/png": _png_size,
        "image/jpeg": _jpeg_size,
        "image/gif": _gif_size,
        "image/webp": _webp_size,
    }
    try:
        size = readers[media_type](data)
    except (LookupError, struct.error):
        return None
    return size if size and all(size) else None


@lru_cache(maxsize=32)
def image_tokens(image: Image) -> int:
    """Return a high estimate of the tokens that a model counts for the image."""
    try:
        size = dimensions(base64.b64decode(image.data))
    except ValueError:  # An imported journal may contain invalid base64.
        size = None
    if size is None:
        return _MAX_IMAGE_TOKENS
    patches = math.prod(math.ceil(side / _PATCH_PIXELS) for side in size)
    return min(max(patches, _MIN_IMAGE_TOKENS), _MAX_IMAGE_TOKENS)


def _png_size(data: bytes) -> tuple[int, int] | None:
    if data[12:16] != b"IHDR" or b"IEND" not in data:
        return None
    return struct.unpack_from(">II", data, 16)


def _gif_size(data: bytes) -> tuple[int, int] | None:
    if b"\0;" not in data[13:]:
        return None
    return struct.unpack_from("<HH", data, 6)


def _jpeg_size(data: bytes) -> tuple[int, int] | None:
    offset = 2
    while marker := _JPEG_MARKER.search(data, offset):
        offset = marker.end()
        if data[offset - 1] in _JPEG_FRAMES:
            has_ending = data.find(b"\xff\xd9", offset) > 0
            height, width = struct.unpack_from(">HH", data, offset + 3)
            return (width, height) if has_ending else None
        # The whole segment is skipped, because it may contain a thumbnail with a frame of its own.
        offset += struct.unpack_from(">H", data, offset)[0]
    return None


def _webp_size(data: bytes) -> tuple[int, int] | None:
    length, variant = struct.unpack_from("<I4x4s", data, 4)
    if len(data) < length + 8:
        return None
    if variant == b"VP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF
    # The other variants pack each side, less one, into a bit field.
    offset, bits_per_side = {b"VP8L": (21, 14), b"VP8X": (24, 24)}[variant]
    packed = int.from_bytes(data[offset : offset + 6], "little")
    mask = (1 << bits_per_side) - 1
    return (packed & mask) + 1, ((packed >> bits_per_side) & mask) + 1
