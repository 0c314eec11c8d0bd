"""`agent config`, `agent init` and `agent trust`."""

import json
import os
import sys
from pathlib import Path

from latchwork.cli import safe
from latchwork.config import declared, files, sources, trust
from latchwork.config.given import Given
from latchwork.config.layers import load_config
from latchwork.config.markers import NamesModel, NeedsTrust, TightenOnly
from latchwork.errors import AgentError, Ending

# A longer value pushes its own origin out, not the whole column.
VALUE_COLUMN = 40

STARTER = """\
# Settings for `agent` in this project. `agent config` lists them all.
# Keep API keys in the environment, not here.

[model]
# name = "ollama/qwen3-coder"  # PROVIDER/NAME

[tests]
# command = "pytest -q"  # the check that decides whether the work is done; unset, it is detected

[limits]
# max_iterations = 150
# max_tokens = "20M"
# timeout = "1h"

# Chosen with --profile quick.
# [profiles.quick.limits]
# timeout = "10m"
"""


def show_config(workspace: Path, given: Given, as_json: bool) -> None:
    config = load_config(workspace, given, os.environ)
    rows = [(".".join(path), node, value) for path, node, value in declared.effective(config.settings)]
    if as_json:
        settings = {
            key: {
                "value": node.masked(value),
                "layer": str(config.origins[key].layer),
                "source": config.origins[key].description or None,
            }
            for key, node, value in rows
        }
        project = str(config.project_file) if config.project_file else None
        report = {"settings": settings, "project_file": project, "trusted": config.trusted}
        sys.stdout.write(safe.inert_json(json.dumps(report, indent=2)) + "\n")
        return
    _table([(key, _text(node.written(value)), str(config.origins[key])) for key, node, value in rows])
    if config.project_file:
        _say("")
        _say(f"The project's config, {config.project_file}, is {'' if config.trusted else 'not '}trusted.")


def init_config(workspace: Path) -> None:
    path = workspace.resolve() / files.PROJECT_FILE
    if existing := files.project_config(workspace):
        problem = (
            "already exists" if existing.path == path else "is in use, and a new agent.toml would hide it"
        )
        raise AgentError(Ending.CONFIG, f"{existing} {problem}", [f"Edit {existing.path}."])
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(STARTER)
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}"
        raise AgentError(Ending.CONFIG, cause, ["Run it in a folder that you can write."]) from None
    _say(f"Wrote {path}")


def trust_project(workspace: Path) -> None:
    config = files.project_config(workspace)
    guarded = _guarded_settings(config) if config else []
    project = trust.fingerprint(workspace, config)
    if project is None:
        cause = f"{workspace.resolve()} has no agent.toml, [tool.agent] or .mcp.json to trust"
        raise AgentError(Ending.CONFIG, cause, ["agent init"])
    trust.store(project)
    for path in project.files:
        _say(f"Trusted {config if config and path == config.path else path} until it changes.")
    _table(guarded)


def _guarded_settings(config: files.ConfigFile) -> list[tuple[str, str, str]]:
    read = sources.from_file(config, sources.Layer.PROJECT)
    return [
        (f"  {entry.key}", _text(entry.node.written(entry.value)), f"profile {profile}" if profile else "")
        for profile, entries in [("", read.own), *read.profiles.items()]
        for entry in entries
        if any(entry.node.marker(kind) for kind in (NeedsTrust, TightenOnly, NamesModel))
    ]


def _text(value: object) -> str:
    if value is None or value == []:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _table(rows: list[tuple[str, str, str]]) -> None:
    cells = [(_one_line(key), _one_line(value), note) for key, value, note in rows]
    key_width = max((len(key) for key, _, _ in cells), default=0)
    value_width = max((len(value) for _, value, _ in cells if len(value) <= VALUE_COLUMN), default=0)
    for key, value, note in cells:
        _say(f"{key:<{key_width}}  {value:<{value_width}}  {note}".rstrip())


def _one_line(text: str) -> str:
    return safe.inert(text).replace("\n", "\\n").replace("\t", " ")


def _say(line: str) -> None:
    encoding = sys.stdout.encoding  # ASCII, in some containers
    sys.stdout.write(_one_line(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
