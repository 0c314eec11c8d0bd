"""What a model costs and how much it can read. Unknown is None, never zero."""

import re
from decimal import Decimal
from functools import cached_property

from latchwork.config.settings import ModelSettings
from latchwork.messages import Usage
from latchwork.providers.catalogue import Listing, Rate, look_up
from latchwork.providers.choose import Choice

KINDS = ("input", "output", "cache_read", "cache_write")


def _listing(
    window: int, prices: str, write_factor: str = "1", tier: tuple[int, str, str] | None = None
) -> Listing:
    """`prices` are input, cached input and output. Past `tier` tokens, input and output cost a multiple."""
    fresh, cached, output = map(Decimal, prices.split())
    bases = dict(zip(KINDS, (fresh, output, cached, fresh * Decimal(write_factor)), strict=True))
    rates: dict[str, Rate] = {}
    for kind, base in bases.items():
        rates[kind] = [(0, base)]
        if tier:
            rates[kind].append((tier[0], base * Decimal(tier[2] if kind == "output" else tier[1])))
    return Listing(window, rates)


def _claude(prices: str, tier: tuple[int, str, str] | None = None) -> Listing:
    return _listing(1_000_000, prices, "1.25", tier)


def _gpt(prices: str) -> Listing:
    return _listing(1_050_000, prices, "1.25", (272_000, "2", "1.5"))


def _gemini(prices: str) -> Listing:
    return _listing(1_048_576, prices)


# The current models, some of which genai-prices lacks. USD per million tokens, as of December 2026.
CURRENT = {
    "anthropic/claude-opus-5-6": _claude("4 0.20 20"),
    "anthropic/claude-opus-5-5": _claude("4 0.20 20"),
    "anthropic/claude-sonnet-5-6": _claude("2 0.10 10"),
    "anthropic/claude-sonnet-5-5": _claude("2 0.10 10"),
    "anthropic/claude-fable-5-2": _claude("8 0.20 40"),
    "anthropic/claude-haiku-5-5": _claude("0.10 0.01 0.50", (100_000, "5", "5")),
    "openai/gpt-6.3-astra": _gpt("8 0.40 40"),
    "openai/gpt-6.2-astra": _gpt("8 0.40 40"),
    "openai/gpt-6.2-sol": _gpt("2 0.10 10"),
    "openai/gpt-6.1-sol": _gpt("2 0.10 10"),
    "openai/gpt-6.1-terra": _gpt("1 0.05 5"),
    "openai/gpt-6-luna": _gpt("0.10 0.01 0.50"),
    "gemini/gemini-4-argon": _gemini("4 0.20 20"),
    "gemini/gemini-4-carbon": _gemini("4 0.20 20"),
    "gemini/gemini-4-neon": _gemini("3 0.15 15"),
    "gemini/gemini-4-hydrogen": _gemini("1.50 0.075 7.50"),
    "gemini/gemini-3.8-flash": _gemini("0.75 0.075 3.75"),
    "deepseek/deepseek-flash": _listing(1_000_000, "0.30 0.006 1.20"),  # peak rates
    "deepseek/deepseek-v4-pro": _listing(1_000_000, "1.32 0.044 3.96"),
    "xai/grok-4.7": _listing(500_000, "2 0.50 6", tier=(199_999, "2", "2")),
}


class PriceList:
    """Settings first, then our table, then genai-prices. The first use may take half a second."""

    def __init__(self, choice: Choice, settings: ModelSettings) -> None:
        self._choice = choice
        self._settings = settings

    def cost(self, usage: Usage) -> Decimal | None:
        """USD for one request: tiers go by its size, so never price a sum of requests."""
        rates = self._rates
        if "input" not in rates or "output" not in rates:
            return None
        counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        total = Decimal(0)
        for kind, count in zip(KINDS, counts, strict=True):
            tiers = rates.get(kind, rates["input"])
            total += count * [price for start, price in tiers if not start or usage.prompt_tokens > start][-1]
        return total / 1_000_000

    def context_window(self) -> int | None:
        return self._settings.context_window or self._listing.window

    @cached_property
    def _rates(self) -> dict[str, Rate]:
        prices = {kind: getattr(self._settings.price, kind) for kind in KINDS}
        given = {kind: [(0, price)] for kind, price in prices.items() if price is not None}
        return self._listing.rates | given

    @cached_property
    def _listing(self) -> Listing:
        choice = self._choice
        if choice.preset.price_id is None:
            return Listing()
        if listing := CURRENT.get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", choice.name)):
            return listing
        # Any other name on this machine is a local server's, whichever wire it speaks.
        return Listing() if choice.on_loopback else look_up(choice.preset.price_id, choice.model)
