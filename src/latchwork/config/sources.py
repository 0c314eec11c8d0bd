"""Files, variables and flags, each turned into checked values that know where they came from."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from latchwork.config import declared
from latchwork.config.declared import KeyPath, Node
from latchwork.config.files import ConfigFile
from latchwork.config.given import Given
from latchwork.config.markers import Secret, ShortVariable
from latchwork.errors import AgentError, Ending

PROFILES = "profiles"


class Layer(IntEnum):
    """Later wins."""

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
    layer: Layer
    description: str = ""  # the file, variable or flag
    by_project: bool = False  # also true of a profile that the project defines
    earlier: bool = False  # given on an earlier turn of the session

    def __str__(self) -> str:
        where = f"{self.layer}: {self.description}" if self.description else str(self.layer)
        return f"{where} (earlier turn)" if self.earlier else where

    def error(self, key: str, problem: str, *next_steps: str) -> AgentError:
        """A bad flag is a usage error; anything else is the config's."""
        ending = Ending.USAGE if self.layer is Layer.FLAG and not self.earlier else Ending.CONFIG
        return AgentError(
            ending,
            f"{self.description or self.layer}: {key} {problem}",
            next_steps or [f"Correct {self.description or key}."],
            {"key": key, "source": self.description},
        )


@dataclass(frozen=True)
class Entry:
    """One layer's value for one setting."""

    path: KeyPath
    node: Node
    value: Any
    origin: Origin

    @property
    def key(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class FileEntries:
    own: list[Entry]
    profiles: dict[str, list[Entry]]


def from_file(file: ConfigFile, layer: Layer) -> FileEntries:
    """Every profile is checked, so that a mistake shows before the day on which it is selected."""
    by_project = layer is Layer.PROJECT
    origin = Origin(layer, str(file), by_project)
    table = dict(file.table)
    profiles = table.pop(PROFILES, {})
    if not isinstance(profiles, dict) or not all(isinstance(each, dict) for each in profiles.values()):
        raise origin.error(PROFILES, "must hold only tables, such as [profiles.ci]")
    return FileEntries(
        list(_flatten((), table, origin)),
        {
            name: list(_flatten((), each, Origin(Layer.PROFILE, f"{file} [profiles.{name}]", by_project)))
            for name, each in profiles.items()
        },
    )


def from_environment(environ: Mapping[str, str]) -> Iterator[Entry]:
    """Short forms come first, so that the full name wins. Unknown variables belong to other programs."""
    named = {short.name: path for path, node in declared.listing() if (short := node.marker(ShortVariable))}
    for name in sorted(environ):
        if name.startswith(declared.VARIABLE_PREFIX) and name not in named:
            rest = name.removeprefix(declared.VARIABLE_PREFIX)
            named[name] = tuple(rest.lower().split(declared.VARIABLE_DELIMITER))
    for name, path in named.items():
        text, node = environ.get(name, "").strip(), declared.find(path)
        if text and node and not node.is_table:
            yield _from_text(path, node, text, Origin(Layer.ENVIRONMENT, name))


def from_command_line(given: Given) -> Iterator[Entry]:
    """`--set` comes first, so that a setting's own flag wins."""
    for assignment in given.sets:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise AgentError(
                Ending.USAGE, "--set takes KEY=VALUE", ["Write it like --set limits.timeout=15m."]
            )
        path, origin = tuple(key.strip().split(".")), Origin(Layer.FLAG, "--set")
        yield _from_text(path, _flag_setting(path, origin), text, origin)
    for key, flag in given.flags.items():
        path, origin = tuple(key.split(".")), Origin(Layer.FLAG, flag.name)
        yield _entry(path, _flag_setting(path, origin), flag.value, origin)


def _flag_setting(path: KeyPath, origin: Origin) -> Node:
    key, node = ".".join(path), declared.find(path)
    if node is None:
        raise _unknown(path, origin)
    if node.is_table:
        raise origin.error(key, f"is a table; set one of its keys, such as {_first_key(path, node)}")
    if node.marker(Secret):
        variable = declared.variables(path, node)[0]
        raise origin.error(key, "is secret, and others can see a command line", f"Set {variable} instead.")
    return node


def _flatten(path: KeyPath, value: Any, origin: Origin) -> Iterator[Entry]:
    node = declared.find(path)
    if node is None:
        # `[limts]` with `timeout` in it gets a better hint than `limts` alone would.
        inner = tuple(value)[:1] if isinstance(value, dict) else ()
        raise _unknown((*path, *inner), origin)
    if not node.is_table:
        yield _entry(path, node, value, origin)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten((*path, name), inner, origin)
    else:
        raise origin.error(
            ".".join(path), f"is a table; set one of its keys, such as {_first_key(path, node)}"
        )


def _from_text(path: KeyPath, node: Node, text: str, origin: Origin) -> Entry:
    if not node.is_list:
        return _entry(path, node, text, origin)
    try:
        items = json.loads(text) if text.lstrip().startswith("[") else [text]
    except (ValueError, RecursionError):
        if re.match(r"""\s*\[(["'{]|\s*["'].*["']\s*,)""", text):
            raise origin.error(
                ".".join(path), 'must be one plain value, or JSON such as ["a", "b"]'
            ) from None
        items = [text]  # a shell test: [ -f done ]
    return _entry(path, node, items, origin)


def _entry(path: KeyPath, node: Node, value: object, origin: Origin) -> Entry:
    try:
        return Entry(path, node, node.parse(value), origin)
    except ValueError as problem:
        raise origin.error(".".join(path), str(problem)) from None


def _unknown(path: KeyPath, origin: Origin) -> AgentError:
    key = ".".join(path)[:100]
    return origin.error(key, f"is not a setting; the nearest is {declared.nearest_key(path)}")


def _first_key(path: KeyPath, table: Node) -> str:
    return next(".".join(key) for key, node in declared.listing(table, path) if not node.is_table)
