import re

import pytest

from latchwork.workspace.files.globs import expand_braces, translate


@pytest.mark.parametrize(
    ("glob", "fits", "others"),
    [
        ("*.py", ["a.py", ".a.py", "a\nb.py"], ["a/b.py", "a.pyc", "a.PY"]),
        ("**/a?", ["ab", "x/y/ab"], ["a", "xab"]),
        ("a/**", ["a/b", "a/b/c"], ["a", "ab/c"]),
        ("[!a]/[[:digit:]]", ["b/1"], ["a/1", "b/c"]),
        (r"\[id]", ["[id]"], ["i"]),
        ("*a" * 12 + "*b", ["a" * 12 + "b"], ["a" * 200]),
    ],
)
def test_a_translated_glob_can_be_part_of_a_longer_regex(glob, fits, others):
    regex = re.compile(f"/root/{translate(glob)}:end")
    assert [path for path in fits + others if regex.fullmatch(f"/root/{path}:end")] == fits


def test_braces_expand_to_every_choice():
    assert sorted(expand_braces("{a,b}.{c,d}{e}")) == ["a.c{e}", "a.d{e}", "b.c{e}", "b.d{e}"]
