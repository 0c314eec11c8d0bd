import tracemalloc

import pytest

from latchwork.workspace.files.diffs import unified_diff

LINES = [f"line {number:010}\n" for number in range(1, 50_001)]  # of 16 characters
TEXT = "".join(LINES)


@pytest.mark.parametrize("number", [3, 4096, 4097, 4098, 25_000, 45_904, 45_905, 49_998])
def test_a_change_anywhere_in_a_long_file_has_its_own_line_numbers_and_context(number):
    above, changed, below = LINES[number - 3 : number - 1], LINES[number - 1], LINES[number : number + 2]
    assert unified_diff("f", TEXT, TEXT.replace(changed, "new\n")) == "".join(
        [
            f"--- a/f\n+++ b/f\n@@ -{number - 2},5 +{number - 2},5 @@\n",
            *(f" {line}" for line in above),
            f"-{changed}+new\n",
            *(f" {line}" for line in below),
        ]
    )


def test_a_small_change_in_a_long_file_takes_little_more_memory_than_its_text():
    after = TEXT.replace(LINES[25_000], "new\n")
    tracemalloc.start()
    try:
        unified_diff("f", TEXT, after)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(TEXT)
    finally:
        tracemalloc.stop()
