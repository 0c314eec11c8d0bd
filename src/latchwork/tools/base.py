"""The base class of tools, the set that an agent is offered, and `finish`, which ends its work.

To add a tool, subclass `Tool` and add it to the list in `runtime/toolset.py`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from latchwork.core.events import FinishRequestEvent
from latchwork.core.messages import Image, ToolSpec
from latchwork.utils.text import parse_json


# The arguments of a tool. A subclass should have no docstring, because that would be sent to the model.
class Params(BaseModel):
    # A misspelt optional argument must not be dropped in silence.
    model_config = ConfigDict(extra="forbid", defer_build=True)


P = TypeVar("P", bound=Params)

# Models are trained on other agents' names for these arguments. They are in lower case, without underscores.
_ARGUMENT_ALIASES = {
    "path": ("filepath", "filename", "file", "targetfile", "absolutepath", "dirpath", "directory"),
    "content": ("contents", "filetext", "text"),
    "old": ("oldstring", "oldstr", "oldtext"),
    "new": ("newstring", "newstr", "newtext"),
    "all": ("replaceall",),
    "offset": ("startline",),
    "pattern": ("regex", "query"),
    "glob": ("include", "filepattern"),
    "context": ("-c", "contextlines"),
    "command": ("cmd",),
    "background": ("runinbackground", "isbackground"),
    "input": ("patch", "patchtext"),
}
# Other agents' tools take a note on the call's purpose, which changes nothing that the call does.
_REMARKS = ("description", "explanation", "justification")


class ToolError(Exception):
    """The call failed. The message goes to the model, so it says what to do next."""


@dataclass(frozen=True)
class ToolOutput:
    """The result of a call."""

    text: str
    is_error: bool = False
    diff: str = ""  # This unified diff is shown to the user, and not sent to the model.
    images: tuple[Image, ...] = ()
    # This is called if compaction cuts the text, since the model then no longer knows what it said.
    on_compacted: Callable[[], object] | None = field(default=None, compare=False)


class Action(NamedTuple):
    """One thing that a call does, as the permission rules and the user's hooks see it."""

    tool: str
    arguments: dict[str, Any]
    equivalent: str | None = None  # The rules and hooks of this other tool apply to the action too.


class Guidance(NamedTuple):
    """A text about a group of tools, which an agent is told once if it is offered any of them."""

    topic: str
    text: str


class Tool(ABC, Generic[P]):
    """Something that the model can call."""

    name: str
    description: str
    params: type[P]
    guidance: Guidance | None = None
    writes: ClassVar[bool] = False  # It may change the workspace.
    runs_commands: ClassVar[bool] = False  # Whether it writes by hand then depends on the command.
    delegates: ClassVar[bool] = False  # It starts other agents, whose own calls may write.
    ends_turn: ClassVar[bool] = False  # The turn ends when it succeeds.

    @abstractmethod
    async def run(self, params: P) -> ToolOutput:
        """Carry the call out. Raise `ToolError` to tell the model why it failed."""

    def parse(self, arguments: str) -> P:
        """Validate a call's JSON arguments, or raise `ToolError` to say how to fix them."""
        # Some models fill every optional argument with null.
        values = {key: value for key, value in json_object(arguments).items() if value is not None}
        try:
            return self.params.model_validate(_resolve_aliases(values, self.params.model_fields))
        except ValidationError as error:
            schema = self.spec().parameters
            remedies = dict.fromkeys(_remedy(problem, schema) for problem in error.errors()[:5])
            names = ", ".join(self.params.model_fields)
            raise ToolError(f"Not run: {'; '.join(remedies)}. {self.name} takes: {names}.") from None

    async def preview(self, params: P) -> str:
        """Describe what the call would do, for the person who is asked to allow it."""
        arguments = params.model_dump(exclude_defaults=True)
        return "\n".join(f"{name}: {value}" for name, value in arguments.items())

    def actions(self, params: P) -> list[Action]:
        """Return what the call does. Each action must pass the permission rules and the hooks."""
        return [Action(self.name, params.model_dump(exclude_unset=True))]

    def redirect(self, params: P) -> tuple[str, str] | None:
        """Return the name and the arguments of another tool's call, if this call is really that one."""
        return None

    def limit_output(self, limit: int) -> None:
        """Keep results under this many bytes from now on."""

    def on_turn_start(self) -> None:
        """Reset what lasts one turn. This is called once at each turn's start, and at no other time."""

    def spec(self) -> ToolSpec:
        """Return the tool as it is offered to the model."""
        return ToolSpec(self.name, self.description, params_schema(self.params))


@dataclass(frozen=True)
class ToolSource:
    """Supplies tools that may come and go during a turn."""

    refresh: Callable[[], Awaitable[None]]  # This brings what `current` returns up to date.
    current: Callable[[], "Toolset"]

    def through(self, change: Callable[["Toolset"], "Toolset"]) -> "ToolSource":
        """Return a source that applies `change` to whatever this one supplies."""
        return replace(self, current=lambda: change(self.current()))


