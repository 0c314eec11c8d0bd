from contextlib import aclosing

import pytest

from latchwork.workspace.files.inspection import syntax_error
from latchwork.workspace.shell.shell import Shell
from tests.support.file_tools import FileTools
from tests.support.programs import needs

pytestmark = pytest.mark.anyio


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


@pytest.mark.parametrize(
    ("name", "good"),
    [("a.py", "a = [1]"), ("a.json", "[1]"), ("a.toml", "a = [1]"), ("a.YML", "a: !Ref [1]")],
)
async def test_an_edit_that_breaks_the_syntax_is_saved_with_a_warning(tools, name, good):
    assert (await tools.write(name, good)).text == f"Created {name}."
    output = await tools.edit(name, "]", "")
    assert f"{name} now has a syntax error" in output.text
    assert (output.is_error, (tools.root / name).read_text()) == (False, good[:-1])


async def test_new_files_and_patches_are_checked_too(tools):
    assert "(line 2)" in (await tools.write("a.py", "a = 1\nb = (\n")).text
    assert "b.py now has" in (await tools.patch("*** Add File: b.py", "+b = (")).text


async def test_a_file_that_did_not_parse_before_gets_no_warning(tools):
    tools.put("a.json", "// Comments are allowed here.\n[1]\n")
    edited = await tools.edit("a.json", "1", "2")
    moved = await tools.patch("*** Update File: a.json", "*** Move to: b.json", "-[2]", "+[3]")
    assert "Warning" not in edited.text + moved.text


@needs("bash")
async def test_a_script_is_checked_without_being_run_and_leaves_no_copy(tmp_path):
    async with aclosing(Shell(tmp_path, tmp_path)) as shell:
        assert await syntax_error("a.sh", "touch ran\n", shell) is None
        error = await syntax_error("a.sh", "touch ran\nfi\n", shell)
    assert "line 2" in error
    assert str(tmp_path) not in error
    assert [*tmp_path.glob("ran"), *tmp_path.glob("syntax-*")] == []


async def test_a_language_whose_checker_is_missing_passes(tmp_path):
    async with aclosing(Shell(tmp_path, tmp_path, environment={"PATH": str(tmp_path)})) as shell:
        assert await syntax_error("a.go", "func {", shell) is None
