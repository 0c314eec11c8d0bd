"""Find a model's prices and context window. An unknown price is None, never zero."""

import contextlib
import datetime
import difflib
import hashlib
import json
from dataclasses import asdict, dataclass, field
from decimal import ROUND_UP, Decimal
from pathlib import Path
from typing import Any

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.messages import BilledUsage, Usage
from latchwork.providers.base import MALFORMED_ERRORS
from latchwork.providers.models import MODELS, ModelFacts, bare_name, find_row
from latchwork.providers.presets import PRESETS
from latchwork.providers.resolve import ModelConfig
from latchwork.utils.atomic import replace_file
from latchwork.utils.paths import cache_dir
from latchwork.utils.text import parse_json

# Each tier is a number of tokens, and the price in USD per million tokens for prompts longer than that.
Tiers = list[tuple[int, Decimal]]

_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
_LONG_CACHE_FACTOR = 2  # A write to the one-hour cache costs this many times as much as input.
_SMALLEST_WORKING_WINDOW = (
    150_000  # To stay under an earlier price rise would cost the model too much context.
)


@dataclass(frozen=True)
class PriceEntry:
    """A model's context window, and its price for each kind of token."""

    window: int | None = None
    rates: dict[str, Tiers] = field(default_factory=dict)


class PriceList:
    """One model's prices: from the settings, else from the table of models, else from genai-prices.

    Creating one may import genai-prices, which is slow, so do that off the event loop.
    """

    def __init__(self, config: ModelConfig, settings: ModelSettings) -> None:
        entry = _find_entry(config)
        self._window = settings.context_window or entry.window
        self._rates = dict(entry.rates)
        self._takes_reported_cost = config.preset.reports_cost
        self.surcharge = Decimal(1)  # Bills have been up to this many times the most that the rates allow.
        for kind in _TOKEN_KINDS:
            price = getattr(settings.price, kind)
            if price is not None:
                self._rates[kind] = [(0, price)]
                self._takes_reported_cost = False

    def cost(self, usage: Usage, long_cache: bool = False) -> Decimal | None:
        """Return the cost of one request in USD. Never pass a sum, because the size decides the tier."""
        if "input" not in self._rates or "output" not in self._rates:
            return None
        counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        total = Decimal(0)
        for kind, count in zip(_TOKEN_KINDS, counts, strict=True):
            tiers = self._rates.get(kind, self._rates["input"])
            price = _price_for(tiers, usage.prompt_tokens)
            if long_cache and kind == "cache_write":
                price = max(price, _price_for(self._rates["input"], usage.prompt_tokens) * _LONG_CACHE_FACTOR)
            total += count * price
        return total / 1_000_000

    def highest_cost(self, input_tokens: int, output_tokens: int, long_cache: bool = False) -> Decimal:
        """Return a request's cost if its input is billed at the highest of the input rates."""
        billings = (
            Usage(input_tokens, output_tokens),
            Usage(0, output_tokens, cache_read_tokens=input_tokens),
            Usage(0, output_tokens, cache_write_tokens=input_tokens),
        )
        return max(self.cost(usage, long_cache) or Decimal(0) for usage in billings) * self.surcharge

    def charge(self, usage: Usage, long_cache: bool = False) -> Decimal | None:
        """Return what a finished request cost, and raise later estimates if its bill was above them."""
        by_rates = self.cost(usage, long_cache)
        if not (self._takes_reported_cost and isinstance(usage, BilledUsage)):
            return by_rates
        expected = self.highest_cost(usage.prompt_tokens, usage.output_tokens, long_cache)
        if 0 < expected < usage.cost:
            self.surcharge = (self.surcharge * usage.cost / expected).quantize(Decimal("0.01"), ROUND_UP)
        # A bill of nothing for a model that has a price would switch the money cap off.
        return usage.cost or by_rates or Decimal(0)

    def price_rise(self) -> int | None:
        """Return the size of prompt that is worth staying under, because longer ones cost more a token."""
        starts = (start for start, _ in self._rates.get("input", []) if start >= _SMALLEST_WORKING_WINDOW)
        return min(starts, default=None)

    def context_window(self) -> int | None:
        return self._window


def _price_for(tiers: Tiers, prompt_tokens: int) -> Decimal:
    """Return the price of the highest tier that a prompt of this size reaches."""
    reached = [price for start, price in tiers if start == 0 or prompt_tokens > start]
    return reached[-1]


def _find_entry(config: ModelConfig) -> PriceEntry:
    if config.like:
        return _at_host(_entry_like(config.like, config.facts), config)
    host, facts = config.preset.price_id, config.facts
    if host is None:
        return PriceEntry()
    # Hosts resell a closed model at its vendor's prices, but set their own for an open one.
    has_vendors_prices = host == facts.vendor or not facts.is_open
    is_variant = config.preset.reports_cost and ":" in config.model  # For example, NAME:free.
    if has_vendors_prices and facts.price and not is_variant:
        return _at_host(_listed_entry(facts), config)
    if config.on_loopback:
        # Any other name on this machine is a local server's model, whichever API it speaks.
        return PriceEntry()
    entry = _look_up(host, config.model)
    if not entry.rates and has_vendors_prices:
        return _at_host(_vendors_entry(config.model, facts), config)
    return entry


