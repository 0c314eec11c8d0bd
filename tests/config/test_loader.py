import subprocess
import sys

import pytest

from latchwork.config import sources
from latchwork.config.overrides import ConfigOverrides
from latchwork.config.settings import Settings
from latchwork.core.errors import ExitReason


def test_each_layer_beats_the_one_before(place):
    def winner(*sets, **options):
        config = place.load(*sets, **options)
        return config.settings.limits.max_iterations, str(config.origins["limits.max_iterations"].layer)

    assert winner() == (150, "default")
    place.user("limits.max_iterations = 7\nprofiles.p.limits.max_iterations = 4")
    assert winner() == (7, "user")
    place.project("limits.max_iterations = 6")
    assert winner() == (6, "project")
    options = {"config_file": place.write("extra.toml", "limits.max_iterations = 5")}
    assert winner(**options) == (5, "config")
    options["profile"] = "p"
    assert winner(**options) == (4, "profile")
    options["env"] = {"AGENT_LIMITS__MAX_ITERATIONS": "3"}
    assert winner(**options) == (3, "environment")
    assert winner("limits.max_iterations=2", **options) == (2, "flag")
    assert winner("limits.max_iterations=2", flags={"limits.max_iterations": "1"}, **options) == (1, "flag")


def test_nested_tables_merge_key_by_key(place):
    user = place.user("[model.price]\ninput = 1\noutput = 2")
    config = place.load(env={"AGENT_MODEL__PRICE__OUTPUT": "$5"})
    assert (config.settings.model.price.input, config.settings.model.price.output) == (1, 5)
    assert config.origins["model.price.input"].description == str(user)
    assert config.origins["model.price.output"].description == "AGENT_MODEL__PRICE__OUTPUT"


def test_isolated_reads_neither_the_users_nor_the_projects_file(place):
    place.user("broken")
    place.project("broken")
    config = place.load(isolated=True, trust=True)
    assert (config.project_file, config.trusted) == (None, False)


def test_short_variables_work_and_the_full_name_wins(place):
    env = {"AGENT_MODEL": "a/b", "AGENT_BASE_URL": "http://localhost:1", "AGENT_API_KEY": "sk-1\n"}
    model = place.load(env=env).settings.model
    assert (model.name, model.base_url, model.api_key.get_secret_value()) == (
        "a/b",
        "http://localhost:1",
        "sk-1",
    )
    assert place.load(env={**env, "AGENT_MODEL__NAME": "c/d"}).settings.model.name == "c/d"


def test_empty_and_unknown_variables_change_nothing(place, monkeypatch):
    env = {"AGENT_MODEL": "", "AGENT_NAME": "x", "AGENT_TESTS": "x", "AGENT_LIMITS__NO": "1", "AGENT_": "x"}
    monkeypatch.setenv("AGENT_LIMITS__TIMEOUT", "5")  # not in the environment that is handed over
    settings = place.load(env=env).settings
    assert (settings.model.name, settings.limits.timeout) == (None, 3600)


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("a, b", ("a, b",)),
        ('["a", "b"]', ("a", "b")),
        ("[]", ()),
        ('[ "$A" = b ] && c', ('[ "$A" = b ] && c',)),
    ],
)
def test_a_list_in_a_variable_is_json_or_one_value(place, text, commands):
    assert place.load(env={"AGENT_TESTS__COMMAND": text}).settings.tests.command == commands


def test_a_choice_takes_any_letter_case(place):
    assert place.load("model.effort=HIGH").settings.model.effort == "high"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("AGENT_LIMITS__TIMEOUT", "0"),
        ("AGENT_TRUST", "perhaps"),
        ("AGENT_BASE_URL", "localhost:8080"),
        ("AGENT_TESTS__COMMAND", '["a",'),
    ],
)
def test_a_bad_variable_is_named(place, name, text):
    assert place.refusal(env={name: text}).cause.startswith(name)


def test_a_bad_flag_is_a_usage_error_that_names_it(place):
    error = place.refusal(flags={"limits.max_iterations": "0"}, ending=ExitReason.USAGE)
    assert error.cause.startswith("--flag: limits.max_iterations must be a whole number")


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("sk-secret", "KEY=VALUE"),
        ("model.api_key=sk-secret", "is secret"),
        ("model.api_key_env=sk-secret", "not its value"),
        ("model.apikey=sk-secret", "the nearest is model.api_key"),
        ("model=sk-secret", "such as model.name"),
        ("model.effort=sk-secret", "'high'"),
        ("tests.command=", "must not be empty"),
    ],
)
def test_a_bad_set_is_explained_without_its_value(place, assignment, expected):
    error = place.refusal(assignment, ending=ExitReason.USAGE)
    assert expected in error.cause
    assert "sk-secret" not in f"{error.cause}{error.next_steps}{error.meta}"


def test_a_bad_value_is_refused_even_where_a_later_layer_hides_it(place):
    place.user("limits.timeout = -1")
    assert "limits.timeout" in place.refusal("limits.timeout=5").cause


def test_an_unknown_profile_lists_the_known_ones(place):
    place.user("[profiles.fast]")
    place.project("[profiles.ci]")
    assert "ci, fast" in place.refusal(profile="cj").cause


def test_overrides_does_not_load_pydantic():
    code = "import sys, latchwork.config.overrides; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_pydantic_settings_merges_the_layers_in_the_order_of_their_sources():
    entries = [
        *sources.from_command_line(ConfigOverrides(sets=["limits.timeout=2"])),
        *sources.from_environment({"AGENT_LIMITS__TIMEOUT": "1", "AGENT_LIMITS__MAX_ITERATIONS": "7"}),
    ]
    layers = sources.as_settings_sources(entries)
    limits = Settings(layers=layers).limits
    assert (limits.timeout, limits.max_iterations) == (2, 7)
    assert Settings(layers=layers[::-1]).limits.timeout == 1


def test_credentials_beside_one_providers_model_do_not_go_to_another_providers_host(place):
    place.user("[model]\nname = 'azure/a'\napi_key_command = 'entra-token'\nheaders = { x-team = 'blue' }")
    for sets, applies in [
        (["model.name=azure/b"], True),
        (["model.name=openai/b"], False),
        (["model.name=openai/b", "model.base_url=https://gateway.test"], True),
    ]:
        model = place.load(*sets).settings.model
        assert (bool(model.api_key_command), bool(model.headers)) == (applies, applies)
