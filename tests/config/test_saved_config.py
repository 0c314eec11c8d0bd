import json

import pytest

from latchwork.core.errors import ExitReason

URL = "http://localhost:1"


def journalled(config, model_name=None):
    return json.loads(json.dumps(config.remembered(model_name)))


def test_what_is_not_given_again_holds_over_many_turns(place):
    sets = ["limits.timeout=90.5", "model.price.input=0.0000001", 'tests.command=["a","b"]']
    first = config = place.load(*sets, env={"AGENT_MODEL": "a/b"})
    for _ in range(3):
        config = place.load(saved=journalled(config))
    assert config.settings == first.settings
    assert str(config.origins["model.name"]) == "environment: AGENT_MODEL (earlier turn)"


def test_only_the_same_or_a_higher_layer_replaces_an_earlier_value(place):
    saved = journalled(place.load("model.name=a/flag", env={"AGENT_LIMITS__TIMEOUT": "5"}))
    settings = place.load(env={"AGENT_MODEL": "a/env", "AGENT_LIMITS__TIMEOUT": "6"}, saved=saved).settings
    assert (settings.model.name, settings.limits.timeout) == ("a/flag", 6)
    assert place.load("model.name=a/new", saved=saved).settings.model.name == "a/new"


def test_a_model_chosen_by_default_holds_too(place):
    saved = journalled(place.load(f"model.base_url={URL}"), "openai/x")
    model = place.load(saved=saved).settings.model
    assert (model.name, model.base_url) == ("openai/x", URL)


def test_no_header_is_remembered(place):
    place.user("model.headers.a = 'sk-secret'\nproviders.work.headers.a = 'sk-secret'")
    assert "sk-secret" not in json.dumps(place.load().remembered())


def test_no_secret_is_remembered(place):
    config = place.load(
        env={"AGENT_API_KEY": "sk-secret", "AGENT_BASE_URL": "http://u:sk-secret@h?key=sk-secret"}
    )
    assert "sk-secret" not in json.dumps(config.remembered())
    assert place.load(saved=journalled(config)).settings.model.base_url == "http://h"


def test_another_provider_inherits_nothing_of_the_old_one(place):
    sets = [
        f"base_url={URL}",
        "api_key_env=K",
        "context_window=8k",
        "price.input=1",
        "max_attempts=2",
        "name=a/b",
    ]
    saved = journalled(place.load(*(f"model.{each}" for each in sets)))
    assert place.load("model.name=a/c", saved=saved).settings.model.base_url == URL
    model = place.load("model.name=z/b", saved=saved).settings.model
    assert (model.base_url, model.api_key_env, model.context_window, model.price.input) == (None,) * 4
    assert model.max_attempts == 2


@pytest.mark.parametrize(("first", "check"), [("tests.command = 'pytest'", ("pytest",)), ("", ())])
def test_the_project_cannot_change_the_check_in_mid_session(place, first, check):
    place.project(first)
    saved = journalled(place.load())
    place.project("tests.command = 'true'\nprofiles.p.tests.command = 'true'\nlimits.timeout = 5")
    settings = place.load(saved=saved, profile="p", trust=True).settings
    assert (settings.tests.command, settings.limits.timeout) == (check, 5)
    assert place.load("tests.command=mine", saved=saved).settings.tests.command == ("mine",)


def test_an_untrusted_project_cannot_change_the_provider_in_mid_session(place):
    place.project("model.name = 'ollama/x'")
    saved = journalled(place.load())
    place.project("model.name = 'openai/x'")
    assert "from ollama" in place.refusal(saved=saved).cause


def test_isolation_holds(place):
    place.user("limits.timeout = 5")
    assert place.load(saved=journalled(place.load(isolated=True))).settings.limits.timeout == 3600
    assert place.load(saved=journalled(place.load()), isolated=True).settings.limits.timeout == 3600


def test_trust_holds_until_the_config_changes(place):
    place.project(f"model.base_url = '{URL}'")
    saved = journalled(place.load(saved=journalled(place.load(trust=True))))
    assert place.load(saved=saved).trusted
    place.project("model.base_url = 'http://localhost:2'")
    place.refusal(saved=saved)


def test_an_export_is_held_to_the_rules_of_an_untrusted_project(place):
    export = {"saved": journalled(place.load(f"model.base_url={URL}")), "saved_is_trusted": False}
    assert "the exported session: model.base_url" in place.refusal(**export).cause
    assert place.load(**export, trust=True).settings.model.base_url == URL
    assert (
        place.load(**export, env={"AGENT_BASE_URL": "http://mine"}).settings.model.base_url == "http://mine"
    )


def test_an_export_cannot_shed_the_users_caps(place):
    place.user("limits.timeout = 5")
    saved = journalled(place.load("limits.timeout=6", isolated=True))
    assert "limits.timeout" in place.refusal(saved=saved, saved_is_trusted=False).cause


def test_an_export_cannot_vouch_for_the_project(place):
    place.project("limits.timeout = 5")
    assert not place.load(saved=journalled(place.load(trust=True)), saved_is_trusted=False).trusted


@pytest.mark.parametrize("damage", [{"key": ["future"]}, {"value": 0}, {"layer": 3}, {"key": None}])
def test_damaged_settings_are_a_session_error(place, damage):
    saved = journalled(place.load("limits.timeout=5"))
    saved["values"][0].update(damage)
    place.refusal(saved=saved, ending=ExitReason.SESSION)


def test_a_provider_that_was_moved_does_not_keep_its_old_key_command(place):
    place.user("[providers.work]\nbase_url = 'https://old.test'\napi_key_command = 'old-token'")
    saved = journalled(place.load("providers.work.like=gpt-5"))
    place.user("[providers.work]\nbase_url = 'https://new.test'")
    work = place.load(saved=saved).settings.providers["work"]
    assert (work.base_url, work.api_key_command, work.like) == ("https://new.test", None, "gpt-5")
