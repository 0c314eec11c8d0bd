"""The messages that the model is sent, folded from the journal's events."""

from dataclasses import replace

from latchwork.events import (
    Briefed,
    CallAnswered,
    CallStarted,
    Claimed,
    Event,
    Instructed,
    Reminded,
    Replied,
    ThinkingDropped,
    TurnStarted,
    Undone,
)
from latchwork.messages import Message, Reply, ToolCall, UserMessage


class Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.last_reply = Reply()
        self.unanswered: dict[str, ToolCall] = {}
        self.started: set[str] = set()  # those of the last reply's calls that were taken up
        self.iterations = 0  # in this turn
        self.last_text = ""  # in this turn
        self.briefing = ""
        self._news: list[str] = []  # from between turns, told with the next instruction

    def apply(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self.iterations, self.last_text = 0, ""
            case Briefed():
                self.briefing = event.digest
                self._drop_thinking()
            case ThinkingDropped():
                self._drop_thinking()
            case Instructed():
                parts = (*self._news, event.context, event.text)
                self.messages.append(UserMessage("\n\n".join(filter(None, parts))))
                self._news = []
            case Reminded():
                self.messages.append(UserMessage(event.text))
            case Undone():
                self._news.append("The user has undone your changes to the files.")
            case Replied(reply=reply):
                self.messages.append(reply)
                self.last_reply = reply
                self.unanswered = {call.id: call for call in reply.calls}
                self.started = set()
                self.iterations += 1
                self.last_text = reply.text.strip() or self.last_text
            case Claimed():
                self.last_text = event.summary or self.last_text
            case CallStarted():
                self.started.add(event.id)
            case CallAnswered(result=result):
                self.messages.append(result)
                self.unanswered.pop(result.call_id, None)

    def _drop_thinking(self) -> None:
        self.messages = [
            replace(message, wire_form=None) if isinstance(message, Reply) else message
            for message in self.messages
        ]
