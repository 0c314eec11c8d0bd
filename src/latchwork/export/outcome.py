"""Derive the result and the accounts from a whole journal, whether or not its last turn ended."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from latchwork.core import events
from latchwork.core.errors import ExitReason, render_steps, resume_step
from latchwork.core.messages import Usage
from latchwork.core.result import ErrorInfo, Result
from latchwork.session.journal import read_journal
from latchwork.session.ledger import Ledger
from latchwork.session.state import Goal


@dataclass
class Charge:
    """What one request reserved and used."""

    turn: int
    reserved: events.BudgetReservedEvent
    outcome: str = "open"
    usage: Usage = Usage()  # noqa: RUF009 (Usage is frozen.)
    cost: Decimal | None = None


@dataclass
class CapStop:
    """A turn that ended at the money cap."""

    turn: int
    cap: Decimal | None
    lifted: events.CostCapEvent | None = None


class Accounts:
    """A session's ledger, with the history of its requests and of its money cap."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self.charges: dict[int, Charge] = {}
        self.caps: list[tuple[int, events.CostCapEvent]] = []  # Each change is paired with its turn's number.
        self.stops: list[CapStop] = []
        self._turn = 0

    def apply(self, event: events.Event) -> None:
        match event:
            case events.TurnStartEvent():
                self._turn = event.number
                for request in self.ledger.open:  # A crash left these requests open.
                    self.charges[request].outcome = "unknown"
            case events.BudgetReservedEvent():
                self.charges[event.request] = Charge(self._turn, event)
            case events.UsageEvent() if event.request in self.charges:
                charge = self.charges[event.request]
                charge.outcome = event.outcome
                charge.usage = event.usage
                charge.cost = event.cost_usd
            case events.CostCapEvent():
                self.caps.append((self._turn, event))
                for stop in self.stops:
                    if event.lifts_stop and stop.lifted is None:
                        stop.lifted = event
            case Result() if event.code == ExitReason.SPEND_CAP.code:
                self.stops.append(CapStop(self._turn, self.ledger.cap))
        self.ledger.apply(event)

    def document(self) -> dict[str, Any]:
        """Return the content of ledger.json.

        Amounts are strings, so that no reader rounds them, and null where the price is not known.
        """
        ledger = self.ledger
        is_unpriced = ledger.session.cost is None and not ledger.spent
        return {
            "version": 1,
            "cap_usd": _amount_text(ledger.cap),
            "cost_usd": _amount_text(ledger.session.cost),
            "spent_usd": None if is_unpriced else _amount_text(ledger.spent),
            "reserved_usd": _amount_text(ledger.reserved),
            "unknown_usd": _amount_text(ledger.unknown),
            "usage": _usage_document(ledger.session.usage),
            "caps": [_cap_document(turn, change) for turn, change in self.caps],
            "stops": [_stop_document(stop) for stop in self.stops],
            "requests": [_request_document(charge) for charge in self.charges.values()],
        }


def _cap_document(turn: int, change: events.CostCapEvent) -> dict[str, Any]:
    return {
        "turn": turn,
        "cap_usd": _amount_text(change.max_cost),
        "previous_usd": _amount_text(change.previous),
        "by": change.by,
    }


def _stop_document(stop: CapStop) -> dict[str, Any]:
    return {
        "turn": stop.turn,
        "cap_usd": _amount_text(stop.cap),
        "lifted": stop.lifted is not None,
        "lifted_by": stop.lifted.by if stop.lifted else None,
    }


def _request_document(charge: Charge) -> dict[str, Any]:
    reserved = charge.reserved
    return {
        "request": reserved.request,
        "turn": charge.turn,
        "agent": reserved.agent,
        "model": reserved.model,
        "reserved_tokens": reserved.tokens,
        "reserved_usd": _amount_text(reserved.cost_usd),
        "outcome": charge.outcome,
        "usage": _usage_document(charge.usage),
        "cost_usd": _amount_text(charge.cost),
    }


def _usage_document(usage: Usage) -> dict[str, int]:
    return {**vars(usage), "total_tokens": usage.total_tokens}


def _amount_text(amount: Decimal | None) -> str | None:
    return None if amount is None else f"{amount.normalize():f}"


# No command ends with these: they only keep a missing result from being read as success.
NO_RESULT = "AGENT_E_NO_RESULT"
_NO_EXIT_CODE = -1


class SessionOutcome:
    """How a session ended and what it spent, derived from its events."""

    def __init__(self) -> None:
        self.session = ""
        self.records = 0
        self.started_at = 0.0
        self.prompt = ""  # This is the session's first prompt.
        self.turn: events.TurnStartEvent | None = None
        self.results: list[Result] = []
        self.unfinished = True  # The last turn has no result.
        self.accounts = Accounts()
        self.goal = Goal()
        self._partial_result = Result()
        self._turn_started_at = 0.0

    def apply(self, event: events.Event, time: float) -> None:
        self.records += 1
        self.accounts.apply(event)
        self.goal.apply(event)
        if event.agent:
            return
        match event:
            case events.SessionStartEvent():
                self.session = event.session
                self.started_at = self._turn_started_at = time
            case events.TurnStartEvent():
                self.turn = event
                self.session = event.session
                self.unfinished = True
                self._partial_result = Result(
                    model=event.model, workspace=event.workspace, base_commit=event.base_commit
                )
                self._turn_started_at = time
            case events.UserPromptEvent():
                self.prompt = self.prompt or event.text
            case events.ModelResponseEvent():
                answer = event.reply.text.strip() or self._partial_result.answer
                iterations = self._partial_result.iterations + 1
                self._partial_result = replace(self._partial_result, iterations=iterations, answer=answer)
            case Result():
                if event.attempts and not self.unfinished:
                    self.results.pop()  # The run's result takes the place of the attempt's own.
                self.results.append(event)
                self.unfinished = False
        if not isinstance(event, events.ImportEvent | events.UndoEvent):
            duration = round(time - self._turn_started_at, 2)
            self._partial_result = replace(self._partial_result, duration_s=duration)

    def result(self, running: bool, changed_files: Sequence[str] = ()) -> Result:
        """Return the last turn's result or, if it has none, an incomplete one with what is known so far."""
        if not self.unfinished:
            return self.results[-1]
        usage, usage_by_model = self.accounts.ledger.turn_usage()
        cause = "it was still running" if running else "it was killed, or could not write its journal"
        steps = () if running else render_steps([resume_step()], self.session)
        return replace(
            self._partial_result,
            status="incomplete",
            code=NO_RESULT,
            exit_code=_NO_EXIT_CODE,
            session=self.session,
            usage=usage,
            usage_by_model=usage_by_model,
            changed_files=tuple(changed_files),
            error=ErrorInfo("the last turn has no result", cause, steps, {"running": running}),
        )


def read_outcome(folder: Path) -> SessionOutcome:
    outcome = SessionOutcome()
    for event, time in read_journal(folder):
        outcome.apply(event, time)
    return outcome
