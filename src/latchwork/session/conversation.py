"""The messages that the model is sent, folded from the journal's events."""

from dataclasses import replace

from latchwork import events
from latchwork.messages import Message, Reply, Request, ToolCall, ToolResult, Usage, UserMessage
from latchwork.session.stubs import stub

_SUMMARY = "Earlier steps were dropped to save room. Read files again before you rely on them."


class Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.briefing = ""
        self.last_reply = Reply()
        self.last_count: Usage | None = None  # the server's, while history has only grown since
        self.unanswered: dict[str, ToolCall] = {}
        self.started: set[str] = set()  # those of the last reply's calls that were taken up
        self.whole_results: set[str] = set()  # the calls whose results the model still sees in full
        self.iterations = 0  # in this turn
        self.last_text = ""  # in this turn
        self.topics: dict[str, UserMessage] = {}
        self._summary: UserMessage | None = None  # never stubbed, but taken into the next summary
        self._instructions: dict[int, UserMessage] = {}  # by identity
        self._news: list[str] = []  # from between turns, told with the next instruction

    def request(self, prefix: Request) -> Request:
        return replace(prefix, messages=tuple(self.messages))

    def is_pinned(self, message: Message) -> bool:
        """Compaction keeps these word for word: all instructions, and the latest reminder on each topic."""
        return id(message) in self._instructions or any(message is each for each in self.topics.values())

    def stubbed(self, upto: int, keep: int) -> list[Message]:
        old = [
            each if each is self._summary or self.is_pinned(each) else stub(each, keep)
            for each in self.messages[:upto]
        ]
        return old + self.messages[upto:]

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Replied(reply=reply):
                self._add_reply(reply)
            case events.CallStarted():
                self.started.add(event.id)
            case events.CallAnswered(result=result):
                self.messages.append(result)
                self.unanswered.pop(result.call_id, None)
                self.whole_results.add(result.call_id)
            case events.TurnStarted():
                self.iterations, self.last_text = 0, ""
            case events.Instructed():
                message = UserMessage(
                    "\n\n".join(filter(None, (*self._news, event.context, event.text))), event.images
                )
                self.messages.append(message)
                self._instructions[id(message)] = message
                self._news = []
            case events.Reminded():
                self.messages.append(message := UserMessage(event.text))
                if event.topic:
                    self.topics[event.topic] = message
            case events.Claimed():
                # A model often gives its answer in the reply, and only points to it in the summary.
                said = self.last_reply.text.strip() if event.status == "answered" and not event.typed else ""
                parts = (said, event.summary) if said not in event.summary else (event.summary,)
                self.last_text = "\n\n".join(filter(None, parts)) or self.last_text
            case events.Result(exit_code=0) | events.PlanProposed():
                self.topics.pop("plan", None)  # carried out, or overtaken
            case events.Undone():
                self._news.append("The user has undone your changes to the files.")
            case events.Imported():
                self._news.append("This is now another checkout, which may lack your earlier changes.")
            case events.Briefed():
                self.briefing = event.digest
                self._after_rewrite()
            case events.ThinkingDropped():
                self._after_rewrite()
            case events.Compacted():
                self._compact(event)

    def _add_reply(self, reply: Reply) -> None:
        self.messages.append(reply)
        self.last_reply = reply
        self.last_count = reply.usage if reply.usage and not reply.usage.estimated else None
        self.unanswered = {call.id: call for call in reply.calls}
        self.started = set()
        self.iterations += 1
        self.last_text = reply.text.strip() or self.last_text

    def _compact(self, event: events.Compacted) -> None:
        before = self.messages
        if event.how == "stub":
            self.messages = self.stubbed(event.upto, event.keep)
        else:
            self._summary = UserMessage(f"{_SUMMARY}\n{event.summary}".strip())
            self.messages = [
                *filter(self.is_pinned, before[: event.upto]),
                self._summary,
                *before[event.upto :],
            ]
        untouched = {id(message) for message in before}
        self.whole_results &= {
            each.call_id for each in self.messages if isinstance(each, ToolResult) and id(each) in untouched
        }
        self._after_rewrite()

    def _after_rewrite(self) -> None:
        """Thinking is signed over all that came before it, and the server's counts no longer hold."""
        self.last_count = None
        self.messages = [
            replace(each, wire_form=None, reasoning="", usage=None) if isinstance(each, Reply) else each
            for each in self.messages
        ]
