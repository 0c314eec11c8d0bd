import asyncio
import base64
import json
import os
import re
import signal
from pathlib import Path

import pytest

from latchwork.errors import AgentError, Ending
from latchwork.tools.base import ToolError
from tests.support.command import is_alive
from tests.support.mcp_server import TOOLS, command, table, wrapped
from tests.support.pictures import png

pytestmark = pytest.mark.anyio

PLAIN = table("s", command())
PNG = base64.b64encode(png()).decode()


def text(words):
    return {"type": "text", "text": words}


async def refusal(bench, toml):
    with pytest.raises(AgentError) as caught:
        async with bench.started(toml):
            pass
    assert (caught.value.ending, caught.value.meta) == (Ending.EXTENSION, {"server": "s"})
    return caught.value.cause


@pytest.mark.parametrize("fault", ["none", "strict", "noisy"])
async def test_every_page_is_offered_in_order_and_called_by_the_servers_own_name(bench, fault):
    async with bench.started(table("s", command(fault))):
        assert list(bench.tools) == sorted(f"mcp__s__{re.sub('[./]', '_', name)}" for name in TOOLS)
        arguments = {"a": None, "model_dump": [None], "_b": {"c": None}}
        output = await bench.call("s__files_read_all", **arguments)
        assert json.loads(output.text) == ["files.read/all", arguments]


async def test_a_server_without_tools_is_no_error(bench):
    async with bench.started(table("s", command("toolless"))):
        assert (bench.tools, bench.notices) == ({}, [])


async def test_servers_start_side_by_side(bench):
    os.mkfifo(fifo := bench.folder / "fifo")  # neither gets past it without the other
    async with bench.started(table("a", command(f"hear={fifo}")) + table("b", command(f"tell={fifo}"))):
        assert len(bench.tools) == 2 * len(TOOLS)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (table("s", ["no-such-server"]), "no-such-server: No such file"),
        (table("s", command(), cwd="nowhere"), "nowhere: No such file"),
        (table("s", ["sh", "-c", "seq 99999 >&2; echo bad licence >&2"]), "99999\nbad licence"),
        (table("s", command("mute"), start_timeout=0.2), "no answer in 0.2s"),
        (table("s", command("endless")), "over the limit"),
        (table("s", command("wordy")), "the schema of echo is over the limit"),
        (table("s", command("sloppy")), "not valid MCP (tools.0.inputSchema"),
        (table("s", ["${NOT_SET_ANYWHERE}"]), "NOT_SET_ANYWHERE is not set"),
    ],
    ids=["program", "folder", "exits", "mute", "endless", "wordy", "sloppy", "variable"],
)
async def test_one_that_will_not_start_is_named_with_the_cause(bench, toml, cause):
    told = await refusal(bench, toml + table("slow", command("mute"), start_timeout="1h"))
    assert told.startswith("MCP server s would not start") and cause in told and len(told) < 1000


async def test_an_optional_one_that_will_not_start_is_a_notice(bench):
    async with bench.started(PLAIN + table("extra", ["false"], optional=True)):
        assert len(bench.tools) == len(TOOLS)
    assert "MCP server extra would not start" in bench.notices[0]


async def test_failed_calls_are_results_that_name_the_server(bench):
    async with bench.started(table("s", command(), call_timeout=1)):
        for tool, problem in [
            ("hang", "gave no answer in 1s"),
            ("reject", "no such city"),
            ("answer", "not valid MCP"),
            ("die", "out of reach.*out of cheese"),
            ("echo", "out of reach"),
        ]:
            with pytest.raises(ToolError, match=f"MCP server s .*{problem}"):
                await bench.call(f"s__{tool}", content=7)


