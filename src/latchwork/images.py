"""Recognises the kinds of image that every wire takes."""

import base64
import re

from latchwork.messages import Image

MAX_IMAGE_BYTES = 3_750_000  # five megabytes in base64, the lowest limit among the providers

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def media_type(data: bytes) -> str | None:
    return next(
        (name for name, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None
    )


def as_image(data: bytes) -> Image | None:
    """None for what is not an image. Raises ValueError for one that is too large."""
    if (kind := media_type(data)) is None:
        return None
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"it is an image over the limit of {MAX_IMAGE_BYTES:,} bytes")
    return Image(kind, base64.b64encode(data).decode())
