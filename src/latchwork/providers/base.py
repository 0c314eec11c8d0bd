"""The interface of a model: how it is called, and how it fails."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from latchwork.core.errors import AgentError, ExitReason, NextStep
from latchwork.core.messages import Reply, Request, Usage

MAX_EVENT_BYTES = 16 << 20
MAX_REPLY_CHARACTERS = 8_000_000
MAX_CALLS = 256
MAX_NESTING = 64
PORTABLE_OUTPUT_TOKENS = 16_384  # Nearly every server accepts an output limit this high.

# Code that walks or re-encodes JSON of an unexpected shape raises one of these.
MALFORMED_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


# This is told each key that a command prints, so that the key can be masked.
KeyListener = Callable[[str], object]


class ProviderError(AgentError):
    """One request failed.

    `lost` means that the provider may have billed for a reply that never arrived in full.
    `usage` is what it had reported by then. `is_busy` means a rate limit or an overload, which time mends.
    """

    def __init__(
        self,
        reason: ExitReason,
        cause: str,
        next_steps: Sequence[NextStep] = (),
        meta: Mapping[str, object] | None = None,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        is_busy: bool = False,
        lost: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(reason, cause, next_steps, meta)
        self.retryable = retryable
        self.retry_after = retry_after
        self.is_busy = is_busy
        self.lost = lost
        self.usage = usage


class StaleThinkingError(ProviderError):
    """The provider refused the thinking that was sent back. The request may pass without it."""


class ImageError(ProviderError):
    """The provider refused an image. The request may pass without images."""


class MalformedCallError(ProviderError):
    """The provider refused a tool call that the model wrote. `generation` is what the model wrote."""

    generation = ""


class Listener(Protocol):
    """Receives a reply as it is streamed."""

    def text(self, fragment: str) -> None: ...

    def reasoning(self, fragment: str) -> None: ...

    def notice(self, text: str) -> None:
        """Tell the user something, such as the size of a download."""

    def progress(self, label: str, done: int | None = None, total: int | None = None) -> None:
        """Report on slow preparation, such as a download. `done` and `total` are in bytes."""


class Model(Protocol):
    """A language model, however it is reached."""

    name: str  # This has the form PROVIDER/NAME.

    async def send(self, request: Request, listener: Listener) -> Reply:
        """Make at most one billable request. The ids of the reply's calls are unique in the conversation."""

    async def context_window(self) -> int | None:
        """Return the size of the context window in tokens, or None if it cannot be found out."""

    async def aclose(self) -> None: ...


def too_large(cause: str) -> ProviderError:
    """Return the error for a reply that is over one of the size limits."""
    steps = ["set model.max_output_tokens to stop a runaway model, or try another with --model"]
    return ProviderError(ExitReason.PROVIDER, cause, steps, lost=True)


def is_storable(data: object, depth: int = 0) -> bool:
    """Return whether parsed JSON can be journalled and sent back: it is not too deep, and has no NaN."""
    if isinstance(data, float):
        return math.isfinite(data)
    if not isinstance(data, dict | list):
        return True
    items = data.values() if isinstance(data, dict) else data
    return depth < MAX_NESTING and all(is_storable(item, depth + 1) for item in items)
