"""Rewrite a tool's input schema so that every provider accepts it.

One refused schema fails the whole request. Leaving a constraint out is safe, because the server checks it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_NAME = 64
_HASH_LENGTH = 8
_PORTABLE_PROPERTY = re.compile(rf"[A-Za-z0-9_.-]{{1,{MAX_NAME}}}")  # This is Anthropic's rule.

_CHOICES = ("anyOf", "oneOf", "allOf")
_TABLES = ("$defs", "definitions")
_NAMED_SCHEMAS = ("properties", "patternProperties", *_TABLES)
_SCHEMA_LISTS = (*_CHOICES, "prefixItems")
_SINGLE_SCHEMAS = (
    *("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties"),
    *("not", "if", "then", "else", "contentSchema"),
)
_TOP_LEVEL_KEYS = ("description", "additionalProperties", "patternProperties", *_TABLES)
# These only cost tokens, or would not hold once properties are renamed.
_DROPPED_KEYS = ("title", "propertyNames", "dependencies", "dependentRequired", "dependentSchemas")
_TYPE_NAMES = ("object", "array", "string", "number", "integer", "boolean", "null")
_COUNTS = tuple(
    end + noun for end in ("min", "max") for noun in ("Length", "Items", "Properties", "Contains")
)
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "pattern", "format", "contentEncoding", "contentMediaType"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    **dict.fromkeys(("enum", "examples", "required", *_SCHEMA_LISTS), (list,)),
    **dict.fromkeys(_NAMED_SCHEMAS, (dict,)),
    **dict.fromkeys(_SINGLE_SCHEMAS, (dict, bool)),
    **dict.fromkeys(_COUNTS, (int,)),
    "multipleOf": (int, float),
    "$ref": (str,),
}


def portable_schema(schema: Schema) -> Schema:
    """Return a valid JSON Schema of the 2020 draft that describes one plain object.

    Providers refuse choices and references at the top level, so those are merged into the object.
    """
    schema = _normalize(schema)
    properties: Schema = {}
    required: list[str] = []
    # Each part is queued with whether it always applies, which one branch of a choice does not.
    queue = [(schema, True)]
    seen = set()
    while queue:
        part, always_applies = queue.pop(0)
        if id(part) in seen:
            continue
        seen.add(id(part))
        for name, inner in part.get("properties", {}).items():
            _merge_property(properties, name, inner)
        if always_applies:
            required += part.get("required", [])
        if "$ref" in part:
            queue.append((_resolve(part["$ref"], schema), always_applies))
        for key in _CHOICES:
            queue += [(branch, always_applies and key == "allOf") for branch in part.get(key, [])]
    merged = {"type": "object", "properties": properties}
    required = [name for name in dict.fromkeys(required) if name in properties]
    if required:
        merged["required"] = required
    return merged | {key: schema[key] for key in _TOP_LEVEL_KEYS if key in schema}


def rename_properties(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """Replace the property names that a provider refuses, at any depth of a portable schema.

    Return the new schema, and the original of each new name.
    """
    originals: dict[str, str] = {}

    def offered(name: str) -> str:
        if _PORTABLE_PROPERTY.fullmatch(name):
            return name
        # With the hash, the name cannot be mistaken for another key anywhere in the arguments.
        new_name = with_hash(re.sub(r"[^A-Za-z0-9_.-]", "_", name), name)
        originals[new_name] = name
        return new_name

    def rename(part: Schema) -> Schema:
        part = _map_subschemas(part, rename)
        if "required" in part:
            part["required"] = [offered(name) for name in part["required"]]
        if "properties" in part:
            properties = {}
            for name, inner in part["properties"].items():
                if offered(name) != name:
                    note = f"The server calls this {json.dumps(name, ensure_ascii=False)}."
                    inner = inner | {"description": f"{note} {inner.get('description', '')}".strip()}
                properties[offered(name)] = inner
            part["properties"] = properties
        return part

    return rename(schema), originals


def restore_names(value: Any, originals: Mapping[str, str]) -> Any:
    """Undo `rename_properties` in a call's arguments."""
    if isinstance(value, list):
        return [restore_names(inner, originals) for inner in value]
    if isinstance(value, dict):
        return {originals.get(key, key): restore_names(inner, originals) for key, inner in value.items()}
    return value