def _entry_like(like: str, facts: ModelFacts) -> PriceEntry:
    """Return the entry of the model that `like` names, or raise if nothing knows that model."""
    prefix, _, name = like.partition("/")
    host = PRESETS[prefix.lower()].price_id if prefix.lower() in PRESETS else None
    if host and facts.is_open and host != facts.vendor and (entry := _look_up(host, name)).rates:
        return entry
    entry = _vendors_entry(like, facts)
    if entry.rates or find_row(like):
        return entry
    similar = difflib.get_close_matches(bare_name(like), MODELS, n=1)
    steps = [f"did you mean {model}?" for model in similar]
    steps.append("name a known model, or remove `like` and set model.price and model.context_window")
    raise AgentError(ExitReason.CONFIG, f"`like` names {like!r}, which is not a known model", steps)


def _vendors_entry(name: str, facts: ModelFacts) -> PriceEntry:
    return _listed_entry(facts) if facts.price else _look_up(facts.vendor, bare_name(name))


def _listed_entry(facts: ModelFacts) -> PriceEntry:
    """Return the entry for a row of the table of models."""
    assert facts.price
    prices = {
        "input": Decimal(facts.price.input),
        "output": Decimal(facts.price.output),
        "cache_read": Decimal(facts.price.cache_read),
        "cache_write": Decimal(facts.price.input) * Decimal(facts.cache_write_factor),
    }
    long_prompt = facts.price.long_prompt
    rates: dict[str, Tiers] = {}
    for kind, price in prices.items():
        rates[kind] = [(0, price)]
        if long_prompt:
            factor = long_prompt.output_factor if kind == "output" else long_prompt.input_factor
            rates[kind].append((long_prompt.tokens, price * Decimal(factor)))
    return PriceEntry(facts.window, rates)


def _at_host(entry: PriceEntry, config: ModelConfig) -> PriceEntry:
    """Return a vendor's entry with what the host adds for a regional endpoint."""
    if config.model.lower().startswith("global.") or "/locations/global/" in (config.path or ""):
        return entry
    factor = Decimal(config.preset.regional_factor)
    rates = {kind: [(start, price * factor) for start, price in tiers] for kind, tiers in entry.rates.items()}
    return PriceEntry(entry.window, rates)


def _look_up(provider_id: str | None, model: str) -> PriceEntry:
    """Return the entry of genai-prices. It is cached for the day, so that most runs skip the import."""
    today = datetime.date.today().isoformat()
    cache_file = _cache_file(provider_id, model)
    if cache_file:
        entry = _read_cache(cache_file, today)
        if entry:
            return entry
    try:
        entry = _read_genai_prices(provider_id, model)
    except Exception:
        # A run can go on without a price, so a fault in the package must not end it.
        return PriceEntry()
    if cache_file:
        with contextlib.suppress(OSError):
            cache_file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(cache_file, json.dumps({**asdict(entry), "day": today}, default=str).encode())
    return entry


def _cache_file(provider_id: str | None, model: str) -> Path | None:
    folder = cache_dir()
    if folder is None:
        return None
    digest = hashlib.sha256(json.dumps([provider_id, model]).encode()).hexdigest()[:24]
    return folder / "prices" / f"{digest}.json"


def _read_cache(cache_file: Path, today: str) -> PriceEntry | None:
    """Return the cached entry, or None if it is missing, damaged or from another day."""
    try:
        cached = parse_json(cache_file.read_bytes())
        if cached["day"] != today:
            return None
        rates = {}
        for kind, tiers in cached["rates"].items():
            rates[kind] = [(int(start), Decimal(price)) for start, price in tiers]
        return PriceEntry(cached["window"], rates)
    except (OSError, ArithmeticError, *MALFORMED_ERRORS):
        return None


def _read_genai_prices(provider_id: str | None, model: str) -> PriceEntry:
    import genai_prices

    try:
        info = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider_id).model
    except LookupError:
        return PriceEntry()
    # Where the price varies by the hour, the highest is used. A cost may be too high, but never too low.
    now = datetime.datetime.now(datetime.UTC)
    hourly_prices = [info.get_prices(now.replace(hour=hour)) for hour in range(24)]
    prices = max(hourly_prices, key=_output_price)
    rates = {}
    for kind in _TOKEN_KINDS:
        price = getattr(prices, f"{kind}_mtok", None)
        if price is not None:
            rates[kind] = _to_tiers(price)
    return PriceEntry(info.context_window, rates)


def _output_price(prices: Any) -> Decimal:
    price = getattr(prices, "output_mtok", None) or 0
    return _price_for(_to_tiers(price), prompt_tokens=0)


def _to_tiers(price: Any) -> Tiers:
    """Convert a price of genai-prices, which is either a number or a base price with tiers."""
    if not hasattr(price, "tiers"):
        return [(0, Decimal(price))]
    higher_tiers = sorted((tier.start, Decimal(tier.price)) for tier in price.tiers)
    return [(0, Decimal(price.base)), *higher_tiers]
