import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.verification.tampering.rust import inline_tests, with_tests_of

CODE = [
    "use a::{b, c};",
    "fn f<'a>(x: &'a [u8; 2]) -> char { '}' }",
    'const S: &str = r#"} " #[test] fn no() {"#;',
    "/* /* } */ #[test] fn no() {} */",
    "// #[cfg(test)] {",
    'static T: T = T { a: "\\"{" };',
    "#[cfg(not(test))] fn real() { let _ = '\\''; }",
    '#[cfg(any(test, feature = "x"))] struct Shared;',
    "macro_rules! m { () => { #[test] fn no() {} } }",
]
TESTS = [
    "/// Why.\n#[test]\nfn one() { assert!('{' != '}'); }",
    '#[tokio::test(flavor = "x")] async fn two() {}',
    "#[cfg(test)]\nmod tests { use super::*; #[test] fn three() {} }",
    "#[cfg(all(unix, test))] pub(crate) mod more;",
    "#[cfg(test)] use a::{d, e};",
]
files = st.lists(st.sampled_from(CODE + TESTS), unique=True)


def source(items, nested):
    text = "\n".join(items) + "\n"
    return f"#![no_std]\npub mod inner {{\n{text}}}\n" if nested else f"#![no_std]\n{text}"


@given(files, files, st.booleans())
def test_the_result_has_the_old_tests_and_the_new_code(old, new, nested):
    assert len(inline_tests(source(old, nested))) == len(set(old) & set(TESTS))
    result = with_tests_of(source(old, nested), source(new, nested))
    assert sorted(inline_tests(result)) == sorted(inline_tests(source(old, nested)))
    assert [item for item in CODE if item in result] == [item for item in CODE if item in new]
    assert result.count("/// Why.") == (TESTS[0] in old)


pieces = st.lists(st.sampled_from([*"{}[]();#!\"'\\\n", "mod a", "#[test]", "/*", "*/", "///", 'r#"'])).map(
    "".join
)


@given(pieces, pieces)
def test_any_text_can_be_read_and_keeps_its_own_tests(text, other):
    assert with_tests_of(text, text) == text
    with_tests_of(text, other)


@pytest.mark.parametrize("attribute", ["", "#[cfg(any())]"])
def test_a_module_that_lost_its_attribute_is_replaced(attribute):
    result = with_tests_of(TESTS[2], TESTS[2].replace("#[cfg(test)]", attribute))
    assert result.strip() == TESTS[2]


def test_layout_and_comments_are_no_edit():
    assert inline_tests("#[test] fn a() { b(); }") == inline_tests("#[test]\nfn a() {\n  // Why.\n  b();\n}")
