"""A server's input schema, in a form that every wire takes. The server still judges the arguments."""

from typing import Any

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf", "allOf")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_INNER_SCHEMAS = (*_CHOICES, "items", "prefixItems", "additionalProperties", "not")
_NOISE = ("$schema", "$id", "$comment", "title")
_TOP_LEVEL = ("description", "additionalProperties", "patternProperties", "$defs", "definitions")
# Early drafts had true or false here, which today's validators refuse.
_NO_LONGER_FLAGS = ("required", "exclusiveMinimum", "exclusiveMaximum")


def acceptable(schema: Schema) -> Schema:
    """One plain object at the top, where providers refuse choices and references."""
    schema = _tidy(schema)
    properties: Schema = {}
    required: list[str] = []
    waiting, seen = [(schema, True)], set()
    while waiting:
        part, binding = waiting.pop(0)
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        for name, inner in _of_type(part, "properties", dict).items():
            _add_option(properties, name, inner if isinstance(inner, dict) else {})
        if binding:
            required += [name for name in _of_type(part, "required", list) if isinstance(name, str)]
        waiting.append((_referred_to(part, schema), binding))
        waiting += [
            (each, binding and key == "allOf") for key in _CHOICES for each in _of_type(part, key, list)
        ]
    flat = {"type": "object", "properties": properties}
    if required := [name for name in dict.fromkeys(required) if name in properties]:
        flat["required"] = required
    return flat | {key: schema[key] for key in _TOP_LEVEL if key in schema}


def _add_option(properties: Schema, name: str, option: Schema) -> None:
    known = properties.setdefault(name, option)
    if known != option:
        options = _of_type(known, "anyOf", list) if list(known) == ["anyOf"] else [known]
        properties[name] = {"anyOf": [*options, option]}


def _of_type(schema: Schema, key: str, kind: type) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def _referred_to(part: Schema, root: Schema) -> object:
    table, _, name = _of_type(part, "$ref", str).removeprefix("#/").partition("/")
    return _of_type(root, table, dict).get(name)


def _tidy(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_tidy(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept: Schema = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            kept[key] = {name: _tidy(inner) for name, inner in value.items()}
        elif key == "const":  # Gemini ignores it
            kept["enum"] = [value]
        elif key not in _NOISE and not (key in _NO_LONGER_FLAGS and isinstance(value, bool)):
            kept[key] = _tidy(value) if key in _INNER_SCHEMAS else value
    if isinstance(items := kept.get("items"), list):  # a tuple, as draft 7 wrote it
        kept["items"] = {"anyOf": items} if items else {}
    if "array" in [kept.get("type"), *_of_type(kept, "type", list)]:
        kept.setdefault("items", {})  # OpenAI insists on it
    return kept
