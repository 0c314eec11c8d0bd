"""An open session: each event is written to its journal, folded into its state, and shown."""

from pathlib import Path
from typing import TypeVar

from latchwork import __version__
from latchwork.errors import AgentError
from latchwork.events import ChildEnded, ChildKind, ChildStarted, Emit, Event, Notice, SessionStarted
from latchwork.masking import Masker
from latchwork.session.conversation import Conversation
from latchwork.session.goal import Goal
from latchwork.session.history import History
from latchwork.session.journal import FORMAT, Journal, read_journal
from latchwork.session.ledger import Ledger
from latchwork.session.plan import Plan
from latchwork.session.records import map_text
from latchwork.text import clean

E = TypeVar("E", bound=Event)


class Session:
    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.conversation = Conversation()
        self.conversations = {"": self.conversation}  # and those of the children that are at work
        self.plan = Plan()
        self._children = 0
        self.ledger = Ledger()
        self.history = History()
        self.goal = Goal()
        self.masker = Masker({})
        self._show: Emit = lambda _event: None
        self._journal = Journal(folder)

    def replay(self) -> None:
        for entry in read_journal(self.folder):
            self._fold(entry.event)

    def open(self, workspace: Path, show: Emit, masker: Masker | None = None) -> None:
        """Make ready to take new events."""
        self._show = show
        self.masker = masker or self.masker
        if not self.history.workspace:
            try:
                self.emit(SessionStarted(FORMAT, self.id, str(workspace), __version__))
            except AgentError:
                self._journal.discard_if_empty()
                raise
        elif self._journal.drop_torn_record():
            self.emit(Notice("the journal's last record was cut short by a crash; all before it is kept"))

    def emit(self, event: E, agent: str = "") -> E:
        """Returns the event as it was recorded."""
        if event.type:
            # State is folded from the cleaned event, so a resume rebuilds the very same requests.
            event = map_text(event, lambda text: self.masker.mask(clean(text)))
        if agent:
            event.agent = agent
        if event.type:
            try:
                self._journal.append(event)
            finally:
                self._fold(event)  # what was spent counts, even if it cannot be saved
        self._show(event)
        return event

    def new_child_id(self, kind: ChildKind) -> str:
        self._children += 1
        return f"{kind}{self._children}"

    def close(self) -> None:
        self._journal.close()

    def _fold(self, event: Event) -> None:
        if isinstance(event, ChildStarted):
            self.conversations[event.agent] = Conversation()
            self._children = max(self._children, int("".join(filter(str.isdecimal, event.agent))[:9] or 0))
        if isinstance(event, ChildEnded) and event.agent:
            self.conversations.pop(event.agent, None)
        if conversation := self.conversations.get(event.agent):
            conversation.apply(event)
        self.plan.apply(event)
        self.ledger.apply(event)
        self.history.apply(event)
        self.goal.apply(event)
