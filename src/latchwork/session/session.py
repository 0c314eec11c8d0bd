"""An open session, which writes each event to its journal, applies it to its state, and shows it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from latchwork import __version__
from latchwork.core.errors import AgentError
from latchwork.core.events import (
    MAIN_AGENT,
    Emit,
    Event,
    NoticeEvent,
    SessionStartEvent,
    SubagentEndEvent,
    SubagentKind,
    SubagentStartEvent,
)
from latchwork.session.attempts import AttemptState
from latchwork.session.conversation import Conversation, cancel_pending_calls
from latchwork.session.journal import FORMAT, Journal, map_text, read_journal
from latchwork.session.ledger import Ledger
from latchwork.session.plan import Plan
from latchwork.session.state import Goal, SessionState
from latchwork.session.store import process_marker
from latchwork.utils.masking import Masker
from latchwork.utils.text import clean

E = TypeVar("E", bound=Event)


class Session:
    """A session's journal and the state derived from it. The session is locked until `close`."""

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.marker = process_marker(folder)
        self.conversation = Conversation()
        self.conversations = {MAIN_AGENT: self.conversation}  # Each running subagent has one too.
        self.plan = Plan()
        self._last_subagent_number = 0
        self.ledger = Ledger()
        self.history = SessionState()
        self.goal = Goal()
        self.attempts = AttemptState()
        self.masker = Masker({})
        self._show: Emit = lambda _event: None
        self._journal = Journal(folder)

    def replay(self) -> None:
        """Rebuild the state from the journal's records."""
        for entry in read_journal(self.folder):
            self._apply(entry.event)

    def open(self, workspace: Path, show: Emit, masker: Masker | None = None) -> None:
        """Prepare the journal for new events, which are masked with `masker` and passed to `show`."""
        self._show = show
        self.masker = masker or self.masker
        if not self.history.workspace:
            try:
                self.emit(SessionStartEvent(FORMAT, self.id, str(workspace), __version__))
            except AgentError:
                self._journal.discard_if_empty()
                raise
        elif self._journal.drop_torn_record():
            self.emit(
                NoticeEvent("the journal's last record was cut short by a crash; all before it is kept")
            )

    def open_after(self, previous: "Session", workspace: Path, events: Sequence[Event]) -> None:
        """Take over from another attempt. A crash leaves all of these first events or none."""
        self._show, self.masker = previous._show, previous.masker
        if self.history.workspace:
            self._journal.drop_torn_record()
        else:
            events = [SessionStartEvent(FORMAT, self.id, str(workspace), __version__), *events]
        events = [self._masked(event) for event in events]
        self._journal.append(*events)
        for event in events:
            self._apply(event)
            self._show(event)

    def emit(self, event: E, agent: str = MAIN_AGENT) -> E:
        """Record and show an event, and return it as it was recorded, with secrets masked."""
        if agent != MAIN_AGENT:
            event = replace(event, agent=agent)
        event = self.record(event)
        self._show(event)
        return event

    def record(self, event: E) -> E:
        """Do as `emit` does, without showing the event."""
        # State is derived from the masked event, so a resume rebuilds the very same requests.
        event = self._masked(event)
        if event.is_journalled:
            try:
                self._journal.append(event)
            finally:
                self._apply(event)  # What was spent counts, even if it cannot be saved.
        return event

    def answer_open_calls(self, code: str) -> None:
        """Give a result to each call that a killed run left open, and end its subagents with this code."""
        for agent, conversation in list(self.conversations.items()):
            cancel_pending_calls(conversation, "the run was killed", partial(self.emit, agent=agent))
            if agent != MAIN_AGENT:
                self.emit(SubagentEndEvent(code, "the run was killed", ""), agent)

    def new_child_id(self, kind: SubagentKind) -> str:
        """Return an unused id for a subagent, such as `job2`."""
        self._last_subagent_number += 1
        return f"{kind}{self._last_subagent_number}"

    def close(self) -> None:
        self._journal.close()

    def _masked(self, event: E) -> E:
        return map_text(event, lambda text: self.masker.mask(clean(text)))

    def _apply(self, event: Event) -> None:
        if isinstance(event, SubagentStartEvent):
            self.conversations[event.agent] = Conversation()
            self._last_subagent_number = max(self._last_subagent_number, _number_in(event.agent))
        if isinstance(event, SubagentEndEvent) and event.agent:
            self.conversations.pop(event.agent, None)
        if conversation := self.conversations.get(event.agent):
            conversation.apply(event)
        self.plan.apply(event)
        self.ledger.apply(event)
        self.history.apply(event)
        self.goal.apply(event)
        self.attempts.apply(event)


def _number_in(agent_id: str) -> int:
    """Return the number in an id such as `job2`. An imported journal may have ids of any form."""
    digits = "".join(filter(str.isdecimal, agent_id))
    return int(digits[:9]) if digits else 0
