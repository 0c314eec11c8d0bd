"""Derive from a session's events its place among the attempts of a run."""

from latchwork.core.attempt_events import AttemptEndEvent, AttemptRecord, HandoverEvent, SetAsideEvent
from latchwork.core.events import Event, ImportEvent, TurnStartEvent, UndoEvent
from latchwork.core.modes import mode_named
from latchwork.core.result import Result

_MAX_ACCOUNTS = 3


class AttemptState:
    """What a session knows of the run that it is an attempt of. A lone session is attempt 1."""

    def __init__(self) -> None:
        self.number = 1
        self.others: tuple[AttemptRecord, ...] = ()
        self.predecessors: list[str] = []  # These sessions have handed the workspace over to this one.
        self.is_concluded = False  # The run has made its attempts, and has reported the best.
        self.has_completed = False  # A turn has moved the baseline, which other attempts do not share.

        # These are set from the end of a failed attempt until the run has gone on from it.
        self.end: AttemptEndEvent | None = None
        self.result: Result | None = None  # This is the attempt's own, without the others' usage.
        self.set_aside: SetAsideEvent | None = None
        self.is_coming_back = False  # Its work was set aside, and is being put back as the best.
        self._writes = False

    @property
    def made(self) -> int:
        """The number of attempts that the run has started."""
        return len(self.others) + 1

    @property
    def briefing(self) -> str:
        """What the model is told about the latest of the attempts before this one."""
        accounts = [other.account for other in self.others if other.number < self.number]
        if not accounts or self.has_completed:
            return ""
        heading = "Earlier attempts at this task failed, and their changes were undone. Try another way."
        return "\n".join([heading, *(f"- {account}" for account in accounts[-_MAX_ACCOUNTS:])])

    def apply(self, event: Event) -> None:
        match event:
            case HandoverEvent():
                self.number, self.others = event.number, event.others
                self.predecessors.append(event.follows)
                self.is_coming_back = self.set_aside is not None
            case AttemptEndEvent():
                self.end = event
            case SetAsideEvent():
                self.set_aside = event
            case TurnStartEvent():
                self._writes = not mode_named(event.mode).read_only
                self._forget_ending()
            case UndoEvent():
                self._forget_ending()
            case ImportEvent():
                self.predecessors = []
                self._forget_ending()
            case Result(exit_code=0) if self._writes:
                self.has_completed = True
            case Result() if self.end and event.code == self.end.code:
                self.result = event
                if event.attempts:
                    self.is_concluded = True
                    self._forget_ending()

    def _forget_ending(self) -> None:
        self.end = self.result = self.set_aside = None
        self.is_coming_back = False
