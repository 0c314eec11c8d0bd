import asyncio
import itertools
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.agent.budget import Budget, RequestEstimate, TokenPool
from latchwork.agent.model_client import ModelClient
from latchwork.config.settings import ModelSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import CostCapEvent
from latchwork.core.messages import BilledUsage, Reply, Request, Usage, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import ModelHandle
from latchwork.providers.resolve import resolve_model
from latchwork.session.journal import FILE_NAME
from latchwork.session.ledger import Ledger
from latchwork.session.session import Session
from latchwork.utils.masking import Masker

KINDS = ("input", "output", "cache_read", "cache_write")


@dataclass
class Act:
    """What the server does with one request."""

    outcome: str
    wanted: int  # output tokens, if the limit allows
    billed_as: str
    delay: int  # turns of the event loop


ACTS = st.builds(
    Act,
    st.sampled_from(["reply"] * 4 + ["refused", "lost", "failed but billed", "cancelled"]),
    st.integers(0, 500) | st.sampled_from([5000, 40_000, 128_000]),
    st.sampled_from(["input", "cache_read", "cache_write"]),
    st.integers(0, 5),
)
PRICES = st.fixed_dictionaries(dict.fromkeys(KINDS, st.sampled_from(["0.075", "1", "3.75", "15"])))
MODELS = st.tuples(PRICES, st.sampled_from([None, 100, 4000, 32_000]))
TOKEN_CAPS = st.integers(1, 20_000) | st.integers(20_000, 400_000) | st.just(10**7)
AGENTS = st.lists(
    st.tuples(TOKEN_CAPS, st.lists(st.integers(0, 6000), min_size=1, max_size=6)), min_size=1, max_size=4
)


class Server:
    """A model that honours the output limit, and keeps its own books."""

    def __init__(self, acts, prices, bills):
        self._acts, self._prices, self._bills = acts, prices, bills

    async def send(self, request, listener):
        act = next(self._acts)
        for _ in range(act.delay):
            await asyncio.sleep(0)
        if act.outcome == "refused":
            raise ProviderError(ExitReason.RATE_LIMITED, "later", retryable=True, retry_after=1e-6)
        prompt = sum(
            each.usage.output_tokens if isinstance(each, Reply) else len(each.text) // 2
            for each in request.messages
        )
        output = min(act.wanted, request.max_output_tokens or act.wanted)
        counts = {act.billed_as: prompt, "output": output}
        usage = Usage(**{f"{kind}_tokens": count for kind, count in counts.items()})
        cost = sum(Decimal(self._prices[kind]) * count for kind, count in counts.items()) / 10**6
        self._bills.append((act.outcome in ("lost", "cancelled"), usage, cost))
        listener.text("word " * output)
        if act.outcome == "reply":
            return Reply("text", stop="length" if output < act.wanted else "end", usage=usage)
        if act.outcome == "cancelled":
            raise asyncio.CancelledError
        how = {"lost": True} if act.outcome == "lost" else {"usage": usage}
        raise ProviderError(ExitReason.PROVIDER, "broke", retryable=True, retry_after=1e-6, **how)


def handle(name="main", prices=None, limit=None):
    given = ModelSettings(
        name=f"ollama/{name}",
        price=prices or dict.fromkeys(KINDS, 1),
        max_output_tokens=limit,
        max_attempts=2,
    )
    return ModelHandle(resolve_model(given, {}), given)


async def converse(client, sizes):
    messages = ()
    with suppress(AgentError, asyncio.CancelledError):
        for size in sizes:
            messages += (UserMessage("x" * size),)
            messages += (await client.send(Request("", messages)),)


async def run_agents(session, main, outer, agents):
    settled = asyncio.Event()
    pools = [TokenPool(limit) for limit, _ in agents]
    clients = [
        ModelClient(
            main,
            Budget(session.ledger, [pool, outer], session.emit, settled),
            session.conversation,
            lambda _client: None,
            session.emit,
        )
        for pool in pools
    ]
    work = [
        asyncio.create_task(converse(client, sizes))
        for client, (_, sizes) in zip(clients, agents, strict=True)
    ]
    done, waiting = await asyncio.wait(work, timeout=30)
    assert not waiting
    for task in done:
        task.result()
    return pools


