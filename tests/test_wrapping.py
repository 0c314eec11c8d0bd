import shlex

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from latchwork.cli.wrapping import pad, wrap

WORDS = st.lists(st.text("ab漢-", min_size=1, max_size=9), min_size=1, max_size=30)


@given(WORDS, st.integers(20, 60), st.sampled_from(["", "  ", "  │ "]))
def test_wrapped_rows_fit_and_keep_every_word(words, width, lead):
    rows = wrap(lead + " ".join(words), width + len(lead)).split("\n")
    assert max(map(cell_len, rows)) <= width + len(lead)
    assert all(row.startswith(lead) for row in rows)
    assert " ".join(row.removeprefix(lead) for row in rows).split() == words


def test_a_word_longer_than_the_row_stays_behind_the_gutter():
    assert wrap("│ " + "x" * 8 + "AGENT_RESULT", 10) == "│ xxxxxxxx\n│ AGENT_RE\n│ SULT"


def test_a_long_run_of_spaces_takes_no_time():
    line = "x" + " " * 1_000_000
    assert wrap(line, 80) == pad(line, 80) == "x"


def test_a_tables_last_column_wraps_under_itself():
    assert wrap("30  CODE  the check is red again", 24) == "30  CODE  the check is\n          red again"


@given(st.lists(st.text("ab '", min_size=1, max_size=4), min_size=1, max_size=30), st.integers(30, 60))
def test_a_padded_command_means_the_same(arguments, width):
    assert shlex.split(pad(shlex.join(arguments), width)) == arguments


@given(st.lists(st.text("ab=", min_size=1, max_size=9), min_size=1, max_size=30), st.integers(10, 30))
def test_a_padded_line_breaks_between_words(words, width):
    padded = pad(" ".join(words), width)
    assert padded.split() == words
    assert all(padded[edge - 1] == " " or padded[edge] == " " for edge in range(width, len(padded), width))
