import json
import signal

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
    project.write({".mcp.json": example("mcp.md", "json")}).user_config(example("mcp.md", "toml"))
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
