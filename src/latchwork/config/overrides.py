"""What the caller's flags say about settings. Importing this does not load pydantic."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from latchwork.core.errors import AgentError, ExitReason

# The setting that each flag gives. A flag is named here as its keyword in Python.
FLAG_SETTINGS = {
    "mode": "mode",
    "review": "review.enabled",
    "review_model": "review.model",
    "max_rounds": "review.max_rounds",
    "model": "model.name",
    "base_url": "model.base_url",
    "effort": "model.effort",
    "edit_format": "model.edit_format",
    "fallback_model": "model.fallback",
    "max_iterations": "limits.max_iterations",
    "max_tokens": "limits.max_tokens",
    "max_cost": "limits.max_cost",
    "timeout": "limits.timeout",
    "verify": "tests.command",
    "setup": "tests.setup",
    "max_test_failures": "tests.max_failures",
    "test_edits": "tests.edits",
    "allow_known_failures": "tests.allow_known_failures",
    "require": "tests.require",
    "may_edit": "tests.may_edit",
    "attempts": "attempts.count",
    "escalate": "attempts.escalate",
    "sandbox": "sandbox.mode",
    "network": "sandbox.network",
    "allow": "permissions.allow",
    "deny": "permissions.deny",
    "ask": "permissions.ask",
}


@dataclass(frozen=True)
class Flag:
    name: str  # This is as the user types it, such as --max-iterations.
    value: str | list[str] | bool


@dataclass(frozen=True)
class ConfigOverrides:
    flags: Mapping[str, Flag] = field(default_factory=dict)  # The keys are dotted names of settings.
    sets: Sequence[str] = ()  # Each is KEY=VALUE.
    config_file: Path | None = None
    profile: str | None = None
    isolated: bool = False
    trust: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "ConfigOverrides":
        """Pick the settings out of a command's flags, or out of the keywords of `latchwork.run`."""
        flags = {}
        for name, setting in FLAG_SETTINGS.items():
            value = keywords.get(name)
            if isinstance(value, Sequence) and not isinstance(value, str):
                value = as_list(value) or None
            if value is not None and value is not False:
                flags[setting] = Flag(flag_name(name), _as_flag_value(value))
        config_file = keywords.get("config")
        return cls(
            flags=flags,
            sets=_assignments(keywords.get("set")),
            config_file=None if config_file is None else Path(config_file).absolute(),
            profile=keywords.get("profile"),
            isolated=bool(keywords.get("isolated")),
            trust=bool(keywords.get("trust")),
        )


def flag_name(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def as_list(value: Any) -> list[str]:
    """Return the values of a repeatable flag, which Python callers may give as one value or as several."""
    if value is None:
        return []
    if isinstance(value, str | Path):
        return [str(value)]
    return [str(item) for item in value]


def _as_flag_value(value: object) -> str | list[str] | bool:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, list | bool):
        return value
    return str(value)


def _assignments(value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        return as_list(value)
    return [
        f"{key}={json.dumps(item, default=str) if isinstance(item, bool | list | tuple) else item}"
        for key, item in value.items()
    ]


def resolve_workspace(name: str | None) -> Path:
    """Return the real path of the folder that `--workspace` names, or of the current one."""
    with suppress(OSError, RuntimeError, ValueError):
        root = Path(name or ".").resolve(strict=True)
        if root.is_dir() and name != "":
            return root
    raise AgentError(ExitReason.USAGE, f"the workspace {'.' if name is None else name!r} is not a folder")
