from decimal import Decimal

from latchwork.core.errors import ExitReason
from latchwork.core.events import BudgetReservedEvent, CostCapEvent, Requirements, TurnStartEvent, UsageEvent
from latchwork.core.messages import Usage
from latchwork.core.result import Result
from latchwork.session.ledger import Ledger

TURN = TurnStartEvent("id", 1, "/project", "model", "act", Requirements(), {})


def folded(*events):
    ledger = Ledger()
    for event in events:
        ledger.apply(event)
    return ledger


def request(number, outcome, cost):
    return BudgetReservedEvent(number, "model", 100, Decimal(1)), UsageEvent(
        number, outcome, Usage(10, 5), cost
    )


def test_money_is_exact_and_outlasts_the_turn_whose_tokens_do_not():
    ledger = folded(
        *request(1, "settled", Decimal("0.1")),
        *request(2, "released", None),
        *request(3, "unknown", Decimal("0.05")),
        BudgetReservedEvent(4, "model", 100, Decimal(2)),  # and then a crash
        TURN,
        *request(5, "settled", Decimal("0.2")),
    )
    assert (ledger.spent, ledger.reserved, ledger.unknown) == (Decimal("0.3"), 0, 3)
    assert (ledger.turn.usage, ledger.session.usage) == (Usage(10, 5), Usage(30, 15))


def test_a_cost_with_an_unpriced_part_is_unknown_not_less():
    ledger = folded(*request(1, "settled", Decimal(1)), *request(2, "settled", None))
    assert ledger.turn.total().cost_usd is None


def test_a_stop_at_the_cap_outlasts_other_endings_until_it_is_lifted():
    stopped = [Result(status="incomplete", code=ExitReason.SPEND_CAP.code), TURN, Result(status="cancelled")]
    assert folded(*stopped, CostCapEvent(Decimal(1), Decimal(2), None, lifts_stop=False)).stopped_at_cap
    assert not folded(*stopped, CostCapEvent(Decimal(3), Decimal(2), "ops", lifts_stop=True)).stopped_at_cap
