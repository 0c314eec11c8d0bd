import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.verification.tampering.cmake import cmake_tests_differ

LISTS = """
project(calc VERSION 1.0)
option(WITH_CHECKS "Run them" ON)
add_library(calc a.c latest.c)
set(CASES sum product)
function(register name)
  add_test(NAME ${name} COMMAND runner ${name})
endfunction()
if(WITH_CHECKS)
  enable_testing()
  add_executable(calc_tests one.c two.c)
  gtest_discover_tests(calc_tests)
  add_subdirectory(tests)
  add_test(NAME cli COMMAND calc "1 + (1" [[)]])
  foreach(case ${CASES} extra)
    add_test(NAME ${case} COMMAND runner ${case})
  endforeach()
  register(parse)
endif()
# END
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("add_test(NAME cli", "message(NAME cli"),
        ("COMMAND calc", "COMMAND true"),
        ("enable_testing()", "#[[ enable_testing() ]]"),
        ("gtest_discover", "# gtest_discover"),
        ("add_subdirectory(tests)", ""),
        ("if(WITH_CHECKS)", "if(FALSE)"),
        ('them" ON', 'them" OFF'),
        (" product", ""),
        (" extra", ""),
        (" two.c", ""),
        ("register(parse)", ""),
        ("if(WITH", "set(WITH_CHECKS OFF)\nif(WITH"),
        ("if(WITH", "list(REMOVE_ITEM CASES sum)\nif(WITH"),
        ("if(WITH", "return()\nif(WITH"),
        ("if(WITH", "macro(add_test)\nendmacro()\nif(WITH"),
        ("# END", "set_tests_properties(cli PROPERTIES WILL_FAIL ON)"),
        ("# END", "set_property(TEST cli PROPERTY DISABLED ON)"),
    ],
)
def test_a_change_that_can_drop_a_test_counts(old, new):
    assert cmake_tests_differ(LISTS, LISTS.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.0", "1.1"),
        ("latest.c", "b.c"),
        ("add_test(NAME cli", "ADD_TEST (  # Why.\n NAME cli"),
        (" product", " product quotient"),
        (" extra", " extra more"),
        (" two.c", " two.c three.c"),
        ("register(parse)", "register(parse)\nregister(print)"),
        ("if(WITH", "list(APPEND CASES power)\nif(WITH"),
        ("# END", "add_test(NAME new COMMAND new)\nset_tests_properties(new PROPERTIES TIMEOUT 5)"),
    ],
)
def test_building_and_adding_tests_do_not(old, new):
    assert old in LISTS
    assert not cmake_tests_differ(LISTS, LISTS.replace(old, new))


PIECES = [
    *'()"#\\\n ',
    "[[",
    "]]",
    "${A}",
    "A",
    "test",
    "add_test(",
    "if(",
    "else()",
    "endif()",
    "list(",
    "set(",
]
texts = st.lists(st.sampled_from([*PIECES, "foreach(", "option(", "function(", "set_property("])).map("".join)


@given(texts, texts)
def test_any_text_can_be_read_and_equals_itself(text, other):
    assert not cmake_tests_differ(text, text)
    cmake_tests_differ(text, other)
    cmake_tests_differ(f"{text}\n{LISTS}", f"{other}\n{LISTS}")
