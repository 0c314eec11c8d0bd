"""What was reserved and spent, folded from the journal's events. Money is exact."""

from dataclasses import dataclass, field
from decimal import Decimal

from latchwork.errors import Ending
from latchwork.events import CapChanged, Event, Reserved, Result, Settled, TurnStarted, UsageTotal
from latchwork.messages import Usage


@dataclass(frozen=True)
class Spending:
    usage: Usage = field(default_factory=Usage)
    cost: Decimal | None = Decimal(0)  # None once any part of it has no known price

    def __add__(self, other: "Spending") -> "Spending":
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Spending(self.usage + other.usage, cost)

    def total(self) -> UsageTotal:
        cost = None if self.cost is None or not self.usage.total_tokens else float(self.cost)
        return UsageTotal(**vars(self.usage), total_tokens=self.usage.total_tokens, cost_usd=cost)


class Ledger:
    def __init__(self) -> None:
        self.requests = 0
        self.open: dict[int, Reserved] = {}
        self.by_model: dict[str, Spending] = {}  # in this turn
        # These are the whole session's.
        self.session = Spending()
        self.cap: Decimal | None = None
        self.spent = Decimal(0)
        self.unknown = Decimal(0)  # held for replies that were lost
        self.stopped_at_cap = False

    @property
    def turn(self) -> Spending:
        return sum(self.by_model.values(), Spending())

    @property
    def reserved(self) -> Decimal:
        return sum((each.cost_usd or Decimal(0) for each in self.open.values()), Decimal(0))

    @property
    def committed(self) -> Decimal:
        return self.spent + self.reserved + self.unknown

    def apply(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self.by_model = {}
                self.unknown += self.reserved  # a crash left these open
                self.open = {}
            case CapChanged():
                self.cap = event.max_cost
                self.stopped_at_cap &= not event.lifts_stop
            case Reserved():
                self.requests = event.request
                self.open[event.request] = event
                self.stopped_at_cap = False
            case Settled() if reserved := self.open.pop(event.request, None):
                self._settle(reserved, event)
            case Result() if event.code == Ending.SPEND_CAP.code:
                self.stopped_at_cap = True
            case Result(status="completed" | "pending"):
                self.stopped_at_cap = False

    def _settle(self, reserved: Reserved, event: Settled) -> None:
        if event.outcome == "released":
            return
        spending = Spending(event.usage, event.cost_usd)
        self.session += spending
        self.by_model[reserved.model] = self.by_model.get(reserved.model, Spending()) + spending
        if event.outcome == "unknown":
            self.unknown += max(reserved.cost_usd or 0, event.cost_usd or 0)
        else:
            self.spent += event.cost_usd or 0
