"""Gets the model's next reply. Every attempt, a retry too, goes through the budget."""

import asyncio
from dataclasses import replace

from latchwork.agent import estimate
from latchwork.agent.budget import Budget
from latchwork.agent.endpoint import Endpoint
from latchwork.events import Emit, Progress, Replied, Retrying, Streamed, ThinkingDropped
from latchwork.messages import Reply, Request, Usage
from latchwork.providers.base import ProviderError, StaleThinkingError
from latchwork.providers.retry import with_retries
from latchwork.session.conversation import Conversation


class Requester:
    def __init__(
        self, endpoint: Endpoint, prefix: Request, conversation: Conversation, budget: Budget, emit: Emit
    ) -> None:
        """`prefix` is the part of every request that never changes: the system prompt and the tools."""
        self._endpoint = endpoint
        self._prefix = prefix
        self._conversation = conversation
        self._budget = budget
        self._emit = emit

    @property
    def over_cap(self) -> bool:
        return self._budget.overdrawn

    async def ask(self) -> Reply:
        try:
            reply = await self._send(self._request())
        except StaleThinkingError:
            self._emit(ThinkingDropped())
            reply = await self._send(self._request())
        self._emit(Replied(self._conversation.iterations + 1, self._endpoint.name, reply))
        return self._conversation.last_reply

    def _request(self) -> Request:
        return replace(self._prefix, messages=tuple(self._conversation.messages))

    async def _send(self, request: Request) -> Reply:
        attempts = self._endpoint.max_attempts

        def on_retry(attempt: int, wait: float, error: ProviderError) -> None:
            self._emit(Retrying(attempt, attempts, round(wait, 3), error.ending.code, error.cause))

        return await with_retries(lambda: self._attempt(request), attempts, on_retry)

    async def _attempt(self, request: Request) -> Reply:
        model = self._endpoint.model
        at_most = estimate.input_tokens(request, estimate.FEWEST_BYTES_PER_TOKEN)
        reservation = self._budget.reserve(self._endpoint, at_most)
        relay = _Relay(self._emit)
        try:
            reply = await model.send(replace(request, max_output_tokens=reservation.output_limit), relay)
        except ProviderError as error:
            if error.lost or error.usage:
                self._budget.settle(reservation, error.usage or relay.estimate(request), lost=error.lost)
            else:
                self._budget.release(reservation)
            raise
        except asyncio.CancelledError:
            self._budget.settle(reservation, relay.estimate(request), lost=True)
            raise
        usage = reply.usage or Usage(
            estimate.input_tokens(request), estimate.tokens_in([reply]), estimated=True
        )
        self._budget.settle(reservation, usage)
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
