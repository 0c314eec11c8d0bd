import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent.edit_formats.replies import EditParser, UnusableReplyError, split_blocks
from latchwork.agent.edit_formats.selection import Excerpt, Selection

OLD = "def area(w, h):\n    return w + h\n"
NEW = "def area(w, h):\n    return w * h\n"
UNITS = "def inches(cm):\n    return cm / 2\n"
TEST = "from geo.shapes import area\n\n\ndef test_area():\n    assert area(2, 3) == 6\n"
SHOWN = {"geo/shapes.py": OLD, "geo/units.py": UNITS, "test_shapes.py": TEST}


def is_test(path):
    return "test_" in path


def read(reply, shown=SHOWN, request="Fix the bug.", new_files=()):
    excerpts = [Excerpt(path, text, text, is_test(path)) for path, text in shown.items()]
    return EditParser(request, Selection(excerpts, new_files, set(shown)), is_test).read(reply)


def fenced(text, info="python"):
    return f"```{info}\n{text}```\n"


@pytest.mark.parametrize(
    "reply",
    [
        f"geo/shapes.py\n{fenced(NEW)}",
        f"### `geo/shapes.py`\n\n{fenced(NEW)}",
        f"**File:** shapes.py (fixed)\n{fenced(NEW)}",
        f"1. path/to/geo/shapes.py:\n{fenced(NEW, '')}",
        fenced(f"# geo/shapes.py\n{NEW}"),
        fenced(NEW, "python:geo/shapes.py"),
        fenced("geo/shapes.py\n", "") + fenced(NEW),
        f"```python\ngeo/shapes.py\n{fenced(NEW)}",
        f"Shapes.py\n{fenced(NEW)}",
        f"Sure! Here it is:\n{fenced(NEW)}Hope that helps.",
        f"~~~py\n{NEW}~~~".replace("\n", "\r\n"),
        "1. Change it:\n   ```python\n   def area(w, h):\n       return w * h\n   ```",
        f"It was:\n{fenced(OLD)}Now:\n{fenced(NEW)}",
        fenced(NEW) + fenced(NEW),
        fenced(NEW) + fenced("from geo.shapes import area\nprint(area(2, 3))\n") + fenced("6\n", ""),
        fenced(NEW) + "geo/shapes.py\n" + fenced("python geo/shapes.py\n", "bash"),
        fenced(NEW) + fenced(TEST),
    ],
)
def test_the_fix_is_found_however_the_reply_is_dressed(reply):
    assert read(reply).files == {"geo/shapes.py": NEW}


@pytest.mark.parametrize(
    ("path", "language", "code"),
    [
        ("lib/area.js", "js", "export const area = (w, h) => {\n  return w + h;\n};\n"),
        ("area.go", "go", "package geo\n\nfunc Area(w, h int) int {\n\treturn w + h\n}\n"),
    ],
)
def test_other_languages_are_placed_by_comment_or_by_what_they_define(path, language, code):
    fixed = code.replace("+", "*")
    for text in (fixed, f"// {path}\n{fixed}"):
        assert read(fenced(text, language), SHOWN | {path: code}).files == {path: fixed}


def test_the_prose_is_kept_without_labels_or_code():
    assert read(f"It added.\n\nshapes.py\n{fenced(NEW)}\nDone.").prose == "It added.\n\nDone."


def test_one_block_may_hold_several_files():
    units = UNITS.replace("2", "2.54")
    edits = read(fenced(f"# geo/shapes.py\n{NEW}\n# geo/units.py\n{units}"))
    assert edits.files == {"geo/shapes.py": NEW, "geo/units.py": units}


def test_a_files_own_first_comment_is_no_label_to_take_out():
    old, new = (f"# shapes.py\n{text}" for text in (OLD, NEW))
    assert read(fenced(new), {"shapes.py": old}).files == {"shapes.py": new}


def test_a_fix_of_indentation_alone_is_not_taken_for_a_quotation():
    old = "def f(a):\n    for b in a:\n        print(b)\n        return a\n"
    new = old.replace("    return", "return")
    assert read(fenced(old) + fenced(new), {"a.py": old}).files == {"a.py": new}


@pytest.mark.parametrize(
    ("path", "text", "example"),
    [
        ("README.md", "# Geo\n\nShapes and their sizes.\n", fenced("6\n", "")),
        ("requirements.txt", "numpy\n", fenced("1 passed\n", "text")),
        ("geo/__init__.py", "", fenced("print(area(2, 3))\n")),
        ("release.sh", "set -e\ntwine upload dist/*\n", fenced("pytest -q\n", "bash")),
    ],
)
def test_an_example_does_not_replace_a_file_that_happens_to_be_shown(path, text, example):
    assert read(f"{fenced(NEW)}Try it:\n{example}", SHOWN | {path: text}).files == {"geo/shapes.py": NEW}


