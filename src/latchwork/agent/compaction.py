"""Shrink a conversation that nears the model's window, rarely and in big steps."""

import math
from collections.abc import Sequence

from latchwork.agent.folder_instructions import kept_instructions, pointer_for
from latchwork.agent.model_client import ModelClient
from latchwork.agent.tokens import LIKELY_BYTES_PER_TOKEN, input_tokens, prefix_tokens, tokens_in
from latchwork.core.errors import AgentError, ExitReason, NextStep, resume_step
from latchwork.core.events import CompactionEvent, Emit, ProgressEvent
from latchwork.core.messages import Message, Reply, Request, ToolResult, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.session.conversation import Conversation
from latchwork.utils.format import truncate_middle

# Every window has room for this many tokens, so a short run never asks the server for the window's size.
_SMALLEST_WINDOW = 2000
# Compaction starts at the first share of the window, which leaves room for a reply, and aims for the second.
_FULL_SHARE = 0.8
_TARGET_SHARE = 0.5
# A rewrite loses the provider's cache and the model's thinking, so it must free this share of the target.
_MIN_FREED_SHARE = 0.1
_MIN_USEFUL_CHARACTERS = 300
_MAX_TRIES = 3

_MAX_SUMMARY_TOKENS = 3000
_MAX_ENTRY_CHARACTERS = 2000
_SUMMARY_SYSTEM = "You write handover notes for a coding agent whose conversation has grown too long."
_SUMMARY_PROMPT = (
    "Summarise this transcript in at most {words} words: what was done and learnt, which files were changed,"
    " what failed and why, and what is left. The task is kept separately. Reply with the summary alone."
)


