"""The ledger with every entry in it, as ledger.json and the reports give it."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from latchwork.errors import Ending
from latchwork.events import CapChanged, Event, Reserved, Result, Settled, TurnStarted
from latchwork.messages import Usage
from latchwork.session.ledger import Ledger


@dataclass
class Charge:
    """One request."""

    turn: int
    reserved: Reserved
    outcome: str = "open"
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
    cost: Decimal | None = None


@dataclass
class Stop:
    """A turn that ended at the money cap."""

    turn: int
    cap: Decimal | None
    lifted: CapChanged | None = None


class Accounts:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.charges: dict[int, Charge] = {}
        self.caps: list[tuple[int, CapChanged]] = []  # each with its turn
        self.stops: list[Stop] = []
        self._turn = 0

    def apply(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self._turn = event.number
                for request in self.ledger.open:  # a crash left these open
                    self.charges[request].outcome = "unknown"
            case Reserved():
                self.charges[event.request] = Charge(self._turn, event)
            case Settled() if charge := self.charges.get(event.request):
                charge.outcome, charge.usage, charge.cost = event.outcome, event.usage, event.cost_usd
            case CapChanged():
                self.caps.append((self._turn, event))
                for stop in self.stops if event.lifts_stop else ():
                    stop.lifted = stop.lifted or event
            case Result() if event.code == Ending.SPEND_CAP.code:
                self.stops.append(Stop(self._turn, self.ledger.cap))
        self.ledger.apply(event)

    def document(self) -> dict[str, Any]:
        """Money is text, so that no reader rounds it; null is a price that is not known."""
        ledger = self.ledger
        return {
            "version": 1,
            "cap_usd": _exact(ledger.cap),
            "cost_usd": _exact(ledger.session.cost),
            "spent_usd": _exact(None if ledger.session.cost is None and not ledger.spent else ledger.spent),
            "reserved_usd": _exact(ledger.reserved),
            "unknown_usd": _exact(ledger.unknown),
            "usage": _tokens(ledger.session.usage),
            "caps": [_cap(turn, change) for turn, change in self.caps],
            "stops": [_stop(stop) for stop in self.stops],
            "requests": [_request(charge) for charge in self.charges.values()],
        }


def _cap(turn: int, change: CapChanged) -> dict[str, Any]:
    return {
        "turn": turn,
        "cap_usd": _exact(change.max_cost),
        "previous_usd": _exact(change.previous),
        "by": change.by,
    }


def _stop(stop: Stop) -> dict[str, Any]:
    return {
        "turn": stop.turn,
        "cap_usd": _exact(stop.cap),
        "lifted": stop.lifted is not None,
        "lifted_by": stop.lifted and stop.lifted.by,
    }


def _request(charge: Charge) -> dict[str, Any]:
    reserved = charge.reserved
    return {
        "request": reserved.request,
        "turn": charge.turn,
        "agent": reserved.agent,
        "model": reserved.model,
        "reserved_tokens": reserved.tokens,
        "reserved_usd": _exact(reserved.cost_usd),
        "outcome": charge.outcome,
        "usage": _tokens(charge.usage),
        "cost_usd": _exact(charge.cost),
    }


def _tokens(usage: Usage) -> dict[str, int]:
    return {**vars(usage), "total_tokens": usage.total_tokens}


def _exact(amount: Decimal | None) -> str | None:
    return None if amount is None else f"{amount.normalize():f}"
