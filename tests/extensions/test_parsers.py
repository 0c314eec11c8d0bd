import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent.output_schema import TypedAnswer, load_schema
from latchwork.core.events import FinishRequestEvent
from latchwork.extensions.skills import front_matter
from latchwork.utils.text import printable

JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "not a JSON Schema"),
        ('{"type": "strng"}', "strng"),
        ('{"pattern": "("}', "regex"),
        ('{"$ref": "#/$defs/missing"}', "not in the file"),
        ('{"$schema": "http://json-schema.org/draft-04/schema#", "patternProperties": {"(": {}}}', "regex"),
        ('{"name": "a", "schema": "{}"}', "not a JSON Schema"),
        ('{"type": "json_schema", "json_schema": {"name": "a"}}', "has no schema"),
        ('{"$ref": "#"}', "without end"),
        ('{"not":' * 70 + "{}" + "}" * 70, "nested"),
        ("[" * 50_000, "nested"),
        (" " * 100_001, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_schema_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        load_schema(text)


@given(JSON)
def test_a_fitting_answer_keeps_its_value_through_the_text_output(value):
    request = FinishRequestEvent("complete", json.dumps(value, ensure_ascii=False))
    claim, problem = asyncio.run(TypedAnswer(True).examine(request))
    assert problem is None
    assert json.loads(printable(claim.summary)) == value


@given(st.text(alphabet="-:&*![]{}'\"|>#\n ab", max_size=40))
def test_any_front_matter_is_a_mapping_or_a_value_error(source):
    with suppress(ValueError):
        assert isinstance(front_matter(f"---\n{source}\n---\n"), dict)


@given(st.from_regex(r"[A-Za-z][A-Za-z ,.:]{0,40}[a-z.]", fullmatch=True))
def test_a_description_typed_without_quotes_is_read_as_typed(description):
    assert front_matter(f"---\nname: a\ndescription: {description}\n---\n")["description"] == description
