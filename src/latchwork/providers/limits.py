"""How much one reply may hold. Each limit is far above what a working model sends."""

import math

from latchwork.errors import Ending
from latchwork.providers.base import ProviderError

MAX_EVENT_BYTES = 16 << 20
MAX_REPLY_CHARACTERS = 8_000_000
MAX_CALLS = 256
MAX_NESTING = 64


def too_large(cause: str) -> ProviderError:
    steps = ["set model.max_output_tokens to stop a runaway model, or try another with --model"]
    return ProviderError(Ending.PROVIDER, cause, steps, lost=True)


def is_plain(data: object, depth: int = 0) -> bool:
    """Whether parsed JSON can be journalled and sent back."""
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return depth < MAX_NESTING and all(is_plain(item, depth + 1) for item in items)
    return not isinstance(data, float) or math.isfinite(data)
