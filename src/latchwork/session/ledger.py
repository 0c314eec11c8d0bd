"""Derive from the journal's events what was reserved and spent. Amounts of money are exact."""

from decimal import Decimal

from latchwork.core.attempt_events import AttemptRecord, HandoverEvent
from latchwork.core.errors import ExitReason
from latchwork.core.events import BudgetReservedEvent, CostCapEvent, Event, TurnStartEvent, UsageEvent
from latchwork.core.result import Result, Spending, UsageTotal


class Ledger:
    """The running totals of a session's requests, which the caps are checked against."""

    def __init__(self) -> None:
        self.requests = 0
        self.open: dict[int, BudgetReservedEvent] = {}  # These requests are reserved and not yet settled.
        self.by_model: dict[str, Spending] = {}  # This covers the current turn only.
        self.session_by_model: dict[str, Spending] = {}
        self.other_attempts: tuple[AttemptRecord, ...] = ()  # They share the money cap.
        self.cap: Decimal | None = None
        self.spent = Decimal(0)
        self.unknown = Decimal(0)  # This stays reserved for replies that were lost.
        self.stopped_at_cap = False

    @property
    def turn(self) -> Spending:
        return sum(self.by_model.values(), Spending())

    @property
    def session(self) -> Spending:
        return sum(self.session_by_model.values(), Spending())

    @property
    def reserved(self) -> Decimal:
        return sum((request.cost_usd or Decimal(0) for request in self.open.values()), Decimal(0))

    @property
    def own_share(self) -> Decimal:
        """Return the amount that this session counts against the money cap."""
        return self.spent + self.reserved + self.unknown

    @property
    def others_share(self) -> Decimal:
        return sum((other.committed for other in self.other_attempts), Decimal(0))

    @property
    def committed(self) -> Decimal:
        """Return the amount that counts against the money cap."""
        return self.own_share + self.others_share

    def turn_usage(self) -> tuple[UsageTotal, dict[str, UsageTotal]]:
        """Return what the current turn has used, in all and by model."""
        return _totals(self.by_model)

    def run_usage(self) -> tuple[UsageTotal, dict[str, UsageTotal]]:
        """Return what this session and the other attempts of its run have used, in all and by model."""
        by_model: dict[str, Spending] = {}
        for spending in (*(other.spending for other in self.other_attempts), self.session_by_model):
            for model, part in spending.items():
                by_model[model] = by_model.get(model, Spending()) + part
        return _totals(by_model)

    def apply(self, event: Event) -> None:
        match event:
            case TurnStartEvent():
                self.by_model = {}
                self.unknown += self.reserved  # A crash left these requests open.
                self.open = {}
            case HandoverEvent():
                self.other_attempts = event.others
            case CostCapEvent():
                self.cap = event.max_cost
                if event.lifts_stop:
                    self.stopped_at_cap = False
            case BudgetReservedEvent():
                self.requests = event.request
                self.open[event.request] = event
                self.stopped_at_cap = False
            case UsageEvent() if event.request in self.open:
                self._settle(self.open.pop(event.request), event)
            case Result() if event.code == ExitReason.SPEND_CAP.code:
                # A batch's cap is not the session's, so raising the session's could never lift that stop.
                self.stopped_at_cap = not (event.error and "stopped_by" in event.error.meta)
            case Result(status="completed" | "pending"):
                self.stopped_at_cap = False

    def _settle(self, reserved: BudgetReservedEvent, event: UsageEvent) -> None:
        if event.outcome == "released":
            return
        spending = Spending(event.usage, event.cost_usd)
        for totals in (self.by_model, self.session_by_model):
            totals[reserved.model] = totals.get(reserved.model, Spending()) + spending
        if event.outcome == "unknown":
            self.unknown += max(reserved.cost_usd or 0, event.cost_usd or 0)
        else:
            self.spent += event.cost_usd or 0


def _totals(by_model: dict[str, Spending]) -> tuple[UsageTotal, dict[str, UsageTotal]]:
    total = sum(by_model.values(), Spending()).total()
    return total, {model: part.total() for model, part in by_model.items()}