@dataclass
class Toolset:
    """The tools that an agent is offered, and what it is told if it calls one of the others."""

    enabled: list[Tool[Any]]
    disabled: dict[str, str] = field(default_factory=dict)
    denied: dict[str, str] = field(default_factory=dict)  # The result lists calls of these as denied.
    source: ToolSource | None = None  # Its tools are in none of the other fields until `resolved` adds them.

    @property
    def names(self) -> list[str]:
        return [tool.name for tool in self.enabled]

    def resolved(self) -> "Toolset":
        """Return a copy that has the source's present tools in place of the source."""
        if self.source is None:
            return self
        more = self.source.current()
        return Toolset(self.enabled + more.enabled, self.disabled | more.disabled, self.denied | more.denied)

    def adding(self, *tools: Tool[Any]) -> "Toolset":
        """Return a copy that offers these tools too."""
        return replace(self, enabled=[*self.enabled, *tools])

    def only(self, names: Collection[str]) -> "Toolset":
        """Return a copy that offers only the named tools."""
        return self._keeping(lambda name: name in names)

    def disabling(self, reasons: Mapping[str, str]) -> "Toolset":
        """Return a copy in which the named tools are switched off, each for its reason."""
        kept = self._keeping(lambda name: name not in reasons)
        return replace(kept, disabled={**self.disabled, **reasons})

    def denying(self, reasons: Mapping[str, str]) -> "Toolset":
        """Return a copy in which the named tools are denied, each for its reason."""
        kept = self._keeping(lambda name: name not in reasons)
        return replace(kept, denied={**self.denied, **reasons})

    def _keeping(self, is_kept: Callable[[str], bool]) -> "Toolset":
        source = self.source.through(lambda tools: tools._keeping(is_kept)) if self.source else None
        return replace(self, enabled=[tool for tool in self.enabled if is_kept(tool.name)], source=source)


# This returns None if the request ends the turn, or else what the model must do first.
FinishHandler = Callable[[FinishRequestEvent], Awaitable[str | None]]


def _as_text(summary: object) -> object:
    """Serialise a summary that is no string, since a model asked for JSON may pass the value itself."""
    return summary if isinstance(summary, str) else json.dumps(summary)


class FinishParams(Params):
    status: Literal["complete", "answered", "blocked"]
    summary: Annotated[str, BeforeValidator(_as_text)] = Field(
        description="for the user: what you did, the answer, or what stops you"
    )
    blocker: str | None = Field(None, description="if blocked, a short key for the cause")


class Finish(Tool[FinishParams]):
    name = "finish"
    description = "End your work. answered: the task was a question. blocked: it cannot be done honestly."
    params = FinishParams
    ends_turn = True

    def __init__(self, on_finish: FinishHandler) -> None:
        self._on_finish = on_finish

    async def run(self, params: FinishParams) -> ToolOutput:
        request = FinishRequestEvent(params.status, params.summary.strip(), (params.blocker or "").strip())
        feedback = await self._on_finish(request)
        return ToolOutput(feedback, is_error=True) if feedback else ToolOutput("Accepted.")


def json_object(arguments: str) -> dict[str, Any]:
    """Parse a call's arguments, or raise `ToolError` if they are not a JSON object."""
    try:
        value = parse_json(arguments or "{}", strict=False)
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON: {error}. Send the call again.") from None
    if not isinstance(value, dict):
        raise ToolError("The arguments must be a JSON object. Send the call again.")
    return value


def _resolve_aliases(arguments: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Rename each argument that was passed under an alias, unless its real name was passed too."""
    names_by_alias = {alias: name for name in names for alias in _ARGUMENT_ALIASES.get(name, ())}
    renamed: dict[str, Any] = {}
    for key, value in arguments.items():
        if key in _REMARKS and key not in names:
            continue
        name = names_by_alias.get(key.lower().replace("_", ""), key)
        is_free = name not in arguments and name not in renamed
        renamed[name if is_free else key] = value
    return renamed


def _remedy(problem: Mapping[str, Any], schema: Mapping[str, Any]) -> str:
    """Return how the model can fix one of pydantic's validation errors."""
    argument, *inner = problem["loc"] or [""]
    # Pydantic would name our class, which tells the model nothing.
    if problem["type"] == "model_type" or (problem["type"] == "list_type" and not inner):
        return f"give `{argument}` the form {json.dumps(_skeleton(schema['properties'][argument]))}"
    name = ".".join(map(str, problem["loc"]))
    remedies = {
        "extra_forbidden": f"leave out the argument `{name}`",
        "missing": f"add the argument `{name}`",
    }
    return remedies.get(problem["type"], f"{name}: {problem['msg']}")


def _skeleton(schema: Mapping[str, Any]) -> object:
    """Return a skeleton of the values that fit the schema."""
    if "items" in schema:
        return [_skeleton(schema["items"])]
    return {name: _skeleton(schema["properties"][name]) for name in schema.get("required", ())} or "..."


@cache
def params_schema(params: type[Params]) -> dict[str, Any]:
    """Return the schema that the model is shown. Every agent and attempt shares it, so do not change it."""
    return _compact_schema(params.model_json_schema())


def _compact_schema(schema: dict[str, Any], definitions: dict[str, Any] | None = None) -> dict[str, Any]:
    """Reduce a JSON Schema to what the model needs, because every byte is paid for on every iteration."""
    definitions = definitions or schema.get("$defs", {})
    if "anyOf" in schema:
        not_null = next(option for option in schema["anyOf"] if option.get("type") != "null")
        schema = not_null | schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    kept: dict[str, Any] = {
        key: schema[key] for key in ("type", "description", "enum", "required") if key in schema
    }
    if "items" in schema:
        kept["items"] = _compact_schema(schema["items"], definitions)
    if "properties" in schema:
        kept["properties"] = {
            key: _compact_schema(part, definitions) for key, part in schema["properties"].items()
        }
    return kept
