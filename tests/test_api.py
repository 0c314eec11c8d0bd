import asyncio
import dataclasses
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from importlib.resources import files

import pytest
import typer

import latchwork
from latchwork import events
from latchwork.cli.main import app
from latchwork.runtime.options import Keywords, ResumeKeywords
from latchwork.session.journal import EVENT_TYPES
from tests.support.command import Gate, Project, is_alive
from tests.support.manual import example
from tests.support.projects import FIX, MENDED, RED, UNITTEST, shell, write
from tests.support.server import ScriptedServer, call, finish, forever


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project that this process works in, with nothing of the real environment."""
    project = Project(tmp_path)
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def serve(project, monkeypatch):
    with ExitStack() as servers:

        def start(*script):
            server = servers.enter_context(ScriptedServer(script))
            monkeypatch.setenv("AGENT_BASE_URL", server.url)
            return server

        yield start


def test_the_public_names_are_pinned():
    assert latchwork.__all__ == [
        *("AgentError", "Event", "Result", "events"),
        *("resume", "resume_async", "run", "run_async"),
    ]
    assert all(getattr(latchwork, name) for name in latchwork.__all__)
    assert files("latchwork").joinpath("py.typed").is_file()


def test_every_journalled_event_is_public_and_frozen():
    public = {getattr(events, name) for name in events.__all__}
    assert set(EVENT_TYPES.values()) - public == {latchwork.Result}
    with pytest.raises(dataclasses.FrozenInstanceError):
        events.NoticeEvent("a").text = "b"


@pytest.mark.parametrize(("command", "keywords"), [("run", Keywords), ("resume", ResumeKeywords)])
def test_every_flag_but_those_for_output_is_a_keyword(command, keywords):
    flags = {parameter.name for parameter in typer.main.get_command(app).commands[command].params}
    assert flags - set(keywords.__annotations__) - {"prompt", "session"} == {
        "json",
        "jsonl",
        "quiet",
        "verbose",
    }
    assert set(keywords.__annotations__) <= flags


def test_a_run_with_attempts_gives_one_result_as_its_last_event(project, serve):
    project.write(RED)
    serve(finish(status="blocked"), FIX, finish("Fixed."))
    seen, strong = [], "openai-compatible/strong"
    result = latchwork.run(
        "Fix it", verify=UNITTEST, attempts=1, escalate=[strong], require="passed", on_event=seen.append
    )
    assert ([attempt.exit_code for attempt in result.attempts], result.model) == ([27, 0], strong)
    assert [event for event in seen if event.type == "result"] == seen[-1:] == [result]


def test_a_run_gives_its_events_and_result_and_touches_nothing_of_the_process(project, serve, capfd):
    project.write(RED)
    serve(FIX, finish("Fixed."))
    seen, handlers = [], set()

    def on_event(event):
        seen.append(event)
        handlers.add((signal.getsignal(signal.SIGINT), threading.current_thread()))

    result = latchwork.run("Fix it", verify=UNITTEST, on_event=on_event)

    result.raise_for_status()
    assert (result.exit_code, result.verified, result.changed_files) == (0, True, ("calc.py",))
    assert project.read("calc.py") == MENDED
    assert seen[-1] == result
    journalled = [event.type for event in seen if event.is_journalled]
    assert journalled == [record["type"] for record in project.journal(result.session)]
    assert handlers == {(signal.getsignal(signal.SIGINT), threading.current_thread())}
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(("sandbox", "matches"), [("workspace", "0"), ("off", "1")])
def test_only_the_sandbox_hides_the_callers_environment_in_proc(project, serve, sandbox, matches):
    serve(shell("cat /proc/$CALLER/environ | grep -ac A_TOKEN > matches"), finish())
    code = f"""