async def test_each_kind_of_content_reaches_the_model(bench):
    content = [
        text("look"),
        {"type": "image", "data": PNG, "mimeType": "image/jpeg"},
        {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
        {"type": "image", "data": "A", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "note://1", "text": "body"}},
        {"type": "resource_link", "uri": "note://2", "name": "second"},
    ]
    async with bench.started(PLAIN):
        output = await bench.call("s__answer", content=content, structuredContent={"n": 1}, isError=True)
        assert len((await bench.call("s__answer", content=[content[1]] * 9)).images) == 5
        assert (await bench.call("s__answer", content=[])).text == "(no output)"
        for words, structured in [('{"n": 1}', {"n": 1}), ("once", {"result": "once"})]:
            repeated = await bench.call("s__answer", content=[text(words)], structuredContent=structured)
            assert repeated.text == words
    assert output.is_error and [(each.media_type, each.data) for each in output.images] == [
        ("image/png", PNG)
    ]
    for part in ("look", "not valid base64", "[note://1]\nbody", "[link: note://2] second", '{"n":1}'):
        assert part in output.text
    assert Path(re.search(r"saved in (.*)\]", output.text)[1]).read_bytes() == b"RIFF"


async def test_a_long_result_is_cut_and_kept_whole_in_a_file(bench):
    long = "".join(f"line {number}\n" for number in range(9000))
    async with bench.started(PLAIN):
        output = await bench.call("s__answer", content=[text(long)])
    (kept,) = bench.scratch.iterdir()
    assert len(output.text) <= 2000 and str(kept) in output.text and kept.read_text() == long


async def test_a_server_gets_only_the_secrets_that_it_is_given_and_cannot_repeat_them(bench, monkeypatch):
    monkeypatch.setenv("GIVEN_TOKEN", "tok-1234567890")
    monkeypatch.setenv("OTHER_TOKEN", "tok-0987654321")
    env = "env = {DB_PASSWORD = '${GIVEN_TOKEN}', DB_FILE = '/data/main.db'}"
    async with bench.started(table("s", command(), cwd="..") + env):
        seen = json.loads((await bench.call("s__env")).text)
    assert (seen["DB_PASSWORD"], seen["DB_FILE"]) == ("[masked:DB_PASSWORD]", "/data/main.db")
    assert "OTHER_TOKEN" not in seen and seen["cwd"] == str(bench.folder)
    told = await refusal(bench, table("s", ["sh", "-c", "echo $DB_PASSWORD >&2"]) + env)
    assert told.endswith("[masked:DB_PASSWORD]")


async def test_a_server_may_tidy_up_when_its_input_ends(bench):
    async with bench.started(table("s", command(f"farewell={bench.folder}/bye"))):
        assert not (bench.folder / "bye").exists()
    assert (bench.folder / "bye").exists()


async def test_a_stop_during_the_start_ends_the_wrapper_and_its_child(bench):
    os.mkfifo(fifo := bench.folder / "fifo")
    pids = bench.folder / "pids"
    starting = asyncio.create_task(refusal(bench, table("s", wrapped(pids, "mute", f"tell={fifo}"))))
    await asyncio.to_thread(fifo.read_text)
    starting.cancel()
    await asyncio.wait([starting])
    assert [is_alive(pid) for pid in pids.read_text().split()] == [False, False]
    assert starting.cancelled()


async def test_what_a_server_leaves_in_another_session_is_ended(bench):
    pid = bench.folder / "pid"
    leave = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True, stdout=2).pid)"
    async with bench.started(table("s", ["sh", "-c", f'"$1" -c "$0" > {pid}; exec "$@"', leave, *command()])):
        assert is_alive(pid.read_text())
    assert not is_alive(pid.read_text())


async def test_a_server_that_stops_reading_holds_up_no_call_and_leaves_no_task(bench):
    pids, before = bench.folder / "pids", asyncio.all_tasks()
    async with bench.started(table("s", command(f"pids={pids}"), call_timeout=0.1)):
        os.kill(int(pids.read_text()), signal.SIGSTOP)
        with pytest.raises(ToolError, match="gave no answer"):
            await bench.call("s__echo", more_than_a_pipe_holds="x" * 10**6)
    assert not is_alive(pids.read_text()) and asyncio.all_tasks() == before
