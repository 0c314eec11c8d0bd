import pytest

from latchwork.cli.commands.config import trust_project
from latchwork.cli.process import CliContext

ENDPOINT = 'model.base_url = "http://localhost:1"\n'


@pytest.mark.parametrize(
    "line",
    [
        ENDPOINT,
        "model.api_key = 'k'",
        "model.api_key_env = 'K'",
        "model.price.input = 0",
        "model.name = 'Local/x'",
    ],
)
def test_a_guarded_setting_needs_trust(place, line):
    place.project(line)
    error = place.refusal()
    assert line.split()[0] in error.cause
    assert error.next_steps[-1].endswith("agent trust")
    assert place.load(trust=True).trusted
    assert place.load(env={"AGENT_TRUST": "True"}).trusted
    place.refusal(env={"AGENT_TRUST": "0"})


def test_an_untrusted_project_may_set_the_check_a_model_and_default_caps(place):
    place.project("tests.command = 'make'\nmodel.name = 'openai/x'\nlimits.max_iterations = 999")
    config = place.load()
    assert (config.trusted, config.settings.limits.max_iterations) == (False, 999)


def test_an_untrusted_project_may_lower_the_users_cap_but_not_raise_it(place):
    user = place.user("limits.timeout = '10m'")
    place.project("limits.timeout = '9m'")
    assert place.load().settings.limits.timeout == 540
    place.project("limits.timeout = '11m'")
    assert f"past 10m ({user})" in place.refusal().cause


def test_a_projects_profile_is_no_way_round(place):
    place.project(f"[profiles.far]\n{ENDPOINT}[profiles.long]\nlimits.timeout = 99")
    extra = place.write("extra.toml", "limits.timeout = 5")
    assert place.load(config_file=extra).settings.model.base_url is None
    assert "[profiles.far]: model.base_url" in place.refusal(profile="far").cause
    assert "limits.timeout" in place.refusal(profile="long", config_file=extra).cause


def test_an_untrusted_project_may_change_the_model_but_not_the_provider(place):
    place.user("model.name = 'ollama/private'")
    place.project("model.name = 'ollama/other'")
    assert place.load().settings.model.name == "ollama/other"
    place.project("model.name = 'openai/x'")
    assert "from ollama" in place.refusal().cause
    assert place.load("model.name=ollama/mine").settings.model.name == "ollama/mine"


def test_an_untrusted_project_does_not_choose_who_gets_the_key(place):
    place.project("model.name = 'openrouter/x'")
    assert "your key" in place.refusal(env={"AGENT_API_KEY": "k"}).cause
    env = {"AGENT_API_KEY": "k", "AGENT_BASE_URL": "http://localhost:1"}
    assert place.load(env=env).settings.model.name == "openrouter/x"


@pytest.mark.parametrize(("name", "text"), [("agent.toml", ENDPOINT + "# changed"), (".mcp.json", "{}")])
def test_stored_trust_lapses_when_the_config_changes(place, name, text):
    place.project(ENDPOINT)
    trust_project(CliContext(), place.workspace)
    assert place.load().trusted
    place.project(text, name)
    place.refusal()


def test_only_our_table_counts_in_pyproject(place):
    place.project(f"[tool.agent]\n{ENDPOINT}", "pyproject.toml")
    trust_project(CliContext(), place.workspace)
    place.project(f"[project]\nversion = '2'\n[tool.agent]\n{ENDPOINT}", "pyproject.toml")
    assert place.load().trusted
    place.project(f"[tool.agent]\n{ENDPOINT}limits.timeout = 5", "pyproject.toml")
    place.refusal()


def test_trust_covers_the_projects_folders_but_not_a_copy(place):
    place.project(ENDPOINT)
    trust_project(CliContext(), place.workspace)
    place.workspace = place.project("", "inner/file").parent
    assert place.load().trusted
    place.workspace = place.write("copy/agent.toml", ENDPOINT).parent
    place.refusal()
