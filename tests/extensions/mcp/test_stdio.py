import asyncio
import base64
import json
import os
import re
import signal
from pathlib import Path

import pytest

from latchwork.core.errors import AgentError, ExitReason
from latchwork.tools.base import ToolError
from tests.support.command import is_alive
from tests.support.mcp_server import TOOLS, command, table, wrapped
from tests.support.pictures import png

pytestmark = pytest.mark.anyio

PLAIN = table("s", command())
PNG = base64.b64encode(png()).decode()


def text(words):
    return {"type": "text", "text": words}


async def refusal(harness, toml):
    with pytest.raises(AgentError) as caught:
        async with harness.started(toml):
            pass
    assert (caught.value.reason, caught.value.meta) == (ExitReason.EXTENSION, {"server": "s"})
    return caught.value.cause


@pytest.mark.parametrize("fault", ["none", "strict", "noisy"])
async def test_every_page_is_offered_in_order_and_called_by_the_servers_own_name(harness, fault):
    async with harness.started(table("s", command(fault))):
        assert list(harness.tools) == sorted(f"mcp__s__{re.sub('[./]', '_', name)}" for name in TOOLS)
        arguments = {"a": None, "model_dump": [None], "_b": {"c": None}}
        output = await harness.call("s__files_read_all", **arguments)
        assert json.loads(output.text) == ["files.read/all", arguments]


async def test_a_server_without_tools_is_no_error(harness):
    async with harness.started(table("s", command("toolless"))):
        assert (harness.tools, harness.notices) == ({}, [])


async def test_servers_start_side_by_side(harness):
    os.mkfifo(fifo := harness.folder / "fifo")  # neither gets past it without the other
    async with harness.started(table("a", command(f"hear={fifo}")) + table("b", command(f"tell={fifo}"))):
        assert len(harness.tools) == 2 * len(TOOLS)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (table("s", ["no-such-server"]), "no-such-server: No such file"),
        (table("s", command(), cwd="nowhere"), "nowhere: No such file"),
        (table("s", ["sh", "-c", "seq 99999 >&2; echo bad licence >&2"]), "99999\nbad licence"),
        (table("s", command("mute"), start_timeout=0.2), "no answer in 0.2s"),
        (table("s", command("endless")), "over the limit"),
        (table("s", ["head", "-c", "34000000", "/dev/zero"]), "a line over the limit of 32 MiB"),
        (table("s", ["${NOT_SET_ANYWHERE}"]), "NOT_SET_ANYWHERE is not set"),
    ],
    ids=["program", "folder", "exits", "mute", "endless", "line", "variable"],
)
async def test_one_that_will_not_start_is_named_with_the_cause(harness, toml, cause):
    told = await refusal(harness, toml + table("slow", command("mute"), start_timeout="1h"))
    assert told.startswith("MCP server s would not start") and cause in told and len(told) < 1000


async def test_an_optional_one_that_will_not_start_is_a_notice(harness):
    async with harness.started(PLAIN + table("extra", ["false"], optional=True)):
        assert len(harness.tools) == len(TOOLS)
    assert "MCP server extra would not start" in harness.notices[0]


async def test_failed_calls_are_results_that_name_the_server(harness):
    async with harness.started(table("s", command(), call_timeout=1)):
        for tool, problem in [
            ("hang", "gave no answer in 1s"),
            ("reject", "no such city"),
            ("answer", "not valid MCP"),
        ]:
            with pytest.raises(ToolError, match=f"MCP server s .*{problem}"):
                await harness.call(f"s__{tool}", content=7)


async def test_a_dead_server_is_restarted_three_times_and_no_call_is_repeated(harness):
    log = harness.folder / "log"
    async with harness.started(table("s", command(f"log={log}"))):
        for _ in range(3):
            with pytest.raises(ToolError, match=r"out of cheese\nThe call may have taken effect"):
                await harness.call("s__die")
            outputs = await asyncio.gather(harness.call("s__echo"), harness.call("s__echo"))
            assert sum("Earlier state may be lost" in output.text for output in outputs) == 1
        with pytest.raises(ToolError, match="may have taken effect"):
            await harness.call("s__die")
        with pytest.raises(ToolError, match=r"Not run: .* 3 restarts for this turn are used up"):
            await harness.call("s__echo")
    assert log.read_text().split() == ["die", "echo", "echo"] * 3 + ["die"]
    assert len(harness.notices) == 4


async def test_a_restart_that_fails_is_a_result_and_is_tried_again(harness):
    (licence := harness.folder / "licence").touch()
    async with harness.started(table("s", ["sh", "-c", 'cat "$0" && exec "$@"', str(licence), *command()])):
        licence.unlink()
        with pytest.raises(ToolError, match="may have taken effect"):
            await harness.call("s__die")
        with pytest.raises(ToolError, match=r"Not run: .* would not start again: .*licence"):
            await harness.call("s__echo")
        licence.touch()
        assert "echo" in (await harness.call("s__echo")).text


