"""Find and read a project's `.mcp.json`, in the forms in which various programs write it."""

import json
import os
import re
from pathlib import Path
from typing import Any

from latchwork.config import files
from latchwork.core.events import Emit, NoticeEvent
from latchwork.utils.paths import project_folders
from latchwork.utils.text import parse_json, read_text

Entry = dict[str, Any]

# These are in lower case, without hyphens and underscores.
_TYPES = ("stdio", "local", "http", "streamablehttp", "remote")
_KEY_ALIASES = {"transport": "type", "serverUrl": "url", "httpUrl": "url", "environment": "env"}
_WRAPPERS = ("mcpServers", "servers", "mcp")
_OTHER_TOP_LEVEL_KEYS = ("$schema", "inputs")
_ENV_PREFIX = re.compile(r"\$\{env:(?=\w+\})")


def find_project_file(root: Path) -> Path | None:
    """Return the nearest `.mcp.json` that is a regular file, because that is the one that trust covers."""
    for folder in project_folders(root):
        path = folder / ".mcp.json"
        if os.access(path, os.R_OK) and path.is_file():
            return path
    return None


def read_entries(path: Path, emit: Emit) -> dict[str, Entry]:
    """Return the entries of the servers to start, with the keys and the variables of `[mcp.NAME]` tables."""
    entries = {}
    for name, written in _read_servers(path).items():
        if written.get("disabled") is True or written.get("enabled") is False:
            continue
        entry = _translate(written, path.parent)
        reason = _why_unsupported(entry)
        if reason:
            emit(NoticeEvent(f"MCP server {name[:100]} was skipped: {reason}"))
        else:
            entries[name] = entry
    return entries


def _read_servers(path: Path) -> dict[str, Entry]:
    try:
        document = _parse(read_text(path, files.MAX_BYTES))
    except (OSError, ValueError) as error:
        raise files.unusable(path, str(error)) from None
    servers = _unwrap(document) if isinstance(document, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(entry, dict) for entry in servers.values()):
        raise files.unusable(path, 'it must have the form {"mcpServers": {"NAME": {"command": ...}}}')
    return servers


def _parse(text: str) -> object:
    """Parse JSON that may have comments and trailing commas."""
    try:
        return parse_json(text if text.strip() else "{}")
    except json.JSONDecodeError:
        # This parser is far slower, so plain JSON does not go through it.
        import json5
    try:
        return json5.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {str(error).replace('<string>:', 'line ')}") from None


def _unwrap(document: dict[str, Any]) -> object:
    """Return the table of servers, which is under one of several keys or else is the document itself."""
    for key in _WRAPPERS:
        if key in document and not _is_entry(document[key]):
            inner = document[key]
            return inner.get("servers", inner) if key == "mcp" and isinstance(inner, dict) else inner
    return {key: value for key, value in document.items() if key not in _OTHER_TOP_LEVEL_KEYS}


def _is_entry(value: object) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str) for key in ("command", "url"))


def _translate(written: Entry, folder: Path) -> Entry:
    entry = {key: value for key, value in written.items() if value is not None}
    for alias, key in _KEY_ALIASES.items():
        if alias in entry:
            entry.setdefault(key, entry.pop(alias))
    if isinstance(entry.get("type"), dict):
        entry["type"] = entry["type"].get("type", "stdio")
    command, arguments = entry.get("command"), entry.get("args", [])
    if command and isinstance(command, list) and isinstance(arguments, list):
        entry["command"], entry["args"] = command[0], [*command[1:], *arguments]
    for key in ("command", "cwd", "url"):
        if isinstance(entry.get(key), str):
            entry[key] = _translate_text(entry[key], folder)
    if isinstance(entry.get("args"), list):
        entry["args"] = [_translate_text(value, folder) for value in entry["args"]]
    for key in ("env", "headers"):
        if isinstance(entry.get(key), dict):
            entry[key] = {
                name: _translate_text(value, folder)
                for name, value in entry[key].items()
                if value is not None
            }
    return entry


def _translate_text(value: object, folder: Path) -> object:
    """Write a number or a flag as text, and replace the variables that editors define."""
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = _ENV_PREFIX.sub("${", value).replace("${userHome}", "${HOME}")
    return text.replace("${workspaceFolder}", str(folder))


def _why_unsupported(entry: Entry) -> str | None:
    kind = str(entry.get("type", "stdio"))
    if re.sub("[-_]", "", kind.lower()) not in _TYPES:
        return f"its type, {kind[:40]}, is not stdio or http"
    if "${input:" in json.dumps(entry):
        return "it needs an ${input:...} value, which only an editor can ask for"
    return None