import latchwork, os
os.environ["CALLER"] = str(os.getpid())
latchwork.run("Look.", no_verify=True, sandbox={sandbox!r})
"""
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "A_TOKEN": "hush-12345678"}, check=True)
    assert project.read("matches").strip() == matches


def test_the_manuals_first_example_prints_what_it_says(project, serve, capsys):
    project.write(RED)
    serve(FIX, finish())
    exec(example("python.md", "python"))
    assert capsys.readouterr().out.strip() == example("python.md", "text").strip()


def test_the_manuals_event_handler_sees_each_call(project, serve, capsys):
    project.write(RED)
    serve(FIX, finish())
    exec(example("python.md", "python", 1), {"latchwork": latchwork})
    assert capsys.readouterr().out == "calling edit_file\ncalling finish\n"


def test_a_failed_run_is_a_result_that_can_raise_and_be_resumed(project, serve):
    serve(write("a"), write("b"), finish())
    stopped = latchwork.run("Write.", max_iterations=1, no_verify=True)
    with pytest.raises(latchwork.AgentError) as raised:
        stopped.raise_for_status()
    assert (raised.value.code, raised.value.exit_code) == ("AGENT_E_MAX_ITERATIONS", 20)
    assert raised.value.next_steps[0] == f"agent resume {stopped.session} --max-iterations 2 --no-verify"

    resumed = latchwork.resume("last", max_iterations=5)
    assert (resumed.exit_code, resumed.session) == (0, stopped.session)


def test_a_plan_waits_and_is_approved_by_name(project, serve):
    serve(call("propose_plan", plan="Write a."), write("a"), finish())
    pending = latchwork.run("Plan it.", mode="plan")
    assert (pending.status, pending.answer) == ("pending", "Write a.")
    with pytest.raises(latchwork.AgentError, match="needs --by"):
        latchwork.resume(pending.session, approve=True)
    approved = asyncio.run(latchwork.resume_async(pending.session, approve=True, by="ops"))
    assert (approved.exit_code, approved.changed_files) == (0, ("a",))


def test_the_time_cap_ends_a_run_in_another_thread(project, serve):
    serve(forever(shell("sleep 600")))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(latchwork.run, "Wait.", timeout=timedelta(seconds=0.5)).result()
    assert result.code == "AGENT_E_TIMEOUT"


def test_the_time_cap_ends_the_wait_for_an_input_that_never_comes(project):
    os.mkfifo("pipe")
    with pytest.raises(latchwork.AgentError) as raised:
        latchwork.run(None, prompt_file="pipe", timeout=0.2)
    assert (raised.value.code, raised.value.next_steps) == ("AGENT_E_TIMEOUT", [])


def test_the_blocking_call_works_inside_a_running_loop(project, serve):
    serve(finish())

    async def notebook_cell():
        return latchwork.run("Do it.")

    assert asyncio.run(notebook_cell()).exit_code == 0


def test_cancelling_leaves_a_whole_journal_and_no_child(project, serve):
    gate, seen = Gate(project.root), []
    serve(shell("touch made; echo $$ > gate; sleep 600"))

    async def cancel_twice():
        task = asyncio.create_task(latchwork.run_async("Wait.", sandbox="off", on_event=seen.append))
        pid = await asyncio.to_thread(gate.wait)
        task.cancel()
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return pid

    assert not is_alive(asyncio.run(cancel_twice()))
    *_, answer, snapshot, result = project.journal(seen[0].session)
    assert (answer["type"], snapshot["moment"]) == ("tool_result", "end")
    assert (result["code"], result["changed_files"]) == ("AGENT_E_INTERRUPTED", ["made"])


@pytest.mark.parametrize("exception", [ValueError, KeyboardInterrupt])
def test_an_exception_in_the_handler_is_raised_after_the_wind_down(project, serve, exception):
    serve(shell("sleep 600"))
    seen = []

    def on_event(event):
        seen.append(event)
        if isinstance(event, events.ToolCallEvent):
            raise exception

    with pytest.raises(exception):
        latchwork.run("Wait.", on_event=on_event)
    assert project.journal(seen[0].session)[-1]["code"] == "AGENT_E_INTERRUPTED"


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("", {}, "no prompt"),
        (3, {}, "must be a str"),
        ("x", {"max_iteration": 3}, "no option 'max_iteration'"),
        ("x", {"approve": True}, "no option 'approve'"),
        ("x", {"no_verify": "no"}, "'no_verify' cannot be used"),
        ("x", {"max_iterations": 0}, "max.iterations"),
        ("x", {"verify": "true", "no_verify": True}, "cannot be used together"),
        ("x", {"workspace": "missing"}, "not a folder"),
        ("x", {"attach": "-"}, "cannot read -"),
        ("x", {"output_schema": {"type": 3}}, "schema cannot be used"),
        ("x", {"on_event": 3}, "on_event"),
    ],
)
def test_a_bad_argument_raises_and_leaves_no_session(project, serve, prompt, options, cause):
    serve()
    with pytest.raises(latchwork.AgentError, match=cause) as raised:
        latchwork.run(prompt, **options)
    assert raised.value.exit_code == 2
    assert not list(project.home.rglob("journal.jsonl"))


def test_python_values_become_settings(project, serve):
    serve(finish('{"a": 1}'))
    seen = []
    settings = {"web.enabled": True, "tests.paths": ["a", "b"], "limits.command_timeout": 7}
    result = latchwork.run(
        "-",
        workspace=project.root,
        timeout=90.5,
        set=settings,
        output_schema={"type": "object"},
        on_event=seen.append,
    )
    turn = next(event for event in seen if isinstance(event, events.TurnStartEvent))
    prompt = next(event for event in seen if isinstance(event, events.UserPromptEvent))
    assert (result.exit_code, prompt.text, turn.demands.output_schema) == (0, "-", {"type": "object"})
    saved = {".".join(entry["key"]): entry["value"] for entry in turn.config["values"]}
    assert saved.items() >= {**settings, "limits.timeout": 90.5}.items()


def test_importing_the_package_changes_nothing_in_the_process():
    code = """
import gc, logging, os, signal, sys, threading
def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    blocked = [name for name, module in sys.modules.items() if module is None]
    process = gc.get_threshold(), gc.get_freeze_count(), dict(os.environ), sys.path[:]
    logs = [logging.getLogger(name).handlers[:] for name in (None, "mcp", "client")]
    return handlers, blocked, process, logs, threading.active_count()
before = state()
import latchwork
assert not {"pydantic", "httpx", "typer"} & set(sys.modules)
latchwork.run, latchwork.events
import latchwork.providers.http.client, latchwork.extensions.mcp.server
assert state() == before and "typer" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_repeatable_option_takes_any_sequence_and_an_empty_one_is_left_out(project, serve, kind):
    project.write({"agent.toml": "[tests]\nmay_edit = ['kept/*']\n"})
    serve(finish(), finish())
    seen = []
    for globs in (["a/*", "b/*"], []):
        latchwork.run("Look.", no_verify=True, may_edit=kind(globs), on_event=seen.append)
    assert [event.demands.may_edit for event in seen if event.type == "turn"] == [("a/*", "b/*"), ("kept/*",)]
