import stat
from contextlib import closing
from unittest.mock import AsyncMock

import pytest

from latchwork.agent.folder_instructions import FolderInstructions
from latchwork.agent.tool_executor import TRACEBACKS_FILE, ToolExecutor
from latchwork.core.events import MAIN_AGENT, NoticeEvent
from latchwork.core.messages import Reply, ToolCall
from latchwork.session.session import Session
from latchwork.tools.base import Params, Tool, ToolError, Toolset
from latchwork.utils.masking import Masker

pytestmark = pytest.mark.anyio

SECRET = "dummy-4f9a1c77e2b0"


class Broken(Tool):
    name = "broken"
    params = Params

    def __init__(self, error):
        self._error = error

    async def run(self, params):
        raise self._error


async def call_broken_tool(folder, error):
    """Return the result that the model gets, and the notices that the user gets."""
    events = []
    with closing(Session(folder)) as session:
        session.open(folder, events.append, Masker({"API_TOKEN": SECRET}))
        folders = AsyncMock(FolderInstructions)
        executor = ToolExecutor(
            Toolset([Broken(error)]), AsyncMock(), AsyncMock(), folders, session, MAIN_AGENT
        )
        reply = Reply(calls=(ToolCall("call1", "broken", "{}"),))
        await executor.execute(reply, output_limit=1000, over_cap=False)
    return events[-1].result, [event.text for event in events if isinstance(event, NoticeEvent)]


async def test_a_bug_in_a_tool_leaves_a_masked_private_traceback_that_a_notice_names(tmp_path):
    result, [notice] = await call_broken_tool(tmp_path, RuntimeError(f"{SECRET} \ud83d"))

    path = tmp_path / TRACEBACKS_FILE
    assert result.is_error
    assert result.text.startswith("broken failed: RuntimeError")
    assert str(path) in notice
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    text = path.read_text()
    assert all(part in text for part in ("call1 of broken", "raise self._error", "[masked:API_TOKEN]"))
    assert SECRET not in text


async def test_a_later_traceback_is_added_to_the_file(tmp_path):
    (tmp_path / TRACEBACKS_FILE).write_text("The first.\n")
    await call_broken_tool(tmp_path, KeyError("name"))
    assert (tmp_path / TRACEBACKS_FILE).read_text().startswith("The first.\nlatchwork ")


async def test_a_traceback_that_cannot_be_saved_does_not_end_the_turn(tmp_path):
    (tmp_path / TRACEBACKS_FILE).mkdir()
    result, [notice] = await call_broken_tool(tmp_path, KeyError("name"))
    assert result.is_error
    assert "could not be saved" in notice


async def test_a_tools_own_refusal_is_no_bug(tmp_path):
    result, notices = await call_broken_tool(tmp_path, ToolError("Name a file."))
    assert (result.text, notices) == ("Name a file.", [])
    assert not (tmp_path / TRACEBACKS_FILE).exists()
