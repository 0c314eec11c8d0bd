"""The token and money caps. Nothing is sent that has not been reserved here, and all is settled."""

import asyncio
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_UP, Decimal

from latchwork.agent.endpoint import Endpoint
from latchwork.config.values import format_count
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Emit, Reserved, Settled
from latchwork.messages import Usage
from latchwork.paths import user_name
from latchwork.session.ledger import Ledger
from latchwork.wording import dollars

_LEAST_OUTPUT = 16  # the lowest limit that every wire takes
_LARGEST_REPLY = 128_000  # what a request without a limit is taken to risk
_PORTABLE_LIMIT = 16_384  # a higher limit is refused by some servers that need none


@dataclass(frozen=True)
class Need:
    endpoint: Endpoint
    input_tokens: int  # an estimate on the high side

    def cost(self, output_tokens: int) -> Decimal:
        """At the dearest of the rates that input can be billed at."""
        size, output = self.input_tokens, output_tokens
        worst = (Usage(size, output), Usage(0, output, size), Usage(0, output, 0, size))
        return max(self.endpoint.prices.cost(usage) or Decimal(0) for usage in worst)


@dataclass(frozen=True)
class Reservation:
    request: int
    endpoint: Endpoint
    tokens: int
    output_limit: int | None
    lowered: bool  # by a cap, below what the model would have had


@dataclass
class TokenPool:
    limit: int
    used: int = 0
    reserved: int = 0


@dataclass
class Budget:
    """One agent's. It draws on each of its pools of tokens, and on the session's money."""

    ledger: Ledger
    pools: Sequence[TokenPool]
    emit: Emit
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    _least_output: int = _LEAST_OUTPUT

    @property
    def overdrawn(self) -> bool:
        ledger = self.ledger
        out_of_money = ledger.cap is not None and ledger.spent + ledger.unknown > ledger.cap
        return out_of_money or any(pool.used > pool.limit for pool in self.pools)

    async def reserve(self, *needs: Need) -> list[Reservation]:
        """All or none. Where requests under way hold what is needed, it waits for them to settle."""
        while self._worth_waiting(needs):
            self.settled.clear()
            await self.settled.wait()
        by_tokens, by_money = self._by_tokens(needs), self._by_money(needs)
        if self.ledger.stopped_at_cap or by_money < self._least_output:
            raise self._out_of_money(needs)
        if by_tokens < self._least_output:
            raise self._out_of_tokens(needs)
        return [self._hold(need, min(by_tokens, by_money)) for need in needs]

    def settle(
        self, reservation: Reservation, usage: Usage, *, lost: bool = False, cut: bool = False
    ) -> None:
        if cut and reservation.lowered and reservation.output_limit:
            # It was the cap that cut the reply, so asking again with no more room would only waste the rest.
            self._least_output = reservation.output_limit + 1
        if lost and usage.estimated and reservation.output_limit:  # a guess must not pass for an overrun
            usage = replace(usage, output_tokens=min(usage.output_tokens, reservation.output_limit))
        cost = reservation.endpoint.prices.cost(usage)
        self._close(reservation, Settled(reservation.request, "unknown" if lost else "settled", usage, cost))

    def release(self, reservation: Reservation) -> None:
        self._close(reservation, Settled(reservation.request, "released", Usage(), None))

    def _worth_waiting(self, needs: Sequence[Need]) -> bool:
        """Whether these replies would be short of room that requests under way may yet give back."""
        usual = max(need.endpoint.choice.default_output_tokens or _PORTABLE_LIMIT for need in needs)
        enough = max(min(usual, _PORTABLE_LIMIT), self._least_output)
        at_best = min(self._by_tokens(needs, at_best=True), self._by_money(needs, at_best=True))
        return min(self._by_tokens(needs), self._by_money(needs)) < min(enough, at_best)

    def _by_tokens(self, needs: Sequence[Need], *, at_best: bool = False) -> int:
        """The longest reply that each of these requests can have; `at_best`, if all else were released."""
        left = min(pool.limit - pool.used - (0 if at_best else pool.reserved) for pool in self.pools)
        return (left - sum(need.input_tokens for need in needs)) // len(needs)

    def _by_money(self, needs: Sequence[Need], *, at_best: bool = False) -> int:
        if self.ledger.cap is None:
            return 2**63
        inputs = sum(need.cost(0) for need in needs)
        left = self.ledger.cap - self.ledger.committed - inputs + (self.ledger.reserved if at_best else 0)
        per_token = sum(need.cost(1) for need in needs) - inputs
        return 0 if left < 0 else int(left / per_token) if per_token else 2**63

    def _hold(self, need: Need, most: int) -> Reservation:
        usual = need.endpoint.choice.default_output_tokens
        has_cap = self.ledger.cap is not None
        limit = usual
        if most < (usual or _LARGEST_REPLY):
            limit = min(most, usual or _PORTABLE_LIMIT)
        lowered = limit != usual and limit == most
        if limit and (window := need.endpoint.window):
            limit = min(limit, max(window - need.input_tokens, window // 8))  # some servers count it in
        output = limit or _LARGEST_REPLY
        held = Reservation(
            self.ledger.requests + 1, need.endpoint, need.input_tokens + output, limit, lowered
        )
        self.emit(
            Reserved(held.request, need.endpoint.name, held.tokens, need.cost(output) if has_cap else None)
        )
        for pool in self.pools:
            pool.reserved += held.tokens
        return held

    def _close(self, reservation: Reservation, settled: Settled) -> None:
        for pool in self.pools:
            pool.reserved -= reservation.tokens
            pool.used += settled.usage.total_tokens
        self.settled.set()
        self.emit(settled)

    def _out_of_tokens(self, needs: Sequence[Need]) -> AgentError:
        pool = min(self.pools, key=lambda each: each.limit - each.used)
        needed = sum(need.input_tokens + self._least_output for need in needs)
        return AgentError(
            Ending.TOKEN_BUDGET,
            f"{pool.used:,} of {pool.limit:,} tokens used, and the next request may need {needed:,}",
            [f"agent resume {SESSION} --max-tokens {format_count(max(pool.limit * 2, needed * 10))}"],
            {"max_tokens": pool.limit, "used": pool.used, "next_estimate": needed},
        )

    def _out_of_money(self, needs: Sequence[Need]) -> AgentError:
        ledger = self.ledger
        figures = {
            "cap": ledger.cap or Decimal(0),
            "spent": ledger.spent,
            "reserved": ledger.reserved,
            "unknown": ledger.unknown,
            "next_estimate": sum((need.cost(self._least_output) for need in needs), Decimal(0)),
        }
        higher = max(figures["cap"] * 2, ledger.committed + figures["next_estimate"] * 10)
        rounded = higher.quantize(Decimal("0.01"), ROUND_UP)
        return AgentError(
            Ending.SPEND_CAP,
            ", ".join(f"{name.replace('_', ' ')} {dollars(amount)}" for name, amount in figures.items()),
            [f"agent resume {SESSION} --max-cost {rounded} --by {shlex.quote(user_name())}"],
            {name: f"{amount.normalize():f}" for name, amount in figures.items()},
        )
