"""What is opened for tools outside the workspace, and what each opening leaves closed."""

import sys

import pytest

from latchwork.workspace.sandbox.outputs import Placeholders
from latchwork.workspace.sandbox.policy import Access
from latchwork.workspace.sandbox.redirects import redirections
from latchwork.workspace.sandbox.shared import mirror


@pytest.mark.parametrize(
    ("name", "access"),
    [
        ("any-tool/file", Access.WRITE),
        ("huggingface/hub/model", Access.WRITE),
        ("huggingface/token", Access.NONE),
        ("mozilla/page", Access.NONE),
        ("p10k-instant-prompt-me.zsh", Access.READ),
        ("nvim/luac/init", Access.READ),
        ("agent/prices.json", Access.READ),
    ],
)
def test_the_cache_folder(layout, name, access):
    layout.put({f"home/.cache/{name}": ""})
    assert layout.policy().access(layout.home / ".cache" / name) == access


@pytest.mark.parametrize("name", ["pip", "zsh"])
@pytest.mark.parametrize("target", ["notes", ".ssh/id"])
def test_a_link_planted_in_the_cache_folder_changes_no_access(layout, name, target):
    before = layout.policy().access(layout.home / target)
    (layout.home / ".cache").mkdir()
    (layout.home / ".cache" / name).symlink_to(layout.home / target)
    assert layout.policy().access(layout.home / target) == before


def test_the_cache_folder_itself_may_be_a_link(layout):
    layout.put({"home/disk/pip/a": ""})
    (layout.home / ".cache").symlink_to("disk")
    assert layout.policy().access(layout.home / "disk/pip/a") == Access.WRITE


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "RUNNER_TEMP"])
def test_a_variable_that_names_the_home_folder_does_not_open_it(layout, monkeypatch, variable):
    monkeypatch.setenv(variable, str(layout.home))
    assert layout.policy().access(layout.home / "notes") == Access.READ


def test_our_own_installation_in_a_shared_folder_is_closed_unless_the_user_opens_it(layout, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(layout.home / ".cache/pipx/1234"))
    code = layout.home / ".cache/pipx/1234/lib"
    assert layout.policy().access(code) == Access.READ
    assert layout.policy(writable=["~/.cache"]).access(code) == Access.WRITE


def test_a_stand_in_follows_its_folder_and_keeps_its_own_entries(layout):
    layout.put({"real/a": "", "real/b": "", "copy/own": ""})
    real, copy = layout.folder / "real", layout.folder / "copy"
    mirror(real, copy, [])
    (real / "a").rename(real / "c")
    assert mirror(real, copy, [])
    assert sorted(path.name for path in copy.iterdir()) == ["b", "c", "own"]


def test_a_stand_in_that_was_swapped_for_a_link_is_not_filled(layout):
    (layout.folder / "copy").symlink_to(layout.root)
    assert not mirror(layout.home, layout.folder / "copy", [])
    assert [path.name for path in layout.root.iterdir()] == ["code"]


def member(layout, *files, **changes):
    names = [".git/HEAD", "part/code", *files]
    layout.put({f"project/{name}": "old" for name in names})
    return layout.policy(root=layout.root / "part", **changes)


@pytest.mark.parametrize(
    ("files", "access"),
    [
        (["Cargo.toml", "target/a"], Access.WRITE),
        (["Cargo.toml", "Cargo.lock"], Access.WRITE),
        (["package.json", "node_modules/a"], Access.WRITE),
        (["pyproject.toml", ".venv/a"], Access.WRITE),
        (["package.json", "target/a"], Access.READ),
        (["Cargo.toml"], Access.READ),
        (["package.json", "other/node_modules/a"], Access.READ),
        ([".yarnrc.yml", ".yarn/releases/yarn.cjs"], Access.READ),
    ],
)
def test_a_member_can_write_only_what_the_projects_tools_generate(layout, files, access):
    assert member(layout, *files).access(layout.root / files[-1]) == access
    assert member(layout, *files, mode="read-only").access(layout.root / files[-1]) == Access.READ


def test_an_output_that_is_a_link_opens_nothing(layout):
    (layout.root / "target").symlink_to(layout.home)
    assert member(layout, "Cargo.toml").access(layout.home / "notes") == Access.READ


def test_a_subagent_gets_the_build_folder_but_not_the_lock_file(layout):
    member(layout, "Cargo.toml", "Cargo.lock", "target/a")
    narrow = layout.policy().narrowed_to(layout.root / "part")
    assert narrow.access(layout.root / "target/a") == Access.WRITE
    assert narrow.access(layout.root / "Cargo.lock") == Access.READ


def test_placeholders_that_stay_empty_are_removed(layout):
    policy = member(layout, "Cargo.toml", "pyproject.toml", "package.json")
    before = set(layout.root.iterdir())
    placeholders = Placeholders(policy.outputs)
    (layout.root / "target/built").touch()
    placeholders.remove_unused()
    assert set(layout.root.iterdir()) - before == {layout.root / "target"}


def test_placeholders_stay_while_another_run_may_need_them(layout):
    outputs = member(layout, "Cargo.toml").outputs
    first, second = Placeholders(outputs), Placeholders(outputs)
    first.remove_unused()
    assert (layout.root / "target").is_dir()
    second.remove_unused()


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"project/pnpm-lock.yaml": ""}, True),
        ({"project/pnpm-lock.yaml": "", "home/.npmrc": "store-dir=/elsewhere\n"}, False),
        ({"project/pnpm-workspace.yaml": "storeDir: here\n"}, False),
        ({"project/package-lock.json": ""}, False),
    ],
)
def test_pnpm_is_given_a_store_unless_the_user_has_chosen_one(layout, files, named):
    layout.put(files)
    assert ("npm_config_store_dir" in redirections(layout.policy())) == named


def test_a_tool_is_sent_only_to_writable_folders_and_only_if_it_lacks_its_own(layout, monkeypatch):
    layout.put({"home/.local/share/virtualenvs/a": "", "home/.cache/agent-sandbox/a": ""})
    monkeypatch.setenv("HATCH_DATA_DIR", "/chosen")
    policy = layout.policy()
    variables = redirections(policy)
    assert not {"WORKON_HOME", "HATCH_DATA_DIR"} & set(variables)
    assert {policy.access(layout.root / path) for path in variables.values()} == {Access.WRITE}
    assert redirections(layout.policy(mode="off")) == {}
