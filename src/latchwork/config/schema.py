"""The settings as a tree of keys, read from their declarations."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from latchwork.config.settings import Settings
from latchwork.config.types import (
    MASK,
    Marker,
    Secret,
    ShortVariable,
    format_count,
    format_duration,
    parse_count,
    parse_duration,
    without_credentials,
)

KeyPath = tuple[str, ...]
M = TypeVar("M", bound=Marker)

VARIABLE_PREFIX = str(Settings.model_config["env_prefix"])
VARIABLE_DELIMITER = str(Settings.model_config["env_nested_delimiter"])
ANY_NAME = "NAME"  # In a listing, this takes the place of a name that the user chooses.


@dataclass(eq=False)
class Node:
    """A setting, a table with fixed keys (`children`), or a table with user-chosen keys (`any_child`)."""

    annotation: Any
    base: Any  # This is the annotation without its metadata and its `| None`.
    metadata: list[object]  # The markers of the enclosing tables come last.
    info: FieldInfo | None
    children: dict[str, "Node"]
    any_child: "Node | None"

    @property
    def is_table(self) -> bool:
        return bool(self.children or self.any_child)

    @property
    def is_list(self) -> bool:
        return get_origin(self.base) in (tuple, list)

    @property
    def default(self) -> Any:
        if self.info is None or self.info.is_required():
            return None
        return self.info.get_default(call_default_factory=True)

    def marker(self, kind: type[M]) -> M | None:
        """Return the marker of this kind, whether on the setting or on a table around it."""
        return next((item for item in self.metadata if isinstance(item, kind)), None)

    def child(self, name: str) -> "Node | None":
        return self.children.get(name, self.any_child)

    def parse(self, value: object) -> Any:
        """Validate and convert a value.

        The text of a ValueError completes a sentence about the setting, and never contains the value.
        """
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            location, problem = first_problem(error)
            words = [f"item {part + 1}" if isinstance(part, int) else part for part in location]
            raise ValueError(" ".join([*words, problem])) from None

    def masked(self, value: Any) -> Any:
        """Return the value as JSON that is safe to show."""
        return MASK if value and self.marker(Secret) else to_json(value, MASK)

    def written(self, value: Any) -> Any:
        """Return the masked value, with counts and times as a person would write them."""
        if value is None or self.marker(Secret):
            return self.masked(value)
        if BeforeValidator(parse_duration) in self.metadata:
            return format_duration(value)
        if BeforeValidator(parse_count) in self.metadata and value % 1000 == 0:
            return format_count(value)
        return self.masked(value)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)


def build_node(annotation: Any, info: FieldInfo | None = None, inherited: Iterable[object] = ()) -> Node:
    """Return the tree of keys that a type annotation declares."""
    base, metadata = _unwrap(annotation)
    metadata += inherited
    markers = [item for item in metadata if isinstance(item, Marker)]
    children: dict[str, Node] = {}
    any_child = None
    if isinstance(base, type) and issubclass(base, BaseModel):
        for name, child in base.model_fields.items():
            children[name] = build_node(child.rebuild_annotation(), child, markers)
    elif get_origin(base) in (dict, Mapping):
        key_type, value_type = get_args(base)
        if get_origin(key_type) is Literal:
            children = {name: build_node(value_type, None, markers) for name in get_args(key_type)}
        else:
            any_child = build_node(value_type, None, markers)
    return Node(annotation, base, metadata, info, children, any_child)


def _unwrap(annotation: Any) -> tuple[Any, list[object]]:
    """Split an annotation into its base type and its metadata."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        base, metadata = _unwrap(arguments[0])
        return base, [*metadata, *arguments[1:]]
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return _unwrap(next(argument for argument in arguments if argument is not NoneType))
    return annotation, []


ROOT = build_node(Settings)


def find(path: KeyPath) -> Node | None:
    """Return the setting or table at `path`, if there is one."""
    node: Node | None = ROOT
    for name in path:
        node = node.child(name) if node else None
    return node


def listing(node: Node | None = None, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Node]]:
    """Yield every table and setting. A table's settings come before the tables inside it."""
    node = node or ROOT
    children = {ANY_NAME: node.any_child} if node.any_child else node.children
    for name, child in sorted(children.items(), key=lambda item: item[1].is_table):
        yield (*path, name), child
        yield from listing(child, (*path, name))


def effective(
    value: Any, node: Node | None = None, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Node, Any]]:
    """Yield every setting in a `Settings`, with its value."""
    node = node or ROOT
    if not node.is_table:
        yield path, node, value
        return
    for name, inner in dict(value or {}).items():
        yield from effective(inner, node.child(name), (*path, name))


def variables(path: KeyPath, node: Node) -> list[str]:
    """Return a setting's environment variables, the short one first."""
    short = node.marker(ShortVariable)
    full_name = VARIABLE_PREFIX + VARIABLE_DELIMITER.join(path).upper()
    return [short.name, full_name] if short else [full_name]


def nearest_key(path: KeyPath) -> str:
    """Return the setting that an unknown key most likely means. It may be misspelt or in the wrong table."""
    from difflib import SequenceMatcher

    def similarity(candidate: KeyPath) -> float:
        pairs = ((".".join(path), ".".join(candidate)), (path[-1], candidate[-1]))
        return sum(SequenceMatcher(None, typed[:100].lower(), known).ratio() for typed, known in pairs)

    def with_user_names(known: KeyPath) -> KeyPath:
        names = list(known)
        for index, user_name in enumerate(path[:-1]):
            if index < len(names) and names[index] == ANY_NAME:
                names[index] = user_name
        return tuple(names)

    candidates = [with_user_names(known) for known, node in listing() if not node.is_table]
    return ".".join(max(candidates, key=similarity))


def first_problem(error: ValidationError) -> tuple[tuple[int | str, ...], str]:
    """Return the location of the most useful error, and words that complete a sentence about it."""
    # A misspelt key is also a missing one, and the spelling is what needs fixing.
    detail = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    problem = {
        "missing": "is required",
        "extra_forbidden": "is not a known key",
        "tuple_type": "must be a list",
        "string_type": "must be text, in quotes",
        "model_type": "must be a table",
    }.get(detail["type"], detail["msg"])
    return detail["loc"], problem.removeprefix("Value error, ").replace("Input should", "must")


def to_json(value: Any, mask: str | None = None) -> Any:
    """Return a value as JSON that `Node.parse` accepts, without the credentials in any URL."""
    if isinstance(value, BaseModel | Mapping):
        return {name: to_json(inner, mask) for name, inner in dict(value).items() if inner is not None}
    if isinstance(value, tuple | list):
        return [to_json(item, mask) for item in value]
    if isinstance(value, Decimal):
        return f"{value:f}"
    if value is None or isinstance(value, int | float):
        return value
    return without_credentials(str(value), mask)
