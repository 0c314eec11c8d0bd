import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.workspace.ignore import walk

NAMES = ["a/a/b", "a/b.x", "a/ab/a", "a/b/b.x", "ab", "b/a", "b.x", "c d", "#a", "[a"]
SEGMENTS = st.sampled_from(
    ["a", "b", "*", "**", "*.x", "?", "a*", "[ab]", "[!a]*", "[a-c]b", "\\#a", "c d", "[[:alpha:]]"]
)
RULE = st.tuples(
    st.sampled_from(["", "", "/", "!", "!/", "#"]),
    st.lists(SEGMENTS, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "/", "  "]),
).map("".join)
RULES = st.lists(RULE, max_size=3).map("\n".join)


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def walked(root):
    return sorted(str(Path(entry).relative_to(root)) for entry in walk(root, root))


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    fill(tmp_path, dict.fromkeys(NAMES, ""))
    return tmp_path


@settings(max_examples=80)
@given(top=RULES, nested=RULES, exclude=RULES)
def test_the_same_files_are_ignored_as_by_git(repository, top, nested, exclude):
    fill(repository, {".gitignore": top, "a/.gitignore": nested, ".git/info/exclude": exclude})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-oz", "--exclude-standard"]
    listed = subprocess.check_output(command, cwd=repository, text=True)
    assert walked(repository) == sorted(listed.split("\0")[:-1])


def test_ignore_files_saved_on_windows_hold_outside_a_repository(tmp_path):
    fill(
        tmp_path,
        {
            ".gitignore": "\ufeff*.log\r\n.*\r\n",
            ".ignore": "!keep.log\nb",
            "a.log": "",
            "keep.log": "",
            "b": "",
        },
    )
    assert walked(tmp_path) == ["keep.log"]


def test_rules_above_the_workspace_hold_up_to_the_top_of_a_linked_worktree(tmp_path):
    fill(
        tmp_path,
        {".gitignore": "c", "main/.git/info/exclude": "a", "main/.git/worktrees/w/commondir": "../..\n"},
    )
    fill(tmp_path / "w", {".git": "gitdir: ../main/.git/worktrees/w\n", ".gitignore": "b"})
    fill(tmp_path / "w/sub", dict.fromkeys("abc", ""))
    assert walked(tmp_path / "w/sub") == ["c"]


@given(rules=st.text("[]!^-\\*?/:a&|~ \n", max_size=12))
def test_no_ignore_file_breaks_the_walk(tmp_path, rules):
    fill(tmp_path, {".gitignore": rules + "\n!kept", "kept": ""})
    assert "kept" in walked(tmp_path)
