import json

import pytest

from latchwork.config.settings import ModelSettings, ProviderSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.http.network import endpoint_url, request_headers
from latchwork.providers.resolve import resolve_model
from tests.support.server import http_error, raw, say
from tests.support.server_clients import chunk, connect, stream

pytestmark = pytest.mark.anyio

AZURE = {"AZURE_OPENAI_ENDPOINT": "https://a.openai.azure.com", "AZURE_OPENAI_AD_TOKEN": "t"}
BEDROCK = {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "t"}
FOUNDRY = {"ANTHROPIC_FOUNDRY_RESOURCE": "acme", "ANTHROPIC_FOUNDRY_API_KEY": "t"}
VERTEX = {"CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}


def resolved(name, environ=None, other=None, providers=None, **settings):
    tables = {key: ProviderSettings(**table) for key, table in (providers or {}).items()}
    return resolve_model(ModelSettings(name=name, **settings), environ or {}, other, tables)


def headers(config):
    return {name.decode(): value.decode() for name, value in request_headers(config).items()}


def refusal(*arguments, **settings):
    with pytest.raises(AgentError) as caught:
        resolved(*arguments, **settings)
    return caught.value


@pytest.mark.parametrize(
    ("name", "environ", "api", "root", "header"),
    [
        ("azure/gpt-6.2-sol", AZURE, "responses", "a.openai.azure.com/openai/v1", "authorization"),
        (
            "azure/mine",
            AZURE | {"AZURE_OPENAI_API_KEY": "t"},
            "chat",
            "a.openai.azure.com/openai/v1",
            "api-key",
        ),
        (
            "foundry/claude-opus-5",
            FOUNDRY,
            "anthropic",
            "acme.services.ai.azure.com/anthropic/v1",
            "x-api-key",
        ),
        (
            "bedrock/us.anthropic.claude-opus-5",
            BEDROCK,
            "anthropic",
            "bedrock-mantle.eu-west-1.api.aws/anthropic/v1",
            "authorization",
        ),
        (
            "bedrock/openai.gpt-6",
            BEDROCK,
            "responses",
            "bedrock-mantle.eu-west-1.api.aws/openai/v1",
            "authorization",
        ),
    ],
)
def test_each_cloud_gets_its_api_its_address_and_its_key(name, environ, api, root, header):
    config = resolved(name, environ)
    assert (config.preset.api_format, config.base_url) == (api, f"https://{root}")
    assert headers(config)[header].removeprefix("Bearer ") == "t"


@pytest.mark.parametrize("path", ["/openai/v1/chat/completions", "/openai/deployments/gpt-5"])
def test_an_azure_address_for_chat_completions_still_gets_them(path):
    assert resolved("azure/gpt-5", base_url=f"https://a.test{path}").preset.api_format == "chat"


def test_a_deployment_is_treated_as_the_model_that_it_is_like():
    config = resolved("azure/prod", AZURE, like="gpt-6.2-sol")
    assert (config.preset.api_format, config.facts.prefers_patches, config.model) == (
        "responses",
        True,
        "prod",
    )


@pytest.mark.parametrize(("region", "host"), [("global", ""), ("us-east5", "us-east5-")])
def test_vertex_names_the_model_in_its_path(region, host):
    config = resolved("vertex/claude-opus-4-5@20251101", VERTEX | {"CLOUD_ML_REGION": region})
    assert endpoint_url(config, config.path) == (
        f"https://{host}aiplatform.googleapis.com/v1/projects/p/locations/{region}"
        "/publishers/anthropic/models/claude-opus-4-5@20251101:streamRawPredict"
    )
    assert config.key_command == "gcloud auth print-access-token"


@pytest.mark.parametrize(
    ("name", "environ", "reason", "named"),
    [
        ("bedrock/claude", {"AWS_REGION": "us-east-1"}, ExitReason.AUTH, "needs a key"),
        ("bedrock/claude", BEDROCK | {"AWS_REGION": "x.example/"}, ExitReason.CONFIG, "AWS_REGION"),
        ("vertex/claude", {"CLOUD_ML_REGION": "global"}, ExitReason.CONFIG, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("foundry/claude", {}, ExitReason.CONFIG, "ANTHROPIC_FOUNDRY_RESOURCE"),
    ],
)
def test_a_cloud_says_what_it_lacks(name, environ, reason, named):
    error = refusal(name, environ)
    assert (error.reason, named in error.cause) == (reason, True)


def test_bedrock_is_reached_at_the_private_address_of_the_models_api():
    environ = BEDROCK | {
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "https://a.test/anthropic",
        "AWS_BEDROCK_BASE_URL": "https://o.test/openai/v1",
    }
    models = ("anthropic.claude-sonnet-5-6", "openai.gpt-5.5")
    urls = [resolved(f"bedrock/{model}", environ).base_url for model in models]
    assert urls == ["https://a.test/anthropic/v1", "https://o.test/openai/v1"]


def test_vertex_needs_no_command_if_a_header_has_the_token():
    assert resolved("vertex/claude", VERTEX, headers={"Authorization": "Bearer t"}).key_command is None


def test_each_model_gets_only_its_own_gateways_key_and_headers():
    work = {
        "api": "messages",
        "base_url": "https://w.test",
        "api_key_env": "W",
        "headers": {"X-Team": "${T}"},
    }
    environ = {"W": "work-key", "T": "blue", "OPENAI_API_KEY": "own-key", "OPENAI_ORG_ID": "org"}
    given = {"providers": {"Work": work}, "headers": {"x-main": "1"}, "extra_body": {"top_k": 1}}
    main, other = resolved("openai/a", environ, **given), resolved("openai/a", environ, "work/b", **given)
    assert main.headers == {"openai-organization": "org", "x-main": "1"}
    assert (other.headers, other.extra_body, other.base_url) == ({"x-team": "blue"}, {}, "https://w.test/v1")
    assert (headers(other)["x-api-key"], headers(other)["authorization"]) == ("work-key", "Bearer work-key")


def test_the_other_variables_of_the_vendors_sdks_are_read():
    environ = {"OPENAI_API_KEY": "k", "OPENAI_PROJECT_ID": "p", "OPENAI_CUSTOM_HEADERS": "A: 1"}
    assert resolved("openai/a", environ).headers == {"openai-project": "p", "a": "1"}
    sent = headers(resolved("anthropic/a", {"ANTHROPIC_AUTH_TOKEN": "t"}))
    assert (sent["authorization"], "x-api-key" in sent) == ("Bearer t", False)
    environ = {"ANTHROPIC_FOUNDRY_BASE_URL": "https://f.test/anthropic", "ANTHROPIC_FOUNDRY_API_KEY": "k"}
    assert resolved("foundry/claude", environ).base_url == "https://f.test/anthropic/v1"


def test_the_vendors_variable_may_have_several_headers_and_a_setting_beats_it():
    environ = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_CUSTOM_HEADERS": "A: 1\r\nB: x:y\n\n"}
    assert resolved("anthropic/a", environ, headers={"a": "2"}).headers == {"a": "2", "b": "x:y"}


@pytest.mark.parametrize(
    "settings",
    [
        {"headers": {"a": "secret\r\nb: 2"}},
        {"headers": {"a b": "secret"}},
        {"headers": {"a": "${UNSET}"}},
        {"headers": {"Content-Length": "1"}},
        {"extra_body": {"max_tokens": 10**9}},
    ],
)
def test_what_cannot_be_sent_safely_is_refused_without_its_value(settings):
    error = refusal("ollama/a", **settings)
    assert (error.reason, "secret" in error.cause) == (ExitReason.CONFIG, False)


async def test_extra_body_is_merged_into_nested_objects():
    extra = {"reasoning": {"context": "all"}, "service_tier": "flex"}
    async with connect("openai", say("hi"), model="gpt-6.2-sol", effort="high", extra_body=extra) as client:
        await client.send()
    assert client.body["service_tier"] == "flex"
    assert client.body["reasoning"].items() >= {("context", "all"), ("effort", "high")}


async def test_the_key_command_runs_once_and_once_more_after_a_401(tmp_path):
    command = f"echo >> {tmp_path}/runs; echo token-$(wc -l < {tmp_path}/runs)"
    script = say("a"), http_error(401), say("b"), http_error(401), http_error(401, "bad token-3")
    async with connect("openai", *script, api_key_command=command) as client:
        assert [(await client.send()).text for _ in range(2)] == ["a", "b"]
        error = await client.failure()
    sent = [request.headers["authorization"][-1] for request in client.server.requests]
    assert (sent, error.reason, "token-3" in error.cause) == (list("11223"), ExitReason.AUTH, False)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("echo hush; echo sign in hush >&2; exit 3", "status 3: sign in ***"),
        ("echo Key:; echo hush; echo bad hush >&2; exit 3", "status 3: bad ***"),
        ("true", "one line"),
        ("seq 2", "one line"),
    ],
)
async def test_a_key_command_that_gives_no_key_is_an_auth_error(command, problem):
    async with connect("openai", api_key_command=command) as client:
        error = await client.failure()
    assert (error.reason, problem in error.cause, error.lost) == (ExitReason.AUTH, True, False)