def with_hash(name: str, source: object) -> str:
    """Shorten a name as far as needed to end it in a hash of `source`."""
    digest = hashlib.sha256(json.dumps(source).encode()).hexdigest()
    return f"{name[: MAX_NAME - _HASH_LENGTH - 1]}_{digest[:_HASH_LENGTH]}"


def _merge_property(properties: Schema, name: str, schema: Schema) -> None:
    """Add a property. If it is already there with another schema, let it match either."""
    existing = properties.setdefault(name, schema)
    if existing != schema:
        options = existing["anyOf"] if list(existing) == ["anyOf"] else [existing]
        properties[name] = {"anyOf": [*options, schema]}


def _normalize(root: Schema) -> Schema:
    """Fix the keywords of every subschema, and make every reference point at the root or a definition."""
    copied: dict[str, str] = {}  # This has the name of the new definition for each reference that needs one.
    pending: list[str] = []

    def normalize(part: Schema) -> Schema:
        part = _map_subschemas(_fix_keywords(part), normalize)
        reference = part.get("$ref")
        if reference is None:
            return part
        if not isinstance(_resolve(reference, root), dict):
            del part["$ref"]
        elif not _is_stable(reference, root):
            if reference not in copied:
                copied[reference] = with_hash("ref", reference)
                pending.append(reference)
            part["$ref"] = f"#/$defs/{copied[reference]}"
        return part

    normalized = normalize(root)
    while pending:
        reference = pending.pop()
        normalized.setdefault("$defs", {})[copied[reference]] = normalize(_resolve(reference, root))
    return normalized


def _is_stable(reference: str, root: Schema) -> bool:
    """Return whether the reference's target stays in place when properties are merged and renamed."""
    steps = reference.split("/")[1:]
    return not steps or (len(steps) == 2 and steps[0] in _TABLES and isinstance(root[steps[0]], dict))


def _resolve(reference: str, root: Schema) -> Any:
    """Return what a JSON pointer within the schema points at, or None."""
    start, *steps = reference.split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        if isinstance(target, list):
            target = {str(index): inner for index, inner in enumerate(target)}
        if not isinstance(target, dict):
            return None
        target = target.get(unquote(step).replace("~1", "/").replace("~0", "~"))
    return target


def _fix_keywords(schema: Schema) -> Schema:
    """Replace the forms that some provider refuses, and drop the keywords whose values are invalid."""
    schema = dict(schema)
    if "const" in schema:  # Gemini ignores this keyword.
        schema["enum"] = [schema.pop("const")]
    items = schema.get("items")
    if isinstance(items, list):  # Draft 7 wrote a tuple this way.
        schema["items"] = {"anyOf": items}
    schema = {key: value for key, value in schema.items() if _is_kept(key, value)}
    if "required" in schema:
        schema["required"] = list(dict.fromkeys(name for name in schema["required"] if isinstance(name, str)))
    if "array" in schema.get("type", ""):
        schema.setdefault("items", {})  # OpenAI refuses an array without it.
    return schema


def _is_kept(key: str, value: Any) -> bool:
    if key == "type":
        names = value if isinstance(value, list) else [value]
        return bool(names) and all(name in _TYPE_NAMES for name in names) and len(set(names)) == len(names)
    if key not in _VALUE_TYPES:
        return key not in _DROPPED_KEYS and not key.startswith("$")
    if type(value) not in _VALUE_TYPES[key]:
        return False
    if key in _COUNTS:
        return bool(value >= 0)
    if key == "multipleOf":
        return bool(value > 0)
    return bool(value) or key not in _SCHEMA_LISTS


def _map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy in which each direct subschema has been changed."""

    def changed(inner: object) -> Schema:
        return change(inner) if isinstance(inner, dict) else {}

    mapped = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS:
            mapped[key] = {name: changed(inner) for name, inner in value.items()}
        elif key in _SCHEMA_LISTS:
            mapped[key] = [changed(inner) for inner in value]
        elif key in _SINGLE_SCHEMAS and isinstance(value, dict):
            mapped[key] = change(value)
    return mapped
