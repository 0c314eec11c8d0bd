"""The events of a run that may make several attempts. Each attempt is a session of its own."""

from dataclasses import dataclass
from decimal import Decimal

from latchwork.core.events import Event
from latchwork.core.result import Attempt, Spending


@dataclass(frozen=True)
class AttemptRecord:
    """What one attempt's journal says about another, so that its export is enough to go on from.

    Attributes:
        number: The attempt's place in the run, from 1.
        spending: What it used, by model.
        committed: What counts against the money cap, which includes the reservations of lost replies.
        account: What it tried, and how that failed.
    """

    number: int
    attempt: Attempt
    spending: dict[str, Spending]
    committed: Decimal
    account: str


@dataclass(frozen=True)
class AttemptEndEvent(Event):
    """An attempt failed in a way that another one may not.

    Attributes:
        number: The attempt's place in the run, from 1.
        code: The `AGENT_E_*` code that ended it.
        failing_tests: How many tests fail on its final files, or None if that is not known.
        account: What later attempts are told about it.
    """

    type = "attempt_end"
    number: int
    code: str
    cause: str
    failing_tests: int | None
    account: str


@dataclass(frozen=True)
class SetAsideEvent(Event):
    """An attempt's work is about to be taken out of the workspace.

    Attributes:
        successor: The session that takes over the workspace.
        tree: The id of the git tree that has the files with this attempt's work.
        baseline: The id of the git tree that has them without it, but with the user's edits.
        folder: The folder that gets a copy of each file that is overwritten or removed.
    """

    type = "set_aside"
    successor: str
    tree: str
    baseline: str
    folder: str


@dataclass(frozen=True)
class HandoverEvent(Event):
    """This session takes over the workspace: as a new attempt, or as the best of those that failed.

    Attributes:
        follows: The session whose work was set aside.
        number: This attempt's place in the run, from 1.
        others: The run's other attempts.
        setup: The set-up command that has run in the workspace already, if there is one.
    """

    type = "handover"
    follows: str
    number: int
    others: tuple[AttemptRecord, ...]
    setup: str | None = None
