"""Gets the model's next reply, keeping the conversation inside its window."""

from latchwork.agent.compactor import Compactor
from latchwork.agent.sender import Sender
from latchwork.errors import Ending
from latchwork.events import Emit, Notice, Replied, ThinkingDropped
from latchwork.messages import Reply, Request
from latchwork.providers.base import ProviderError, StaleThinkingError
from latchwork.session.conversation import Conversation

_SMALLEST_WINDOW = 1024  # below this, a count that stands still is no sign of a full window


class Requester:
    def __init__(self, sender: Sender, prefix: Request, conversation: Conversation, emit: Emit) -> None:
        """`prefix` is the part of every request that never changes: the system prompt and the tools."""
        self.sender = sender
        self._prefix = prefix
        self._conversation = conversation
        self._emit = emit
        self._compactor = Compactor(sender, prefix, conversation, emit)
        self._warned = False
        self._counted_by = ""

    @property
    def over_cap(self) -> bool:
        return self.sender.budget.overdrawn

    async def ask(self) -> Reply:
        await self._compactor.make_room()
        reply = await self._send()
        self._watch_for_truncation(reply)
        self._emit(Replied(self._conversation.iterations + 1, self.sender.endpoint.name, reply))
        return self._conversation.last_reply

    async def _send(self) -> Reply:
        thinking_dropped, overflows = False, 0
        while True:
            try:
                return await self.sender.send(self._conversation.request(self._prefix))
            except StaleThinkingError:
                if thinking_dropped:
                    raise
                thinking_dropped = True
                self._emit(ThinkingDropped())
            except ProviderError as error:
                if error.ending is not Ending.CONTEXT_OVERFLOW:
                    raise
                overflows += 1
                await self._compactor.after_overflow(error, overflows)

    def _watch_for_truncation(self, reply: Reply) -> None:
        """Ollama drops the oldest messages, the task first, and still answers as if all were well."""
        before, now, endpoint = self._conversation.last_count, reply.usage, self.sender.endpoint
        if self._counted_by != endpoint.name:  # models count differently
            self._counted_by = endpoint.name
            return
        if self._warned or not (before and now) or now.estimated or endpoint.choice.preset.price_id:
            return
        if _SMALLEST_WINDOW <= now.prompt_tokens <= before.prompt_tokens:
            self._warned = True
            self._emit(
                Notice(
                    f"{endpoint.name} seems to truncate in silence: the conversation grew, but it counts only"
                    f" {now.prompt_tokens:,} tokens. Give it a larger window (for Ollama, set"
                    " OLLAMA_CONTEXT_LENGTH on the server), or set model.context_window to the real one."
                )
            )
