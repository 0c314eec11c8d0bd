"""Get the model's next reply, with retries and the fallback model. Every attempt goes through the budget."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial

from latchwork.agent.budget import Budget, RequestEstimate
from latchwork.agent.tokens import FEWEST_BYTES_PER_TOKEN, LIKELY_BYTES_PER_TOKEN, input_tokens, tokens_in
from latchwork.core.errors import ExitReason
from latchwork.core.events import (
    Emit,
    FallbackEvent,
    ModelResponseEvent,
    NoticeEvent,
    ProgressEvent,
    TextDeltaEvent,
    ThinkingDroppedEvent,
)
from latchwork.core.messages import Message, Reply, Request, Usage, token_counts
from latchwork.providers.base import ProviderError, StaleThinkingError
from latchwork.providers.factory import ModelHandle
from latchwork.providers.retrying import with_retries
from latchwork.session.conversation import Conversation

# This returns the context in which an agent waits for its model.
Waiting = Callable[[], AbstractAsyncContextManager[object]]

# A prompt stays cached for five minutes. After a step that came near that, the one-hour cache is used.
_SLOW_STEP_SECONDS = 240


class EditFormat(ABC):
    """Shapes each request before the budget is reserved, and turns each reply into ordinary tool calls."""

    @abstractmethod
    async def request(self) -> Request:
        """Return the next request, made to fit the model's window as far as that is known."""

    @abstractmethod
    async def shrink(self, overflow: ProviderError, in_a_row: int) -> None:
        """Make the next request smaller than the one that overflowed, or raise if that cannot be done."""

    @abstractmethod
    def read(self, reply: Reply) -> Reply:
        """Return the reply with the tool calls that it amounts to."""

    @abstractmethod
    def correction(self, reply: Reply) -> str | None:
        """Return what to tell the model if a reply without calls is no final answer either."""


