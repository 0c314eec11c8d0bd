import json

import pytest

from latchwork.tools.apply_patch import ApplyPatch
from latchwork.tools.base import ToolError
from latchwork.tools.edits import EditFile, WriteFile
from latchwork.tools.read_file import ReadFile
from latchwork.tools.search import Search


def parsed(tool, arguments):
    return object.__new__(tool).parse(json.dumps(arguments)).model_dump(exclude_unset=True)


@pytest.mark.parametrize(
    ("tool", "theirs", "ours"),
    [
        (
            EditFile,
            {"file_path": "f", "old_string": "a", "newStr": "b"},
            {"path": "f", "old": "a", "new": "b"},
        ),
        (WriteFile, {"filePath": "f", "file_text": "a", "explanation": "why"}, {"path": "f", "content": "a"}),
        (ReadFile, {"path": None, "target_file": "f", "start_line": 3}, {"path": "f", "offset": 3}),
        (Search, {"query": "a", "include": "*.c", "-C": 2}, {"pattern": "a", "glob": "*.c", "context": 2}),
        (ApplyPatch, {"patch": "a"}, {"input": "a"}),
    ],
)
def test_other_agents_names_for_arguments_are_taken(tool, theirs, ours):
    assert parsed(tool, theirs) == ours


@pytest.mark.parametrize("names", [["file_path", "path"], ["path", "file"], ["file", "filename"]])
def test_two_names_for_one_argument_are_refused(names):
    with pytest.raises(ToolError, match="file"):
        parsed(ReadFile, dict(zip(names, "ab", strict=True)))
