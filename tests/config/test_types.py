from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.config import types
from latchwork.config.schema import to_json
from latchwork.config.types import parse_count, parse_duration, parse_money, parse_price

NO_CAPS = [0, "0", -1, "-1", True, "", "nan", "inf", float("nan"), float("inf"), 10**30, "1e3", "none", [5]]


@pytest.mark.parametrize(
    ("parse", "written", "meant"),
    [
        (parse_count, "200k", 200_000),
        (parse_count, " 1.5m ", 1_500_000),
        (parse_count, "1_000", 1000),
        (parse_duration, "90", 90),
        (parse_duration, "0.5s", 0.5),
        (parse_duration, "15 min", 900),
        (parse_duration, "1H30M", 5400),
        (parse_money, "$2.50", Decimal("2.5")),
        (parse_price, 0.3, Decimal("0.3")),
        (parse_price, 0, 0),
    ],
)
def test_values_are_read_as_people_write_them(parse, written, meant):
    assert parse(written) == meant


@pytest.mark.parametrize("parse", [parse_count, parse_duration, parse_money])
def test_nothing_is_read_as_no_cap(parse):
    for written in NO_CAPS:
        with pytest.raises(ValueError, match="must be"):
            parse(written)


@pytest.mark.parametrize("written", [2.5, "2.5", "1.0005k", "1.000", "1,000"])
def test_a_fractional_or_ambiguous_count_is_refused(written):
    with pytest.raises(ValueError, match="whole number"):
        parse_count(written)


@given(st.integers(1, 10**6), st.sampled_from([1, 1000, 10**6]))
def test_a_formatted_count_reads_back(number, scale):
    assert parse_count(types.format_count(number * scale)) == number * scale


@given(st.integers(1, types.MAX_SECONDS * 1000))
def test_a_formatted_duration_reads_back(milliseconds):
    assert parse_duration(types.format_duration(milliseconds / 1000)) == milliseconds / 1000


@given(st.floats(0, types.MAX_DOLLARS))
def test_a_journalled_price_reads_back(dollars):
    price = parse_price(dollars)
    assert parse_price(to_json(price)) == price


@given(st.text("0123456789._$kMhms -") | st.text() | st.floats() | st.integers())
def test_any_input_gives_a_positive_cap_or_a_reason(written):
    for parse in (parse_count, parse_duration, parse_money):
        try:
            assert 0 < parse(written) <= types.MAX_COUNT
        except ValueError as error:
            assert str(error).startswith("must be")


def test_a_url_loses_its_credentials_and_nothing_else():
    url = "https://me:p@ss@host:8/v1?api-version=2&api_key=abc"
    assert types.without_credentials(url) == "https://host:8/v1?api-version=2"
    assert types.without_credentials(url, "*") == "https://*@host:8/v1?api-version=2&api_key=*"
