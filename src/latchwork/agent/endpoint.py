from functools import cached_property

from latchwork.config.settings import ModelSettings
from latchwork.providers.base import Model
from latchwork.providers.choose import Choice, open_model
from latchwork.providers.prices import PriceList

_WINDOW_QUESTIONS = 2  # Ollama can answer only once a request has loaded the model


class Endpoint:
    """A model with its prices and its window. It is opened on first use."""

    def __init__(self, choice: Choice, settings: ModelSettings) -> None:
        self.choice = choice
        self.name = choice.name
        self.max_attempts = settings.max_attempts
        self.prices = PriceList(choice, settings)
        self.window = settings.context_window
        self.window_is_hearsay = False  # read out of an error's wording
        self.fallback: Endpoint | None = None
        self.given_up = False
        self._settings = settings
        self._questions = 0

    @cached_property
    def model(self) -> Model:
        return open_model(self.choice, self._settings)

    @property
    def in_use(self) -> "Endpoint":
        return self.fallback if self.given_up and self.fallback else self

    async def learn_window(self) -> None:
        if self.window is None and self._questions < _WINDOW_QUESTIONS:
            self._questions += 1
            found = self.prices.context_window() or await self.model.context_window()
            self.window = self.window or found  # another agent may have learnt it meanwhile

    async def aclose(self) -> None:
        if "model" in vars(self):
            await self.model.aclose()
