import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.utils.masking import Masker


@pytest.mark.parametrize("value", ["1", "true", "postgres", "my password", "CHANGEME"])
def test_short_and_word_like_values_are_left_alone(value):
    assert Masker({"PASSWORD": value}).mask(f"use {value} here") == f"use {value} here"


def test_a_value_is_masked_inside_json_and_line_by_line():
    key = '-----BEGIN KEY-----\nAb3"9xQ0LmZ72kPw1\nZz81Yq0LmT55kPw9a\n-----END KEY-----'
    masker = Masker({"KEY": key})
    assert masker.mask(json.dumps(key)) == '"[masked:KEY]"'
    assert "Zz81" not in masker.mask(key.replace("\n", "\r\n"))


def test_a_secret_that_holds_another_is_masked_whole():
    assert Masker({"A": "abc12345", "B": "abc12345-6789"}).mask("abc12345-6789") == "[masked:B]"


@given(st.text(), st.from_regex(r"[!-~]{8,30}[0-9]", fullmatch=True), st.text())
def test_a_masked_value_is_gone_and_its_mask_is_recognised(before, secret, after):
    masker = Masker({"NAME": secret})
    masked = masker.mask(f"{before} {secret} {after}")
    assert secret not in masked
    assert masker.mask_in(masked) == "[masked:NAME]"