async def test_the_key_command_does_not_run_where_the_model_writes(tmp_path, monkeypatch):
    for name in ("home", "project"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "token.sh").write_text(f"echo from-{name}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "project")
    async with connect("openai", say("a"), api_key_command="sh token.sh") as client:
        await client.send()
    assert client.server.requests[0].headers["authorization"] == "Bearer from-home"


@pytest.mark.parametrize(
    ("provider", "field", "message"),
    [
        ("openai-compatible", "stream_options", "unknown field: stream_options"),
        ("openai", '"summary"', "Your organization must be verified to generate reasoning summaries."),
        ("anthropic", "cache_control", "system.0.cache_control: Extra inputs are not permitted"),
    ],
)
async def test_a_refused_optional_field_costs_one_request(provider, field, message):
    script = http_error(400, {"error": {"message": message}}), say("a"), say("b")
    async with connect(provider, *script, model="gpt-6.2-sol", effort="high") as client:
        assert [(await client.send()).text for _ in range(2)] == ["a", "b"]
    assert [field in request.raw.decode() for request in client.server.requests] == [True, False, False]
    assert len(client.notices) == 1


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"temperature": 0.2}, "Unsupported parameter: 'temperature'"),
        ({"reasoning": {"summary": "detailed"}}, "You must be verified to generate reasoning summaries."),
    ],
)
async def test_a_refusal_of_a_field_in_extra_body_is_final(extra, message):
    script = http_error(400, {"error": {"message": message}}), say("a")
    async with connect("openai", *script, model="gpt-6.2-sol", effort="high", extra_body=extra) as client:
        error = await client.failure()
    assert (error.reason, message in error.cause) == (ExitReason.REQUEST_REJECTED, True)
    assert (len(client.server.requests), client.notices) == (1, [])


