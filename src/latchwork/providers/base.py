"""What the agent needs of a model, however it is reached."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from latchwork.errors import AgentError, Ending
from latchwork.messages import Reply, Request, Usage


class ProviderError(AgentError):
    """One request failed.

    `lost` means that the provider may have billed for a reply that we never got whole;
    `usage` is what it had reported by then.
    """

    def __init__(
        self,
        ending: Ending,
        cause: str,
        next_steps: Sequence[str] = (),
        meta: Mapping[str, object] | None = None,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        lost: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(ending, cause, next_steps, meta)
        self.retryable = retryable
        self.retry_after = retry_after
        self.lost = lost
        self.usage = usage


class StaleThinkingError(ProviderError):
    """The provider refused replayed thinking. The request may pass without any wire forms."""


class ImageError(ProviderError):
    """The provider's error speaks of images. The request may pass without them."""


class Listener(Protocol):
    """Hears a reply as it is streamed."""

    def text(self, fragment: str) -> None: ...

    def reasoning(self, fragment: str) -> None: ...

    def progress(self, label: str, done: int | None = None, total: int | None = None) -> None:
        """Slow preparation, such as a download; `done` and `total` are bytes."""


class Model(Protocol):
    name: str  # PROVIDER/NAME

    async def send(self, request: Request, listener: Listener) -> Reply:
        """Make at most one billable request. The ids of the reply's calls are unique in the conversation."""

    async def context_window(self) -> int | None:
        """How many tokens the model holds, if it can be asked."""

    async def aclose(self) -> None: ...
