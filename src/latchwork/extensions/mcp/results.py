"""Convert the result of an MCP call to text and images for the model."""

import base64
import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp import types
from mcp.client import MCPMessage, SendNext

from latchwork.core.images import as_image
from latchwork.core.messages import Image
from latchwork.tools.base import ToolOutput
from latchwork.utils.text import parse_json
from latchwork.workspace.shell.command import OutputBuffer

MAX_IMAGES = 5
MAX_BLOCKS = 10_000


async def limit_blocks(message: MCPMessage, call_next: SendNext) -> dict[str, Any]:
    """Leave out the blocks of a result that are over the limit, and say so in their place.

    This is middleware for the library's client, which would block the turn while it validated them all.
    """
    result = await call_next(message)
    blocks = result.get("content")
    if message.method != "tools/call" or not isinstance(blocks, list) or len(blocks) <= MAX_BLOCKS:
        return result
    note = f"[{len(blocks) - MAX_BLOCKS:,} blocks left out: the limit is {MAX_BLOCKS:,} a result]"
    return result | {"content": [*blocks[:MAX_BLOCKS], {"type": "text", "text": note}]}


def as_output(
    result: types.CallToolResult, mask: Callable[[str], str], limit: int, scratch: Path
) -> ToolOutput:
    """Convert a server's result to images and masked text, which is cut like a command's output."""
    images: list[Image] = []
    parts = [_render_block(block, images, scratch) for block in result.content]
    if result.structured_content is not None and not _text_repeats_structure(result):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False, separators=(",", ":")))
    buffer = OutputBuffer(limit, _new_path(scratch))
    buffer.add(mask("\n".join(parts)).encode(errors="replace"))
    buffer.close()
    return ToolOutput(buffer.text() or "(no output)", result.is_error, images=tuple(images))


def _render_block(block: types.ContentBlock, images: list[Image], scratch: Path) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.uri}] {block.description or block.name}"
    if not isinstance(block, types.EmbeddedResource):
        return f"[{block.mime_type}: {_store_binary(block.data, images, scratch)}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[{resource.uri}]\n{resource.text}"
    return f"[{resource.uri}: {_store_binary(resource.blob, images, scratch)}]"


def _store_binary(encoded: str, images: list[Image], scratch: Path) -> str:
    """Add base64 content to `images` or save it in a file, and return a phrase that says which.

    The bytes decide whether it is an image that providers accept, whatever type the server declared.
    """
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


def _text_repeats_structure(result: types.CallToolResult) -> bool:
    """Return whether the text blocks already contain the structured content, as they do for most servers."""
    structured = result.structured_content
    values = [_json_or_text(block.text) for block in result.content if isinstance(block, types.TextContent)]
    if structured in values:
        return True
    # The Python SDK wraps a plain value in an object with the one key `result`.
    if not values or not isinstance(structured, dict) or len(structured) != 1:
        return False
    (inner,) = structured.values()
    return inner in values or inner == values


def _json_or_text(text: str) -> object:
    try:
        return parse_json(text)
    except ValueError:
        return text


def _new_path(scratch: Path) -> Path:
    return scratch / f"mcp-{uuid.uuid4().hex[:12]}"
