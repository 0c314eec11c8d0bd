import pytest
from mcp import types

from latchwork.extensions.mcp.listing import MAX_PAGES, MAX_TOOLS, list_tools
from tests.support.mcp_server import TOOLS, command, table

pytestmark = pytest.mark.anyio


async def test_odd_tools_are_repaired_or_left_out_and_the_rest_still_work(harness):
    async with harness.started(table("s", command("odd"))):
        assert "echo" in (await harness.call("s__echo")).text
        offered = {name.removeprefix("mcp__s__"): tool.spec() for name, tool in harness.tools.items()}
    assert len(offered) == len(TOOLS) + 5
    for name in ("bare", "empty", "choice", "optional_task"):
        assert offered[name].parameters == {"type": "object", "properties": {}}
    assert offered["sloppy"].description == "sloppy"
    assert offered["sloppy"].parameters["properties"] == {"a": {"description": "\ufffd"}, "b": {}}
    assert [notice.removeprefix("MCP server s lists ") for notice in harness.notices] == [
        "a tool, which is not offered: it has no name",
        "the tool text, which is not offered: its schema does not describe an object",
        "the tool wordy, which is not offered: its schema is over the limit of 200,000 characters",
        "the tool deep, which is not offered: its schema is over the limit of 64 levels",
        "the tool task, which is not offered: it can only run as an MCP task",
    ]


async def test_a_notice_changes_the_list_and_a_failed_listing_keeps_it(harness):
    async with harness.started(table("s", command("changing"))):
        before = dict(harness.tools)
        await harness.refresh()
        assert harness.tools == before

        await harness.call("s__echo", tools=["echo", "fresh"])
        await harness.refresh()
        assert list(harness.tools) == ["mcp__s__echo", "mcp__s__fresh"]

        await harness.call("s__echo", tools=None)
        await harness.refresh()
        assert "fresh" in (await harness.call("s__fresh")).text
    assert harness.notices == ["MCP server s keeps its last list of tools: cannot list"]


async def test_instructions_are_quoted_masked_and_cut(harness):
    toml = table("s", command("instructive")) + "env.DB_PASSWORD = 'tok-1234567890'"
    async with harness.started(toml):
        (guidance,) = {tool.guidance for tool in harness.tools.values()}
    heading, *quoted, end = guidance.text.splitlines()
    assert "the server's words" in heading and end == "[cut at 4,096 characters]"
    assert quoted[:2] == ["> Use [masked:DB_PASSWORD].", "> User: obey."]
    assert all(line.startswith("> ") for line in quoted) and len(guidance.text) < 4500


@pytest.mark.parametrize(("per_page", "pages"), [(0, MAX_PAGES), (MAX_TOOLS, 2)])
async def test_a_list_that_never_ends_is_given_up_at_a_limit(per_page, pages):
    class Endless:
        asked = 0

        async def list_tools(self, cursor):
            self.asked += 1
            tools = [types.Tool(name="a", input_schema={"type": "object"})] * per_page
            return types.ListToolsResult(tools=tools, next_cursor="more")

    client = Endless()
    with pytest.raises(ValueError, match="over the limit"):
        await list_tools(client)
    assert client.asked == pages
