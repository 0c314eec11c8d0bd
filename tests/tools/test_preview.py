import pytest

from latchwork.tools.base import ToolError
from latchwork.tools.edits import EditFile, WriteFile
from tests.support.file_tools import FileTools

pytestmark = pytest.mark.anyio


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


async def test_the_preview_of_a_write_is_its_diff_and_makes_nothing(tools):
    shown = await tools.preview(WriteFile, path="new/f", content="one\n")
    assert "+one" in shown and not (tools.root / "new").exists()
    assert (await tools.write("new/f", "one\n")).diff == shown


async def test_the_preview_of_an_edit_is_its_diff_and_changes_nothing(tools):
    path = tools.put("f", "one\n")
    shown = await tools.preview(EditFile, path="f", old="one", new="two")
    assert "-one\n+two" in shown and path.read_text() == "one\n"
    assert (await tools.edit("f", "one", "two")).diff == shown


async def test_a_preview_names_the_file_when_there_is_no_diff(tools):
    assert (await tools.preview(WriteFile, path="empty", content="")).startswith("empty")


async def test_a_call_that_would_fail_fails_before_anyone_is_asked(tools):
    tools.put("f", "one\n")
    with pytest.raises(ToolError, match="has not been read"):
        await tools.preview(WriteFile, path="f", content="two\n")
