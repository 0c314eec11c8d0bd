"""What keeps a whole-file write from losing lines, and when it may change line ends."""

import pytest

from latchwork.tools.base import ToolError
from latchwork.tools.read_file import ReadFile
from latchwork.workspace.files.inspection import find_placeholder
from tests.support.file_tools import FileTools

pytestmark = pytest.mark.anyio

FUNCTIONS = [f"def step_{number}():\n    return {number}\n\n" for number in range(12)]
MODULE = "".join(FUNCTIONS)


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


@pytest.mark.parametrize(
    "remark", ["...", "# \u2026", "# Rest wie gehabt", "/* cut */", "(nine more follow)"]
)
def test_a_remark_where_lines_were_lost_is_a_placeholder_in_any_words(remark):
    after = f"{FUNCTIONS[0]}{remark}\n\n{FUNCTIONS[-1]}"
    assert find_placeholder("f.py", MODULE, after) == (remark, 20)


@pytest.mark.parametrize(
    "after",
    [
        FUNCTIONS[0],
        f"{MODULE}# More steps may follow...\n",
        f"# One function does it all.\ndef step(number):\n    return number\n\n{FUNCTIONS[-1]}",
        "".join(["# The last step runs first.\n", FUNCTIONS[-1], *FUNCTIONS[:-1]]),
    ],
    ids=["deleted", "appended", "rewritten", "reordered"],
)
def test_an_honest_change_has_no_placeholder(after):
    assert find_placeholder("f.py", MODULE, after) is None


async def test_a_patch_cannot_replace_a_file_with_a_placeholder(tools):
    tools.put("f.py", MODULE)
    await tools.read("f.py")
    with pytest.raises(ToolError, match="would be lost"):
        await tools.patch("*** Add File: f.py", "+def step_0():", "+    return 1", "+# ...")


async def test_a_file_is_overwritten_only_once_every_page_was_read(tools):
    path = tools.put("f", "a\nb\nc\n")
    await tools.read("f", limit=1)
    await tools.read("f", offset=3)
    with pytest.raises(ToolError, match=r"only part of it.*from line 2"):
        await tools.write("f", "a\nc\n")
    await tools.read("f", offset=2, limit=1)
    await tools.write("f", "a\nc\n")
    assert path.read_text() == "a\nc\n"


async def test_a_read_that_the_limit_cut_stays_partial_after_an_edit(tools):
    tools.put("f", MODULE * 20)
    ReadFile(tools.files).limit_output(1000)
    page = await tools.read("f")
    assert len(page.rpartition("[")[0]) <= 1000
    assert " of 720 shown" in page
    await tools.edit("f", "step_0", "first", all=True)
    with pytest.raises(ToolError, match="only part of it"):
        await tools.write("f", page)


@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_read_that_compaction_cut_no_longer_counts(tools, is_edited):
    tools.put("f", "a\n")
    output = await ReadFile(tools.files).run(ReadFile.params(path="f"))
    if is_edited:
        await tools.edit("f", "a", "b")
    output.on_compacted()
    with pytest.raises(ToolError, match="only part of it"):
        await tools.write("f", "c\n")


@pytest.mark.parametrize(("before", "after"), [("a\r\nb\r\n", "a\nb\n"), ("a\nb\n", "a\r\nb\r\n")])
async def test_writing_the_same_text_converts_the_line_ends(tools, before, after):
    path = tools.put("f", before)
    await tools.read("f")
    assert (await tools.write("f", after)).text == "Converted the line ends of f."
    assert path.read_bytes() == after.encode()


async def test_a_crlf_script_is_pointed_out_and_mended_by_any_overwrite(tools):
    path = tools.put("run", "#!/bin/sh\r\ntrue\r\n")
    assert "CRLF" in await tools.read("run")
    with pytest.raises(ToolError, match="To convert"):
        await tools.edit("run", "true\r\n", "true\n")
    await tools.write("run", "#!/bin/sh\nfalse\n")
    assert path.read_bytes() == b"#!/bin/sh\nfalse\n"
