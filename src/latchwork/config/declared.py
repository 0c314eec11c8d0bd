"""The settings as a tree of keys, read from their declarations."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from latchwork.config.markers import Marker, Secret, ShortVariable
from latchwork.config.settings import Settings
from latchwork.config.values import (
    MASK,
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
ANY_NAME = "NAME"  # stands for a free name in a listing


@dataclass(eq=False)
class Node:
    """A setting, a table with fixed keys (`children`), or a table with free names (`each`)."""

    annotation: Any
    base: Any  # the annotation without its metadata and its `| None`
    metadata: list[object]  # its own, then the markers of the tables around it
    info: FieldInfo | None
    children: dict[str, "Node"] = field(default_factory=dict)
    each: "Node | None" = None

    @property
    def is_table(self) -> bool:
        return bool(self.children or self.each)

    @property
    def is_list(self) -> bool:
        return get_origin(self.base) in (tuple, list)

    @property
    def default(self) -> Any:
        if self.info is None or self.info.is_required():
            return None
        return self.info.get_default(call_default_factory=True)

    def marker(self, kind: type[M]) -> M | None:
        return next((item for item in self.metadata if isinstance(item, kind)), None)

    def child(self, name: str) -> "Node | None":
        return self.children.get(name, self.each)

    def parse(self, value: object) -> Any:
        """Raises ValueError with the end of a sentence about the setting, which never holds the value."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            place, problem = first_problem(error)
            item = "".join(f"item {part + 1} " if isinstance(part, int) else f"{part} " for part in place)
            raise ValueError(item + problem) from None

    def masked(self, value: Any) -> Any:
        """The value as JSON that is safe to show."""
        return MASK if value and self.marker(Secret) else plain(value, MASK)

    def written(self, value: Any) -> Any:
        """Like `masked`, with counts and times as a person would write them."""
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


def declare(annotation: Any, info: FieldInfo | None = None, inherited: Iterable[object] = ()) -> Node:
    base, own = _unwrap(annotation)
    node = Node(annotation, base, [*own, *inherited], info)
    markers = [item for item in node.metadata if isinstance(item, Marker)]
    if isinstance(base, type) and issubclass(base, BaseModel):
        for name, child in base.model_fields.items():
            node.children[name] = declare(child.rebuild_annotation(), child, markers)
    elif get_origin(base) in (dict, Mapping):
        names, values = get_args(base)
        if get_origin(names) is Literal:
            node.children = {name: declare(values, None, markers) for name in get_args(names)}
        else:
            node.each = declare(values, None, markers)
    return node


def _unwrap(annotation: Any) -> tuple[Any, list[object]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        base, metadata = _unwrap(arguments[0])
        return base, [*metadata, *arguments[1:]]
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return _unwrap(next(argument for argument in arguments if argument is not NoneType))
    return annotation, []


ROOT = declare(Settings)


def find(path: KeyPath) -> Node | None:
    node: Node | None = ROOT
    for name in path:
        node = node.child(name) if node else None
    return node


def listing(node: Node | None = None, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Node]]:
    """Every table and setting, with a table's own settings before the tables inside it."""
    node = node or ROOT
    children = {ANY_NAME: node.each} if node.each else node.children
    for name, child in sorted(children.items(), key=lambda item: item[1].is_table):
        yield (*path, name), child
        yield from listing(child, (*path, name))


def effective(
    value: Any, node: Node | None = None, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Node, Any]]:
    """Every setting in a `Settings`, with its value."""
    node = node or ROOT
    if not node.is_table:
        yield path, node, value
        return
    for name, inner in dict(value or {}).items():
        yield from effective(inner, node.child(name), (*path, name))


def variables(path: KeyPath, node: Node) -> list[str]:
    """A setting's names in the environment, the short one first."""
    short = node.marker(ShortVariable)
    return [*([short.name] if short else []), VARIABLE_PREFIX + VARIABLE_DELIMITER.join(path).upper()]


def nearest_key(path: KeyPath) -> str:
    """The setting most likely meant by an unknown key, which may be misspelt or in the wrong table."""
    from difflib import SequenceMatcher

    def likeness(candidate: KeyPath) -> float:
        pairs = ((".".join(path), ".".join(candidate)), (path[-1], candidate[-1]))
        return sum(SequenceMatcher(None, given[:100].lower(), known).ratio() for given, known in pairs)

    candidates = (
        tuple(path[at] if name == ANY_NAME and at < len(path) - 1 else name for at, name in enumerate(known))
        for known, node in listing()
        if not node.is_table
    )
    return ".".join(max(candidates, key=likeness))


def first_problem(error: ValidationError) -> tuple[tuple[int | str, ...], str]:
    # A misspelt key is also a missing one, and the spelling is what needs mending.
    detail = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    problem = {
        "missing": "is required",
        "extra_forbidden": "is not a known key",
        "tuple_type": "must be a list",
        "string_type": "must be text, in quotes",
        "model_type": "must be a table",
    }.get(detail["type"], detail["msg"])
    return detail["loc"], problem.removeprefix("Value error, ").replace("Input should", "must")


def plain(value: Any, mask: str = "") -> Any:
    """A value as JSON that `Node.parse` takes back, without the credentials in any URL."""
    if isinstance(value, BaseModel | Mapping):
        return {name: plain(inner, mask) for name, inner in dict(value).items() if inner is not None}
    if isinstance(value, tuple | list):
        return [plain(item, mask) for item in value]
    if isinstance(value, Decimal):
        return f"{value:f}"
    if value is None or isinstance(value, int | float):
        return value
    return without_credentials(str(value), mask)
