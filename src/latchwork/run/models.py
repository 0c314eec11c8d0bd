"""The models that a turn may use, and what the money cap needs of them."""

import os
from contextlib import AsyncExitStack

from latchwork.agent.endpoint import Endpoint
from latchwork.config.settings import ModelSettings, PriceSettings, Settings
from latchwork.errors import AgentError, Ending
from latchwork.messages import Usage
from latchwork.providers.choose import choose_model
from latchwork.providers.prices import PriceList


class Models:
    def __init__(self, settings: Settings, *, has_money_cap: bool) -> None:
        """Makes no connection, and raises for any model that cannot be used."""
        self._settings = settings
        self._has_money_cap = has_money_cap
        self._all: list[Endpoint] = []
        self.main = self._add(Endpoint(choose_model(settings.model, os.environ), settings.model))
        self.main.fallback = self._other(settings.model.fallback)
        is_reviewed = settings.review.enabled and settings.mode == "plan"
        second = settings.review.model if is_reviewed and settings.review.model != self.main.name else None
        self.reviewer = self._other(second) or self.main

    def close_with(self, resources: AsyncExitStack) -> None:
        for endpoint in self._all:
            resources.push_async_callback(endpoint.aclose)

    def _other(self, name: str | None) -> Endpoint | None:
        if name is None:
            return None
        main = self._settings.model
        choice = choose_model(main, os.environ, name)
        own: ModelSettings = main.model_copy(
            update={"context_window": None, "max_output_tokens": None, "price": PriceSettings()}
        )
        # The user's prices are the main model's. They stand in only for an unlisted one on the same server.
        if (
            choice.provider == self.main.choice.provider
            and main.price != own.price
            and PriceList(choice, own).cost(Usage()) is None
        ):
            own = own.model_copy(update={"price": main.price})
        return self._add(Endpoint(choice, own))

    def _add(self, endpoint: Endpoint) -> Endpoint:
        if self._has_money_cap and endpoint.prices.cost(Usage()) is None:
            raise AgentError(
                Ending.CONFIG,
                f"there is a money cap, but the price of {endpoint.name} is not known",
                [
                    "give it in USD per million tokens: --set model.price.input=N --set model.price.output=N",
                    "or cap tokens instead, with --max-tokens",
                ],
            )
        self._all.append(endpoint)
        return endpoint
