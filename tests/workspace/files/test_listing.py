import os
import subprocess
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.workspace.files.listing import is_left_out, list_files, list_visible_files

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


async def visible(root, folder="."):
    return sorted(map(os.fsdecode, (await list_visible_files(root, root / folder)).files))


@pytest.mark.parametrize("in_repository", [False, True])
async def test_every_ignore_file_applies_to_the_root_and_to_a_subfolder(root, in_repository):
    if in_repository:
        subprocess.run(["git", "init", "-q", root], check=True)
    fill(root.parent, {".config/git/ignore": "global\n"})
    fill(root, {".gitignore": "/a/top\n.*ignore", ".ignore": "*.min", "a/.gitignore": "nested"})
    fill(root / "a", dict.fromkeys(["global", "top", "nested", "x.min", "node_modules/x", "kept"], ""))
    assert await visible(root) == ["a/kept"]
    assert await visible(root, "a") == ["kept"]


async def test_a_dot_ignore_file_hides_files_from_the_model_but_not_from_snapshots(root):
    fill(root, {"a/.ignore": "data/", "a/data/x": ""})
    assert await visible(root) == ["a/.ignore"]
    assert await visible(root, "a/data") == ["x"]
    assert b"a/data/x" in (await list_files(root)).files


async def test_ignore_files_saved_on_windows_apply_outside_a_repository(root):
    fill(root, {".gitignore": "\ufeff*.log\r\n.*\r\n!keep.log\r\n", ".ignore": "\ufeffb\r\n"})
    fill(root, dict.fromkeys(["a.log", "keep.log", "b"], ""))
    assert await visible(root) == ["keep.log"]


async def test_rules_above_the_workspace_apply_up_to_the_top_of_a_linked_worktree(root):
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", "-C", root]
    for arguments in ("init", "commit --allow-empty -m first", "worktree add ../linked"):
        subprocess.run([*git, *arguments.split()], check=True, capture_output=True)
    fill(root.parent, {".gitignore": "c", "root/.git/info/exclude": "a", "linked/.gitignore": "b"})
    fill(root.parent / "linked/sub", dict.fromkeys("abc", ""))
    assert await visible(root.parent / "linked/sub") == ["c"]


async def test_no_program_that_a_repository_names_is_run(root):
    subprocess.run("git init -q && touch a && git add a", shell=True, cwd=root, check=True)
    ran = root.parent / "ran"
    config = f'[core]\nfsmonitor=touch {ran}\n[filter "f"]\nclean=touch {ran}\n'
    fill(root, {".git/config": config, ".gitattributes": "* filter=f", ".ignore": ".*", "a": "changed"})
    assert await visible(root) == ["a"]
    assert not await is_left_out(root, root / "venv/new.py")
    assert not ran.exists()


async def test_a_temporary_folder_inside_the_workspace_is_not_listed(root, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    assert await visible(root) == []
    assert not any(root.iterdir())


@settings(max_examples=10)
@given(rules=st.text("[]!^-\\*?/:a&|~ \n", max_size=12))
async def test_no_ignore_file_breaks_the_listing(root, rules):
    fill(root, {".gitignore": rules + "\n!kept", "kept": ""})
    assert "kept" in await visible(root)
