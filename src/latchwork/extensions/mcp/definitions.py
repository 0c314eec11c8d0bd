"""Work out which MCP servers to start, from the settings and the project's `.mcp.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationError

from latchwork.config import files, schema
from latchwork.config.loader import Config
from latchwork.config.settings import McpServer
from latchwork.config.sources import Layer
from latchwork.config.variables import expand
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import Emit, NoticeEvent
from latchwork.extensions.mcp.project_file import find_project_file, read_entries

MAX_SERVER_NAME = 48  # This leaves room for `mcp__SERVER__*` to match a tool name that was shortened.


@dataclass(frozen=True)
class ServerDefinition:
    """How to start or reach one server."""

    name: str
    settings: McpServer
    folder: Path  # Relative paths in the settings start here.


def find_definitions(config: Config, root: Path, emit: Emit) -> list[ServerDefinition]:
    """Return the servers of `.mcp.json` and of the `[mcp.NAME]` tables, which take precedence."""
    definitions = {} if config.isolated else _project_definitions(root, config.trusted, emit)
    for name, table in config.settings.mcp.items():
        settings = _restore_variable_case(name, table, config)
        if name in definitions and not (settings.command or settings.url):
            definitions[name] = _with_overrides(definitions[name], settings)
            continue
        problem = _find_problem(name, settings)
        if problem:
            key = f"mcp.{name}"
            raise AgentError(ExitReason.CONFIG, f"{key} {problem}", ["agent config"], {"key": key})
        definitions[name] = ServerDefinition(name, settings, root)
    return list(definitions.values())


def expand_all(table: Mapping[str, SecretStr]) -> dict[str, str]:
    """Return a server's `env` or `headers` with each value revealed and expanded."""
    return {name: expand(value.get_secret_value()) for name, value in table.items()}


def _with_overrides(definition: ServerDefinition, overrides: McpServer) -> ServerDefinition:
    """Apply a table that adjusts a server of `.mcp.json`, a file that other programs read too."""
    changes = {key: getattr(overrides, key) for key in overrides.model_fields_set}
    changes["env"] = definition.settings.env | overrides.env
    changes["headers"] = definition.settings.headers | overrides.headers
    return replace(definition, settings=definition.settings.model_copy(update=changes))


def _restore_variable_case(name: str, table: McpServer, config: Config) -> McpServer:
    """Make AGENT_MCP__X__ENV__TOKEN set TOKEN, although keys from the environment arrive in lower case."""
    env = {}
    for key, value in table.env.items():
        is_from_environment = config.origins[f"mcp.{name}.env.{key}"].layer is Layer.ENVIRONMENT
        env[key.upper() if is_from_environment else key] = value
    return table.model_copy(update={"env": env})


def _find_problem(name: str, settings: McpServer) -> str | None:
    if not 0 < len(name) <= MAX_SERVER_NAME:
        return f"needs a name of 1 to {MAX_SERVER_NAME} characters"
    if bool(settings.command) == bool(settings.url):
        return "needs either a command or a url"
    return None


def _project_definitions(root: Path, trusted: bool, emit: Emit) -> dict[str, ServerDefinition]:
    path = find_project_file(root)
    if path is None:
        return {}
    if not trusted:
        note = f"{path} is not trusted and was skipped: read it, then run agent trust or pass --trust"
        emit(NoticeEvent(note))
        return {}
    return {
        name: ServerDefinition(name, _parse_entry(path, name, entry), path.parent)
        for name, entry in read_entries(path, emit).items()
    }


def _parse_entry(path: Path, name: str, entry: dict[str, Any]) -> McpServer:
    """Validate one server of `.mcp.json`. Unknown keys are ignored, as they belong to other programs."""
    fields = {key: value for key, value in entry.items() if key in McpServer.model_fields}
    try:
        settings = McpServer.model_validate(fields)
    except ValidationError as error:
        location, message = schema.first_problem(error)
        key = ".".join(map(str, (name[:100], *location)))
        raise files.unusable(path, f"{key} {message}") from None
    problem = _find_problem(name, settings)
    if problem:
        raise files.unusable(path, f"{name[:100]} {problem}")
    return settings
