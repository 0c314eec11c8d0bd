"""What a whole journal comes to, whether or not its last turn ended."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latchwork import events
from latchwork.events import Event, Failure, Result
from latchwork.export.accounts import Accounts
from latchwork.session.goal import Goal
from latchwork.session.journal import read_journal

# No command ends with these: they only keep a missing result from being read as success.
NO_RESULT = "AGENT_E_NO_RESULT"
_NO_EXIT_CODE = -1


class Outcome:
    def __init__(self) -> None:
        self.session = ""
        self.records = 0
        self.began = 0.0
        self.prompt = ""  # the first
        self.turn: events.TurnStarted | None = None
        self.results: list[Result] = []
        self.unfinished = True  # the last turn has no result
        self.accounts = Accounts()
        self.goal = Goal()
        self._so_far = Result()
        self._turn_began = 0.0

    def apply(self, event: Event, time: float) -> None:
        self.records += 1
        self.accounts.apply(event)
        self.goal.apply(event)
        if event.agent:
            return
        match event:
            case events.SessionStarted():
                self.session, self.began, self._turn_began = event.session, time, time
            case events.TurnStarted():
                self.turn, self.session, self.unfinished = event, event.session, True
                self._so_far, self._turn_began = Result(model=event.model), time
            case events.Instructed():
                self.prompt = self.prompt or event.text
            case events.Replied():
                self._so_far.iterations += 1
                self._so_far.answer = event.reply.text.strip() or self._so_far.answer
            case Result():
                self.results.append(event)
                self.unfinished = False
        if not isinstance(event, events.Imported | events.Undone):
            self._so_far.duration_s = round(time - self._turn_began, 2)

    def result(self, running: bool, changed_files: Sequence[str] = ()) -> Result:
        """The last turn's; or, where there is none, what is known so far in the same form."""
        if not self.unfinished:
            return self.results[-1]
        ledger = self.accounts.ledger
        cause = "it was still running" if running else "it was killed, or could not write its journal"
        steps = () if running else (f"agent resume {shlex.quote(self.session)}",)
        return replace(
            self._so_far,
            status="incomplete",
            code=NO_RESULT,
            exit_code=_NO_EXIT_CODE,
            session=self.session,
            usage=ledger.turn.total(),
            usage_by_model={model: part.total() for model, part in ledger.by_model.items()},
            changed_files=tuple(changed_files),
            error=Failure("the last turn has no result", cause, steps, {"running": running}),
        )


def read_outcome(folder: Path) -> Outcome:
    outcome = Outcome()
    for event, time in read_journal(folder):
        outcome.apply(event, time)
    return outcome
