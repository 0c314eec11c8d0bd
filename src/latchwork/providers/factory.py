"""Open a resolved model, and keep what a turn learns about it."""

from functools import cached_property
from importlib import import_module

from latchwork.config.settings import ModelSettings
from latchwork.providers.base import KeyListener, Model, ProviderError
from latchwork.providers.pricing import PriceList
from latchwork.providers.resolve import ModelConfig
from latchwork.providers.retrying import RetryPolicy

_MAX_TOOL_OUTPUT_BYTES = 30_000
_MAX_WINDOW_LOOKUPS = 2  # Ollama can answer only after a request has loaded the model.


class ModelHandle:
    """A model with its prices and its context window. The connection is opened on first use.

    Creating one may look up prices, so do that off the event loop.
    """

    def __init__(self, config: ModelConfig, settings: ModelSettings) -> None:
        self.config = config
        self.name = config.name
        self.retries = RetryPolicy.from_settings(settings)
        self.on_key: KeyListener = lambda _key: None
        self.prices = PriceList(config, settings)
        self.window = settings.context_window
        self.window_from_error = False  # The size came from an error message, so it may be wrong.
        self.fallback: ModelHandle | None = None
        self.failed_over = False
        self._settings = settings
        self._window_lookups = 0
        self._whole_window: int | None = None  # This is set while `window` stops short of a higher price.

    @cached_property
    def model(self) -> Model:
        return open_model(self.config, self._settings, self.on_key)

    @property
    def in_use(self) -> "ModelHandle":
        """The model that gets the next request, which is the fallback once that has taken over."""
        return self.fallback if self.failed_over and self.fallback else self

    @property
    def edit_format(self) -> str:
        """The edit format that the user chose, or else the one that suits this model."""
        if self._settings.edit_format != "auto":
            return self._settings.edit_format
        if self.config.preset.api_format == "embedded":
            return "whole"
        return "patch" if self.config.facts.prefers_patches else "tools"

    @property
    def output_limit(self) -> int:
        """The most bytes that one tool result may have, which is about a fifth of a small window."""
        if self.window is None:
            return _MAX_TOOL_OUTPUT_BYTES
        return max(1000, min(_MAX_TOOL_OUTPUT_BYTES, int(self.window * 0.7)))

    async def learn_window(self) -> None:
        """Find out the window's size from the price list or the server, unless it is known."""
        if self.window is not None or self._window_lookups >= _MAX_WINDOW_LOOKUPS:
            return
        self._window_lookups += 1
        window = self.prices.context_window() or await self.model.context_window()
        # Another agent may have found it out in the meantime.
        if self.window is not None:
            return
        self.window = window
        price_rise = self.prices.price_rise()
        if window and price_rise and price_rise < window:
            self.window, self._whole_window = price_rise, window

    def make_room_for(self, tokens: int) -> None:
        """Use the whole window if these tokens, which cannot be compacted, take most of the cheaper part."""
        if self._whole_window and self.window and tokens > self.window // 2:
            self.window, self._whole_window = self._whole_window, None

    def note_overflow(self, error: ProviderError) -> None:
        """Take the window's size from an overflow error, if that names a smaller one."""
        window = error.meta.get("window")
        if not isinstance(window, int) or window <= 0:
            return
        if not self.window or window < self.window:
            self.window = window
            self.window_from_error = True
            self._whole_window = None

    async def aclose(self) -> None:
        model = vars(self).pop("model", None)  # `cached_property` stores its value there.
        if model:
            await model.aclose()


def require_runnable(config: ModelConfig) -> None:
    """Raise if this machine cannot run an embedded model, before any time is spent on the check."""
    if config.preset.api_format != "embedded":
        return
    from latchwork.providers.local.model import require_extra
    from latchwork.providers.local.resources import require_resources

    require_extra()
    if config.is_auto_selected:
        require_resources(config.model)


def import_client(config: ModelConfig) -> None:
    """Load what a request will need, at a time when this process would only wait for another."""
    if config.preset.api_format != "embedded":
        import_module("latchwork.providers.http.client")


def open_model(config: ModelConfig, settings: ModelSettings, on_key: KeyListener | None = None) -> Model:
    """Return a client for the model. The imports are late because each client is slow to load."""
    if config.preset.api_format == "embedded":
        from latchwork.providers.local.model import LocalModel

        return LocalModel(
            name=config.model,
            context_window=settings.context_window,
            max_output_tokens=settings.max_output_tokens,
            effort=config.effort,
            idle_timeout=settings.idle_timeout,
        )
    from latchwork.providers.http.client import HttpModel

    return HttpModel(config, settings, on_key)
