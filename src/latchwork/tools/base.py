"""What a tool is. Adding one takes a subclass here and a line where the tools are assembled."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from latchwork.messages import Image, ToolSpec


class Params(BaseModel):
    # A misspelt optional argument must not be dropped in silence.
    model_config = ConfigDict(extra="forbid", defer_build=True)


P = TypeVar("P", bound=Params)


class ToolError(Exception):
    """The call failed. The message goes to the model, so it says what to do next."""


@dataclass(frozen=True)
class Output:
    text: str
    is_error: bool = False
    diff: str = ""  # a unified diff for the person watching; the model does not get it
    images: tuple[Image, ...] = ()


class Tool(ABC, Generic[P]):
    name: str
    description: str
    params: type[P]
    writes: ClassVar[bool] = False
    delegates: ClassVar[bool] = False  # to agents, whose own calls may write
    ends_turn: ClassVar[bool] = False  # when it succeeds

    @abstractmethod
    async def run(self, params: P) -> Output: ...

    def parse(self, arguments: str) -> P:
        # Some models fill every optional argument with null.
        given = {key: value for key, value in json_object(arguments).items() if value is not None}
        try:
            return self.params.model_validate(given)
        except ValidationError as error:
            schema = self.spec().parameters
            problems = "; ".join(dict.fromkeys(_remedy(each, schema) for each in error.errors()[:5]))
            takes = ", ".join(self.params.model_fields)
            raise ToolError(f"Not run: {problems}. {self.name} takes: {takes}.") from None

    async def preview(self, params: P) -> str:
        """What the call would do, for the person who is asked to allow it."""
        given = params.model_dump(exclude_defaults=True)
        return "\n".join(f"{name}: {value}" for name, value in given.items())

    def on_turn_start(self) -> None:
        """Reset what lasts one turn. Fires once at each turn's start, and at no other time."""

    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, _compact(self.params.model_json_schema()))


@dataclass
class Toolbox:
    offered: list[Tool[Any]]
    withheld: dict[str, str] = field(default_factory=dict)  # what a call of one that is not offered is told
    forbidden: dict[str, str] = field(default_factory=dict)  # the same, but listed as denied

    @property
    def names(self) -> list[str]:
        return [tool.name for tool in self.offered]

    def __add__(self, tools: Iterable[Tool[Any]]) -> "Toolbox":
        return replace(self, offered=[*self.offered, *tools])

    def only(self, names: Collection[str]) -> "Toolbox":
        return replace(self, offered=[tool for tool in self.offered if tool.name in names])

    def forbidding(self, reasons: Mapping[str, str]) -> "Toolbox":
        kept = self.only(set(self.names) - reasons.keys())
        return replace(kept, forbidden={**self.forbidden, **reasons})


def json_object(arguments: str) -> dict[str, Any]:
    try:
        given = json.loads(arguments or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Send the call again.") from None
    if not isinstance(given, dict):
        raise ToolError("The arguments must be a JSON object. Send the call again.")
    return given


def _remedy(problem: Mapping[str, Any], schema: Mapping[str, Any]) -> str:
    argument, *inner = problem["loc"] or [""]
    # Pydantic would name our class, which tells the model nothing.
    if problem["type"] == "model_type" or (problem["type"] == "list_type" and not inner):
        return f"give `{argument}` the form {json.dumps(_form(schema['properties'][argument]))}"
    name = ".".join(map(str, problem["loc"]))
    remedies = {
        "extra_forbidden": f"leave out the argument `{name}`",
        "missing": f"add the argument `{name}`",
    }
    return remedies.get(problem["type"], f"{name}: {problem['msg']}")


def _form(schema: Mapping[str, Any]) -> object:
    if "items" in schema:
        return [_form(schema["items"])]
    return {name: _form(schema["properties"][name]) for name in schema.get("required", ())} or "..."


def _compact(schema: dict[str, Any], definitions: dict[str, Any] | None = None) -> dict[str, Any]:
    """Keep what tells the model something: every byte is paid for on every iteration."""
    definitions = definitions or schema.get("$defs", {})
    if options := schema.get("anyOf"):
        schema = {**next(option for option in options if option.get("type") != "null"), **schema}
    if reference := schema.get("$ref"):
        schema = {**definitions[reference.rpartition("/")[2]], **schema}
    kept: dict[str, Any] = {
        key: schema[key] for key in ("type", "description", "enum", "required") if key in schema
    }
    if "items" in schema:
        kept["items"] = _compact(schema["items"], definitions)
    if "properties" in schema:
        kept["properties"] = {key: _compact(part, definitions) for key, part in schema["properties"].items()}
    return kept
