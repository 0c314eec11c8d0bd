"""A patch passes the rules and the hooks file by file."""

import pytest

from latchwork.agent.authorization import ToolAuthorizer
from latchwork.permissions.policy import Permissions
from latchwork.tools.apply_patch import ApplyPatch, PatchParams
from latchwork.tools.base import ToolError, ToolOutput
from latchwork.utils.masking import Masker
from latchwork.workspace.files.access import Files
from tests.support.file_tools import patch_of

pytestmark = pytest.mark.anyio

PATCH = PatchParams(
    input=patch_of(
        "*** Add File: new", "+x", "*** Update File: old", "*** Move to: moved", "*** Delete File: gone"
    )
)


class RecordingHooks:
    def __init__(self):
        self.fired = []

    async def fire(self, point, details, tools):
        self.fired.append((point, details["arguments"]["path"], tools))
        return "it is needed" if point == "after_tool" and details["arguments"]["path"] == "gone" else None


def gate_and_tool(workspace, *, allow=(), deny=(), ask=False, hooks=None, folder=""):
    root, permissions = workspace / folder, Permissions(allow, deny, workspace)
    gate = ToolAuthorizer(
        permissions, workspace, root, "", Masker({}), [].append, ask=ask, prompter=None, hooks=hooks
    )
    return gate, ApplyPatch(Files(root))


@pytest.mark.parametrize(
    "rule",
    [
        "apply_patch(gone)",
        "write_file(old)",
        "edit_file(new)",
        "edit_file(moved)",
        "read_file(old)",
        "edit_file",
    ],
)
async def test_a_deny_rule_for_any_one_file_refuses_the_patch(tmp_path, rule):
    gate, tool = gate_and_tool(tmp_path, allow=["apply_patch"], deny=[rule])
    with pytest.raises(ToolError, match="Refused"):
        await gate.admit(tool, PATCH)


async def test_a_subagents_patch_is_judged_by_paths_from_the_workspace(tmp_path):
    gate, tool = gate_and_tool(tmp_path, deny=["write_file(lib/gone)"], folder="lib")
    with pytest.raises(ToolError, match="lib/gone"):
        await gate.admit(tool, PATCH)


async def test_asking_is_skipped_only_if_every_file_is_allowed(tmp_path):
    allow = ["write_file({new,old})", "edit_file(moved)", "apply_patch(gone)"]
    gate, tool = gate_and_tool(tmp_path, allow=allow, ask=True)
    await gate.admit(tool, PATCH)
    gate, tool = gate_and_tool(tmp_path, allow=allow[:2], ask=True)
    with pytest.raises(ToolError, match="nobody to ask"):
        await gate.admit(tool, PATCH)


async def test_hooks_fire_for_each_file_under_both_tools_names(tmp_path):
    gate, tool = gate_and_tool(tmp_path, hooks=(hooks := RecordingHooks()))
    await gate.admit(tool, PATCH)
    output = await gate.after(tool, PATCH, ToolOutput("Done."))
    files = {"new": "write_file", "old": "edit_file", "moved": "write_file", "gone": "write_file"}
    assert hooks.fired == [
        (point, path, ["apply_patch", other])
        for point in ("before_tool", "after_tool")
        for path, other in files.items()
    ]
    assert (output.is_error, output.text.count("it is needed")) == (True, 1)


def test_patches_are_ruled_out_once_both_writing_tools_are(tmp_path):
    assert Permissions([], ["write_file", "edit_file"], tmp_path).denial_reason("apply_patch")
    assert not Permissions([], ["write_file"], tmp_path).denial_reason("apply_patch")
