import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.config.variables import expand
from latchwork.extensions.mcp.schemas import portable_schema, rename_properties, restore_names
from latchwork.extensions.mcp.stdio import parse_line
from latchwork.extensions.mcp.tool import offered_names

NAMES = st.lists(st.sampled_from(["a", "_", "__", ".", "é", "x" * 40]), max_size=3).map("".join)
KEYS = ["anyOf", "allOf", "$ref", "$defs", "properties", "required", "items", "type", "const", "a"]
KEYS += ["not", "enum", "minItems", "multipleOf", "description", "$anchor", "dependencies", "$a"]
META = jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA)
JSON = st.recursive(
    st.sampled_from([None, True, 1, -1, "a", "array", "#", "#/$defs/a", "#/properties/$a", "#/anyOf/0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@given(st.sets(st.tuples(NAMES, NAMES), max_size=8))
def test_names_are_unique_and_fit_every_wire(sources):
    names = offered_names(sources).values()
    assert len(set(names)) == len(sources)
    assert all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", name) for name in names)


def test_a_plain_name_survives_a_clash_and_two_that_are_spelt_alike_are_told_apart():
    names = offered_names([("s", "a_b"), ("s", "a.b"), ("s", "c.d"), ("t__u", "v"), ("t", "u__v")])
    assert (names["s", "a_b"], names["s", "c.d"]) == ("mcp__s__a_b", "mcp__s__c_d")
    assert len(set(names.values())) == 5


@given(st.dictionaries(st.sampled_from(KEYS), JSON))
def test_any_schema_becomes_one_plain_object(schema):
    flat = json.loads(json.dumps(rename_properties(portable_schema(schema))[0]))
    assert flat["type"] == "object" and set(flat) <= {
        "type",
        "properties",
        "required",
        "$defs",
        "description",
    }
    assert set(flat.get("required", ())) <= set(flat["properties"])
    META.validate(flat)


@given(st.lists(NAMES, min_size=1, max_size=4))
def test_property_names_fit_at_every_depth_and_are_restored(names):
    schema, arguments = {"type": "integer"}, 1
    for name in names:
        schema = {"properties": {name: {"anyOf": [{"type": "array", "items": schema}]}}, "required": [name]}
        arguments = {name: [arguments]}
    offered, originals = rename_properties(portable_schema(schema))

    def example(part):
        if "properties" not in part:
            return 1
        ((name, inner),) = part["properties"].items()
        assert re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) and part["required"] == [name]
        return {name: [example(inner["anyOf"][0]["items"])]}

    assert restore_names(example(offered), originals) == arguments


def test_references_survive_renaming_and_those_that_lead_nowhere_are_dropped():
    properties = {
        "$a": {"type": "array", "items": {"type": "integer"}},
        "b": {"$ref": "#/properties/$a/items"},
        "c": {"$ref": "#/$defs/missing"},
        "d": {"$ref": "other.json"},
    }
    offered, _ = rename_properties(portable_schema({"properties": properties}))
    validator = jsonschema.Draft202012Validator(offered)
    assert validator.is_valid({"b": 1, "c": 1, "d": 1}) and not validator.is_valid({"b": "x"})


@given(st.binary(max_size=20), st.text('a"\\\n\u2028é', max_size=9))
def test_a_line_is_a_message_or_else_is_ignored(noise, text):
    assert parse_line(noise) is None
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"a": text}}, ensure_ascii=False)
    assert parse_line(f"\ufeff{line}\r".encode()).message.result == {"a": text}


def test_choices_and_references_at_the_top_are_merged():
    base = {"properties": {"title": {"type": "array", "title": "T"}}, "required": ["title"]}
    kinds = [{"properties": {"kind": {"const": kind}}, "required": ["kind"]} for kind in "ab"]
    flat = portable_schema({"$schema": "x", "$ref": "#/$defs/base", "oneOf": kinds, "$defs": {"base": base}})
    assert flat["properties"] == {
        "title": {"type": "array", "items": {}},
        "kind": {"anyOf": [{"enum": ["a"]}, {"enum": ["b"]}]},
    }
    assert flat["required"] == ["title"]


def test_an_old_drafts_schema_becomes_valid_today():
    number = {"type": "number", "required": True, "minimum": 0, "exclusiveMinimum": True}
    flat = portable_schema({"properties": {"pair": {"type": "array", "items": [number, number]}}})
    META.validate(flat)


def test_variables_expand_with_defaults_and_bare_ones_stay():
    environ = {"A": "1", "EMPTY": ""}
    assert (
        expand("${A} ${A:-x} ${B:-y z} ${EMPTY:-d} [${EMPTY}${B:-}] $A ${", environ) == "1 1 y z d [] $A ${"
    )
    with pytest.raises(ValueError, match="B is not set"):
        expand("${B}", environ)


@given(st.text("${}:-A\\1"), st.text("{}:-A\\"))
def test_a_value_is_put_in_as_it_is(value, around):
    assert expand(f"{around}${{A}}{around}", {"A": value}) == around + value + around
