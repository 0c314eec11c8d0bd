import io
import json
import re

import pytest

from latchwork.cli.commands.config import init_config, show_config, trust_project
from latchwork.cli.process import CliContext
from latchwork.config.overrides import ConfigOverrides
from latchwork.core.errors import AgentError


def test_config_shows_each_value_with_its_layer_in_columns(place, capfd):
    path = place.project('limits.timeout = 5400\nmodel.name = "a/\\u001b[2Jb\\nc"')
    show_config(CliContext(), place.workspace, ConfigOverrides(), as_json=False)
    table, note = capfd.readouterr().out.split("\n\n")
    rows = {line.split()[0]: line for line in table.splitlines()}
    assert rows["limits.timeout"].split()[1:] == ["1h30m", "project:", str(path)]
    assert rows["model.name"].split()[1] == "a/b\\nc"
    assert rows["limits.timeout"].index("project:") == rows["limits.max_tokens"].index("default")
    assert "is not trusted" in note


@pytest.mark.parametrize("as_json", [False, True])
def test_config_masks_keys(place, capfd, monkeypatch, as_json):
    monkeypatch.setenv("AGENT_API_KEY", "sk-secret")
    monkeypatch.setenv("AGENT_BASE_URL", "https://u:sk-secret@host/v1")
    show_config(CliContext(), place.workspace, ConfigOverrides(), as_json)
    output = capfd.readouterr().out
    assert "https://***@host/v1" in output
    assert "sk-secret" not in output


def test_config_as_json_gives_value_layer_and_source(place, capfd):
    show_config(CliContext(), place.workspace, ConfigOverrides(sets=["limits.max_tokens=4M"]), as_json=True)
    setting = json.loads(capfd.readouterr().out)["settings"]["limits.max_tokens"]
    assert setting == {"value": 4_000_000, "layer": "flag", "source": "--set"}


def test_config_prints_utf8_whatever_the_locale(place, capfd, monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    show_config(CliContext(), place.workspace, ConfigOverrides(sets=["tests.command=café"]), as_json=False)
    assert "café" in capfd.readouterr().out


def test_the_starter_loads_untrusted_as_written_and_with_its_lines_switched_on(place):
    defaults = place.load().settings
    init_config(CliContext(), place.workspace)
    config = place.load()
    assert config.settings == defaults
    place.project(re.sub(r"(?m)^# (?=\w+ = |\[)", "", config.project_file.read_text()))
    assert place.load().settings.limits == defaults.limits
    assert place.load(profile="quick").settings.limits.timeout == 600


@pytest.mark.parametrize(("name", "text"), [("agent.toml", "# mine"), ("pyproject.toml", "[tool.agent]")])
def test_init_neither_overwrites_nor_hides_a_config(place, name, text):
    path = place.project(text, name)
    with pytest.raises(AgentError, match=name):
        init_config(CliContext(), place.workspace)
    assert list(place.workspace.glob("*.toml")) == [path]
    assert path.read_text() == text


def test_trust_says_what_it_trusted_and_writes_only_to_a_private_folder(place, capfd):
    path = place.project("model.api_key = 'sk-secret'\nprofiles.p.model.base_url = 'http://far'")
    trust_project(CliContext(), place.workspace)
    output = capfd.readouterr().out
    assert f"Trusted {path}" in output
    assert "http://far  profile p" in output
    assert "sk-secret" not in output
    assert (place.root / "home/.local/state/agent").stat().st_mode & 0o077 == 0
    assert {each.name for each in place.workspace.iterdir()} == {".git", "agent.toml"}


def test_trust_refuses_a_missing_or_invalid_config(place):
    with pytest.raises(AgentError, match=r"no agent\.toml"):
        trust_project(CliContext(), place.workspace)
    place.project("limit = 1")
    with pytest.raises(AgentError, match="not a setting"):
        trust_project(CliContext(), place.workspace)


def test_trust_that_cannot_be_saved_points_to_the_flag(place):
    place.project("")
    place.write("home/.local", "a file in the way")
    with pytest.raises(AgentError, match="cannot be saved") as caught:
        trust_project(CliContext(), place.workspace)
    assert "--trust" in caught.value.next_steps[0]
