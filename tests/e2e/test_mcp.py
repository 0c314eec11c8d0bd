import json
import re
import signal
import sys
from importlib.util import find_spec

import pytest

from tests.support.command import AGENT, is_alive
from tests.support.manual import example
from tests.support.mcp_server import command, table, wrapped
from tests.support.programs import needs
from tests.support.server import call, finish, say


def alive(pids):
    return [is_alive(pid) for pid in pids.read_text().split()]


@needs("mcp-server-time", "mcp-server-everything")
def test_the_manuals_examples_work_with_the_reference_servers(project):
    project.write({".mcp.json": example("extensions.md", "json")}).user_config(
        example("extensions.md", "toml", 1)
    )
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    script = [
        call("mcp__time__convert_time", time="12:00", **zones),
        call("mcp__time__get_current_time", timezone="Nowhere/Land"),
        call("mcp__everything__get-tiny-image"),
        finish(),
    ]
    ran = project.run(script, "--trust", "-m", "anthropic/scripted").ended()
    assert "T21:00:00+09:00" in ran.results[0] and "Nowhere/Land" in ran.results[1]
    assert b'"image/png"' in ran.requests[-1].raw
    assert "tracker would not start: the variable TRACKER_URL is not set" in ran.stderr


def test_an_sdk_servers_instructions_and_changing_tools_reach_each_agent_that_may_use_them(project):
    project.user_config(table("s", [sys.executable, find_spec("tests.support.mcp_sdk_server").origin]))

    def search(request):
        (schema,) = (
            tool["input_schema"] for tool in request.body["tools"] if tool["name"] == "mcp__s__search"
        )
        (where,) = schema["properties"].keys() - {"pages"}
        (size,) = schema["$defs"]["Page"]["properties"]
        assert re.fullmatch(r"\w+", where + size)
        return call("mcp__s__search", **{where: "new", "pages": [{size: 7}]})

    def spawn(**task):
        return call("spawn_subagent", tasks=[{"task": "Help.", **task}])

    free_child = [spawn(), call("mcp__s__login"), call("mcp__s__query"), finish()]
    narrow_child = [spawn(tools=["mcp__s__query"]), finish()]
    plain_child = [spawn(tools=["search"]), finish()]
    script = [*free_child, *narrow_child, *plain_child, call("mcp__s__drop"), search, finish()]
    ran = project.run(script, "-m", "anthropic/scripted", "--deny", "mcp__s__drop").ended()

    first, _, logged_in, queried, _, narrow, _, plain, *_, last = ran.requests
    assert "mcp__s__login" in first.tool_names and "mcp__s__query" not in first.tool_names
    for request in (logged_in, last):
        assert {"mcp__s__login", "mcp__s__query", "mcp__s__drop"} & set(request.tool_names) == {
            "mcp__s__query"
        }
    assert (
        queried.results[-1] == "rows" and last.results[-1] == "new 7" and "mcp__s__drop" in last.results[-2]
    )
    assert set(narrow.tool_names) == {"mcp__s__query", "finish"}
    told = [request.raw.count(b"> Log in first.") for request in (first, queried, narrow, plain, last)]
    assert told == [1, 1, 1, 0, 1] and "Log in" not in first.system


def test_a_call_that_only_reports_progress_ends_with_the_turn(project):
    project.user_config(table("s", command("busy"), call_timeout=0.5))
    ran = project.run([call("mcp__s__hang")], "--timeout", "3s").ended("TIMEOUT")
    assert "gave no answer" not in ran.stderr


def test_an_untrusted_projects_server_does_not_run_and_costs_no_import(project):
    marker = project.outside / "marker"
    project.write(
        {".mcp.json": json.dumps({"mcpServers": {"s": {"command": "touch", "args": [str(marker)]}}})}
    )
    ran = project.run([say("Done.")], env={"PYTHONPROFILEIMPORTTIME": "1"}, program=[AGENT])
    assert ran.exit_code == 0 and "agent trust" in ran.stderr
    assert "latchwork.extensions.mcp" in ran.stderr and "mcp.client" not in ran.stderr

    project.write({"agent.toml": table("t", ["touch", str(marker)], optional=True)})
    assert "agent trust" in project.run([]).ended("CONFIG").stderr
    assert not marker.exists()
    assert "MCP server s would not start" in project.run([], "--trust", "--json").ended("EXTENSION").stderr
    assert marker.exists()


def test_calls_pass_through_rules_and_hooks_and_a_noisy_server_stays_off_our_streams(project):
    pids, log = project.outside / "pids", project.outside / "log"
    project.user_config(
        f"hooks.before_tool = 'cat >> {log}'\n"
        + table("s", wrapped(pids, "noisy"))
        + "env.A = 'not-for-show'"
    )
    script = [call("mcp__s__echo", a=None), call("mcp__s__die"), call("mcp__s__env"), say("Done.")]
    rules = ["--allow", "mcp__s__e*", "--deny", "mcp__s__env"]
    ran = project.run(script, "--mode", "discuss", *rules).ended()

    assert ran.stdout == "Done.\n" and "noise" not in ran.stderr
    assert {"mcp__s__echo", "mcp__s__die"} & set(ran.requests[0].tool_names) == {"mcp__s__echo"}
    assert ran.results[0] == '["echo", {"a": null}]'
    assert ran.results[1].startswith("AGENT_E_READ_ONLY") and "PATH" not in ran.results[2]
    assert json.loads(log.read_text())["arguments"] == {"a": None}
    assert "not-for-show" not in project.journal_path(ran.session).read_text()
    assert alive(pids) == [False, False]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_wrapper_and_its_child_are_gone_after_a_signal_or_else_after_the_resume(project, number):
    pids = project.outside / "pids"
    (config := project.outside / "mcp.toml").write_text(table("s", wrapped(pids)))
    with project.start("run", "Go.", "--jsonl", "--config", config, script=[call("mcp__s__hang")]) as running:
        running.read_until("call")
        running.process.send_signal(number)
        ran = running.wait()
    if number == signal.SIGKILL:
        assert alive(pids) == [True, True]
        config.write_text(table("s", command()))
        ran = project.resume("last", [say("Done.")], "--config", config)
    ran.ended("TERMINATED" if number == signal.SIGTERM else None)
    assert alive(pids) == [False, False]
