"""Turn config files, variables and flags into validated entries, and make settings sources of them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from typing import Any

from pydantic import JsonValue
from pydantic.fields import FieldInfo
from pydantic_settings import PydanticBaseSettingsSource

from latchwork.config import schema
from latchwork.config.files import ConfigFile
from latchwork.config.overrides import ConfigOverrides
from latchwork.config.schema import KeyPath, Node
from latchwork.config.types import AddsUp, Secret, ShortVariable
from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils.text import parse_json

PROFILES = "profiles"


class Layer(IntEnum):
    """A level of precedence. A higher layer overrides a lower one."""

    DEFAULT = 0
    USER = 1
    PROJECT = 2
    CONFIG = 3
    PROFILE = 4
    ENVIRONMENT = 5
    FLAG = 6

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Origin:
    """Where a value came from."""

    layer: Layer
    description: str = ""  # This names the file, variable or flag.
    by_project: bool = False  # This is also true of a profile that the project defines.
    is_saved: bool = False  # The value was set on an earlier turn of the session.

    @property
    def precedence(self) -> tuple[Layer, bool]:
        """The sort key of origins. Within a layer, a current value overrides a saved one."""
        return self.layer, not self.is_saved

    def __str__(self) -> str:
        text = str(self.layer)
        if self.description:
            text += f": {self.description}"
        if self.is_saved:
            text += " (earlier turn)"
        return text

    def error(self, key: str, problem: str, *next_steps: str) -> AgentError:
        """Return the error for a bad value: a usage error for a flag, and otherwise a config error."""
        is_flag = self.layer is Layer.FLAG and not self.is_saved
        reason = ExitReason.USAGE if is_flag else ExitReason.CONFIG
        return AgentError(
            reason,
            f"{self.description or self.layer}: {key} {problem}",
            next_steps or [f"Correct {self.description or key}."],
            {"key": key, "source": self.description},
        )


@dataclass(frozen=True)
class ConfigEntry:
    """One layer's value for one setting."""

    path: KeyPath
    node: Node
    value: Any
    origin: Origin

    @property
    def key(self) -> str:
        return ".".join(self.path)


