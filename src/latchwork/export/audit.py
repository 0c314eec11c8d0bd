"""The rules that hold between a journal's records."""

from decimal import Decimal

from latchwork import events
from latchwork.events import Event, UsageTotal
from latchwork.session.ledger import Ledger
from latchwork.wording import listed, shortened

_LAST_TIME = 2**35  # about the year 3000
_MOST_TOKENS = 2**53
_MOST_DIGITS = 60


class BrokenRuleError(Exception):
    """Says what is wrong with a record."""


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise BrokenRuleError(problem)


class Pairing:
    """Each call has one result, before its agent's next reply. Only a kill leaves one without."""

    def __init__(self) -> None:
        self._waiting: dict[str, set[str]] = {}  # by agent

    def check(self, event: Event) -> None:
        waiting = self._waiting.setdefault(event.agent, set())
        match event:
            case events.Replied(reply=reply):
                self._require_answered(waiting)
                waiting.update(call.id for call in reply.calls)
                _require(len(waiting) == len(reply.calls), "two calls share an id")
            case events.CallStarted():
                _require(event.id in waiting, f"no reply asked for call {shortened(event.id, 60)}")
            case events.CallAnswered(result=result):
                _require(result.call_id in waiting, f"result {shortened(result.call_id, 60)} answers no call")
                waiting.remove(result.call_id)
            case events.TurnStarted() if not event.agent:
                self._require_answered(waiting)
                self._waiting = {}  # a killed turn's subagents are never taken up again
            case events.Result() if not _never_began(event):
                self._require_answered(waiting)

    def _require_answered(self, waiting: set[str]) -> None:
        _require(not waiting, f"call {shortened(listed(sorted(waiting)), 200)} has no result")


def check_time(time: float) -> None:
    _require(0 <= time < _LAST_TIME, "its time is out of range")


def check_sums(event: Event, ledger: Ledger) -> None:
    """`ledger` holds the records before this one."""
    match event:
        case events.Reserved():
            _check_amounts([event.tokens], [event.cost_usd])
            _require(event.request == ledger.requests + 1, f"request {ledger.requests + 1} should come next")
        case events.Settled():
            _check_amounts([*vars(event.usage).values()], [event.cost_usd])
            _require(event.request in ledger.open, f"request {event.request} has no reservation to settle")
        case events.CapChanged():
            _check_amounts([], [event.max_cost, event.previous])
            _require(event.previous == ledger.cap, "the cap that it changes was not the one in force")
            is_raise = ledger.cap is not None and event.max_cost > ledger.cap
            _require(event.by or not is_raise, "the cap is raised with no name")
        case events.Result() if not event.agent and not _never_began(event):
            by_model = {model: part.total() for model, part in ledger.by_model.items()}
            adds_up = event.usage == ledger.turn.total() and event.usage_by_model == by_model
            _require(adds_up, "the result's usage is not the sum of its turn's requests")


def _check_amounts(counts: list[int], amounts: list[Decimal | None]) -> None:
    _require(all(0 <= count < _MOST_TOKENS for count in counts), "a count of tokens is out of range")
    for amount in amounts:
        in_range = amount is None or (amount >= 0 and abs(amount.adjusted()) < _MOST_DIGITS)
        _require(in_range, "an amount of money is out of range")


def _never_began(result: events.Result) -> bool:
    """A resume can fail before its turn starts. What precedes its result is then the last turn's."""
    return result.error is not None and not result.iterations and result.usage == UsageTotal()