@settings(max_examples=150)
@given(
    acts=st.lists(ACTS, min_size=3, max_size=12),
    models=st.tuples(MODELS, MODELS),
    agents=AGENTS,
    tokens=TOKEN_CAPS,
    cap=st.none() | st.integers(1, 300).map(lambda n: Decimal(n * n) / 20_000),
)
def test_no_cap_is_passed_and_the_totals_are_the_sum_of_the_requests(
    tmp_path, acts, models, agents, tokens, cap
):
    bills, script, outer = [], itertools.cycle(acts), TokenPool(tokens)
    main, main.fallback = handle("main", *models[0]), handle("spare", *models[1])
    main.model, main.fallback.model = (Server(script, prices, bills) for prices, _ in models)
    (tmp_path / FILE_NAME).unlink(missing_ok=True)
    with closing(Session(tmp_path)) as session:
        shown = []
        session.open(tmp_path, shown.append, Masker({}))
        if cap:
            session.emit(CostCapEvent(cap, None, None, lifts_stop=False))
        pools = asyncio.run(run_agents(session, main, outer, agents))
    ledger = session.ledger

    assert not ledger.open
    assert all(pool.reserved == 0 and pool.used <= pool.limit for pool in [outer, *pools])
    assert outer.used == sum(pool.used for pool in pools) == ledger.turn.usage.total_tokens
    assert ledger.spent == sum(cost for lost, _, cost in bills if not lost)
    if cap:
        assert sum(cost for _, _, cost in bills) <= ledger.spent + ledger.unknown <= cap
    guesses = [event.usage for event in shown if event.type == "settle" and event.outcome == "unknown"]
    assert len(guesses) == sum(lost for lost, _, _ in bills)
    assert ledger.session.usage == sum([usage for lost, usage, _ in bills if not lost] + guesses, Usage())
    with closing(Session(tmp_path)) as replayed:
        replayed.replay()
    assert vars(replayed.ledger) == vars(ledger)


def budgets(*pools):
    ledger, settled = Ledger(), asyncio.Event()
    return [Budget(ledger, each, ledger.apply, settled) for each in pools]


async def started(work):
    task = asyncio.create_task(work)
    await asyncio.sleep(0)
    return task


@pytest.mark.anyio
async def test_several_needs_are_reserved_all_or_none():
    [budget], need = budgets([TokenPool(1000)]), RequestEstimate(handle(), 400)
    with pytest.raises(AgentError, match="tokens used"):
        await budget.reserve_together([need] * 3)
    assert not budget.ledger.open
    assert [each.output_limit for each in await budget.reserve_together([need] * 2)] == [100, 100]


@pytest.mark.anyio
async def test_a_request_waits_for_room_that_another_may_give_back():
    shared, need = TokenPool(1000), RequestEstimate(handle(), 100)
    first, second = budgets([shared], [shared])
    held = await first.reserve(need)
    waiting = await started(second.reserve(need))
    assert not waiting.done()
    first.settle(held, Usage(100, 50))
    assert (await waiting).output_limit == 750


@pytest.mark.anyio
@pytest.mark.parametrize(("own", "shared", "limit"), [(1000, 10**6, None), (10**6, 5000, 900)])
async def test_a_request_does_not_wait_where_that_would_gain_it_nothing(own, shared, limit):
    pool, need = TokenPool(shared), RequestEstimate(handle(limit=limit), 100)
    first, second = budgets([pool], [TokenPool(own), pool])
    await first.reserve(need)
    assert (await started(second.reserve(need))).result().output_limit == 900


@pytest.mark.anyio
async def test_a_reply_cut_by_anothers_reservation_waits_for_it_and_does_not_end_the_turn():
    shared, need = TokenPool(100_000), RequestEstimate(handle(limit=64_000), 0)
    first, second = budgets([shared], [shared])
    large, rest = await first.reserve(need), await second.reserve(need)
    second.settle(rest, Usage(0, 18_000), cut=True)
    waiting = await started(second.reserve(need))
    first.release(large)
    assert (await waiting).output_limit == 61_500


