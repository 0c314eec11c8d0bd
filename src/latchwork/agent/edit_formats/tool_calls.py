"""The edit formats `tools` and `patch`, in which the model calls tools in one growing conversation."""

import hashlib
from collections.abc import Awaitable, Callable

from latchwork.agent.compaction import Compactor
from latchwork.agent.model_client import EditFormat, ModelClient
from latchwork.core.events import Emit, NoticeEvent, SystemPromptEvent
from latchwork.core.messages import Reply, Request
from latchwork.providers.base import ProviderError
from latchwork.providers.formats.text_calls import announces_action, looks_like_call
from latchwork.session.conversation import Conversation

_SMALLEST_WINDOW = 1024  # Below this, a count that stops growing is no sign of a full window.


class ToolCallFormat(EditFormat):
    """Offers the tools, and compacts the conversation when it nears the window."""

    def __init__(
        self,
        client: ModelClient,
        prefix: Request,
        conversation: Conversation,
        continue_prompt: str | None,
        emit: Emit,
        next_prefix: Callable[[], Awaitable[Request]] | None = None,
    ) -> None:
        """Create the format. `prefix` is the system prompt and the tools, which start every request.

        `continue_prompt` is what a reply without a call is told, where such a reply does not end the work.
        `next_prefix` is asked before each request, for an agent whose tools can change.
        """
        self._client = client
        self._model = client.model
        self._conversation = conversation
        self._continue_prompt = continue_prompt
        self._emit = emit
        self._next_prefix = next_prefix
        self._has_replied = False
        self._has_warned = False
        self._set_prefix(prefix)

    async def request(self) -> Request:
        if self._next_prefix:
            prefix = await self._next_prefix()
            if prefix != self._prefix:
                self._set_prefix(prefix)
        await self._compactor.make_room()
        return self._conversation.request(self._prefix)

    async def shrink(self, overflow: ProviderError, in_a_row: int) -> None:
        await self._compactor.after_overflow(overflow, in_a_row)

    def read(self, reply: Reply) -> Reply:
        # An earlier count may be another model's, and models count differently.
        if self._has_replied and not self._has_warned:
            self._warn_of_silent_truncation(reply)
        self._has_replied = True
        return reply

    def correction(self, reply: Reply) -> str | None:
        if reply.call_missing:
            return "Your tool call did not arrive, so nothing was run. Make it again."
        if not reply.text.strip():
            return self._continue_prompt or "Your reply was empty. Go on with a tool call, or call finish."
        if looks_like_call(reply.text, (*self._tool_names, "apply_patch")):
            return "That call was written as text, so it was not run. Make it as a real tool call."
        if announces_action(reply.text):
            return self._continue_prompt or "You announced a step, but made no call. Make it, or call finish."
        return self._continue_prompt

    def _set_prefix(self, prefix: Request) -> None:
        """Start every request with `prefix` from now on, and journal it if it is new to the conversation."""
        self._prefix = prefix
        self._compactor = Compactor(self._client, prefix, self._conversation, self._emit)
        self._tool_names = tuple(tool.name for tool in prefix.tools)
        digest = hashlib.sha256(repr((prefix.system, prefix.tools)).encode()).hexdigest()[:16]
        if digest != self._conversation.briefing:
            self._emit(SystemPromptEvent(prefix.system, self._tool_names, digest))

    def _warn_of_silent_truncation(self, reply: Reply) -> None:
        """Warn of a server that drops the oldest messages without saying so, as Ollama does."""
        before, now = self._conversation.last_count, reply.usage
        if not (before and now) or now.estimated or self._model.config.preset.price_id:
            return
        if _SMALLEST_WINDOW <= now.prompt_tokens <= before.prompt_tokens:
            self._has_warned = True
            self._emit(
                NoticeEvent(
                    f"{self._model.name} seems to truncate in silence: the conversation grew, but it"
                    f" counts only {now.prompt_tokens:,} tokens. Give it a larger window (for Ollama, set"
                    " OLLAMA_CONTEXT_LENGTH on the server), or set model.context_window to the real one."
                )
            )
