"""What was reserved and spent, folded from the journal's events."""

from dataclasses import dataclass, field
from decimal import Decimal

from latchwork.events import Event, Reserved, Settled, TurnStarted, UsageTotal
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

    @property
    def turn(self) -> Spending:
        return sum(self.by_model.values(), Spending())

    def apply(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self.by_model = {}
                self.open = {}
            case Reserved():
                self.requests = event.request
                self.open[event.request] = event
            case Settled() if reserved := self.open.pop(event.request, None):
                if event.outcome != "released":
                    before = self.by_model.get(reserved.model, Spending())
                    self.by_model[reserved.model] = before + Spending(event.usage, event.cost_usd)