def priced(name, cap, **settings):
    """A budget under this money cap, and a request of a thousand tokens to a listed model."""
    given = ModelSettings(name=name, base_url="http://127.0.0.1:1", **settings)
    [budget] = budgets([TokenPool(10**7)])
    budget.ledger.cap = Decimal(cap)
    return budget, RequestEstimate(ModelHandle(resolve_model(given, {}), given), 1000)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("name", "cap", "limit"),
    [
        ("anthropic/claude-sonnet-5-6", "9", 128_000),
        ("anthropic/claude-sonnet-5-6", "1", 74_812),
        ("openai/gpt-6.2-sol", "9", None),
        ("openai/gpt-6.2-sol", "1", 74_812),
        ("openai/gpt-6.2-sol", "0.1", 9750),
        ("gemini/gemini-4-argon", "1", None),
    ],
)
async def test_a_cap_lowers_the_output_limit_only_as_far_as_it_must(name, cap, limit):
    budget, need = priced(name, cap)
    assert (await budget.reserve(need)).output_limit == limit
    assert budget.ledger.committed <= Decimal(cap)


@pytest.mark.anyio
async def test_a_lost_reply_leaves_room_to_ask_again():
    budget, need = priced("anthropic/claude-sonnet-5-6", "1")
    budget.settle(await budget.reserve(need), Usage(1000), lost=True)
    assert (await budget.reserve(need)).output_limit > 16_384


@pytest.mark.anyio
async def test_a_reply_cut_far_below_its_limit_was_not_cut_by_the_cap():
    budget, need = priced("anthropic/claude-sonnet-5-6", "1")
    other = await budget.reserve(need)
    lowered = await budget.reserve(need)
    budget.settle(lowered, Usage(1000, 4096), cut=True)
    budget.settle(other, Usage(1000, other.output_limit))
    assert (await budget.reserve(need)).output_limit < lowered.output_limit


@pytest.mark.anyio
async def test_children_at_work_get_equal_shares_at_once():
    parent, need = priced("anthropic/claude-sonnet-5-6", "2")
    with ExitStack() as at_work:
        for _ in range(4):
            at_work.enter_context(parent.child_at_work())
        children = [parent.for_child(10**6, parent.ledger.apply) for _ in range(4)]
        taken = [(await started(child.reserve(need))).result() for child in children]
    assert [each.output_limit for each in taken] == [37_452] * 4


@pytest.mark.anyio
async def test_a_reported_cost_is_spent_and_raises_the_next_reservation():
    budget, need = priced("openrouter/anthropic/claude-sonnet-5.5", "1", max_output_tokens=1000)
    budget.settle(await budget.reserve(need), BilledUsage(1000, 1000, cost=Decimal("0.05")))
    await budget.reserve(need)
    assert (budget.ledger.spent, budget.ledger.reserved) == (Decimal("0.05"), Decimal("0.05"))


@pytest.mark.anyio
async def test_a_write_to_the_long_cache_is_reserved_and_charged_at_twice_the_input_rate():
    budget, need = priced("anthropic/claude-sonnet-5-6", "1", max_output_tokens=100)
    reservation = await budget.reserve(replace(need, long_cache=True))
    assert budget.ledger.reserved == Decimal("0.005")
    budget.settle(reservation, Usage(0, 100, cache_write_tokens=1000))
    assert budget.ledger.spent == Decimal("0.005")


@pytest.mark.anyio
@pytest.mark.parametrize(("used_by_parent", "used_by_child"), [(950, 0), (0, 950)])
async def test_a_childs_cap_is_told_from_its_parents_even_if_they_are_equal(used_by_parent, used_by_child):
    [parent] = budgets([TokenPool(1000, used=used_by_parent)])
    child = parent.for_child(1000, parent.ledger.apply)
    child.pools[-1].used = used_by_child
    with pytest.raises(AgentError) as raised:
        await child.reserve(RequestEstimate(handle(), 100))
    assert child.is_exhausted_by(raised.value)
    assert parent.is_exhausted_by(raised.value) == bool(used_by_parent)
