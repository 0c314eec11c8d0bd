"""The token and money caps. Each request is reserved here before it is sent, and settled afterwards."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Decimal
from typing import NamedTuple, Protocol

from latchwork.config.types import format_count
from latchwork.core.errors import AgentError, ExitReason, resume_step
from latchwork.core.events import BudgetReservedEvent, Emit, UsageEvent
from latchwork.core.messages import Usage, token_counts
from latchwork.providers.base import PORTABLE_OUTPUT_TOKENS
from latchwork.providers.factory import ModelHandle
from latchwork.session.ledger import Ledger
from latchwork.utils.format import format_usd
from latchwork.utils.paths import user_name

_MIN_OUTPUT = 16  # This is the lowest output limit that every API accepts.
_LARGEST_REPLY = 128_000  # This is reserved for a request if neither it nor its model has an output limit.
# A lost reply keeps its whole reservation, so some of the room is held back for asking again.
_RESERVED_SHARE = 0.75
_SHORTEST_SHARED_REPLY = 1024  # Below this, the last of a shared budget would only buy replies that are cut.


@dataclass(frozen=True)
class RequestEstimate:
    """A request that is about to be sent, with its input estimated on the high side."""

    model: ModelHandle
    input_tokens: int
    long_cache: bool = False

    def cost(self, output_tokens: int) -> Decimal:
        """Return the request's cost if its input is billed at the highest of the input rates."""
        return self.model.prices.highest_cost(self.input_tokens, output_tokens, self.long_cache)


@dataclass(frozen=True)
class Reservation:
    """The tokens that are set aside for one request."""

    request: int
    model: ModelHandle
    tokens: int
    output_limit: int | None
    is_lowered: bool  # A cap has made the output limit lower than the model's usual one.
    long_cache: bool = False
    lease_id: str | None = None  # This is set if a shared budget pays for the request.


@dataclass
class TokenPool:
    """A token cap, and how much of it is taken."""

    limit: int
    used: int = 0
    reserved: int = 0


class Grant(NamedTuple):
    """The money that a shared budget has set aside for one request."""

    id: str
    amount: Decimal


class SharedBudget(Protocol):
    """Money that other processes draw on too, as the targets of a batch do."""

    is_capped: bool

    async def lease(self, model: str, wanted: Decimal, least: Decimal) -> Grant:
        """Wait for an amount between `least` and `wanted`, or raise if there will be none."""

    def settle(self, lease_id: str, cost: Decimal | None, tokens: int, *, lost: bool) -> None: ...


class TokenCapError(AgentError):
    """The next request does not fit in `pool`."""

    def __init__(self, pool: TokenPool, needed: int) -> None:
        super().__init__(
            ExitReason.TOKEN_BUDGET,
            f"{pool.used:,} of {pool.limit:,} tokens used, and the next request may need {needed:,}",
            [resume_step("--max-tokens", format_count(max(pool.limit * 2, needed * 10)))],
            {"max_tokens": pool.limit, "used": pool.used, "next_estimate": needed},
        )
        self.pool = pool


