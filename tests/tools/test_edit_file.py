import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.tools.base import ToolError
from tests.support.file_tools import FileTools

pytestmark = pytest.mark.anyio


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


LITERAL = r"$$ $& $1 \n \1 \g<0>"
EDITS = {
    "CRLF without a final newline": (b"a\r\nb\r\nc", "b\nc", "x\ny\nz", b"a\r\nx\r\ny\r\nz"),
    "first line after a BOM": (codecs.BOM_UTF8 + b"a\n", "a", "b", codecs.BOM_UTF8 + b"b\n"),
    "cp1252": (b"caf\xe9 \x81\na\n", "a\n", "b\n", b"caf\xe9 \x81\nb\n"),
    "undecodable bytes that are repeated": (
        b"f('d\xe9j\xe0')",
        "('d\ufffdj\ufffd'",
        "(1, 'd\ufffdj\ufffd'",
        b"f(1, 'd\xe9j\xe0')",
    ),
    "big-endian UTF-16": ("\ufeffa".encode("utf-16-be"), "a", "b", "\ufeffb".encode("utf-16-be")),
    "UTF-16": ("a\r\nb".encode("utf-16"), "b", "\u03bb\nc", "a\r\n\u03bb\r\nc".encode("utf-16")),
    "UTF-8 with a stray byte": (b"\xc3\xa9\xff a", "a", "b", b"\xc3\xa9\xff b"),
    "mixed line ends": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nb\nx\nc\n", b"a\r\nb\nx\nc\r\nd\n"),
    "replacement syntax": (b"a", "a", LITERAL, LITERAL.encode()),
    "trailing space": (b"a  \nb\t\nc\n", "a\nb\n", "a\nx\n", b"a  \nx\nc\n"),
    "a final newline that the file lacks": (b"a\nb", "b\n", "c\n", b"a\nc"),
    "a blank last line that the file lacks": (b"a\nb\n", "b\n\n", "c\n\n", b"a\nc\n"),
    "lost indentation": (
        b"  if a:\n    b\n",
        "if a:\n  b",
        "if a:\n  if c:\n    b",
        b"  if a:\n    if c:\n      b\n",
    ),
    "spaces for tabs": (
        b"\tif a:\n\t\tb\n",
        "    if a:\n        b",
        "    if a:\n            c\nd",
        b"\tif a:\n\t\t\tc\nd\n",
    ),
    "one line of spaces for tabs": (b"\ta\n", "    a", "    if b:\n        a", b"\tif b:\n\t\ta\n"),
    "deleting indented lines": (b"x\n  a\n  b\ny\n", "a\nb\n", "", b"x\ny\n"),
    "quotes and dashes": (
        "x \u201ca\u201d\nb\u2014c y".encode(),
        '"a"\nb-c',
        '"a"\nd',
        "x \u201ca\u201d\nd y".encode(),
    ),
    "an exact match beside a loose one": (b"a \nb\na\nb\n", "a\nb", "c", b"a \nb\nc\n"),
}


@pytest.mark.parametrize(("before", "old", "new", "after"), EDITS.values(), ids=EDITS)
async def test_an_edit_changes_only_the_bytes_it_means(tools, before, old, new, after):
    path = tools.put("f", before)
    await tools.edit("f", old, new)
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "reason"),
    [
        (b"a\nb\na\n", "a", "x", r"2 places \(lines 1, 3\)"),
        (b" a\n b\n\ta\n\tb\n", "a\nb", "x", r"2 places ignoring indentation \(lines 1, 3\)"),
        (b"a\na\na\n", "a\na\n", "x", "2 places"),
        (b"if a:\n  b\nc\n", "if a:\nb\nc", "x", "nested differently"),
        (b"1\n2\n3\ntotal = price * count\n", "total = price * amount", "x", "line 3 on:\n3\ntotal = price"),
        (b"1\n2\n3\ndef f():\n  return 1\n", "def f():\n  return 2", "x", "line 3 on:\n3\ndef f"),
        (b"the new wording\n", "zzz", "the new wording", "already at line 1"),
        (
            b"caf\xe9 a",
            " a",
            " \u03bb",
            r"byte 0xE9 on line 1\), so writing non-ASCII text would need a guess",
        ),
        (b"caf\xe9 pr\xe8s", "caf\ufffd pr\ufffds", "pr\ufffds caf\ufffd", "need a guess"),
        ("# \u30a2".encode("shift_jis"), "A", "B", "cut a character in two"),
        (b"a", "", "x", "empty"),
        (b"a", "a", "a", "changes nothing"),
        (b"a\0\0\0b", "a", "x", "binary"),
        (codecs.BOM_UTF16_LE + b"a\0b", "a", "x", "damaged"),
    ],
)
async def test_a_doubtful_edit_is_refused_and_the_file_untouched(tools, before, old, new, reason):
    path = tools.put("f", before)
    with pytest.raises(ToolError, match=reason):
        await tools.edit("f", old, new)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("old", "new"), [("NameError", "import os"), ("area", "area")])
