"""--output-schema: the answer is JSON that fits the user's schema."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn, cast

from jsonschema import Draft202012Validator, SchemaError, exceptions, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Claimed
from latchwork.wording import shortened

MAX_SCHEMA_CHARACTERS = 100_000
MAX_DEPTH = 64
_CHANCES = 2
_FENCE = re.compile(r"```(?:json)?[ \t]*\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)
# Legal inside a JSON string, but the text output would drop or change them.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]|(?<=#)#")


def load_schema(text: str) -> Any:
    """Raises ValueError, saying what is wrong with it."""
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"it is over the limit of {MAX_SCHEMA_CHARACTERS:,} characters")
    schema = _parse(text)
    if not isinstance(schema, dict | bool) or (
        isinstance(schema, dict) and not isinstance(schema.get("$schema", ""), str)
    ):
        raise ValueError("it is not a JSON Schema")
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(cast(Any, schema))
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        _resolve_references(resource, Registry().resolver_with_root(resource))
        _validator(schema).is_valid(None)
    except SchemaError as error:
        raise ValueError(f"{error.json_path}: {shortened(error.message, 200)}") from None
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref!r} is not in the file, and nothing is ever fetched") from None
    except RecursionError:
        raise ValueError("it refers to itself without end") from None
    return schema


class TypedAnswer:
    def __init__(self, schema: Any) -> None:
        try:
            self._validator = _validator(load_schema(json.dumps(schema)))  # it may come from a journal
        except ValueError as error:
            raise AgentError(Ending.USAGE, f"the session's output schema cannot be used: {error}") from None
        self._misfits = 0

    def examine(self, claim: Claimed) -> tuple[Claimed, str | None]:
        """The claim with its summary as bare JSON, and what is wrong with it, if anything."""
        fenced = _FENCE.fullmatch(claim.summary)
        text = (fenced[1] if fenced else claim.summary).strip()
        try:
            error = exceptions.best_match(self._validator.iter_errors(_parse(text)))
            problem = error and f"at {shortened(error.json_path, 100)}: {shortened(error.message, 400)}"
        except (ValueError, RecursionError, OverflowError) as unusable:
            problem = str(unusable)
        if not problem:
            return replace(
                claim, summary=_UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text), typed=True
            ), None
        self._misfits += 1
        return claim, problem

    def object_to(self, problem: str) -> str:
        if self._misfits > _CHANCES:
            raise AgentError(
                Ending.OUTPUT_SCHEMA, f"after {self._misfits} tries: {problem}", [f"agent resume {SESSION}"]
            )
        return f"Your answer does not fit the schema: {problem}. Give it again, as nothing but that JSON."


def _validator(schema: Any) -> Any:
    # An empty registry has no way to retrieve anything.
    kind = validators.validator_for(schema, Draft202012Validator)
    return kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)


def _resolve_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(reference := resource.contents.get(keyword), str):
                resolver.lookup(reference)
    for inner in resource.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))


def _parse(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [inner for each in level for inner in _children(each)]
    if level:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return value


def _children(value: Any) -> Iterator[Any]:
    return iter(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
