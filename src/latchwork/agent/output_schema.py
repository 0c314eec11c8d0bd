"""Check that the final answer is JSON that fits the schema of `--output-schema`."""

import asyncio
import json
import re
import signal
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from latchwork.agent.schema_patterns import compile_pattern, pattern_groups
from latchwork.agent.schema_validation import check_schema, first_error, validator_for
from latchwork.core.errors import AgentError, ExitReason, resume_step
from latchwork.core.events import FinishRequestEvent
from latchwork.utils.format import truncate_line
from latchwork.workspace.shell.processes import kill_group

MAX_SCHEMA_CHARACTERS = 100_000
MAX_DEPTH = 64
MAX_MATCHING_SECONDS = 10
_MAX_RETRIES = 2
# In a request to a provider, the first keys hold the schema itself, and the others a further wrapper.
_SCHEMA_KEYS = ("schema", "parameters", "input_schema")
_WRAPPER_KEYS = (
    "response_format",
    "json_schema",
    "output_config",
    "output_format",
    "text",
    "format",
    "function",
)
_WRAPPER_TYPES = ("json_schema", "function")
# The worker runs isolated, so that no module in the workspace is imported in place of the program's own.
_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from latchwork.agent.schema_validation import main; main()"
_FENCE = re.compile(r"```(?:json)?[ \t]*\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)
# These are legal inside a JSON string, but the text output would drop or change them.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]|(?<=#)#")


def load_schema(text: str) -> Any:
    """Parse and check a JSON Schema, bare or in a provider's wrapper. Raise `ValueError` if it is bad."""
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"it is over the limit of {MAX_SCHEMA_CHARACTERS:,} characters")
    schema = _unwrap(_parse(text))
    is_schema_object = isinstance(schema, dict) and isinstance(schema.get("$schema", ""), str)
    if not (is_schema_object or isinstance(schema, bool)):
        raise ValueError("it is not a JSON Schema")
    try:
        check_schema(schema)
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        _check_parts(resource, Registry().resolver_with_root(resource))
        validator_for(schema).is_valid(None)
    except SchemaError as error:
        raise ValueError(f"{error.json_path}: {truncate_line(error.message, 200)}") from None
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref!r} is not in the file, and nothing is ever fetched") from None
    except RecursionError:
        raise ValueError("it refers to itself without end") from None
    return schema


def _unwrap(value: Any) -> Any:
    """Return the schema inside a wrapper such as OpenAI's `{name, schema}`, or else the value itself."""
    if not isinstance(value, dict):
        return value
    if value.get("type") == "json_object":
        return {"type": "object"}
    if _has_constraints(value):
        return value
    for key in _SCHEMA_KEYS:
        if key in value:
            return _unwrap(value[key])
    for key in _WRAPPER_KEYS:
        if isinstance(value.get(key), dict):
            inner = _unwrap(value[key])
            if inner is value[key] and not _has_constraints(inner):
                raise ValueError(f"its {key!r} has no schema")
            return inner
    return value


def _has_constraints(schema: dict[str, Any]) -> bool:
    """Return whether the object has a keyword that validates, other than as a wrapper uses it."""
    keywords = schema.keys() & Draft202012Validator.VALIDATORS.keys()
    if schema.get("type") in _WRAPPER_TYPES:
        keywords.remove("type")
    if isinstance(schema.get("format"), dict):
        keywords.remove("format")
    return bool(keywords)


class TypedAnswer:
    """Checks each of a turn's answers against the schema, and counts those that do not fit."""

    def __init__(self, schema: Any) -> None:
        try:
            # The schema is checked again because it may come from an imported journal.
            self._schema = load_schema(json.dumps(schema))
        except ValueError as error:
            cause = f"the session's output schema cannot be used: {error}"
            raise AgentError(ExitReason.USAGE, cause) from None
        self._failures = 0

    async def examine(self, request: FinishRequestEvent) -> tuple[FinishRequestEvent, str | None]:
        """Return the request and its schema error. If there is none, the summary is made bare JSON."""
        fenced = _FENCE.fullmatch(request.summary)
        text = (fenced[1] if fenced else request.summary).strip()
        schema_error = await self._schema_error(text)
        if schema_error:
            self._failures += 1
            return request, schema_error
        escaped = _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        return replace(request, summary=escaped, typed=True), None

    def object_to(self, schema_error: str) -> str:
        """Return what the model is told of a schema error, or raise if it has had all its tries."""
        if self._failures > _MAX_RETRIES:
            cause = f"after {self._failures} tries: {schema_error}"
            raise AgentError(ExitReason.OUTPUT_SCHEMA, cause, [resume_step()])
        return (
            f"Your answer does not fit the schema: {schema_error}. Give it again, as nothing but that JSON."
        )

    async def _schema_error(self, text: str) -> str | None:
        try:
            answer = _parse(text)
        except ValueError as unusable:
            return str(unusable)
        if any(pattern_groups(self._schema)):
            return await _first_error_in_worker(self._schema, answer)
        return first_error(self._schema, answer)


async def _first_error_in_worker(schema: Any, answer: Any) -> str | None:
    """Validate in a process that a cancellation or its own time limit ends."""
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-ISWignore", "-c", _WORKER, *filter(None, sys.path)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        output, errors = await worker.communicate(json.dumps([schema, answer, MAX_MATCHING_SECONDS]).encode())
    finally:
        if worker.returncode is None:
            kill_group(worker.pid)
            await worker.communicate()
    if worker.returncode == -signal.SIGALRM:
        return f"matching it against the schema's patterns took over {MAX_MATCHING_SECONDS} s"
    if worker.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"the answer could not be validated: {last_line or f'status {worker.returncode}'}"
        raise AgentError(ExitReason.OUTPUT_SCHEMA, cause, [resume_step()])
    error: str | None = json.loads(output)
    return error


def _check_parts(resource: Resource[Any], resolver: Any) -> None:
    """Look up every reference and compile every pattern, so that a bad one is found before any request."""
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            reference = resource.contents.get(keyword)
            if isinstance(reference, str):
                resolver.lookup(reference)
        # The oldest drafts do not say that these keys are patterns.
        for pattern in resource.contents.get("patternProperties", ()):
            try:
                compile_pattern(pattern)
            except ValueError:
                raise ValueError(f"{truncate_line(pattern, 200)!r} is not a 'regex'") from None
    for inner in resource.subresources():
        _check_parts(inner, resolver.in_subresource(inner))


def _parse(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [child for parent in level for child in _children(parent)]
    if level:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return value


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
