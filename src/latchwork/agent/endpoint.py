from functools import cached_property

from latchwork.config.settings import ModelSettings
from latchwork.providers.base import Model
from latchwork.providers.choose import Choice, open_model
from latchwork.providers.prices import PriceList


class Endpoint:
    """A model with its prices. It is opened on first use."""

    def __init__(self, choice: Choice, settings: ModelSettings) -> None:
        self.choice = choice
        self.name = choice.name
        self.max_attempts = settings.max_attempts
        self.prices = PriceList(choice, settings)
        self._settings = settings

    @cached_property
    def model(self) -> Model:
        return open_model(self.choice, self._settings)

    async def aclose(self) -> None:
        if "model" in vars(self):
            await self.model.aclose()
