import pytest

from latchwork.config.settings import ModelSettings, Settings
from latchwork.runtime.secrets import key_variables, masker_for

SECRET = "abc-0123456789"


def with_headers(headers, name="work/m"):
    return Settings.model_construct(model=ModelSettings(name=name, headers=headers))


@pytest.mark.parametrize(
    "value", [f"Token {SECRET}", f"${{UNSET:-{SECRET}}}", f"Bearer ${{PART}}{SECRET[3:]}"]
)
def test_a_headers_credential_is_masked_however_it_is_written(monkeypatch, value):
    monkeypatch.setenv("PART", SECRET[:3])
    assert masker_for(with_headers({"x-auth": value})).mask(SECRET) == "[masked:x-auth]"


def test_a_media_type_and_the_models_own_name_stay_legible():
    settings = with_headers(
        {"Content-Type": "application/json", "x-deployment": "gpt-6.2-sol"}, "a/gpt-6.2-sol"
    )
    assert masker_for(settings).mask("application/json gpt-6.2-sol") == "application/json gpt-6.2-sol"


def test_the_vendors_variables_are_masked_and_put_back_without_the_settings(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"x-auth: {SECRET}\nx-team: blue")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_0123456789")
    text = f"{SECRET} proj_0123456789"
    assert "0123" not in masker_for().mask(text)
    assert masker_for().unmask(masker_for(with_headers({})).mask(text)) == text


def test_a_variable_that_sets_a_header_is_withheld_in_any_case(monkeypatch):
    monkeypatch.setenv("AGENT_model__headers__team", SECRET)
    assert "AGENT_model__headers__team" in key_variables(with_headers({}))
