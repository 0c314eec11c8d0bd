import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent import output_schema
from latchwork.agent.output_schema import TypedAnswer, load_schema
from latchwork.agent.schema_patterns import compile_pattern
from latchwork.core.events import FinishRequestEvent

SCHEMA = {"type": "object", "properties": {"schema": {"$ref": "#/$defs/a"}}, "$defs": {"a": {}}}
NAMED = {"name": "a", "description": "b", "strict": True, "schema": SCHEMA}
ENDLESS = {"pattern": "^(a+)+$"}, "a" * 60 + "b"


async def error_of(schema, answer):
    _, error = await TypedAnswer(schema).examine(FinishRequestEvent("complete", json.dumps(answer)))
    return error


@pytest.mark.parametrize(
    "wrapped",
    [
        SCHEMA,
        NAMED,
        {"type": "json_schema", "json_schema": NAMED},
        {"model": "a", "response_format": {"type": "json_schema", "json_schema": NAMED}},
        {"text": {"format": {"type": "json_schema", **NAMED}}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"type": "function", "function": {"name": "a", "parameters": SCHEMA}},
        {"name": "a", "input_schema": SCHEMA},
    ],
)
def test_a_providers_wrapper_is_taken_off(wrapped):
    assert load_schema(json.dumps(wrapped)) == SCHEMA


def test_a_schema_with_a_key_like_a_wrappers_stays_whole():
    schema = {"required": ["a"], "name": "a", "schema": {}}
    assert load_schema(json.dumps(schema)) == schema


@pytest.mark.parametrize(
    ("pattern", "fits", "misfit"),
    [
        (r"^\p{L}+\-$", "éß-", "p{L}-"),
        (r"^(?<c>.)\k<c>$", "😀😀", "ab"),
        (r"^\d$", "1", "\u0661"),
        (r"^a$", "a", "a\n"),
        (r"^[\w-.]+$", "a-.", "é"),
        (r"^.$", "\ud800", ""),
        (r"\Aa\Z", "a", "AaZ"),
        (r"(?i)^(?P<c>a)$", "A", "b"),
        (r"^a{,2}$", "aa", "a{,2}"),
    ],
)
def test_a_pattern_means_what_its_author_meant(pattern, fits, misfit):
    load_schema(json.dumps({"pattern": pattern}))
    assert compile_pattern(pattern)(fits) and not compile_pattern(pattern)(misfit)


@given(st.text(alphabet="\\()[]{}?<>|^$-,.*pdZ1\ud800é", max_size=10))
def test_any_pattern_compiles_or_is_a_value_error(pattern):
    with suppress(ValueError):
        assert callable(compile_pattern(pattern))


@given(st.text(st.characters(codec="utf-8", exclude_categories=["L", "N"]), max_size=8))
def test_any_escaped_sign_stands_for_itself(signs):
    assert compile_pattern("^\\p{L}" + "".join(f"\\{sign}" for sign in signs) + "$")(f"é{signs}")


@pytest.mark.anyio
async def test_every_keyword_that_matches_names_uses_the_dialect():
    names = {"patternProperties": {r"^(\p{Lu})\1$": {"pattern": r"^\d$"}, r"^(\d)\1$": True}}
    schema = {
        "prefixItems": [names | {"additionalProperties": False}, names | {"unevaluatedProperties": False}]
    }
    fits = {"ÉÉ": "1", "22": 0}
    assert await error_of(schema, [fits, fits]) is None
    assert "$[0]" in await error_of(schema, [{"\u0661\u0661": 0}])


@pytest.mark.anyio
async def test_endless_backtracking_ends_at_its_limit_or_when_cancelled(monkeypatch):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(error_of(*ENDLESS), 0.05)
    monkeypatch.setattr(output_schema, "MAX_MATCHING_SECONDS", 0.05)
    assert "took over" in await error_of(*ENDLESS)