class ModelClient:
    """Sends one agent's requests to its model."""

    def __init__(
        self,
        model: ModelHandle,
        budget: Budget,
        conversation: Conversation,
        make_format: Callable[["ModelClient"], EditFormat],
        emit: Emit,
        while_waiting: Waiting = nullcontext,
    ) -> None:
        """Create a client. `make_format` is called again if the fallback model takes over."""
        self._while_waiting = while_waiting
        self.budget = budget
        self._preferred_model = model
        self._conversation = conversation
        self._make_format = make_format
        self._emit = emit
        self._last_answered_by: ModelHandle | None = None
        self._step_started: float | None = None
        self._has_slow_steps = False
        self._format_model = self.model
        self._format = make_format(self)

    @property
    def model(self) -> ModelHandle:
        """The model that is asked next, which is the fallback once that has taken over."""
        return self._preferred_model.in_use

    async def next_reply(self) -> Reply:
        """Ask for the conversation's next reply, journal it, and return it as it was journalled."""
        now = time.monotonic()
        if self._step_started is not None and now - self._step_started > _SLOW_STEP_SECONDS:
            self._has_slow_steps = True
        self._step_started = now
        reply = await self._request_reply()
        reply = self._format.read(reply)
        self._emit(ModelResponseEvent(self._conversation.iterations + 1, self._format_model.name, reply))
        return self._conversation.last_reply

    def correction(self, reply: Reply) -> str | None:
        """Return what to tell the model if its last reply, which has no calls, is no final answer either."""
        return self._format.correction(reply)

    async def send(self, request: Request) -> Reply:
        """Send a request that is no part of the conversation and suits any model, such as for a summary."""
        reply = None
        while reply is None:
            reply = await self._send_or_fail_over(request)
        return reply

    async def _request_reply(self) -> Reply:
        """Build and send the request, and build it again after a failover, an overflow or stale thinking."""
        has_dropped_thinking = False
        overflows = 0
        while True:
            if self._format_model is not self.model:
                self._format_model = self.model
                self._format = self._make_format(self)
            request = await self._build_request()
            try:
                reply = await self._send_or_fail_over(request)
                if reply:
                    return reply
            except StaleThinkingError:
                if has_dropped_thinking:
                    raise
                has_dropped_thinking = True
                self._emit(ThinkingDroppedEvent())
            except ProviderError as error:
                if error.reason is not ExitReason.CONTEXT_OVERFLOW:
                    raise
                overflows += 1
                self._format_model.note_overflow(error)
                await self._format.shrink(error, overflows)

    async def _build_request(self) -> Request:
        request = await self._format.request()
        has_short_cache = "cache_markers" in self._format_model.config.dialect
        return replace(request, long_cache=True) if has_short_cache and self._has_slow_steps else request

    async def _send_or_fail_over(self, request: Request) -> Reply | None:
        """Return the reply, or None if the fallback model has taken over and must be asked instead."""
        model = self.model
        policy = model.retries.with_fallback() if model.fallback else model.retries
        try:
            async with self._while_waiting():
                return await with_retries(partial(self._attempt, model, request), policy, self._emit)
        except ProviderError as error:
            is_unavailable = error.reason.retryable or error.reason is ExitReason.QUOTA
            if model.fallback is None or not is_unavailable:
                raise
            # Agents share the model, so another one may have failed over already.
            if not model.failed_over:
                model.failed_over = True
                self._emit(FallbackEvent(model.name, model.fallback.name, error.code, error.cause))
            return None

    async def _attempt(self, model: ModelHandle, request: Request) -> Reply:
        """Reserve the request's cost, send it once, and settle the reservation whatever happens."""
        provider = model.model
        listener = _StreamListener(self._emit)
        estimate = RequestEstimate(model, self._max_input_tokens(model, request), request.long_cache)
        reservation = await self.budget.reserve(estimate)
        try:
            reply = await provider.send(
                replace(request, max_output_tokens=reservation.output_limit), listener
            )
        except ProviderError as error:
            if error.lost or error.usage:
                self.budget.settle(reservation, error.usage or listener.usage(request), lost=error.lost)
            else:
                self.budget.release(reservation)
            raise
        except BaseException:
            self.budget.settle(reservation, listener.usage(request), lost=True)
            raise
        usage = reply.usage or Usage(input_tokens(request), tokens_in([reply]), estimated=True)
        self.budget.settle(reservation, usage, cut=reply.stop == "length")
        self._last_answered_by = model
        return replace(reply, usage=token_counts(usage))

    def _max_input_tokens(self, model: ModelHandle, request: Request) -> int:
        """Return an estimate of the request's input on the high side."""
        from_last_count = input_tokens(request, FEWEST_BYTES_PER_TOKEN)
        if self._made_last_count(model, request):
            return from_last_count
        # This model may make more tokens of the same text than the one that counted it. That count is
        # still a lower bound, because it includes what the text does not show, such as thinking.
        uncounted = replace(request, messages=tuple(map(_without_usage, request.messages)))
        return max(from_last_count, input_tokens(uncounted, FEWEST_BYTES_PER_TOKEN))

    def _made_last_count(self, model: ModelHandle, request: Request) -> bool:
        """Return whether the request's last reply carries a token count that this very model reported."""
        last = next((message for message in reversed(request.messages) if isinstance(message, Reply)), None)
        if last is None or last.usage is None or last.usage.estimated:
            return False
        if self._last_answered_by is model:
            return True
        return last.wire_form is not None and last.wire_form.model == model.name


def _without_usage(message: Message) -> Message:
    return replace(message, usage=None) if isinstance(message, Reply) else message


class _StreamListener:
    """Passes a streaming reply on to the display, and keeps its length in case it is lost."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._characters = 0

    def text(self, fragment: str) -> None:
        self._characters += len(fragment)
        self._emit(TextDeltaEvent(fragment))

    def reasoning(self, fragment: str) -> None:
        self._characters += len(fragment)
        self._emit(TextDeltaEvent(fragment, reasoning=True))

    def notice(self, text: str) -> None:
        self._emit(NoticeEvent(text))

    def progress(self, label: str, done: int | None = None, total: int | None = None) -> None:
        self._emit(ProgressEvent(label, done, total))

    def usage(self, request: Request) -> Usage:
        """Estimate what the request has used so far."""
        output_tokens = int(self._characters / LIKELY_BYTES_PER_TOKEN)
        return Usage(input_tokens(request), output_tokens, estimated=True)
