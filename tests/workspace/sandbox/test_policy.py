"""The policy, as the file tools and the Seatbelt profile follow it."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.workspace.files.access import FileError, Files
from latchwork.workspace.sandbox import seatbelt
from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.sandbox.policy import Access
from latchwork.workspace.sandbox.refusals import diagnose


def files_of(layout, **changes):
    return Files(layout.root, policy=layout.policy(**changes), on_refusal=layout.notes.append)


@pytest.mark.parametrize("name", ["~/.ssh/id", "../home/.ssh/id", "link/id", "~/.ssh/absent", "~/.netrc"])
def test_file_tools_cannot_read_credentials_by_any_path(layout, name):
    (layout.root / "link").symlink_to(layout.home / ".ssh")
    files = files_of(layout)
    for _ in range(2):
        with pytest.raises(FileError, match=r"the sandbox hides .* sandbox\.writable"):
            files.resolve_for_read(name)
    assert len(layout.notes) == 1
    assert not files.may_read(Path("link/id"))
    assert files.may_read(layout.home / "notes")


@pytest.mark.parametrize(
    "name", ["../home/notes", "link/new", "../state/journal", "~/.config/agent/config.toml"]
)
def test_file_tools_cannot_write_where_commands_cannot(layout, name):
    (layout.root / "link").symlink_to(layout.home)
    with pytest.raises(FileError, match="the sandbox"):
        files_of(layout).resolve_for_write(name)


def test_file_tools_follow_writable_and_read_only(layout):
    assert files_of(layout, writable=["~"]).resolve_for_write("~/notes") == layout.home / "notes"
    with pytest.raises(FileError, match="read-only"):
        files_of(layout, mode="read-only").resolve_for_write("code")


def test_with_the_sandbox_off_only_git_and_process_files_stay_closed(layout):
    files = files_of(layout, mode="off")
    assert files.resolve_for_write("~/.ssh/id") == files.resolve_for_read("~/.ssh/id")
    for name in (".git/config", "~/other/.git/config"):
        with pytest.raises(FileError, match=r"\.git"):
            files.resolve_for_write(name)
    with pytest.raises(FileError, match="processes"):
        files.resolve_for_read(f"/proc/{os.getppid()}/environ")


def test_a_narrower_policy_forgets_the_wider_ones_rules(layout):
    wide = layout.policy(root=layout.home / "work")
    assert wide.access(layout.home / "work/a") == Access.WRITE
    assert replace(wide, root=layout.home / "work/part").access(layout.home / "work/a") == Access.READ


@pytest.mark.parametrize("target", ["home", "home/other/.git"])
def test_a_forged_git_pointer_opens_nothing(layout, target):
    subprocess.run(["git", "init", "-q", layout.home / "other"], check=True)
    layout.put({"project/.git": f"gitdir: {layout.folder / target}\n"})
    assert layout.policy().access(layout.folder / target) == Access.READ


def test_a_submodule_can_write_to_its_git_folder(layout):
    layout.put({"home/.git/modules/a/HEAD": "", "home/.git/modules/a/objects/x": ""})
    layout.put({"home/a/.git": "gitdir: ../.git/modules/a\n"})
    assert layout.policy(root=layout.home / "a").access(layout.home / ".git/modules/a/index") == Access.WRITE


def test_a_seatbelt_profile_holds_no_path_and_closes_after_it_opens(layout):
    root = layout.folder / 'a") (allow default'
    _, profile, *parameters = seatbelt.options(layout.policy(root=root, protected=[root / "state"]))
    names = {path: name for name, path in (each.removeprefix("-D").split("=", 1) for each in parameters)}
    assert str(layout.folder) not in profile
    opens = profile.index(f'file-write* (subpath (param "{names[str(root)]}"))')
    assert opens < profile.index(f'(deny file-write* (subpath (param "{names[str(root / "state")]}"))')


def test_any_output_gives_no_note_or_one_line(layout):
    sandbox = Sandbox(layout.policy(mode="read-only"))
    pieces = ["Permission denied", "No such file", ": ", "'", "/", "..", "\0", "\n", "a" * 300, "~", " "]

    @given(st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=12).map("".join))
    def check(output):
        note = diagnose(sandbox, output)
        assert note is None or (note.startswith("the sandbox") and "\n" not in note)

    check()


def test_on_macos_the_users_cache_folder_is_writable(layout, monkeypatch):
    cache = layout.home / "C"
    cache.mkdir()
    assert layout.policy().access(cache) == Access.READ
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(os, "confstr", {65538: f"{cache}/"}.get)
    assert layout.policy().access(cache / "clang") == Access.WRITE
