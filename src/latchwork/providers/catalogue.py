"""One model's entry in genai-prices.

Importing that package takes more memory than a whole run may, so a child process looks the model up
and the answer is cached for the day.
"""

import contextlib
import datetime
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from latchwork import paths

Rate = list[tuple[int, Decimal]]  # USD per million tokens, for prompts longer than each count


@dataclass(frozen=True)
class Listing:
    window: int | None = None
    rates: dict[str, Rate] = field(default_factory=dict)


def look_up(provider_id: str, model: str) -> Listing:
    today = datetime.date.today().isoformat()
    folder = paths.cache_dir()
    digest = hashlib.sha256(json.dumps([provider_id, model]).encode()).hexdigest()[:24]
    cached = folder / "prices" / f"{digest}.json" if folder else None
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        if cached and (entry := json.loads(cached.read_bytes()))["day"] == today:
            return _listing(entry)
    try:
        # -P keeps the workspace, which may hold anything, off the child's import path.
        command = [sys.executable, "-P", "-m", __name__, provider_id, model]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True)
        entry = {**json.loads(done.stdout), "day": today}
    except (OSError, ValueError, subprocess.SubprocessError):
        return Listing()
    if cached:
        with contextlib.suppress(OSError):
            cached.parent.mkdir(parents=True, exist_ok=True)
            draft = cached.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(entry))
            draft.replace(cached)
    return _listing(entry)


def _listing(entry: dict[str, Any]) -> Listing:
    rates = {
        kind: [(int(start), Decimal(price)) for start, price in tiers]
        for kind, tiers in entry["rates"].items()
    }
    return Listing(entry["window"], rates)


def _read_entry(provider_id: str, model: str) -> dict[str, Any]:
    import genai_prices

    try:
        info = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider_id).model
    except LookupError:
        return {"window": None, "rates": {}}
    now = datetime.datetime.now(datetime.UTC)
    # Where the price goes by the hour, take the dearest: a cost may be too high, never too low.
    hourly = [info.get_prices(now.replace(hour=hour)) for hour in range(24)]
    prices = max(hourly, key=lambda each: _tiers(getattr(each, "output_mtok", None) or 0)[0][1])
    rates = {
        kind: _tiers(price)
        for kind in ("input", "output", "cache_read", "cache_write")
        if (price := getattr(prices, f"{kind}_mtok", None)) is not None
    }
    return {"window": info.context_window, "rates": rates}


def _tiers(price: Any) -> Rate:
    if not hasattr(price, "tiers"):
        return [(0, price)]
    return [(0, price.base), *sorted((tier.start, tier.price) for tier in price.tiers)]


if __name__ == "__main__":
    json.dump(_read_entry(*sys.argv[1:]), sys.stdout, default=str)
