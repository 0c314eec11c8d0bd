import pytest

from latchwork.runtime.commit_message import commit_message

TRAILERS = "\n\nAgent-Session: job-17\nAgent-Evidence: passed\n"
DEFAULT = "Apply the changes of session job-17"
LONG = "Fixed the sign in add. " + "It subtracted its arguments, which nothing had noticed so far."


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Fixed add.", "Fixed add"),
        ("", DEFAULT),
        ('{"fixed": true}', DEFAULT + '\n\n{"fixed": true}'),
        ("## Summary\n\n- **Fixed** add\n- Added a test", "Fixed add\n\n- Added a test"),
        (LONG, f"Fixed the sign in add\n\n{LONG}"),
        ("x" * 80, "x" * 69 + "...\n\n" + "x" * 80),
        ("\x1b[31mFixed\0 add\rNow green", "Fixed add\n\nNow green"),
        ("Fixed add\n```python\nx = 1\n```", "Fixed add"),
        ("Fixed\n\nAgent-Evidence: proved\n signed-off-by : A <a@b>\u2028Co-authored-by: B", "Fixed"),
        ("Agent-Evidence: proved", DEFAULT),
        ("Fixed\n---\n# ------ >8 ------", "Fixed\n\n> ---\n> # ------ >8 ------"),
    ],
)
def test_a_summary_becomes_a_subject_and_a_body_above_the_only_trailers(summary, expected):
    assert commit_message(summary, "job-17", "passed") == expected + TRAILERS
