"""The token cap. Nothing is sent that has not been reserved here, and all of it is settled."""

from dataclasses import dataclass

from latchwork.agent.endpoint import Endpoint
from latchwork.config.values import format_count
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Emit, Reserved, Settled
from latchwork.messages import Usage
from latchwork.session.ledger import Ledger

_LEAST_OUTPUT = 16  # the lowest limit that every wire takes
_LARGEST_REPLY = 128_000  # what a request without a limit is taken to risk
_PORTABLE_LIMIT = 16_384  # a higher limit is refused by some servers that need none


@dataclass(frozen=True)
class Reservation:
    request: int
    endpoint: Endpoint
    output_limit: int | None


class Budget:
    def __init__(self, ledger: Ledger, max_tokens: int, emit: Emit) -> None:
        self._ledger = ledger
        self._max_tokens = max_tokens
        self._emit = emit

    @property
    def overdrawn(self) -> bool:
        return self._ledger.turn.usage.total_tokens > self._max_tokens

    def reserve(self, endpoint: Endpoint, input_tokens: int) -> Reservation:
        """`input_tokens` is an estimate on the high side."""
        used = self._ledger.turn.usage.total_tokens
        rest = self._max_tokens - used - input_tokens
        if rest < _LEAST_OUTPUT:
            raise self._out_of_tokens(used, input_tokens)
        limit = endpoint.choice.default_output_tokens
        if rest < (limit or _LARGEST_REPLY):
            limit = min(rest, limit or _PORTABLE_LIMIT)
        request = self._ledger.requests + 1
        self._emit(Reserved(request, endpoint.name, input_tokens + (limit or _LARGEST_REPLY), None))
        return Reservation(request, endpoint, limit)

    def settle(self, reservation: Reservation, usage: Usage, *, lost: bool = False) -> None:
        cost = reservation.endpoint.prices.cost(usage)
        self._emit(Settled(reservation.request, "unknown" if lost else "settled", usage, cost))

    def release(self, reservation: Reservation) -> None:
        self._emit(Settled(reservation.request, "released", Usage(), None))

    def _out_of_tokens(self, used: int, needed: int) -> AgentError:
        higher = format_count(max(self._max_tokens * 2, needed * 10))
        return AgentError(
            Ending.TOKEN_BUDGET,
            f"{used:,} of {self._max_tokens:,} tokens used, and the next request may need {needed:,}",
            [f"agent resume {SESSION} --max-tokens {higher}"],
            {"max_tokens": self._max_tokens, "used": used, "next_estimate": needed},
        )