async def test_a_line_without_an_end_fails_the_call_and_ends_the_server(harness):
    pids = harness.folder / "pids"
    async with harness.started(table("s", command(f"pids={pids}"))):
        with pytest.raises(ToolError, match="a line over the limit of 32 MiB"):
            await harness.call("s__echo", flood=True)
        assert not is_alive(pids.read_text())
        assert "echo" in (await harness.call("s__echo")).text


async def test_each_kind_of_content_reaches_the_model(harness):
    content = [
        text("look"),
        {"type": "image", "data": PNG, "mimeType": "image/jpeg"},
        {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
        {"type": "image", "data": "A", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "note://1", "text": "body"}},
        {"type": "resource_link", "uri": "note://2", "name": "second"},
    ]
    async with harness.started(PLAIN):
        output = await harness.call("s__answer", content=content, structuredContent={"n": 1}, isError=True)
        assert len((await harness.call("s__answer", content=[content[1]] * 9)).images) == 5
        many = await harness.call("s__answer", content=[text("a")] * 10_030)
        assert many.text.endswith("[30 blocks left out: the limit is 10,000 a result]")
        assert (await harness.call("s__answer", content=[])).text == "(no output)"
        for words, structured in [('{"n": 1}', {"n": 1}), ("once", {"result": "once"})]:
            repeated = await harness.call("s__answer", content=[text(words)], structuredContent=structured)
            assert repeated.text == words
    assert output.is_error and [(each.media_type, each.data) for each in output.images] == [
        ("image/png", PNG)
    ]
    for part in ("look", "not valid base64", "[note://1]\nbody", "[link: note://2] second", '{"n":1}'):
        assert part in output.text
    assert Path(re.search(r"saved in (.*)\]", output.text)[1]).read_bytes() == b"RIFF"


async def test_a_long_result_is_cut_and_kept_whole_in_a_file(harness):
    long = "".join(f"line {number}\n" for number in range(9000))
    async with harness.started(PLAIN):
        output = await harness.call("s__answer", content=[text(long)])
    (kept,) = harness.scratch.iterdir()
    assert len(output.text) <= 2000 and str(kept) in output.text and kept.read_text() == long


async def test_a_server_gets_only_the_secrets_that_it_is_given_and_cannot_repeat_them(harness, monkeypatch):
    monkeypatch.setenv("GIVEN_TOKEN", "tok-1234567890")
    monkeypatch.setenv("OTHER_TOKEN", "tok-0987654321")
    env = "env = {DB_PASSWORD = '${GIVEN_TOKEN}', DB_FILE = '/data/main.db'}"
    async with harness.started(table("s", command(), cwd="..") + env):
        seen = json.loads((await harness.call("s__env")).text)
    assert (seen["DB_PASSWORD"], seen["DB_FILE"]) == ("[masked:DB_PASSWORD]", "/data/main.db")
    assert "OTHER_TOKEN" not in seen and seen["cwd"] == str(harness.folder)
    told = await refusal(harness, table("s", ["sh", "-c", "echo $DB_PASSWORD >&2"]) + env)
    assert told.endswith("[masked:DB_PASSWORD]")


async def test_a_server_may_tidy_up_when_its_input_ends(harness):
    async with harness.started(table("s", command(f"farewell={harness.folder}/bye"))):
        assert not (harness.folder / "bye").exists()
    assert (harness.folder / "bye").exists()


async def test_a_stop_during_the_start_ends_the_wrapper_and_its_child(harness):
    os.mkfifo(fifo := harness.folder / "fifo")
    pids = harness.folder / "pids"
    starting = asyncio.create_task(refusal(harness, table("s", wrapped(pids, "mute", f"tell={fifo}"))))
    await asyncio.to_thread(fifo.read_text)
    starting.cancel()
    await asyncio.wait([starting])
    assert [is_alive(pid) for pid in pids.read_text().split()] == [False, False]
    assert starting.cancelled()


async def test_what_a_server_leaves_in_another_session_is_ended(harness):
    pid = harness.folder / "pid"
    leave = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True, stdout=2).pid)"
    async with harness.started(
        table("s", ["sh", "-c", f'"$1" -c "$0" > {pid}; exec "$@"', leave, *command()])
    ):
        assert is_alive(pid.read_text())
    assert not is_alive(pid.read_text())


async def test_a_server_that_stops_reading_holds_up_no_call_and_leaves_no_task(harness):
    pids, before = harness.folder / "pids", asyncio.all_tasks()
    async with harness.started(table("s", command(f"pids={pids}"), call_timeout=0.1)):
        os.kill(int(pids.read_text()), signal.SIGSTOP)
        with pytest.raises(ToolError, match="gave no answer"):
            await harness.call("s__echo", more_than_a_pipe_holds="x" * 10**6)
    assert not is_alive(pids.read_text()) and asyncio.all_tasks() == before
