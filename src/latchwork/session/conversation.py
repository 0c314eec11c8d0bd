"""Derive the messages that the model is sent from the journal's events."""

import json
from dataclasses import replace

from latchwork.core import events
from latchwork.core.images import image_tokens
from latchwork.core.messages import Message, Reply, Request, ToolCall, ToolResult, Usage, UserMessage
from latchwork.core.result import Result
from latchwork.utils.format import truncate_line, truncate_middle
from latchwork.utils.text import clean, parse_json

_STUB_CHARACTERS = 160
_MIN_REPLY_CHARACTERS = 1000
_CHARACTERS_PER_TOKEN = 4
_SUMMARY_HEADING = "Earlier steps were dropped to save room. Read files again before you rely on them."


def stub(message: Message, keep: int) -> Message:
    """Return the message cut to about `keep` characters, or to one line if `keep` is 0.

    A message that is already short is returned unchanged.
    """
    if isinstance(message, Reply):
        limit = max(keep, _MIN_REPLY_CHARACTERS)
        calls = tuple(_stub_call(call, limit) for call in message.calls)
        return replace(message, calls=calls, text=truncate_middle(message.text, limit), reasoning="")
    if message.images and sum(map(image_tokens, message.images)) * _CHARACTERS_PER_TOKEN > keep:
        text = stub(replace(message, images=()), keep).text
        return replace(message, text=f"{text}\n[image dropped to save room]", images=())
    if len(message.text) <= keep + _STUB_CHARACTERS:
        return message
    if keep:
        text = f"{truncate_middle(message.text, keep)}\n[cut to fit the window; ask for less at a time]"
    else:
        text = f"[dropped to save room; it began: {truncate_line(message.text, 50)}]"
    return replace(message, text=text)


def _stub_call(call: ToolCall, limit: int) -> ToolCall:
    if len(call.arguments) <= limit:
        return call
    try:
        arguments = parse_json(call.arguments, strict=False)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        return replace(call, arguments="{}")
    for name, value in arguments.items():
        if len(str(value)) > limit // 2:
            arguments[name] = "[dropped to save room]"
    return replace(call, arguments=clean(json.dumps(arguments, ensure_ascii=False)))


class Conversation:
    """One agent's messages. They grow only at the end, except through compaction."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.instructions: list[events.UserPromptEvent] = []
        self.briefing = ""  # This is the digest of the system prompt and the tools.
        self.last_reply = Reply()
        self.last_count: Usage | None = None  # The server's count is valid until the history is rewritten.
        self.unanswered: dict[str, ToolCall] = {}  # These calls of the last reply have no result yet.
        self.started: set[str] = set()  # These calls of the last reply have begun to run.
        self.whole_results: set[str] = set()  # The model still sees the results of these calls in full.
        self.iterations = 0  # This and `last_text` cover the current turn only.
        self.last_text = ""
        self.topics: dict[str, UserMessage] = {}  # This has the latest reminder on each topic.
        self._summary: UserMessage | None = None  # It is never stubbed, but the next summary replaces it.
        self._prompts_by_id: dict[int, UserMessage] = {}
        self._pending_notes: list[str] = []  # These are sent with the next prompt.

    def request(self, prefix: Request) -> Request:
        """Return `prefix` with this conversation's messages."""
        return replace(prefix, messages=tuple(self.messages))

    def is_pinned(self, message: Message) -> bool:
        """Return whether compaction must keep the message: a prompt, or a topic's latest reminder."""
        return id(message) in self._prompts_by_id or any(message is kept for kept in self.topics.values())

    def stubbed(self, upto: int, keep: int) -> list[Message]:
        """Return the messages with the first `upto` of them cut to `keep` characters, unless pinned."""
        old = [
            message if message is self._summary or self.is_pinned(message) else stub(message, keep)
            for message in self.messages[:upto]
        ]
        return old + self.messages[upto:]

    def apply(self, event: events.Event) -> None:
        match event:
            case events.ModelResponseEvent(reply=reply):
                self._add_reply(reply)
            case events.ToolCallEvent():
                self.started.add(event.id)
            case events.ToolResultEvent(result=result):
                self.messages.append(result)
                self.unanswered.pop(result.call_id, None)
                self.whole_results.add(result.call_id)
            case events.TurnStartEvent():
                self.iterations, self.last_text = 0, ""
            case events.UserPromptEvent():
                self._add_prompt(event)
            case events.ReminderEvent():
                message = UserMessage(event.text)
                self.messages.append(message)
                if event.topic:
                    self.topics[event.topic] = message
            case events.FinishRequestEvent():
                self.last_text = self._final_answer(event) or self.last_text
            case Result(exit_code=0) | events.PlanProposedEvent():
                self.topics.pop(events.PLAN_TOPIC, None)  # The plan was carried out or replaced.
            case events.UndoEvent():
                self._pending_notes.append("The user has undone your changes to the files.")
            case events.ImportEvent():
                self._pending_notes.append(
                    "This is now another checkout, which may lack your earlier changes."
                )
            case events.SystemPromptEvent():
                self.briefing = event.digest
                self._drop_provider_state()
            case events.ThinkingDroppedEvent():
                self._drop_provider_state()
            case events.CompactionEvent():
                self._compact(event)

    def _add_prompt(self, event: events.UserPromptEvent) -> None:
        message = UserMessage(_paragraphs(*self._pending_notes, event.context, event.text), event.images)
        self.messages.append(message)
        self._prompts_by_id[id(message)] = message
        self.instructions.append(event)
        self._pending_notes = []

    def _final_answer(self, event: events.FinishRequestEvent) -> str:
        # A model often gives its answer in the reply, and only points to it in the summary.
        reply_text = self.last_reply.text.strip()
        if event.status == "answered" and not event.typed and reply_text not in event.summary:
            return _paragraphs(reply_text, event.summary)
        return event.summary

    def _add_reply(self, reply: Reply) -> None:
        self.messages.append(reply)
        self.last_reply = reply
        self.last_count = reply.usage if reply.usage and not reply.usage.estimated else None
        self.unanswered = {call.id: call for call in reply.calls}
        self.started = set()
        self.iterations += 1
        self.last_text = reply.text.strip() or self.last_text

    def _compact(self, event: events.CompactionEvent) -> None:
        before = self.messages
        if event.how == "stub":
            self.messages = self.stubbed(event.upto, event.keep)
        else:
            self._summary = UserMessage(f"{_SUMMARY_HEADING}\n{event.summary}".strip())
            self.messages = [
                *filter(self.is_pinned, before[: event.upto]),
                self._summary,
                *before[event.upto :],
            ]
        untouched = {id(message) for message in before}
        self.whole_results &= {
            message.call_id
            for message in self.messages
            if isinstance(message, ToolResult) and id(message) in untouched
        }
        self._drop_provider_state()

    def _drop_provider_state(self) -> None:
        """Drop the signed reasoning and the server's counts, which are invalid once the history changes."""
        self.last_count = None
        self.messages = [
            replace(message, wire_form=None, reasoning="", usage=None)
            if isinstance(message, Reply)
            else message
            for message in self.messages
        ]


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def cancel_pending_calls(conversation: Conversation, why: str, emit: events.Emit) -> None:
    """Give a result to each call that a stop or a crash left without one."""
    for call in list(conversation.unanswered.values()):
        if call.id in conversation.started:
            text = f"Interrupted: {why}. It may have had some effect, and was not run again."
        else:
            text = f"Not run: {why}."
        emit(events.ToolResultEvent(ToolResult(call.id, call.name, text, is_error=True)))
