"""What a server answered, as text and images of a bounded size."""

import base64
import json
import uuid
from collections.abc import Callable
from pathlib import Path

from mcp import types

from latchwork.images import as_image
from latchwork.messages import Image
from latchwork.tools.base import Output
from latchwork.workspace import output

MAX_IMAGES = 5


def as_output(result: types.CallToolResult, mask: Callable[[str], str], limit: int, scratch: Path) -> Output:
    images: list[Image] = []
    parts = [_block(block, images, scratch) for block in result.content]
    if result.structured_content is not None and not _is_repeated(result):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":")))
    bounded = output.Output(limit, _new_path(scratch))
    bounded.add(mask("\n".join(parts)).encode(errors="replace"))
    bounded.close()
    return Output(bounded.text() or "(no output)", result.is_error, images=tuple(images))


def _block(block: types.ContentBlock, images: list[Image], scratch: Path) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.uri}] {block.description or block.name}"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type}: {_binary(block.data, images, scratch)}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    return f"[{resource.uri}: {_binary(resource.blob, images, scratch)}]"


def _binary(encoded: str, images: list[Image], scratch: Path) -> str:
    """An image that the wires take is attached, judged by its bytes. Anything else goes to a file."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return "left out, as it is not valid base64"
    try:
        image = as_image(data) if len(images) < MAX_IMAGES else None
    except ValueError:
        image = None
    if image:
        images.append(image)
        return "attached"
    path = _new_path(scratch)
    try:
        path.write_bytes(data)
    except OSError as error:
        return f"{len(data):,} bytes that could not be saved ({error.strerror})"
    return f"{len(data):,} bytes, saved in {path}"


def _is_repeated(result: types.CallToolResult) -> bool:
    """Most servers send structured content as text too; the Python SDK wraps plain values in `result`."""
    structured = result.structured_content
    values = [_value(block.text) for block in result.content if isinstance(block, types.TextContent)]
    if structured in values:
        return True
    if not values or not isinstance(structured, dict) or len(structured) != 1:
        return False
    (inner,) = structured.values()
    return inner in values or inner == values


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _new_path(scratch: Path) -> Path:
    return scratch / f"mcp-{uuid.uuid4().hex[:12]}"
