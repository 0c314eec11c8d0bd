from contextlib import closing
from types import SimpleNamespace

import pytest

from latchwork.agent.budget import Budget, RequestEstimate, TokenPool
from latchwork.agent.model_client import ModelClient
from latchwork.config.settings import ModelSettings
from latchwork.core.errors import ExitReason
from latchwork.core.events import BudgetReservedEvent
from latchwork.core.messages import Reply, Request, Usage, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import ModelHandle
from latchwork.providers.resolve import resolve_model
from latchwork.session.session import Session

pytestmark = pytest.mark.anyio

TASK = UserMessage("x" * 20_000)
SPARSE = Reply("Yes.", usage=Usage(2000, 1))


class Model:
    def __init__(self, replies):
        self.replies = replies
        self.requests = []

    async def send(self, request, listener):
        self.requests.append(request)
        if not self.replies:
            raise ProviderError(ExitReason.QUOTA, "no credit")
        return self.replies.pop()


def handle(name, replies, like=None):
    settings = ModelSettings(name=f"ollama/{name}", max_output_tokens=100, like=like)
    made = ModelHandle(resolve_model(settings, {}), settings)
    made.model = Model([SPARSE] * replies)
    return made


@pytest.fixture
def reserved():
    return []


@pytest.fixture
def session(tmp_path, reserved):
    with closing(Session(tmp_path)) as session:
        session.open(
            tmp_path, lambda event: isinstance(event, BudgetReservedEvent) and reserved.append(event.tokens)
        )
        yield session


@pytest.fixture
def budget(session):
    return Budget(session.ledger, [TokenPool(10**6)], session.emit)


def client_for(model, budget, session):
    return ModelClient(model, budget, session.conversation, lambda _client: None, session.emit)


async def test_only_a_models_own_count_is_trusted_after_a_resume_or_a_fallback(session, budget, reserved):
    main = handle("main", replies=1)
    main.fallback = handle("other", replies=2)
    client = client_for(main, budget, session)
    for _ in range(3):
        await client.send(Request("", (TASK, SPARSE, UserMessage("Go on."))))
    assert [tokens > 10_000 for tokens in reserved] == [True, False, True, False]


@pytest.mark.parametrize(("like", "is_long"), [("claude-opus-5-6", True), ("gpt-6.2-sol", False)])
async def test_claude_gets_the_long_cache_from_the_first_slow_step_on(
    session, budget, monkeypatch, like, is_long
):
    async def request():
        return Request("", (TASK,))

    times = iter([0, 100, 400, 401])
    monkeypatch.setattr("latchwork.agent.model_client.time", SimpleNamespace(monotonic=times.__next__))
    main = handle("main", replies=4, like=like)
    edit_format = SimpleNamespace(request=request, read=lambda reply: reply)
    client = ModelClient(main, budget, session.conversation, lambda _client: edit_format, session.emit)
    for _ in range(4):
        await client.next_reply()
    assert [each.long_cache for each in main.model.requests] == [False, False, is_long, is_long]


@pytest.mark.parametrize("is_sent", [True, False])
async def test_an_advance_reservation_is_used_or_released(session, budget, reserved, is_sent):
    main = handle("main", replies=1)
    child = budget.for_child(10**5, session.emit, await budget.reserve(RequestEstimate(main, 10_000)))
    if is_sent:
        await client_for(main, child, session).send(Request("", (TASK,)))
    child.release_advance()
    assert (len(reserved), budget.ledger.open) == (1, {})
    assert [pool.reserved for pool in child.pools] == [0, 0]
