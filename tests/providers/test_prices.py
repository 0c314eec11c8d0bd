import subprocess
import sys
from decimal import Decimal

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.messages import Usage
from latchwork.providers.choose import Choice
from latchwork.providers.prices import PriceList


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def prices(name, url="https://models.test", **settings):
    return PriceList(Choice(*name.split("/", 1), url), ModelSettings(**settings))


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


def test_settings_override_one_rate_at_a_time():
    listed = prices("openai/gpt-6.2-sol", price={"input": "1"}, context_window=5000)
    assert (listed.cost(Usage(1000, 1000)), listed.context_window()) == (Decimal("0.011"), 5000)


def test_cached_tokens_cost_as_input_unless_priced():
    listed = prices("ollama/m", price={"input": "1", "output": "0"})
    assert listed.cost(Usage(0, 9, 1000, 1000)) == Decimal("0.002")


def test_a_local_servers_price_is_unknown_and_never_looked_up(monkeypatch):
    monkeypatch.delattr(subprocess, "run")
    for listed in (
        prices("openai-compatible/gpt-6.2-sol"),
        prices("openai/m", "http://localhost:1"),
        prices("local/m", "", price={"input": "1"}),
    ):
        assert (listed.cost(Usage(1, 1)), listed.context_window()) == (None, None)


def test_other_models_are_looked_up_once_in_a_child_that_ignores_the_workspace(monkeypatch, tmp_path):
    (tmp_path / "genai_prices.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    usage = Usage(300_000, 1000)
    assert prices("anthropic/claude-sonnet-4-5").cost(usage) == Decimal("1.8225")
    assert "genai_prices" not in sys.modules
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert prices("anthropic/claude-sonnet-4-5").cost(usage) == Decimal("1.8225")
    next(tmp_path.glob("agent/prices/*.json")).write_text("{damaged")
    assert prices("anthropic/claude-sonnet-4-5").cost(usage) is None


def test_a_model_that_nobody_lists_has_no_price(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    assert prices("groq/unheard-of").cost(Usage(1, 1)) is None
