"""The note for a refusal, from the words that real tools use for one."""

import pytest

from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.sandbox.refusals import diagnose

MESSAGES = {
    "uv": "error: failed to create directory\n       `{}`:\n       Permission denied (os error 13)",
    "uv, path last": 'error: Read-only file system (os error 30) at path\n       "{}"',
    "uv, temporary file": 'error: Permission denied (os error 13) at path "{}/.tmp7eJMBg"',
    "cargo": "error: failed to write {}\n\nCaused by:\n  Read-only file system (os error 30)",
    "npm": "npm error code EACCES\nnpm error syscall mkdir\nnpm error path {}\nnpm error errno EACCES",
    "npm, after an address": "npm error while fetching https://example.test/a: EROFS, mkdir '{}'",
    "pnpm": " ENOENT  ENOENT: no such file or directory, mkdir '{}'",
    "virtualenv": "virtualenv: error: argument dest: the destination . is not write-able at {}",
    "hatch": "Unable to create config file located at `{}`. Please check your permissions.",
    "hatch, traceback": "PermissionError: [Errno 13] Permission denied: \n'{}\n'",
    "go": "failed to initialize build cache at {0}: mkdir {0}: read-only file system",
    "sh": "{}: Permission denied",
}


@pytest.mark.parametrize("folder", ["plain", "my project"])
@pytest.mark.parametrize("tool", MESSAGES)
def test_the_note_names_the_path_and_the_setting(layout, tool, folder):
    path = layout.home / folder / "closed"
    path.parent.mkdir()
    note = diagnose(Sandbox(layout.policy()), MESSAGES[tool].format(path))
    assert f"no writing to {path}," in note
    assert "sandbox.writable" in note


@pytest.mark.parametrize("tool", MESSAGES)
def test_the_same_words_about_a_writable_path_give_no_note(layout, tool):
    output = f"Compiling a ({layout.home}/notes)\n" + MESSAGES[tool].format(layout.root / "open")
    assert diagnose(Sandbox(layout.policy()), output) is None


def test_a_sandbox_inside_seatbelt_gets_a_note_on_how_to_turn_it_off(layout):
    sandbox = Sandbox(layout.policy())
    output = "sandbox-exec: sandbox_apply: Operation not permitted"
    assert diagnose(sandbox, output) is None
    sandbox.name = "seatbelt"
    assert "--disable-sandbox" in diagnose(sandbox, output)
