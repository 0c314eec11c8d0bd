import subprocess
import sys

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.resolve import resolve_model


def choose(environ=None, other=None, **settings):
    return resolve_model(ModelSettings(**settings), environ or {}, other)


def refusal(environ=None, other=None, **settings):
    with pytest.raises(AgentError) as caught:
        choose(environ, other, **settings)
    return caught.value


def test_with_no_model_the_first_provider_with_a_key_is_chosen():
    choice = choose({"ANTHROPIC_API_KEY": " ", "XAI_API_KEY": "x", "OPENAI_API_KEY": "sk-secret\r\n"})
    assert (choice.provider, choice.key, choice.key_variable) == ("openai", "sk-secret", "OPENAI_API_KEY")
    assert "sk-secret" not in repr(choice)


def test_with_no_key_and_no_model_the_ways_to_start_are_listed():
    error = refusal()
    assert error.reason is ExitReason.AUTH
    assert all(way in " ".join(error.next_steps) for way in ("ANTHROPIC_API_KEY", "ollama/", "--model local"))


@pytest.mark.parametrize(
    ("settings", "ending", "hint"),
    [
        ({"name": "antropic/m"}, ExitReason.CONFIG, "anthropic/m"),
        ({"name": "openai-compatible/m"}, ExitReason.CONFIG, "--base-url"),
        ({"name": "azure/m"}, ExitReason.CONFIG, "--base-url"),
        ({"name": "groq/m"}, ExitReason.AUTH, "GROQ_API_KEY"),
        ({"name": "groq/m", "api_key_env": "WORK_KEY"}, ExitReason.AUTH, "api_key_env"),
        ({"api_key": "k"}, ExitReason.AUTH, "--model"),
    ],
)
def test_what_is_missing_is_named(settings, ending, hint):
    error = refusal(**settings)
    assert error.reason is ending and hint in error.next_steps[0]


@pytest.mark.parametrize("key", ["sk-one\nsk-two", "sk-one\u200b", "“sk-one”"])
def test_a_key_that_cannot_be_a_header_is_refused_unseen(key):
    error = refusal({"OPENAI_API_KEY": key})
    assert error.reason is ExitReason.AUTH and "OPENAI_API_KEY" in error.cause and "sk-one" not in error.cause


@pytest.mark.parametrize(
    ("provider", "given", "used"),
    [
        ("anthropic", "", "/v1"),
        ("anthropic", "/v1/", "/v1"),
        ("anthropic", "/gateway", "/gateway/v1"),
        ("anthropic", "/v1/messages", "/v1"),
        ("openai", "/", "/v1"),
        ("openai", "/gateway", "/gateway"),
        ("llama.cpp", "/v1/chat/completions", "/v1"),
        ("azure", "", "/openai/v1"),
    ],
)
def test_a_base_url_is_taken_in_its_usual_forms_and_needs_no_key(provider, given, used):
    choice = choose(name=f"{provider}/m", base_url=f"http://models.test{given}")
    assert (choice.base_url, choice.key) == (f"http://models.test{used}", None)


def test_the_vendors_base_url_variable_is_read_and_checked():
    assert (
        choose({"ANTHROPIC_BASE_URL": "https://a.test"}, name="anthropic/m").base_url == "https://a.test/v1"
    )
    assert refusal({"OPENAI_BASE_URL": "a.test:80"}, name="openai/m").reason is ExitReason.CONFIG


def test_the_key_and_url_settings_hold_for_the_main_provider_only():
    settings = {"name": "openai/a", "api_key": "main", "base_url": "http://models.test/v1"}
    environ = {"OPENAI_API_KEY": "usual", "GROQ_API_KEY": "groq"}
    same, other = choose(environ, "openai/b", **settings), choose(environ, "groq/c/d", **settings)
    assert (same.key, same.host) == ("main", "models.test")
    assert (other.key, other.host, other.model) == ("groq", "api.groq.com", "c/d")


def test_openais_key_is_not_sent_to_a_compatible_server():
    environ = {"OPENAI_API_KEY": "usual", "WORK_KEY": "work"}
    settings = {"name": "openai-compatible/m", "base_url": "http://models.test"}
    assert choose(environ, **settings).key is None
    assert choose(environ, api_key_env="WORK_KEY", **settings).key == "work"


def test_only_the_client_imports_httpx_and_nothing_imports_what_a_run_does_not_need():
    show = "print(sorted({'httpx', 'click', 'genai_prices'} & set(sys.modules)))"
    start = "import sys, latchwork.cli.process as p; p.speed_up_start()"
    code = (
        f"{start}; import latchwork.providers.pricing; {show}; import latchwork.providers.http.client; {show}"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n['httpx']\n"
