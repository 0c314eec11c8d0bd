import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from latchwork.core.events import MAIN_AGENT, ModelResponseEvent, SubagentStartEvent
from latchwork.core.messages import Reply
from latchwork.runtime.agents import supervise
from latchwork.session.session import Session


@pytest.mark.anyio
async def test_a_subagent_that_runs_out_of_time_keeps_its_last_text(tmp_path):
    async def run():
        session.emit(ModelResponseEvent(1, "model", Reply("Half way.")), "subagent1")
        await asyncio.Event().wait()

    with closing(Session(tmp_path)) as session:
        session.open(tmp_path, lambda _event: None)
        settings = SimpleNamespace(subagents=SimpleNamespace(timeout=0.001))
        start = SubagentStartEvent("subagent", MAIN_AGENT, "Wait.", "model")
        end = await supervise(SimpleNamespace(session=session, settings=settings), "subagent1", start, run)
    assert (end.code, end.text) == ("AGENT_E_TIMEOUT", "Half way.")