async def test_a_refusal_that_names_a_field_which_was_not_sent_is_final():
    async with connect("anthropic", http_error(400, {"error": {"message": "bad stream_options"}})) as client:
        assert (await client.failure()).reason is ExitReason.REQUEST_REJECTED


async def test_azure_falls_back_to_chat_completions_where_it_has_no_responses():
    async with connect("azure", http_error(404), say("a"), say("b"), model="gpt-5") as client:
        assert [(await client.send()).text for _ in range(2)] == ["a", "b"]
    assert [request.wire for request in client.server.requests] == ["responses", "chat", "chat"]


@pytest.mark.parametrize(
    ("generation", "names"), [('{"name": "read_file", "arguments": {}}', ["read_file"]), ("<f", [])]
)
async def test_a_call_that_the_server_refuses_is_the_models_to_correct(generation, names):
    error = {"code": "tool_use_failed", "message": "failed", "failed_generation": generation}
    async with connect("groq", http_error(400, {"error": error})) as client:
        reply = await client.send()
    assert ([each.name for each in reply.calls], bool(reply.calls) or reply.call_missing) == (names, True)


async def test_a_whole_reply_stands_without_its_last_line_end_or_with_an_error_after_it():
    unended = raw(b"data: %s" % json.dumps(chunk("stop", content="a")).encode())
    failed = stream(chunk("stop", content="b"), {"error": {"message": "logging failed"}})
    async with connect("openai-compatible", unended, failed) as client:
        assert [(await client.send()).text for _ in range(2)] == ["a", "b"]


async def test_an_overload_before_any_output_does_not_keep_its_reservation():
    overload = {"error": {"type": "overloaded_error"}}
    async with connect("openai-compatible", stream(overload), stream(chunk(content="a"), overload)) as client:
        errors = [await client.failure(), await client.failure()]
    assert [(error.is_busy, error.lost) for error in errors] == [(True, False), (True, True)]


def test_vertex_is_sent_no_version_header():
    config = resolved("vertex/claude", VERTEX, api_key_command="echo t")
    assert "anthropic-version" not in headers(config)
