"""`agent config`, `agent init` and `agent trust`."""

import json
import os
from pathlib import Path

from latchwork.cli.output.printing import print_json, print_line, print_table
from latchwork.cli.process import CliContext
from latchwork.config import files, schema, sources, trust
from latchwork.config.loader import load_config
from latchwork.config.overrides import ConfigOverrides
from latchwork.config.types import NamesModel, NeedsTrust, TightenOnly
from latchwork.core.errors import AgentError, ExitReason

_MAX_COLUMN_WIDTH = 40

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


def show_config(context: CliContext, workspace: Path, overrides: ConfigOverrides, as_json: bool) -> None:
    """Print each effective setting, and the layer that it came from."""
    config = load_config(workspace, overrides, os.environ)
    settings = [(".".join(path), node, value) for path, node, value in schema.effective(config.settings)]
    if as_json:
        report = {
            "settings": {
                key: {
                    "value": node.masked(value),
                    "layer": str(config.origins[key].layer),
                    "source": config.origins[key].description or None,
                }
                for key, node, value in settings
            },
            "project_file": str(config.project_file) if config.project_file else None,
            "trusted": config.trusted,
        }
        print_json(context.stdout, report, indent=2, ensure_ascii=True)
        return
    rows = [
        (key, _format_value(node.written(value)), str(config.origins[key])) for key, node, value in settings
    ]
    print_table(context.stdout, rows, _MAX_COLUMN_WIDTH)
    if config.project_file:
        state = "trusted" if config.trusted else "not trusted"
        print_line(context.stdout, "")
        print_line(context.stdout, f"The project's config, {config.project_file}, is {state}.")


def init_config(context: CliContext, workspace: Path) -> None:
    """Write a starter agent.toml, unless the project has a config already."""
    path = workspace.resolve() / files.PROJECT_FILE
    existing = files.project_config(workspace)
    if existing:
        problem = (
            "already exists" if existing.path == path else "is in use, and a new agent.toml would hide it"
        )
        raise AgentError(ExitReason.CONFIG, f"{existing} {problem}", [f"Edit {existing.path}."])
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(STARTER)
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}"
        raise AgentError(ExitReason.CONFIG, cause, ["Run it in a folder that you can write."]) from None
    print_line(context.stdout, f"Wrote {path}")


def trust_project(context: CliContext, workspace: Path) -> None:
    """Trust the project's config as it is, and print the settings that needed this."""
    config = files.project_config(workspace)
    guarded = _guarded_settings(config) if config else []
    project = trust.fingerprint(workspace, config)
    if project is None:
        cause = f"{workspace.resolve()} has no agent.toml, [tool.agent] or .mcp.json to trust"
        raise AgentError(ExitReason.CONFIG, cause, ["agent init"])
    trust.store(project)
    for path in project.files:
        name = config if config and path == config.path else path
        print_line(context.stdout, f"Trusted {name} until it changes.")
    print_table(context.stdout, guarded, _MAX_COLUMN_WIDTH)


def _guarded_settings(config: files.ConfigFile) -> list[tuple[str, str, str]]:
    """Return a row for each setting in the file that an untrusted project may not set freely."""
    source = sources.from_file(config, sources.Layer.PROJECT)
    sections = {"": source.own} | {f"profile {name}": entries for name, entries in source.profiles.items()}
    return [
        (f"  {entry.key}", _format_value(entry.node.written(entry.value)), section)
        for section, entries in sections.items()
        for entry in entries
        if any(entry.node.marker(kind) for kind in (NeedsTrust, TightenOnly, NamesModel))
    ]


def _format_value(value: object) -> str:
    if value is None or value == []:
        return "-"
    if isinstance(value, str):
        # A line break separates commands, so the person who trusts one must see it.
        return value.replace("\n", "\\n").replace("\t", " ")
    return json.dumps(value, ensure_ascii=False)