class LayerSource(PydanticBaseSettingsSource):
    """The entries of one layer, as a source for pydantic-settings."""

    def __init__(self, entries: Iterable[ConfigEntry]) -> None:
        super().__init__(schema.ROOT.base)
        self._entries = list(entries)

    def __call__(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for entry in self._entries:
            *table_names, name = entry.path
            table = values
            for table_name in table_names:
                table = table.setdefault(table_name, {})
            if entry.node.marker(AddsUp):
                distinct = {repr(item): item for item in (*table.get(name, ()), *entry.value)}
                table[name] = list(distinct.values())
            else:
                table[name] = entry.value
        return values

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        return self().get(field_name), field_name, False


def as_settings_sources(entries: Iterable[ConfigEntry]) -> tuple[LayerSource, ...]:
    """Return a source for each layer, highest first. A layer's saved values are a source just below it."""
    ordered = sorted(entries, key=lambda entry: entry.origin.precedence)
    layers = [LayerSource(group) for _, group in groupby(ordered, lambda entry: entry.origin.precedence)]
    # pydantic-settings replaces a list whole, so the lists that add up get a source above all layers.
    additive = LayerSource(entry for entry in ordered if entry.node.marker(AddsUp))
    return additive, *reversed(layers)


@dataclass(frozen=True)
class FileEntries:
    """A file's entries outside its profiles, and those of each profile."""

    own: list[ConfigEntry]
    profiles: dict[str, list[ConfigEntry]]


def from_file(file: ConfigFile, layer: Layer) -> FileEntries:
    """Return a file's entries.

    Every profile is validated, so that a mistake shows before that profile is needed.
    """
    by_project = layer is Layer.PROJECT
    origin = Origin(layer, str(file), by_project)
    table = dict(file.table)
    profiles = table.pop(PROFILES, {})
    if not isinstance(profiles, dict) or not all(isinstance(value, dict) for value in profiles.values()):
        raise origin.error(PROFILES, "must hold only tables, such as [profiles.ci]")
    entries = list(_flatten((), table, origin))
    profile_entries = {}
    for name, profile in profiles.items():
        profile_origin = Origin(Layer.PROFILE, f"{file} [profiles.{name}]", by_project)
        profile_entries[name] = list(_flatten((), profile, profile_origin))
    return FileEntries(entries, profile_entries)


def from_environment(environ: Mapping[str, str]) -> Iterator[ConfigEntry]:
    """Yield the entries that variables set. Unknown variables belong to other programs and are ignored."""
    # The short names come first, so that the full name wins.
    paths_by_variable = {}
    for path, setting in schema.listing():
        short = setting.marker(ShortVariable)
        if short:
            paths_by_variable[short.name] = path
    for name in sorted(environ):
        if name.startswith(schema.VARIABLE_PREFIX) and name not in paths_by_variable:
            key = name.removeprefix(schema.VARIABLE_PREFIX).lower()
            paths_by_variable[name] = tuple(key.split(schema.VARIABLE_DELIMITER))
    for name, path in paths_by_variable.items():
        text = environ.get(name, "").strip()
        node = schema.find(path)
        if text and node and not node.is_table:
            yield _from_text(path, node, text, Origin(Layer.ENVIRONMENT, name))


def from_command_line(overrides: ConfigOverrides) -> Iterator[ConfigEntry]:
    """Yield the entries that flags set. `--set` comes first, so that a setting's own flag wins."""
    for assignment in overrides.sets:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise AgentError(
                ExitReason.USAGE, "--set takes KEY=VALUE", ["Write it like --set limits.timeout=15m."]
            )
        path = tuple(key.strip().split("."))
        origin = Origin(Layer.FLAG, "--set")
        yield _from_text(path, _find_flag_setting(path, origin), text, origin)
    for key, flag in overrides.flags.items():
        path = tuple(key.split("."))
        origin = Origin(Layer.FLAG, flag.name)
        yield _parse_entry(path, _find_flag_setting(path, origin), flag.value, origin)


def _find_flag_setting(path: KeyPath, origin: Origin) -> Node:
    node = schema.find(path)
    if node is None:
        raise _unknown_key(path, origin)
    if node.is_table:
        raise _not_a_value(path, node, origin)
    if node.marker(Secret):
        variable = schema.variables(path, node)[0]
        problem = "is secret, and others can see a command line"
        raise origin.error(".".join(path), problem, f"Set {variable} instead.")
    return node


def _flatten(path: KeyPath, value: Any, origin: Origin) -> Iterator[ConfigEntry]:
    """Yield an entry for each setting in a TOML value."""
    node = schema.find(path)
    if node is None:
        # `[limts]` with `timeout` in it gets a better hint than `limts` alone would.
        inner = tuple(value)[:1] if isinstance(value, dict) else ()
        raise _unknown_key((*path, *inner), origin)
    if not node.is_table:
        yield _parse_entry(path, node, value, origin)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten((*path, name), inner, origin)
    else:
        raise _not_a_value(path, node, origin)


def _from_text(path: KeyPath, node: Node, text: str, origin: Origin) -> ConfigEntry:
    """Parse a variable's or `--set`'s text. A list is written as JSON, or as its one item."""
    if node.base is JsonValue:
        value = text
        with suppress(ValueError):
            value = parse_json(text)
        return _parse_entry(path, node, value, origin)
    if not node.is_list:
        return _parse_entry(path, node, text, origin)
    try:
        items = parse_json(text) if text.lstrip().startswith("[") else [text]
    except ValueError:
        if re.match(r"""\s*\[(["'{]|\s*["'].*["']\s*,)""", text):
            raise origin.error(
                ".".join(path), 'must be one plain value, or JSON such as ["a", "b"]'
            ) from None
        items = [text]  # It is a shell test, such as [ -f done ].
    return _parse_entry(path, node, items, origin)


def _parse_entry(path: KeyPath, node: Node, value: object, origin: Origin) -> ConfigEntry:
    try:
        return ConfigEntry(path, node, node.parse(value), origin)
    except ValueError as problem:
        raise origin.error(".".join(path), str(problem)) from None


def _unknown_key(path: KeyPath, origin: Origin) -> AgentError:
    key = ".".join(path)[:100]
    return origin.error(key, f"is not a setting; the nearest is {schema.nearest_key(path)}")


def _not_a_value(path: KeyPath, table: Node, origin: Origin) -> AgentError:
    example = next(".".join(key) for key, node in schema.listing(table, path) if not node.is_table)
    return origin.error(".".join(path), f"is a table; set one of its keys, such as {example}")
