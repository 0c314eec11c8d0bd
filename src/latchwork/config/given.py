"""What the command line says about settings. Importing this does not load pydantic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Flag:
    name: str  # as the user types it: --max-iterations
    value: str | list[str] | bool


@dataclass(frozen=True)
class Given:
    flags: Mapping[str, Flag] = field(default_factory=dict)  # by dotted key
    sets: Sequence[str] = ()  # each KEY=VALUE
    config_file: Path | None = None
    profile: str | None = None
    isolated: bool = False
    trust: bool = False
