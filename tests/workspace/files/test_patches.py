import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.patches import PatchError, locate_hunks, parse_patch
from latchwork.workspace.files.textfile import TextFile
from tests.support.file_tools import patch_of

TWINS = "class A:\n    def go(self):\n        pass\nclass B:\n    def go(self):\n        pass\n"


def updated(text, *lines):
    [patch] = parse_patch(patch_of("*** Update File: f", *lines))
    file = TextFile(text.encode())
    return file.spliced(locate_hunks(file.text, patch.hunks)).decode()


def test_each_operation_is_read_whatever_surrounds_the_patch():
    patch = patch_of(
        "*** Add File: a b", "+one", "", "+two", "*** Delete File: c", "*** Update File: d", "*** Move to: e"
    )
    added, deleted, moved = parse_patch(f"```\n{patch}\n```".replace("\n", "\r\n"))
    assert (added.operation, added.path, added.content) == ("add", "a b", "one\n\ntwo\n")
    assert (deleted.operation, deleted.path) == ("delete", "c")
    assert (moved.operation, moved.path, moved.move_to) == ("update", "d", "e")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("--- a/f\n+++ b/f", "starts with"),
        ("*** Begin Patch\n*** Delete File: a", "cut off"),
        (patch_of("*** Delete File: a") + "\n*** Begin Patch\n*** Add File: b\n+x", "cut off"),
        (patch_of("*** Delete File: a") + "\n*** Delete File: b", "cut off"),
        (patch_of(), "1 to 500"),
        (patch_of(*["*** Delete File: a"] * 501), "1 to 500"),
        (patch_of("+x"), "expected"),
        (patch_of("*** Add File: a", "x"), r"must start with \+"),
        (patch_of("*** Update File: a"), "no hunk"),
        (patch_of("*** Update File: a", "x"), "must start with a space"),
        (patch_of("*** Delete File: a", "*** Create File: b", "+x"), "cannot follow"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_patch_is_refused_with_the_reason(text, reason):
    with pytest.raises(PatchError, match=reason):
        parse_patch(text)


@pytest.mark.parametrize(
    ("before", "lines", "after"),
    [
        ("a\na\n", ["-a", "+b", "@@", "-a", "+c"], "b\nc\n"),
        ("a\na\n", ["-a", "+b", "*** End of File"], "a\nb\n"),
        ("a \na\n", ["-a", "+b"], "a \nb\n"),
        ("\tkeep \nold\n", ["   keep", "-old", "+new"], "\tkeep \nnew\n"),
        ("\u201cq\u201d\nold\n", [' "q"', "-old", "+new"], "\u201cq\u201d\nnew\n"),
        ("a\nb\n", ["@@ -1,2 +1,2 @@", "-b", "+c", "\\ No newline at end of file"], "a\nc\n"),
        ("a\nb\n", ["@@ a", "+c"], "a\nc\nb\n"),
        ("a\nb\n", ["@@ a", " a", "+c"], "a\nc\nb\n"),
        ("a\nb", ["+c"], "a\nb\nc"),
        ("", ["+a"], "a\n"),
        ("a\r\nb\r\n", [" a", "+c"], "a\r\nc\r\nb\r\n"),
        ("a\nb\na\n\nb\n", [" a", "", "-b", "+c"], "a\nb\na\n\nc\n"),
        ("a\nb\nc\n", ["-a", "+x", "", "@@", "-c", "+y", ""], "x\nb\ny\n"),
        ("f:\na\nb\n", ["@@ f:", "-a", "+x", "@@ f:", "-b", "+y"], "f:\nx\ny\n"),
    ],
)
def test_a_hunk_lands_where_its_context_says(before, lines, after):
    assert updated(before, *lines) == after


@pytest.mark.parametrize("anchors", [["@@ class B:"], ["@@ class B"], ["@@ class B:", "@@ def go(self):"]])
def test_anchors_choose_between_lines_that_are_alike(anchors):
    after = updated(TWINS, *anchors, "-        pass", "+        stop()")
    assert after == TWINS.removesuffix("pass\n") + "stop()\n"


@pytest.mark.parametrize(
    "lines",
    [
        ["-        past"],
        ["@@ class C:", "-        pass"],
        ["-class B:", "@@", "-class A:"],
        ["@@ class B:", "+    b = 1", "@@ class A:", "+    a = 1"],
    ],
)
def test_a_hunk_that_is_absent_or_out_of_order_is_not_put_elsewhere(lines):
    with pytest.raises(FileError, match="not found"):
        updated(TWINS, *lines)


@given(
    st.lists(st.tuples(st.sampled_from(" -+"), st.sampled_from(["", "a", " a", "@@", "*** End Patch"]))),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_a_hunk_over_a_whole_file_gives_exactly_its_new_side(changes, line_end, ends_in_newline):
    changes = [(" ", "first"), (" ", "second"), *changes, ("-", "old"), ("+", "new")]

    def side(left_out):
        return line_end.join(text for sign, text in changes if sign != left_out) + line_end * ends_in_newline

    assert updated(side("+"), *map("".join, changes)) == side("-")


PIECES = ["@@", "@@ a", "@@ (", "", " ", " a", "-a", "-b", "-", "+new", "*** End of File"]


@given(st.lists(st.sampled_from(PIECES), max_size=8), st.text("ab \n", max_size=12))
def test_any_hunks_are_refused_or_give_changes_in_order_within_the_text(lines, text):
    bounds = []
    with contextlib.suppress(PatchError, FileError):
        [patch] = parse_patch(patch_of("*** Update File: f", *lines))
        bounds = [at for splice in locate_hunks(text, patch.hunks) for at in (splice.start, splice.end)]
    assert [0, *bounds, len(text)] == sorted([0, *bounds, len(text)])