def test_a_script_without_functions_is_known_by_its_likeness():
    fixed = 'name = input()\nprint("hello", name)\n'
    assert read(fenced(fixed), {"hi.py": fixed.replace("hello", "helo")}).files == {"hi.py": fixed}


def test_a_new_file_is_named_by_the_request_or_by_the_sentence_above_it():
    code = "def volume(a):\n    return a**3\n"
    assert read(fenced(code), request="Write cube.py.", new_files=["cube.py"]).files == {"cube.py": code}
    assert read(f"Now create `cube.py` with:\n{fenced(code)}", {"a.py": OLD}).files == {"cube.py": code}


def test_a_document_keeps_the_blocks_inside_it():
    inner = f"# Geo\n{fenced('pytest' + chr(10), 'sh')}More.\n"
    bare = inner.replace("```sh", "```")
    assert read(f"README.md\n{fenced(inner, 'markdown')}").files == {"README.md": inner}
    assert read(f"README.md\n````\n{bare}````").files == {"README.md": bare}


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (f"{fenced(NEW)}```python\ndef inches(cm):\n", "cut off"),
        (fenced("-    return w + h\n+    return w * h\n", "diff"), "a diff"),
        (fenced("@@ -1,2 +1,2 @@\n def area(w, h):\n", ""), "a diff"),
        (fenced(NEW) + fenced(NEW.replace("w * h", "h * w")), "several versions"),
        (fenced("def volume(a):\n    return a\n"), "names no file"),
        ("shapes.py\n" + fenced("return w * h\n"), "no whole function"),
        ("README.md\n```markdown\n# Geo\n```\npytest\n```\nMore.\n```", "four backticks"),
    ],
)
def test_what_is_cut_off_or_ambiguous_is_refused_with_a_reason(reply, why):
    with pytest.raises(UnusableReplyError, match=why):
        read(reply)


def test_a_main_block_is_written_when_asked_for_and_never_dropped_in_silence():
    script = f'{OLD}\n\nif __name__ == "__main__":\n    print(area(2, 3))\n'
    assert read(fenced(script), request="Add a main block.").files == {"geo/shapes.py": script}
    with pytest.raises(UnusableReplyError, match="changes no function"):
        read(fenced(script))


def test_a_short_name_that_fits_two_files_is_refused():
    with pytest.raises(UnusableReplyError, match=r"a/x\.py or b/x\.py"):
        read(f"x.py\n{fenced(NEW)}", {"a/x.py": OLD, "b/x.py": OLD})


def test_a_test_is_written_only_when_the_request_asks():
    weakened = TEST.replace("6", "5")
    reply = f"test_shapes.py\n{fenced(weakened)}"
    assert (read(reply).files, read(reply).skipped_tests) == ({}, ["test_shapes.py"])
    assert read(reply, request="Update the tests.").files == {"test_shapes.py": weakened}


@given(st.lists(st.lists(st.text("ab #:.\t", max_size=8), max_size=4), max_size=3))
def test_blocks_come_back_exactly_as_they_were_fenced(bodies):
    texts = ["".join(f"{line}\n" for line in body) for body in bodies]
    blocks, _ = split_blocks("".join(f"Next:\n{fenced(text)}" for text in texts))
    assert [block.text for block in blocks] == texts


@given(st.integers(len("```"), len(fenced(NEW)) - len("`\n")))
def test_a_block_that_is_cut_anywhere_is_refused(length):
    with pytest.raises(UnusableReplyError):
        read(fenced(NEW)[:length])


LINES = st.sampled_from([NEW, TEST, "shapes.py\n", "# test_shapes.py\n", "# geo/units.py\n", "```\n", "\n"])
TEXT = st.lists(LINES | st.text("a.:/`# \n\r", max_size=6), max_size=4).map("".join)


@given(st.lists(TEXT | TEXT.map(fenced), max_size=5).map("".join))
def test_no_reply_writes_a_test_or_loses_a_function(reply):
    try:
        files = read(reply).files
    except UnusableReplyError as error:
        assert str(error)
    else:
        assert not any(map(is_test, files))
        assert "def area" in files.get("geo/shapes.py", OLD)
        assert UNITS in files.get("geo/units.py", UNITS)
