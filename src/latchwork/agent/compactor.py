"""Decides when and how far to shrink the conversation: rarely, in big steps, and stubs before summaries."""

from latchwork.agent import estimate
from latchwork.agent.sender import Sender
from latchwork.agent.summary import summarise
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Compacted, Emit, Progress
from latchwork.messages import Message, Reply, Request
from latchwork.providers.base import ProviderError
from latchwork.session.conversation import Conversation

_WORTH_ASKING = 2000  # tokens; every window holds this many, so a short run never asks for its size
_FULL = 0.8  # of the window; the rest is for the reply
_TARGET = 0.5
_WORTH_FREEING = 0.1  # of the target: a rewrite costs the provider's cache and the model's thinking
_USEFUL_CHARACTERS = 200
_TRIES = 3


class Compactor:
    def __init__(self, sender: Sender, prefix: Request, conversation: Conversation, emit: Emit) -> None:
        self._sender = sender
        self._prefix = prefix
        self._conversation = conversation
        self._emit = emit
        self._starved = 0

    async def make_room(self) -> None:
        endpoint = self._sender.endpoint
        size = estimate.input_tokens(self._conversation.request(self._prefix))
        if size > _WORTH_ASKING:
            await endpoint.learn_window()
        if not endpoint.window or size <= endpoint.window * _FULL:
            self._starved = 0
            return
        # What follows measures text alone, so scale the window by how the server's count compares.
        window = endpoint.window / min(2, max(1, size / self._size()))
        # That count may hold hidden thinking, so it takes at most half the room that the task leaves.
        fixed = self._size(list(filter(self._conversation.is_pinned, self._conversation.messages)))
        full = endpoint.window * _FULL
        limit = max(window * _FULL, (min(fixed, full) + full) / 2)
        await self._shrink(int(window * _TARGET), int(limit))
        if self._starved >= _TRIES or (self._size() > endpoint.window and not endpoint.window_is_hearsay):
            raise _overflow(
                f"about {size:,} tokens are needed, and {endpoint.name} holds {endpoint.window:,}"
            )

    async def after_overflow(self, error: ProviderError, in_a_row: int) -> None:
        """Returns only if the conversation is now smaller."""
        endpoint, before = self._sender.endpoint, self._size()
        if isinstance(window := error.meta.get("window"), int) and 0 < window < (endpoint.window or 2**63):
            endpoint.window, endpoint.window_is_hearsay = window, True
        if in_a_row <= _TRIES:
            # Each further overflow shows our measure to be far out, so cut harder.
            room = min(before * 1.1, endpoint.window or 2**63) / 2 ** (in_a_row - 1)
            await self._shrink(int(room * _TARGET), int(room * _FULL))
        if self._size() >= before or self._starved >= _TRIES:
            raise _overflow(error.cause, error.meta)

    async def _shrink(self, target: int, limit: int) -> None:
        """Aim for `target`, but touch what the model has not yet seen only to get under `limit`."""
        conversation, worth = self._conversation, target * _WORTH_FREEING
        cut = self._start_of_tail(target // 3)
        freed = self._size() - self._size(conversation.stubbed(cut, 0))
        if freed > (0 if self._size() > limit and freed >= self._size() - limit else worth):
            self._emit(Compacted("stub", cut, self._size()))
        old = [message for message in conversation.messages[:cut] if not conversation.is_pinned(message)]
        if self._size() > target * 1.2 and estimate.tokens_in(old) > 2 * worth:
            self._emit(Progress("summarising the conversation"))
            room = min(target // 4, estimate.tokens_in(old) // 2)
            summary = await summarise(self._sender, conversation.messages[:cut], limit, room)
            self._emit(Compacted("summary", cut, self._size(), summary=summary))
        if self._size() > limit:
            self._clip(limit)

    def _clip(self, limit: int) -> None:
        conversation = self._conversation
        end = len(conversation.messages)
        keep = int(limit * estimate.LIKELY_BYTES_PER_TOKEN)
        while keep and self._size(conversation.stubbed(end, keep)) > limit * 0.9:
            keep = keep * 2 // 3 if keep > _USEFUL_CHARACTERS * 1.5 else 0
        if self._size(conversation.stubbed(end, keep)) < self._size():
            self._emit(Compacted("stub", end, self._size(), keep=keep))
            self._starved = 0 if keep else self._starved + 1

    def _start_of_tail(self, tokens: int) -> int:
        """The index of a reply, so that no call is parted from its result. The last one is always kept."""
        messages = self._conversation.messages
        start, size = 0, 0
        for index in range(len(messages) - 1, -1, -1):
            size += estimate.tokens_in(messages[index : index + 1])
            if start and size > tokens:
                break
            if isinstance(messages[index], Reply):
                start = index
        return start

    def _size(self, messages: list[Message] | None = None) -> int:
        return estimate.prefix_tokens(self._prefix) + estimate.tokens_in(
            messages or self._conversation.messages
        )


def _overflow(cause: str, meta: dict[str, object] | None = None) -> AgentError:
    steps = [
        f"use a model with a larger window: agent resume {SESSION} --model PROVIDER/NAME",
        "or start again with a shorter prompt",
    ]
    return AgentError(Ending.CONTEXT_OVERFLOW, f"{cause}; there is nothing left to compact", steps, meta)
