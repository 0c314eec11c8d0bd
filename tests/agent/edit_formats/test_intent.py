import pytest

from latchwork.agent.edit_formats import intent


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("What does area return?", True),
        ("Explain the parser.", True),
        ("Could you explain how to fix this?", True),
        ('Is it safe?\n<attachment name="log">Fix it.</attachment>', True),
        ("Why does it fail? Fix it.", False),
        ("Can you make the tests pass?", False),
        ("Find out why it fails and fix it, ok?", False),
        ("The tests fail.", False),
        ("", False),
    ],
)
def test_a_request_is_a_question_only_if_it_orders_no_change(words, expected):
    assert intent.is_question(words) is expected


@pytest.mark.parametrize(
    "words",
    [
        "Add a test for area.",
        "Add volume and some tests.",
        "Rename area to size. Update the unit tests.",
        "Rewrite tests/test_geo.py.",
        "Fix the typo in test_geo.py.",
        "In test_geo.py, rename the class.",
    ],
)
def test_a_test_may_be_written_when_the_request_says_so(words):
    assert intent.asks_to_edit_test(words, "tests/test_geo.py")


@pytest.mark.parametrize(
    "words",
    [
        "The tests fail. Find the bug and fix it.",
        "Fix the failing test in test_geo.py.",
        "Change area so the tests pass.",
        "Update geo.py because tests fail.",
        "Update geo.py, make tests pass.",
        "Change area and run tests.",
        "Rewrite area; tests must stay green.",
        "Implement the function described in test_geo.py.",
        "Fix geo.py, see test_geo.py.",
        "Do not edit the tests.",
        "Don\u2019t edit the tests.",
        "You mustn't change test_geo.py.",
        "Update test_other.py.",
    ],
)
def test_a_mere_mention_of_tests_does_not_allow_writing_them(words):
    assert not intent.asks_to_edit_test(words, "tests/test_geo.py")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Remove `area`.", True),
        ("Delete half and area.", True),
        ("Rename area to size.", True),
        ("Move half to util.py and delete area.", True),
        ("Remove the print from area.", False),
        ("Remove area's docstring.", False),
        ("Remove half but keep area.", False),
        ("Remove half and fix area.", False),
        ("Remove the duplicates using area.", False),
        ("Do not remove area.", False),
        ("Remove area_of.", False),
    ],
)
def test_a_definition_may_go_only_when_it_is_the_thing_to_remove(words, expected):
    assert intent.asks_to_remove(words, "area") is expected
