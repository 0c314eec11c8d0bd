"""How much one reply may hold. Each limit is far above what a working model sends."""

from latchwork.errors import Ending
from latchwork.providers.base import ProviderError

MAX_EVENT_BYTES = 16 << 20
MAX_REPLY_CHARACTERS = 8_000_000
MAX_CALLS = 256


def too_large(cause: str) -> ProviderError:
    steps = ["set model.max_output_tokens to stop a runaway model, or try another with --model"]
    return ProviderError(Ending.PROVIDER, cause, steps, lost=True)