async def test_a_guess_is_shown_a_short_file_but_not_a_long_one(tools, old, new):
    short, long = "area = 1\n", "area = 1\n" + "#\n" * 1000
    tools.put("short", short)
    tools.put("long", long)
    with pytest.raises(ToolError, match=f"which holds:\n{short}"):
        await tools.edit("short", old, new)
    with pytest.raises(ToolError, match=r"Read the file and copy the text exactly\.$"):
        await tools.edit("long", old, new)
    await tools.write("short", "seen")
    with pytest.raises(ToolError, match="has not been read"):
        await tools.write("long", "unseen")


async def test_an_edit_says_that_it_kept_bytes_that_do_not_decode(tools):
    tools.put("f", "a\n# \u4e2d\u6587\n".encode("gbk"))
    assert "Note: f is not valid UTF-8 (byte 0xD6 on line 2)" in (await tools.edit("f", "a", "b")).text


async def test_all_replaces_every_place(tools):
    path = tools.put("f", "a\r\nb a\r\n")
    assert "2 places" in (await tools.edit("f", "a", "x\ny", all=True)).text
    assert path.read_bytes() == b"x\r\ny\r\nb x\r\ny\r\n"


async def test_two_edits_to_one_file_both_apply_and_each_has_its_diff(tools):
    path = tools.put("f", "a\nb\n")
    await tools.edit("f", "a", "x")
    second = await tools.edit("f", "b", "y")
    assert path.read_text() == "x\ny\n"
    assert second.diff == "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n x\n-b\n+y\n"


async def test_the_diff_of_a_large_change_is_bounded(tools):
    tools.put("f", "a\nb\n" * 10_000)
    diff = (await tools.edit("f", "a", "x", all=True)).diff
    assert len(diff) < 1000
    assert diff.endswith("not shown\n")


async def test_a_file_over_the_limit_is_refused(tools):
    os.truncate(tools.put("log", "a\n"), 1 << 30)
    with pytest.raises(ToolError, match="over 16 MiB"):
        await tools.edit("log", "a", "b")


async def test_paths_are_literal(tools):
    tools.put("app/i/my page.tsx", "other")
    tools.put("app/[id]/my page.tsx", "a")
    await tools.edit("app/[id]/my page.tsx", "a", "b")
    assert await tools.read("app/[id]/my page.tsx") == "b"


async def test_a_decomposed_name_is_found_by_its_composed_form(tools):
    path = tools.put("e\u0301te\u0301/cafe\u0301", "a")
    assert await tools.read("\u00e9t\u00e9/caf\u00e9") == "a"
    await tools.edit("\u00e9t\u00e9/caf\u00e9", "a", "b")
    await tools.write("\u00e9t\u00e9/caf\u00e9", "c")
    assert path.read_text() == "c"
    assert len(list(tools.root.rglob("*"))) == 2


PIECES = st.lists(st.sampled_from(["a", " ", "\t", "\u00e9", "\r\n", "\n"]), max_size=8).map("".join)


@given(before=PIECES, after=PIECES, encoding=st.sampled_from(["utf-8-sig", "utf-16", "cp1252"]))
async def test_bytes_around_an_edit_never_change(tmp_path, before, after, encoding):
    tools = FileTools(tmp_path)
    path = tools.put("f", f"{before} X\r\nY{after}".encode(encoding))
    await tools.edit("f", "X\nY", "X\nZ")
    assert path.read_bytes() == f"{before} X\r\nZ{after}".encode(encoding)
