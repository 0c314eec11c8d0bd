"""List a server's tools, leaving out those that cannot be offered."""

import json
from collections.abc import Callable
from typing import Any

from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import MCPError

from latchwork.extensions.mcp.schemas import portable_schema
from latchwork.utils.text import clean

MAX_PAGES = 100
MAX_TOOLS = 1000
MAX_SCHEMA = 200_000  # This counts characters.
MAX_SCHEMA_DEPTH = 64


async def list_tools(client: Client) -> list[types.Tool]:
    """Return the tools of all pages, sorted by name. Raise ValueError if there are too many."""
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:
                raise
            cursor = None  # The server offers only prompts or resources.
        else:
            tools += page.tools
            cursor = page.next_cursor
        if len(tools) > MAX_TOOLS:
            break
        if not cursor:
            return sorted(tools, key=lambda tool: tool.name)
    raise ValueError(f"its list of tools is over the limit of {MAX_TOOLS:,} tools or {MAX_PAGES} pages")


async def repair_listing(
    on_skip: Callable[[str, str], None], message: MCPMessage, call_next: SendNext
) -> dict[str, Any]:
    """Repair or drop each tool of a listing, and report the name and the reason of each dropped one.

    This is middleware for the library's client, which would refuse a whole page for one odd tool.
    """
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools = []
    for entry in result["tools"]:
        if not (isinstance(entry, dict) and isinstance(entry.get("name"), str) and entry["name"]):
            on_skip("a tool", "it has no name")
            continue
        try:
            tools.append(_repair(entry))
        except ValueError as error:
            on_skip(f"the tool {entry['name']}", str(error))
    return result | {"tools": tools}


def _repair(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the parts of a listed tool that are used. Raise ValueError if it cannot be offered."""
    execution = entry.get("execution")
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        raise ValueError("it can only run as an MCP task")
    schema = entry.get("inputSchema") or {}
    if not isinstance(schema, dict) or "object" not in str(schema.get("type") or "object").lower():
        raise ValueError("its schema does not describe an object")
    _check_size(schema)
    # NaN and lone surrogates could not be sent to a provider.
    schema = json.loads(clean(json.dumps(schema, ensure_ascii=False)), parse_constant=lambda _: None)
    schema = portable_schema(schema)
    _check_size(schema)
    texts = {key: entry[key] for key in ("name", "title", "description") if isinstance(entry.get(key), str)}
    return {key: clean(text) for key, text in texts.items()} | {"inputSchema": schema}


def _check_size(schema: dict[str, Any]) -> None:
    level: list[Any] = [schema]
    for _ in range(MAX_SCHEMA_DEPTH):
        groups = (value.values() if isinstance(value, dict) else value for value in level)
        level = [inner for group in groups for inner in group if isinstance(inner, dict | list)]
    if level:
        raise ValueError(f"its schema is over the limit of {MAX_SCHEMA_DEPTH} levels")
    if len(json.dumps(schema, ensure_ascii=False)) > MAX_SCHEMA:
        raise ValueError(f"its schema is over the limit of {MAX_SCHEMA:,} characters")
