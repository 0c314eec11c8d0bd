import asyncio
import json
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent.budget import Budget, TokenPool
from latchwork.agent.edit_formats.tool_calls import ToolCallFormat
from latchwork.agent.model_client import ModelClient
from latchwork.config.settings import ModelSettings
from latchwork.core.errors import ExitReason
from latchwork.core.events import ToolResultEvent, UserPromptEvent
from latchwork.core.messages import Reply, Request, ToolCall, ToolResult, Usage
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import ModelHandle
from latchwork.providers.resolve import resolve_model
from latchwork.session.conversation import stub
from latchwork.session.journal import FILE_NAME
from latchwork.session.session import Session

WINDOW = 8000
TASK = "Mind the 17 lanterns. " * 20
PREFIX = Request("s" * 2500, ())
SIZES = st.integers(0, 600) | st.sampled_from([900, 3000, 9000, 40_000])
# The sizes of a reply's text, and of each call's arguments and result.
STEPS = st.lists(st.tuples(SIZES, st.lists(st.tuples(SIZES, SIZES), min_size=1, max_size=4)), max_size=40)


class Server:
    """Refuses what does not fit, and checks all that it is sent."""

    def __init__(self, bytes_per_token=4, tells="window", thinking=0):
        self._bytes_per_token, self._tells, self._thinking = bytes_per_token, tells, thinking
        self.reply = Reply()
        self.billed = Usage()

    async def context_window(self):
        return WINDOW if self._tells == "window" else None

    async def send(self, request, _listener):
        made = [call for each in request.messages if isinstance(each, Reply) for call in each.calls]
        texts = [
            request.system,
            *(each.text for each in request.messages),
            *(each.arguments for each in made),
        ]
        tokens = int(len("".join(texts).encode()) / self._bytes_per_token)
        if tokens > WINDOW:
            meta = {} if self._tells == "nothing" else {"window": WINDOW}
            raise ProviderError(ExitReason.CONTEXT_OVERFLOW, "too long", meta=meta)
        reply = Reply("A summary. " * 500)
        if request.system == PREFIX.system:
            assert request.messages[0].text.startswith(TASK)
            answered = [each.call_id for each in request.messages if isinstance(each, ToolResult)]
            assert answered == [call.id for call in made]
            assert all(json.loads(call.arguments)["path"] == "a" for call in made)
            reply = self.reply
        written = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
        usage = Usage(tokens, int(written / self._bytes_per_token) + self._thinking)
        self.billed += usage
        return Reply(reply.text, reply.calls, usage=usage)


async def work(folder, server, steps, task=TASK):
    settings = ModelSettings(name="ollama/small")
    model = ModelHandle(resolve_model(settings, {}), settings)
    model.model = server
    (folder / FILE_NAME).unlink(missing_ok=True)
    with closing(Session(folder)) as session:
        session.open(folder, lambda _event: None)
        session.emit(UserPromptEvent(task))
        budget = Budget(session.ledger, [TokenPool(10**9)], session.emit)

        def make_format(client):
            return ToolCallFormat(client, PREFIX, session.conversation, None, session.emit)

        client = ModelClient(model, budget, session.conversation, make_format, session.emit)
        for number, (text, sizes) in enumerate([*steps, (5, [])]):
            arguments = [json.dumps({"path": "a", "content": "c" * size}) for size, _ in sizes]
            calls = [ToolCall(f"{number}.{index}", "tool", each) for index, each in enumerate(arguments)]
            server.reply = Reply("t" * text, tuple(calls))
            await client.next_reply()
            for call, (_, size) in zip(calls, sizes, strict=True):
                session.emit(ToolResultEvent(ToolResult(call.id, call.name, "r" * size)))
    return session


@given(STEPS, st.sampled_from([2, 3, 4.5]), st.sampled_from(["window", "in the error", "nothing"]))
def test_any_work_goes_on_in_8k_with_its_task_its_pairs_and_its_totals(tmp_path, steps, density, tells):
    server = Server(density, tells)
    session = asyncio.run(work(tmp_path, server, steps))

    assert session.ledger.turn.usage == server.billed
    with closing(Session(tmp_path)) as replayed:
        replayed.replay()
    assert replayed.conversation.messages == session.conversation.messages


def test_hidden_thinking_is_not_taken_for_a_task_that_does_not_fit(tmp_path):
    session = asyncio.run(work(tmp_path, Server(thinking=5000), [(5, [(5, 900)])] * 5, TASK * 30))
    assert session.conversation.iterations == 6


def test_a_stubbed_call_keeps_its_short_arguments_short_and_valid():
    arguments = '{"path": "灯籠\\ud83d", "content": "a\n' + "b" * 2000 + '"}'
    [call] = stub(Reply(calls=(ToolCall("id", "write_file", arguments),)), 0).calls
    assert call.arguments == '{"path": "灯籠\ufffd", "content": "[dropped to save room]"}'
