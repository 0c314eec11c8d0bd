"""Which servers to start: those of the settings, and those of a trusted `.mcp.json`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from latchwork.config import declared, files
from latchwork.config.layers import Config
from latchwork.config.mcp import McpServer
from latchwork.config.sources import Layer
from latchwork.errors import AgentError, Ending
from latchwork.events import Emit, Notice
from latchwork.extensions.mcp.names import LONGEST_SERVER_NAME
from latchwork.paths import project_folders
from latchwork.text import read_text

_TRANSPORTS = ("stdio", "http", "streamable-http", "streamable_http", "streamablehttp")


@dataclass(frozen=True)
class Definition:
    name: str
    settings: McpServer
    folder: Path  # where its relative paths start


def find_definitions(config: Config, root: Path, emit: Emit) -> list[Definition]:
    found = {} if config.isolated else _of_project(root, config.trusted, emit)
    for name, table in config.settings.mcp.items():
        settings = _with_variable_names(name, table, config)
        if name in found and not (settings.command or settings.url):
            # It only adjusts a server of the file, which other programs read too.
            changes = {key: getattr(settings, key) for key in settings.model_fields_set}
            listed = found[name].settings
            changes |= {"env": listed.env | settings.env, "headers": listed.headers | settings.headers}
            found[name] = Definition(name, listed.model_copy(update=changes), found[name].folder)
        elif problem := _problem(name, settings):
            raise AgentError(Ending.CONFIG, f"mcp.{name} {problem}", ["agent config"], {"key": f"mcp.{name}"})
        else:
            found[name] = Definition(name, settings, root)
    return list(found.values())


def _with_variable_names(name: str, table: McpServer, config: Config) -> McpServer:
    """AGENT_MCP__X__ENV__TOKEN sets TOKEN, although keys from the environment come in lower case."""
    env = {
        key.upper() if config.origins[f"mcp.{name}.env.{key}"].layer is Layer.ENVIRONMENT else key: value
        for key, value in table.env.items()
    }
    return table.model_copy(update={"env": env})


def _problem(name: str, settings: McpServer) -> str | None:
    if not 0 < len(name) <= LONGEST_SERVER_NAME:
        return f"needs a name of 1 to {LONGEST_SERVER_NAME} characters"
    if bool(settings.command) == bool(settings.url):
        return "needs either a command or a url"
    return None


def _of_project(root: Path, trusted: bool, emit: Emit) -> dict[str, Definition]:
    # The nearest regular file, which is the one that trust covers.
    candidates = (folder / ".mcp.json" for folder in project_folders(root))
    path = next((each for each in candidates if os.access(each, os.R_OK) and each.is_file()), None)
    if path is None:
        return {}
    if not trusted:
        emit(Notice(f"{path} is not trusted and was skipped: read it, then run agent trust or pass --trust"))
        return {}
    found = {}
    for name, entry in _entries(path).items():
        kind = str(entry.get("type", "stdio"))
        if entry.get("disabled") is True:
            continue
        if kind.lower() in _TRANSPORTS:
            found[name] = Definition(name, _settings(path, name, entry), path.parent)
        else:
            emit(Notice(f"MCP server {name[:100]} was skipped: its type, {kind[:40]}, is not stdio or http"))
    return found


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    try:
        document = json.loads(read_text(path, files.MAX_BYTES).strip() or '{"mcpServers": {}}')
    except json.JSONDecodeError as error:
        raise files.unusable(path, f"it is not valid JSON: {error}") from None
    except RecursionError:
        raise files.unusable(path, "it is nested too deeply") from None
    except (OSError, ValueError) as error:
        raise files.unusable(path, str(error)) from None
    entries = {} if document == {} else isinstance(document, dict) and document.get("mcpServers")
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise files.unusable(path, 'it must have the form {"mcpServers": {"NAME": {"command": ...}}}')
    return entries


def _settings(path: Path, name: str, entry: dict[str, Any]) -> McpServer:
    """Keys that we do not know belong to other programs."""
    ours = {key: value for key, value in entry.items() if key in McpServer.model_fields and value is not None}
    try:
        settings = McpServer.model_validate(ours)
    except ValidationError as error:
        place, wrong = declared.first_problem(error)
        raise files.unusable(path, f"{'.'.join(map(str, (name[:100], *place)))} {wrong}") from None
    if problem := _problem(name, settings):
        raise files.unusable(path, f"{name[:100]} {problem}")
    return settings