class Budget:
    """One agent's share of the caps. It draws on each of its token pools, and on the session's money."""

    def __init__(
        self,
        ledger: Ledger,
        pools: Sequence[TokenPool],
        emit: Emit,
        settled: asyncio.Event | None = None,
        advance: Reservation | None = None,
        shared: SharedBudget | None = None,
    ) -> None:
        """Create a budget. Budgets that share a cap must share `settled`, which wakes those that wait.

        `advance` is a reservation that was already made for the agent's first request.
        """
        self.ledger = ledger
        self.pools = pools
        self._emit = emit
        self._settled = settled or asyncio.Event()
        self._advance = advance
        self._shared = shared
        self._min_output = _MIN_OUTPUT
        self._parent: Budget | None = None
        self._children_at_work = 0

    def for_child(self, max_tokens: int, emit: Emit, advance: Reservation | None = None) -> "Budget":
        """Return a budget that draws on this one, and has a token cap of its own too."""
        pool = TokenPool(max_tokens, reserved=advance.tokens if advance else 0)
        child = Budget(self.ledger, [*self.pools, pool], emit, self._settled, advance, self._shared)
        child._parent = self
        return child

    @contextmanager
    def child_at_work(self) -> Iterator[None]:
        """Count a child among those that divide this budget's room for replies."""
        self._children_at_work += 1
        try:
            yield
        finally:
            self._children_at_work -= 1

    @property
    def overdrawn(self) -> bool:
        """Whether a reply has crossed a cap."""
        ledger = self.ledger
        out_of_money = ledger.cap is not None and ledger.committed - ledger.reserved > ledger.cap
        return out_of_money or any(pool.used > pool.limit for pool in self.pools)

    def is_exhausted_by(self, error: AgentError) -> bool:
        """Return whether the error is about one of this budget's caps, and not about a child's own."""
        if isinstance(error, TokenCapError):
            return any(pool is error.pool for pool in self.pools)
        return error.reason is ExitReason.SPEND_CAP

    async def reserve(self, estimate: RequestEstimate) -> Reservation:
        """Set aside what one request may use, or raise if it does not fit."""
        if self._advance and self._advance.model is estimate.model:
            reservation, self._advance = self._advance, None
        else:
            self.release_advance()
            [reservation] = await self.reserve_together([estimate])
        try:
            return await _with_lease(reservation, estimate, self._shared) if self._shared else reservation
        except BaseException:
            self.release(reservation)
            raise

    async def reserve_together(self, estimates: Sequence[RequestEstimate]) -> list[Reservation]:
        """Reserve for all of these requests, or raise and reserve for none.

        If other requests have reserved the room that is needed, this waits for them to settle.
        """
        while self._is_worth_waiting(estimates):
            self._settled.clear()
            await self._settled.wait()
        by_tokens = self._output_by_tokens(estimates)
        by_money = self._output_by_money(estimates)
        if self.ledger.stopped_at_cap or by_money < self._min_output:
            raise self._money_cap_error(estimates)
        if by_tokens < self._min_output:
            tightest = min(self.pools, key=lambda pool: pool.limit - pool.used)
            needed = sum(estimate.input_tokens + self._min_output for estimate in estimates)
            raise TokenCapError(tightest, needed)
        share = self._fair_share(estimates)
        return [self._open(estimate, min(by_tokens, by_money), share) for estimate in estimates]

    def settle(
        self, reservation: Reservation, usage: Usage, *, lost: bool = False, cut: bool = False
    ) -> None:
        """Replace a reservation with what was used. `cut` means that the reply reached its output limit."""
        limit = reservation.output_limit
        # A reply that stops far below a high limit was cut by the server's own limit.
        reached_limit = limit and limit <= max(PORTABLE_OUTPUT_TOKENS, usage.output_tokens * 2)
        if limit and cut and reservation.is_lowered and reached_limit:
            # The cap cut the reply, so asking again with no more room would only waste the rest.
            self._min_output = limit + 1
        if limit and lost and usage.estimated:
            # An estimate that is too high must not look like a crossed cap.
            usage = replace(usage, output_tokens=min(usage.output_tokens, limit))
        cost = reservation.model.prices.charge(usage, reservation.long_cache)
        event = UsageEvent(reservation.request, "unknown" if lost else "settled", token_counts(usage), cost)
        self._close(reservation, event)

    def release(self, reservation: Reservation) -> None:
        """Give back the reservation of a request that cost nothing."""
        self._close(reservation, UsageEvent(reservation.request, "released", Usage(), None))

    def release_advance(self) -> None:
        """Give back the advance reservation, unless it has been used."""
        advance, self._advance = self._advance, None
        if advance:
            self.release(advance)

    def _is_worth_waiting(self, estimates: Sequence[RequestEstimate]) -> bool:
        """Return whether these replies are short of room that running requests may yet give back."""
        usual = max(each.model.config.default_output_tokens or PORTABLE_OUTPUT_TOKENS for each in estimates)
        enough = max(min(usual, PORTABLE_OUTPUT_TOKENS), self._min_output)
        available = min(self._output_by_tokens(estimates), self._output_by_money(estimates))
        return available < min(enough, self._output_at_best(estimates))

    def _output_at_best(self, estimates: Sequence[RequestEstimate]) -> int:
        """Return the longest reply that the caps allow if running requests give back all their room."""
        return min(
            self._output_by_tokens(estimates, ignore_reserved=True),
            self._output_by_money(estimates, ignore_reserved=True),
        )

    def _fair_share(self, estimates: Sequence[RequestEstimate]) -> int:
        """Return the longest reply that leaves room for a retry, and for the agents that work alongside."""
        share = int(self._own_room(estimates) * _RESERVED_SHARE)
        return max(share, PORTABLE_OUTPUT_TOKENS, self._min_output)

    def _own_room(self, estimates: Sequence[RequestEstimate]) -> int:
        """Return the room for a reply, with a parent's room divided evenly among its children at work."""
        room, parent = self._output_at_best(estimates), self._parent
        if parent is None:
            return room
        return min(room, parent._own_room(estimates) // max(1, parent._children_at_work))

    def _output_by_tokens(
        self, estimates: Sequence[RequestEstimate], *, ignore_reserved: bool = False
    ) -> int:
        """Return the longest reply that the token caps allow each of these requests."""
        if ignore_reserved:
            left = min(pool.limit - pool.used for pool in self.pools)
        else:
            left = min(pool.limit - pool.used - pool.reserved for pool in self.pools)
        return (left - sum(estimate.input_tokens for estimate in estimates)) // len(estimates)

    def _output_by_money(self, estimates: Sequence[RequestEstimate], *, ignore_reserved: bool = False) -> int:
        """Return the longest reply that the money cap allows each of these requests."""
        if self.ledger.cap is None:
            return sys.maxsize
        input_cost = sum(estimate.cost(0) for estimate in estimates)
        left = self.ledger.cap - self.ledger.committed - input_cost
        if ignore_reserved:
            left += self.ledger.reserved
        if left < 0:
            return 0
        cost_per_token = sum(estimate.cost(1) for estimate in estimates) - input_cost
        return int(left / cost_per_token) if cost_per_token else sys.maxsize

    def _open(self, estimate: RequestEstimate, max_output: int, share: int) -> Reservation:
        model = estimate.model
        limit = usual = model.config.default_output_tokens
        largest = usual or model.config.facts.max_output or _LARGEST_REPLY
        allowed = min(max_output, share)
        if allowed < largest:
            limit = allowed
        is_lowered = limit != usual and limit == max_output
        if limit and model.window:
            # Some servers refuse a request whose input and output limit together exceed the window.
            limit = min(limit, max(model.window - estimate.input_tokens, model.window // 8))
        output_tokens = limit or largest
        tokens = estimate.input_tokens + output_tokens
        cost = None if self.ledger.cap is None else estimate.cost(output_tokens)
        reservation = Reservation(
            self.ledger.requests + 1, model, tokens, limit, is_lowered, estimate.long_cache
        )
        self._emit(BudgetReservedEvent(reservation.request, model.name, tokens, cost))
        for pool in self.pools:
            pool.reserved += tokens
        return reservation

    def _close(self, reservation: Reservation, event: UsageEvent) -> None:
        for pool in self.pools:
            pool.reserved -= reservation.tokens
            pool.used += event.usage.total_tokens
        if self._shared and reservation.lease_id:
            cost = Decimal(0) if event.outcome == "released" else event.cost_usd
            is_lost = event.outcome == "unknown"
            self._shared.settle(reservation.lease_id, cost, event.usage.total_tokens, lost=is_lost)
        self._settled.set()
        self._emit(event)

    def _money_cap_error(self, estimates: Sequence[RequestEstimate]) -> AgentError:
        ledger = self.ledger
        figures = {
            "cap": ledger.cap or Decimal(0),
            "spent": ledger.spent + ledger.others_share,
            "reserved": ledger.reserved,
            "unknown": ledger.unknown,
            "next_estimate": sum((estimate.cost(self._min_output) for estimate in estimates), Decimal(0)),
        }
        higher_cap = max(figures["cap"] * 2, ledger.committed + figures["next_estimate"] * 10)
        return AgentError(
            ExitReason.SPEND_CAP,
            ", ".join(f"{name.replace('_', ' ')} {format_usd(amount)}" for name, amount in figures.items()),
            [resume_step("--max-cost", higher_cap.quantize(Decimal("0.01"), ROUND_UP), "--by", user_name())],
            {name: f"{amount.normalize():f}" for name, amount in figures.items()},
        )


async def _with_lease(
    reservation: Reservation, estimate: RequestEstimate, shared: SharedBudget
) -> Reservation:
    """Return the reservation with a lease for it, and with a lower output limit if the lease is short."""
    longest = reservation.output_limit or reservation.model.config.facts.max_output or _LARGEST_REPLY
    wanted, input_cost = estimate.cost(longest), estimate.cost(0)
    least = estimate.cost(min(longest, _SHORTEST_SHARED_REPLY))
    grant = await shared.lease(reservation.model.name, wanted, least)
    if grant.amount >= wanted:
        return replace(reservation, lease_id=grant.id)
    limit = int(longest * (grant.amount - input_cost) / (wanted - input_cost))
    return replace(reservation, lease_id=grant.id, output_limit=limit)