class Compactor:
    """Keeps a conversation within the window: by stubs, then by a summary, and last by cutting results."""

    def __init__(self, client: ModelClient, prefix: Request, conversation: Conversation, emit: Emit) -> None:
        self._client = client
        self._prefix = prefix
        self._conversation = conversation
        self._emit = emit
        self._failed_compactions = 0

    async def make_room(self) -> None:
        """Compact the conversation if the next request would nearly fill the window."""
        model, conversation = self._client.model, self._conversation
        size = input_tokens(conversation.request(self._prefix))
        if size > _SMALLEST_WINDOW:
            await model.learn_window()
            model.make_room_for(tokens_in(filter(conversation.is_pinned, conversation.messages)))
        if not model.window or size <= model.window * _FULL_SHARE:
            self._failed_compactions = 0
            return
        # Compaction measures only the text, so the window is scaled by how the server's count compares.
        scaled_window = model.window / min(2, max(1, size / self._size()))
        # That count may include hidden thinking, so scaling takes at most half the room that the task leaves.
        pinned_size = self._size(list(filter(conversation.is_pinned, conversation.messages)))
        full = model.window * _FULL_SHARE
        limit = max(scaled_window * _FULL_SHARE, (min(pinned_size, full) + full) / 2)
        await self._shrink(int(scaled_window * _TARGET_SHARE), int(limit))
        cannot_fit = self._size() > model.window and not model.window_from_error
        if cannot_fit or self._failed_compactions >= _MAX_TRIES:
            raise _overflow_error(
                f"about {size:,} tokens are needed, and {model.name} holds {model.window:,}"
            )

    async def after_overflow(self, error: ProviderError, in_a_row: int) -> None:
        """Make the conversation smaller after the server has refused it, or raise if that cannot be done."""
        size_before = self._size()
        if in_a_row <= _MAX_TRIES:
            # Each further overflow shows that the estimate is far out, so it halves the room.
            room = min(size_before * 1.1, self._client.model.window or math.inf) / 2 ** (in_a_row - 1)
            await self._shrink(int(room * _TARGET_SHARE), int(room * _FULL_SHARE))
        if self._size() >= size_before or self._failed_compactions >= _MAX_TRIES:
            raise _overflow_error(error.cause, error.meta)

    async def _shrink(self, target: int, limit: int) -> None:
        """Aim for `target` tokens, but cut the newest messages only to get under `limit`."""
        conversation = self._conversation
        self._release_instructions(target // 2, limit)
        min_freed = target * _MIN_FREED_SHARE
        tail = self._start_of_tail(target // 3)

        freed = self._size() - self._size(conversation.stubbed(tail, 0))
        excess = self._size() - limit
        if freed > min_freed or 0 < excess <= freed:
            self._emit(CompactionEvent("stub", tail, self._size()))

        older = conversation.messages[:tail]
        droppable = tokens_in(message for message in older if not conversation.is_pinned(message))
        if self._size() > target * 1.2 and droppable > 2 * min_freed:
            self._emit(ProgressEvent("summarising the conversation"))
            summary = await self._summarise(older, limit, min(target // 4, droppable // 2))
            self._emit(CompactionEvent("summary", tail, self._size(), summary=summary))

        if self._size() > limit:
            self._truncate_all(limit)

    def _release_instructions(self, room: int, limit: int) -> None:
        """Unpin folders' instructions until they fit in `room`, and all that is pinned fits in `limit`."""
        conversation = self._conversation
        while kept := kept_instructions(conversation):
            pinned = list(filter(conversation.is_pinned, conversation.messages))
            if tokens_in(kept.values()) <= room and self._size(pinned) <= limit:
                return
            self._emit(pointer_for(max(kept, key=lambda topic: len(kept[topic].text))))

    async def _summarise(self, messages: Sequence[Message], max_input: int, max_output: int) -> str:
        """Have the model summarise these messages.

        If it cannot, the summary is empty. The turn can still go on, because the task is kept separately.
        """
        max_output = min(max_output, _MAX_SUMMARY_TOKENS)
        transcript = "\n".join(map(_transcript_entry, messages))
        instruction = _SUMMARY_PROMPT.format(words=max(20, max_output // 2))
        for share in (0.8, 0.3):
            shown = truncate_middle(transcript, int(max_input * share * LIKELY_BYTES_PER_TOKEN))
            message = UserMessage(f"<transcript>\n{shown}\n</transcript>\n\n{instruction}")
            try:
                reply = await self._client.send(Request(_SUMMARY_SYSTEM, (message,)))
            except ProviderError as error:
                if error.reason is ExitReason.CONTEXT_OVERFLOW:
                    continue
                raise
            if reply.stop == "refusal":
                return ""
            return truncate_middle(reply.text.strip(), int(max_output * LIKELY_BYTES_PER_TOKEN))
        return ""

    def _truncate_all(self, limit: int) -> None:
        """Cut every message that is not pinned to the greatest length at which all of them fit."""
        conversation = self._conversation
        end = len(conversation.messages)
        keep = int(limit * LIKELY_BYTES_PER_TOKEN)
        while keep and self._size(conversation.stubbed(end, keep)) > limit * 0.9:
            keep = keep * 2 // 3 if keep > _MIN_USEFUL_CHARACTERS else 0
        if self._size(conversation.stubbed(end, keep)) < self._size():
            self._emit(CompactionEvent("stub", end, self._size(), keep=keep))
            self._failed_compactions = 0 if keep else self._failed_compactions + 1

    def _start_of_tail(self, max_tokens: int) -> int:
        """Return the index at which the newest `max_tokens` begin, or else that of the last reply.

        It is always a reply's index, so that no call is parted from its result.
        """
        messages = self._conversation.messages
        start = size = 0
        for index in reversed(range(len(messages))):
            size += tokens_in([messages[index]])
            if start and size > max_tokens:
                break
            if isinstance(messages[index], Reply):
                start = index
        return start

    def _size(self, messages: list[Message] | None = None) -> int:
        """Estimate the tokens of a request with these messages, or else with the whole conversation."""
        return prefix_tokens(self._prefix) + tokens_in(messages or self._conversation.messages)


def _transcript_entry(message: Message) -> str:
    if isinstance(message, Reply):
        text = truncate_middle(message.text, _MAX_ENTRY_CHARACTERS)
        calls = [f"{call.name}({truncate_middle(call.arguments, 400)})" for call in message.calls]
        return f"agent: {' '.join([text, *calls]).strip()}"
    if isinstance(message, ToolResult):
        return f"result: {truncate_middle(message.text, _MAX_ENTRY_CHARACTERS)}"
    # A previous summary is a user message too, so these are never cut.
    return f"user: {message.text}"


def _overflow_error(cause: str, meta: dict[str, object] | None = None) -> AgentError:
    steps: list[NextStep] = [
        resume_step("--model", "PROVIDER/NAME", lead="use a model with a larger window"),
        "or start again with a shorter prompt",
    ]
    return AgentError(ExitReason.CONTEXT_OVERFLOW, f"{cause}; there is nothing left to compact", steps, meta)
