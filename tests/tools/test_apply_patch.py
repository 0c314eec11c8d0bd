import errno
import json
import os

import pytest

from latchwork.tools import apply_patch
from latchwork.tools.apply_patch import ApplyPatch, typed_patch
from latchwork.tools.base import ToolError
from tests.support.file_tools import FileTools, patch_of

pytestmark = pytest.mark.anyio

UPDATE = ("*** Update File: a", "-one", "+two")
MOVE = ("*** Update File: b", "*** Move to: moved")
START = {"a": "one\n", "b": "bee\n"}


@pytest.fixture
def tools(tmp_path):
    tools = FileTools(tmp_path)
    for name, text in START.items():
        tools.put(name, text)
    return tools


def contents(tools):
    return {tools.files.label(path): path.read_text() for path in tools.root.rglob("*") if path.is_file()}


async def test_one_patch_edits_adds_and_deletes(tools):
    output = await tools.patch(*UPDATE, "*** Add File: new/c", "+sea", "*** Delete File: b")
    assert contents(tools) == {"a": "two\n", "new/c": "sea\n"}
    assert output.text == "Edited a.\nCreated new/c.\nDeleted b."
    assert {"-one", "+two", "+sea", "-bee"} <= set(output.diff.splitlines())


async def test_a_preview_shows_the_diff_and_changes_nothing(tools):
    assert "-one\n+two\n" in await tools.preview(ApplyPatch, input=patch_of(*UPDATE))
    assert contents(tools) == START


async def test_a_moved_file_keeps_its_mode_and_encoding_through_several_moves(tools):
    tools.put("c.json", "[1]\r\n".encode("utf-16")).chmod(0o750)
    output = await tools.patch(
        "*** Update File: c.json",
        "*** Move to: d",
        "*** Update File: d",
        "*** Move to: e.json",
        "-[1]",
        "+[2]",
    )
    moved = tools.root / "e.json"
    assert (moved.read_bytes(), moved.stat().st_mode & 0o777) == ("[2]\r\n".encode("utf-16"), 0o750)
    assert output.text == "Deleted c.json.\nCreated e.json."


async def test_a_binary_file_can_be_moved_over_one_that_is_deleted(tools):
    tools.put("a", b"\0\1\2" * 9), tools.put("b", b"\0\3\4" * 9)
    await tools.patch("*** Delete File: a", "*** Update File: b", "*** Move to: a")
    assert contents(tools) == {"a": "\0\3\4" * 9}


async def test_moving_a_file_is_no_substitute_for_reading_it(tools):
    await tools.patch(*MOVE)
    with pytest.raises(ToolError, match="has not been read"):
        await tools.write("moved", "x")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["*** Update File: b", "-wasp"], "not found"),
        (["*** Update File: missing", "-x"], "missing: "),
        (["*** Delete File: missing"], "missing: "),
        (["*** Delete File: b", "*** Update File: b", "+x"], "deleted earlier"),
        (["*** Add File: b", "+x"], "has not been read"),
        (["*** Delete File: b", "*** Add File: b", "+x"], "has not been read"),
        (["*** Update File: b", "*** Move to: a"], "which exists"),
        ([*MOVE, "*** Add File: moved", "+x"], "written earlier"),
        (["*** Add File: .git/config", "+x"], "git"),
        (["*** Update File: b", "*** Move to: node_modules/b"], "dependency"),
        (["*** Add File: c", "+x", "*** Add File: c/d", "+x"], "c/d: "),
    ],
)
async def test_one_refused_file_leaves_every_file_as_it_was(tools, lines, reason):
    with pytest.raises(ToolError, match=rf"^No file was changed\..*{reason}"):
        await tools.patch(*UPDATE, *lines)
    assert contents(tools) == START


async def test_a_full_disk_takes_back_the_files_already_saved(tools, monkeypatch):
    save = apply_patch.save

    def save_all_but_the_last(path, data):
        if path.name == "last":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(path, data)

    monkeypatch.setattr(apply_patch, "save", save_all_but_the_last)
    with pytest.raises(ToolError, match=r"No file was changed.*No space"):
        await tools.patch(*UPDATE, *MOVE, "*** Add File: last", "+x")
    assert contents(tools) == START


async def test_a_patch_that_changes_nothing_says_so(tools):
    with pytest.raises(ToolError, match="changes nothing"):
        await tools.patch("*** Update File: a", "-one", "+one")


@pytest.mark.parametrize(("stored", "typed"), [("link", "./link"), ("e\u0301", "\u00e9")])
async def test_deleting_a_link_spares_its_target(tools, stored, typed):
    (tools.root / stored).symlink_to("a")
    await tools.patch(f"*** Delete File: {typed}")
    assert contents(tools) == START


@pytest.mark.parametrize(
    "lines",
    [["*** Delete File: link", "*** Add File: link", "+x"], ["*** Update File: link", "*** Move to: c"]],
)
async def test_replacing_or_moving_a_link_does_not_touch_its_target(tools, lines):
    (tools.root / "link").symlink_to("a")
    await tools.read("link")
    with pytest.raises(ToolError, match="No file was changed"):
        await tools.patch(*lines)
    assert contents(tools) == START | {"link": "one\n"}


PATCH = patch_of(*UPDATE)


@pytest.mark.parametrize(
    "command",
    [f"apply_patch <<'EOF'\n{PATCH}\nEOF\n", f"applypatch<<END\n{PATCH}\nEND", f"apply_patch '{PATCH}'"],
)
def test_a_patch_typed_as_a_command_is_recognised(command):
    assert json.loads(typed_patch(command)) == {"input": PATCH}


def test_a_leading_cd_moves_the_relative_paths_only():
    patch = patch_of(*MOVE, "*** Delete File: /tmp/c")
    typed = json.loads(typed_patch(f"cd 'my src' && apply_patch <<EOF\n{patch}\nEOF"))["input"]
    assert typed == patch_of(
        "*** Update File: my src/b", "*** Move to: my src/moved", "*** Delete File: /tmp/c"
    )


@pytest.mark.parametrize("command", ["grep apply_patch a", "apply_patch.sh x", "apply_patches"])
def test_other_commands_are_left_to_the_shell(command):
    assert typed_patch(command) is None


@pytest.mark.parametrize(
    "command",
    [f"apply_patch <<EOF\n{PATCH}\nEOF\npytest", f"cd $SRC && apply_patch '{PATCH}'", "apply_patch"],
)
def test_a_typed_patch_that_needs_a_shell_is_refused(command):
    with pytest.raises(ToolError, match="Not run"):
        typed_patch(command)
