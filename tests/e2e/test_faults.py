"""Faults that the soak and the fuzzer can produce, each pinned down, and a sample of both."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fuzz.__main__ import TARGETS, load
from tests.support.command import WIRE_MODELS, after
from tests.support.projects import write
from tests.support.server import call, calls, finish, raw, raw_call

NESTED = {depth: "[" * depth + "]" * depth for depth in (700, 960, 5000)}


def test_a_signal_while_the_interpreter_exits_does_not_change_the_exit_status(project):
    # The sys module is cleared after the interpreter has dropped its signal handlers.
    late = "import os, sys\nclass Late:\n def __del__(self, kill=os.kill, me=os.getpid()): kill(me, 15)"
    project.agent("run", "--no-such-flag", program=after(f"{late}\nsys.late = Late()")).ended("USAGE")


@pytest.mark.parametrize("arguments", [("undo", "last"), ("diff", "last"), ("export", "last", "../export")])
def test_a_signal_inside_the_event_loop_stops_a_command_that_runs_no_turn(project, arguments):
    project.run([write("work"), finish()]).ended()
    in_a_callback = (
        "import asyncio, signal\n"
        "from latchwork.session.changes import SessionChanges\n"
        "async def interrupted(self):\n"
        "    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)\n"
        "    await asyncio.sleep(30)\n"
        "SessionChanges.file_histories = interrupted"
    )
    project.agent(*arguments, setup=in_a_callback).ended("INTERRUPTED")
    assert project.read("work") == "text\n"


def test_a_signal_inside_a_finalizer_is_not_lost(project):
    in_a_finalizer = (
        "import signal, time, latchwork.cli.commands.sessions as sessions\n"
        "class Doomed:\n"
        "    def __del__(self): signal.raise_signal(signal.SIGINT)\n"
        "def list_sessions(*_, **__): Doomed(); time.sleep(30)\n"
        "sessions.list_sessions = list_sessions"
    )
    project.agent("sessions", setup=in_a_finalizer).ended("INTERRUPTED")


def test_no_room_for_the_first_record_leaves_no_damaged_session(project):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))"
    project.run([], setup=no_room).ended("SESSION")
    assert json.loads(project.agent("sessions", "--json").stdout) == []


def test_no_room_in_the_temp_folder_is_not_called_a_bug(project):
    full = "import tempfile\ndef f(*_, **__): raise OSError(28, 'No space left', '/t')\ntempfile.mkdtemp = f"
    assert "cannot write /t: No space left" in project.run([], setup=full).ended("SESSION").stderr


@pytest.mark.parametrize("extra", [NESTED[700], '{"score": NaN}'], ids=["nested", "NaN"])
def test_a_servers_own_data_that_cannot_be_sent_back_is_dropped(project, extra):
    made = {"id": "x", "function": {"name": "search", "arguments": "{}"}, "extra_content": "EXTRA"}
    event = json.dumps({"choices": [{"delta": {"tool_calls": [made]}, "finish_reason": "stop"}]})
    ran = project.run([raw(f"data: {event}\n\n".replace('"EXTRA"', extra).encode()), finish()]).ended()
    assert b"extra_content" not in ran.requests[-1].raw


@pytest.mark.parametrize("model", WIRE_MODELS)
def test_deeply_nested_arguments_are_the_models_mistake(project, model):
    nested = [
        raw_call(name, f'{{"status": {each}}}') for name in ("search", "finish") for each in NESTED.values()
    ]
    ran = project.run([calls(*nested), finish()], "-m", model).ended()
    assert b"[[[" not in ran.requests[-1].raw


def test_recorded_thinking_of_the_wrong_shape_is_dropped_on_resume(project):
    script = [calls(call("search"), thinking="Hm."), finish()]
    session = project.run(script, "-m", "anthropic/scripted").ended().session
    journal = project.journal_path(session)
    journal.write_bytes(journal.read_bytes().replace(b'{"type":"tool_use"}', b"7"))
    project.resume(session, [finish()], "Again.", env={"AGENT_MODEL": None}).ended()
    assert "thinking_dropped" in [record["type"] for record in project.journal(session)]


def test_a_recorded_cost_that_cannot_be_added_up_is_damage(project):
    session = project.run([finish()]).ended().session
    journal = project.journal_path(session)
    journal.write_bytes(journal.read_bytes().replace(b'"cost_usd":null', b'"cost_usd":"1e999999999"', 2))
    assert "damaged at line" in project.resume(session, []).ended("SESSION").stderr


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "growth"])
def test_each_parser_keeps_its_invariants(target):
    for seed in range(20):
        load(target)(random.Random(seed))


@pytest.mark.skipif(sys.platform != "linux", reason="the soak needs Linux")
def test_a_run_of_each_kind_in_the_soak_breaks_no_promise():
    kinds = ("batch", "stuck", "attempts", "evidence", "bulk", "undo", "output", "mixed")
    # From this seed on, the first run of each kind is a short one.
    flags = ["--seed", "350", "--runs", "8", "--workers", "2", *(f"--kind={kind}" for kind in kinds)]
    command = [sys.executable, "-m", "benchmarks.soak", *flags]
    soak = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert soak.returncode == 0 and "8 runs" in soak.stdout, soak.stdout + soak.stderr
