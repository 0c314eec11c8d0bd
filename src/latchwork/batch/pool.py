"""The money that a batch's targets share. Each request leases its worst case, and returns what is left."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

Record = dict[str, Any]

# A lost reply keeps its whole lease, so a shortened one leaves some money for asking again.
_SHARE_OF_THE_REST = Decimal("0.75")


@dataclass(frozen=True)
class Lease:
    """A request's claim on the money. Without a price, both amounts are zero."""

    id: str
    target: str
    model: str
    wanted: Decimal  # This pays for the longest reply.
    least: Decimal  # This pays for the shortest reply that is worth asking for.


class Answer(NamedTuple):
    lease: Lease
    amount: Decimal | None  # This is None if the lease is refused.
    stopped_by: Literal["batch", "target"] | None = None


@dataclass(slots=True)
class Account:
    """What one target, or the whole batch, has used."""

    charged: Decimal = Decimal(0)  # Unlike the cost, this has the whole lease of a reply that was lost.
    cost: Decimal | None = Decimal(0)  # This is None once a request has had no price.
    tokens: int = 0


@dataclass
class MoneyPool:
    """Grants leases in the order in which they were asked for, within the batch's cap and each target's.

    `save` gets each record before it takes effect, and `apply` takes the saved records back in.
    """

    save: Callable[[Record], object]
    cap: Decimal | None = None
    cap_each: Decimal | None = None
    total: Account = field(default_factory=Account)
    accounts: defaultdict[str, Account] = field(default_factory=lambda: defaultdict(Account))
    paused_until: dict[str, float] = field(default_factory=dict)  # The keys are rate-limited models.
    _open: dict[str, tuple[str, Decimal]] = field(default_factory=dict)  # Each has a target and an amount.
    _waiting: dict[str, Lease] = field(default_factory=dict)

    def apply(self, record: Record) -> None:
        if record["type"] == "lease":
            self._open[record["id"]] = record["target"], Decimal(record["amount"])
        elif record["type"] == "settle":
            target, _ = self._open.pop(record["id"])
            for account in (self.total, self.accounts[target]):
                account.charged += Decimal(record["charged"])
                account.tokens += record["tokens"]
                if account.cost is not None:
                    account.cost = record["cost"] and account.cost + Decimal(record["cost"])

    def ask(self, lease: Lease) -> None:
        self._waiting[lease.id] = lease

    def settle(self, lease_id: str, cost: Decimal | None, tokens: int, *, lost: bool = False) -> None:
        """Replace a lease with what its request cost, or withdraw one that has not been granted."""
        self._waiting.pop(lease_id, None)
        if lease_id in self._open:
            charged = max(cost or Decimal(0), self._open[lease_id][1] if lost else Decimal(0))
            known_cost = None if cost is None else str(cost)
            self._record(type="settle", id=lease_id, charged=str(charged), cost=known_cost, tokens=tokens)

    def abandon(self, target: str | None = None) -> None:
        """Count as spent the leases of a process that has gone, or of all. It may have sent its requests."""
        for lease in [lease for lease in self._waiting.values() if target in (None, lease.target)]:
            del self._waiting[lease.id]
        for lease_id in [key for key, (owner, _) in self._open.items() if target in (None, owner)]:
            self.settle(lease_id, Decimal(0), 0, lost=True)

    def pause(self, model: str, until: float) -> None:
        """Grant nothing for this model until then, since its rate limit applies to every target."""
        self.paused_until[model] = max(until, self.paused_until.get(model, until))

    def answers(self, now: float) -> Iterator[Answer]:
        """Grant or refuse each lease that need not wait any longer."""
        for lease in list(self._waiting.values()):
            if self.paused_until.get(lease.model, now) > now:
                continue
            batch_left = _left(self.cap, self.total)
            target_left = _left(self.cap_each, self.accounts[lease.target])
            left = min(batch_left, target_left)
            amount = lease.wanted if lease.wanted <= left else max(lease.least, left * _SHARE_OF_THE_REST)
            if left < lease.least:
                del self._waiting[lease.id]
                yield Answer(lease, None, "target" if target_left < lease.least else "batch")
            elif amount > batch_left - self._leased():
                # Running requests will give money back. Later leases wait too, or this one would never fit.
                return
            elif amount <= target_left - self._leased(lease.target):
                del self._waiting[lease.id]
                self._record(type="lease", id=lease.id, target=lease.target, amount=str(amount))
                yield Answer(lease, amount)

    def _leased(self, target: str | None = None) -> Decimal:
        return sum((amount for owner, amount in self._open.values() if target in (None, owner)), Decimal(0))

    def _record(self, **record: Any) -> None:
        self.save(record)
        self.apply(record)


def _left(cap: Decimal | None, account: Account) -> Decimal:
    return Decimal("Infinity") if cap is None else cap - account.charged
