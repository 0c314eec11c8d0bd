from contextlib import closing

import pytest

from latchwork.agent.budget import Budget, Need, TokenPool
from latchwork.agent.endpoint import Endpoint
from latchwork.agent.sender import Sender
from latchwork.config.settings import ModelSettings
from latchwork.errors import Ending
from latchwork.events import Reserved
from latchwork.messages import Reply, Request, Usage, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.choose import choose_model
from latchwork.session.session import Session

pytestmark = pytest.mark.anyio

TASK = UserMessage("x" * 20_000)
SPARSE = Reply("Yes.", usage=Usage(2000, 1))


class Model:
    def __init__(self, replies):
        self.replies = replies

    async def send(self, request, listener):
        if not self.replies:
            raise ProviderError(Ending.QUOTA, "no credit")
        return self.replies.pop()


def endpoint(name, replies):
    settings = ModelSettings(name=f"ollama/{name}", max_output_tokens=100)
    made = Endpoint(choose_model(settings, {}), settings)
    made.model = Model([SPARSE] * replies)
    return made


@pytest.fixture
def reserved():
    return []


@pytest.fixture
def budget(tmp_path, reserved):
    with closing(Session(tmp_path)) as session:
        session.open(tmp_path, lambda event: isinstance(event, Reserved) and reserved.append(event.tokens))
        yield Budget(session.ledger, [TokenPool(10**6)], session.emit)


async def test_only_a_models_own_count_is_trusted_after_a_resume_or_a_fallback(budget, reserved):
    main = endpoint("main", replies=1)
    main.fallback = endpoint("other", replies=2)
    sender = Sender(main, budget, budget.emit)
    for _ in range(3):
        await sender.send(Request("", (TASK, SPARSE, UserMessage("Go on."))))
    assert [tokens > 10_000 for tokens in reserved] == [True, False, True, False]


@pytest.mark.parametrize("is_sent", [True, False])
async def test_a_reservation_that_is_handed_over_is_used_or_released(budget, reserved, is_sent):
    main = endpoint("main", replies=1)
    [first] = await budget.reserve(Need(main, 10_000))
    sender = Sender(main, budget, budget.emit, first)
    if is_sent:
        await sender.send(Request("", (TASK,)))
    sender.release_unused()
    assert (len(reserved), budget.ledger.open, budget.pools[0].reserved) == (1, {}, 0)
