from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from latchwork.batch.pool import Lease, MoneyPool


def pool_of(cap, each=None, saved=None):
    return MoneyPool([].append if saved is None else saved.append, Decimal(cap), each and Decimal(each))


def ask(pool, name, wanted, least=1, model="m", now=0):
    pool.ask(Lease(name, name[0], model, Decimal(wanted), Decimal(least)))
    return answers(pool, now)


def answers(pool, now=0):
    return {answer.lease.id: answer.stopped_by or answer.amount for answer in pool.answers(now)}


def test_a_request_waits_for_money_to_come_back_and_is_not_shortened():
    pool = pool_of(10)
    assert (ask(pool, "a", 6), ask(pool, "b", 6), ask(pool, "c", 1)) == ({"a": 6}, {}, {})
    pool.settle("a", Decimal(1), 100)
    assert answers(pool) == {"b": 6, "c": 1}


def test_the_last_of_the_money_buys_a_shorter_reply_and_then_none():
    pool = pool_of(4)
    assert ask(pool, "a1", 6) == {"a1": 3}
    pool.settle("a1", Decimal(0), 100, lost=True)
    assert ask(pool, "a2", 6) == {"a2": 1}
    pool.settle("a2", Decimal("0.5"), 100)
    assert ask(pool, "a3", 6) == {"a3": "batch"}


def test_one_targets_cap_stops_no_other():
    pool = pool_of(10, each=2)
    assert (ask(pool, "a1", 2), ask(pool, "a2", 6), ask(pool, "b", 1)) == ({"a1": 2}, {}, {"b": 1})
    pool.settle("a1", Decimal(2), 100)
    assert answers(pool) == {"a2": "target"}


def test_a_rate_limit_holds_back_every_request_to_that_model():
    pool = pool_of(10)
    pool.pause("m", 5)
    assert (ask(pool, "a", 1), ask(pool, "b", 1, model="other")) == ({}, {"b": 1})
    assert answers(pool, now=5) == {"a": 1}


def test_a_lease_that_a_crash_left_open_is_spent_after_the_restart():
    saved = []
    ask(pool_of(10, saved=saved), "a", 6)
    restarted = pool_of(10)
    for record in saved:
        restarted.apply(record)
    restarted.abandon()
    assert ask(restarted, "b", 6, least=4) == {"b": 4}


STEPS = st.tuples(st.sampled_from(["ask", "ask", "settle", "lose", "crash"]), st.integers(1, 9))


@given(st.lists(STEPS, max_size=60), st.integers(1, 40), st.none() | st.integers(1, 15))
def test_the_caps_hold_and_no_request_waits_for_nothing(steps, cap, each):
    saved, granted, waiting, bills = [], {}, set(), dict.fromkeys("abc", 0)
    pool = pool_of(cap, each, saved)
    for number, (action, size) in enumerate(steps):
        if action == "ask":
            name = f"{'abc'[size % 3]}{number}"
            waiting.add(name)
            pool.ask(Lease(name, name[0], "m", Decimal(size), Decimal(1)))
        elif action == "crash":
            pool = pool_of(cap, each, saved)
            for record in saved:
                pool.apply(record)
            pool.abandon()
            granted, waiting = {}, set()
        elif granted:
            name, amount = granted.popitem()
            cost = min(amount, size) if action == "settle" else Decimal(0)
            bills[name[0]] -= amount - cost if action == "settle" else 0
            pool.settle(name, Decimal(cost), 1, lost=action == "lose")
        for lease, amount, _ in pool.answers(0):
            waiting.remove(lease.id)
            if amount:
                granted[lease.id] = amount
                bills[lease.target] += amount  # The provider may bill all of it until it is settled.
        assert sum(bills.values()) <= cap and max(bills.values()) <= (each or cap)
        assert granted or not waiting
