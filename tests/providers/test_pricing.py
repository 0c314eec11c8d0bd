import sys
from decimal import Decimal

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.messages import BilledUsage, Usage
from latchwork.providers import pricing
from latchwork.providers.factory import ModelHandle
from latchwork.providers.presets import PRESETS
from latchwork.providers.pricing import PriceList
from latchwork.providers.resolve import ModelConfig


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def prices(name, url="https://models.test", like=None, path=None, **settings):
    return PriceList(ModelConfig(*name.split("/", 1), url, like=like, path=path), ModelSettings(**settings))


@pytest.mark.parametrize(
    ("name", "usage", "cost"),
    [
        ("anthropic/claude-opus-5-6", Usage(1000, 100, 10_000, 2000), "0.018"),
        ("anthropic/claude-haiku-5-5-20261001", Usage(100_000), "0.01"),
        ("anthropic/claude-haiku-5-5", Usage(100_000, 0, 1000), "0.05005"),
        ("openai/gpt-6.2-sol", Usage(300_000, 1000), "1.215"),
        ("xai/grok-4.7", Usage(200_000), "0.8"),
    ],
)
def test_each_kind_of_token_is_priced_at_the_requests_tier(name, usage, cost):
    assert prices(name).cost(usage) == Decimal(cost)


@pytest.mark.parametrize(
    ("name", "more", "cost"),
    [
        ("bedrock/us.anthropic.claude-sonnet-5-6-v1:0", {}, "0.0022"),
        ("bedrock/global.anthropic.claude-sonnet-5-6", {}, "0.002"),
        ("bedrock/anthropic.claude-sonnet-4-5", {}, "0.0033"),
        ("bedrock/openai.gpt-6.2-sol", {}, "0.0022"),
        ("vertex/claude-opus-5-6@20261221", {"path": "/projects/p/locations/us-east5/x"}, "0.0044"),
        ("vertex/claude-opus-5-6", {"path": "/projects/p/locations/global/x"}, "0.004"),
        ("foundry/claude-opus-5-6", {}, "0.004"),
        ("azure/GPT-6.2-Sol", {}, "0.002"),
        ("openrouter/anthropic/claude-sonnet-5.6", {}, "0.002"),
        ("azure/prod", {"like": "openai/gpt-6.3-astra"}, "0.008"),
        ("openai-compatible/big", {"like": "claude-opus-5-6", "url": "http://localhost:1"}, "0.004"),
        ("openai-compatible/old", {"like": "anthropic/claude-haiku-4-5"}, "0.001"),
        ("vllm/mine", {"like": "together/moonshotai/Kimi-K3"}, "0.003"),
    ],
)
def test_a_model_has_its_price_at_a_cloud_or_through_like(name, more, cost):
    assert prices(name, **more).cost(Usage(1000)) == Decimal(cost)


def test_togethers_default_model_has_a_price():
    assert prices(f"together/{PRESETS['together'].default_model}").cost(Usage(1000))


@pytest.mark.parametrize("like", ["claude-sonet-5-6", "openai/nothing", "nothing"])
def test_a_like_that_is_known_nowhere_is_refused(like):
    with pytest.raises(AgentError, match="not a known model") as raised:
        prices("azure/prod", like=like)
    assert raised.value.reason is ExitReason.CONFIG


@pytest.mark.parametrize(
    ("name", "settings", "reported", "charged"),
    [
        ("openrouter/openai/gpt-6.2-sol", {}, "0.0001", "0.0001"),
        ("openrouter/openai/gpt-6.2-sol", {}, "0", "0.002"),
        ("openrouter/openai/gpt-6.2-sol", {"price": {"input": "1"}}, "0.5", "0.001"),
        ("openrouter/unlisted", {"url": "http://localhost:1"}, "0.5", "0.5"),
        ("openai/gpt-6.2-sol", {}, "0.5", "0.002"),
    ],
)
def test_only_openrouters_reported_cost_replaces_the_listed_one(name, settings, reported, charged):
    assert prices(name, **settings).charge(BilledUsage(1000, cost=Decimal(reported))) == Decimal(charged)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "settings", "pinned", "window"),
    [
        ("openai/gpt-6.2-sol", {}, 1000, 272_000),
        ("openai/gpt-6.2-sol", {}, 300_000, 1_050_000),
        ("openai/gpt-6.2-sol", {"context_window": 600_000}, 1000, 600_000),
        ("anthropic/claude-haiku-5-5", {}, 1000, 1_000_000),
    ],
)
async def test_the_working_window_ends_where_the_price_rises(name, settings, pinned, window):
    model = ModelHandle(ModelConfig(*name.split("/")), ModelSettings(**settings))
    await model.learn_window()
    model.make_room_for(pinned)
    assert model.window == window


def test_settings_override_one_rate_at_a_time():
    listed = prices("openai/gpt-6.2-sol", price={"input": "1"}, context_window=5000)
    assert (listed.cost(Usage(1000, 1000)), listed.context_window()) == (Decimal("0.011"), 5000)


def test_cached_tokens_cost_as_input_unless_priced():
    listed = prices("ollama/m", price={"input": "1", "output": "0"})
    assert listed.cost(Usage(0, 9, 1000, 1000)) == Decimal("0.002")


def test_a_local_servers_price_is_unknown_and_never_looked_up(monkeypatch):
    monkeypatch.delattr(pricing, "_look_up")
    for listed in (
        prices("openai-compatible/gpt-6.2-sol"),
        prices("openai/m", "http://localhost:1"),
        prices("local/m", "", price={"input": "1"}),
    ):
        assert (listed.cost(Usage(1, 1)), listed.context_window()) == (None, None)


def test_other_models_are_looked_up_once_a_day(monkeypatch, tmp_path):
    usage = Usage(300_000, 1000)
    assert prices("anthropic/claude-sonnet-4-5").cost(usage) == Decimal("1.8225")
    monkeypatch.setitem(sys.modules, "genai_prices", None)  # From here on, importing it fails.
    assert prices("anthropic/claude-sonnet-4-5").cost(usage) == Decimal("1.8225")
    next(tmp_path.glob("agent/prices/*.json")).write_text("{damaged")
    assert prices("anthropic/claude-sonnet-4-5").cost(usage) is None


def test_a_model_that_nobody_lists_has_no_price(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    assert prices("groq/unheard-of").cost(Usage(1, 1)) is None
