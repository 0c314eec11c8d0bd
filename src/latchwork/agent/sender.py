"""Sends one request, with retries and then the fallback model. Every attempt goes through the budget."""

from dataclasses import replace

from latchwork.agent import estimate
from latchwork.agent.budget import Budget, Need, Reservation
from latchwork.agent.endpoint import Endpoint
from latchwork.errors import Ending
from latchwork.events import Emit, FellBack, Progress, Retrying, Streamed
from latchwork.messages import Reply, Request, Usage
from latchwork.providers.base import ProviderError
from latchwork.providers.retry import with_retries


class Sender:
    def __init__(
        self, endpoint: Endpoint, budget: Budget, emit: Emit, first: Reservation | None = None
    ) -> None:
        """`first` is for a first request that was reserved together with another agent's."""
        self.budget = budget
        self._held = first
        self._counted_by: Endpoint | None = None
        self._first_choice = endpoint
        self._emit = emit

    @property
    def endpoint(self) -> Endpoint:
        return self._first_choice.in_use

    async def send(self, request: Request) -> Reply:
        endpoint = self.endpoint

        def on_retry(attempt: int, wait: float, error: ProviderError) -> None:
            self._emit(
                Retrying(attempt, endpoint.max_attempts, round(wait, 3), error.ending.code, error.cause)
            )

        try:
            return await with_retries(
                lambda: self._attempt(endpoint, request), endpoint.max_attempts, on_retry
            )
        except ProviderError as error:
            if not (endpoint.fallback and (error.ending.worth_retrying or error.ending is Ending.QUOTA)):
                raise
            if not endpoint.given_up:
                endpoint.given_up = True
                self._emit(FellBack(endpoint.name, endpoint.fallback.name, error.ending.code, error.cause))
        return await self.send(request)

    def release_unused(self) -> None:
        if held := self._held:
            self._held = None
            self.budget.release(held)

    async def _reserve(self, endpoint: Endpoint, request: Request) -> Reservation:
        if (held := self._held) and held.endpoint is endpoint:
            self._held = None
            return held
        self.release_unused()
        [held] = await self.budget.reserve(Need(endpoint, self._most_input(endpoint, request)))
        return held

    def _most_input(self, endpoint: Endpoint, request: Request) -> int:
        """Another model's count is no bound, as this one may make more tokens of the same text."""
        most = estimate.input_tokens(request, estimate.FEWEST_BYTES_PER_TOKEN)
        last = next((each for each in reversed(request.messages) if isinstance(each, Reply)), None)
        wrote_last = last and last.wire_form and last.wire_form.model == endpoint.name
        if last and last.usage and not last.usage.estimated and (self._counted_by is endpoint or wrote_last):
            return most
        bare = tuple(
            replace(each, usage=None) if isinstance(each, Reply) else each for each in request.messages
        )
        # The old count still stands as a floor: it takes in what the text does not show, such as thinking.
        return max(
            most, estimate.input_tokens(replace(request, messages=bare), estimate.FEWEST_BYTES_PER_TOKEN)
        )

    async def _attempt(self, endpoint: Endpoint, request: Request) -> Reply:
        model, budget, relay = endpoint.model, self.budget, _Relay(self._emit)
        held = await self._reserve(endpoint, request)
        try:
            reply = await model.send(replace(request, max_output_tokens=held.output_limit), relay)
        except ProviderError as error:
            if error.lost or error.usage:
                budget.settle(held, error.usage or relay.estimate(request), lost=error.lost)
            else:
                budget.release(held)
            raise
        except BaseException:
            budget.settle(held, relay.estimate(request), lost=True)
            raise
        usage = reply.usage or Usage(
            estimate.input_tokens(request), estimate.tokens_in([reply]), estimated=True
        )
        budget.settle(held, usage, cut=reply.stop == "length")
        self._counted_by = endpoint
        return replace(reply, usage=usage)


class _Relay:
    """Passes a streaming reply on to the display, and keeps its length in case it is lost."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._heard = 0

    def text(self, fragment: str) -> None:
        self._heard += len(fragment)
        self._emit(Streamed(fragment))

    def reasoning(self, fragment: str) -> None:
        self._heard += len(fragment)
        self._emit(Streamed(fragment, reasoning=True))

    def progress(self, label: str, done: int | None = None, total: int | None = None) -> None:
        self._emit(Progress(label, done, total))

    def estimate(self, request: Request) -> Usage:
        heard = int(self._heard / estimate.LIKELY_BYTES_PER_TOKEN)
        return Usage(estimate.input_tokens(request), heard, estimated=True)
