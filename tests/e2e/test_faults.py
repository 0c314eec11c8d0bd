"""Faults that the soak and the fuzzer can produce, each pinned down, and a sample of both."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fuzz.__main__ import TARGETS, load
from tests.support.command import WIRE_MODELS
from tests.support.server import call, calls, finish, raw, raw_call

NESTED = {depth: "[" * depth + "]" * depth for depth in (700, 960, 5000)}


def after(setup):
    """The command, in an interpreter that has first run `setup`."""
    return (sys.executable, "-c", f"{setup}\nfrom latchwork.__main__ import main\nmain()")


def test_a_signal_while_the_interpreter_exits_does_not_change_the_exit_status(project):
    # The sys module is cleared after the interpreter has dropped its signal handlers.
    late = "import os, sys\nclass Late:\n def __del__(self, kill=os.kill, me=os.getpid()): kill(me, 15)"
    project.agent("run", "--no-such-flag", program=after(f"{late}\nsys.late = Late()")).ended("USAGE")


def test_no_room_for_the_first_record_leaves_no_damaged_session(project):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))"
    project.run([], program=after(no_room)).ended("SESSION")
    assert json.loads(project.agent("sessions", "--json").stdout) == []


def test_no_room_in_the_temp_folder_is_not_called_a_bug(project):
    full = "import tempfile\ndef full(**_): raise OSError(28, 'No space left', '/t')\ntempfile.mkdtemp = full"
    assert "cannot write /t: No space left" in project.run([], program=after(full)).ended("SESSION").stderr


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
def test_a_few_runs_of_the_soak_break_no_promise():
    command = [sys.executable, "-m", "benchmarks.soak", "--runs", "5", "--seed", "20", "--workers", "1"]
    soak = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert soak.returncode == 0 and "5 runs" in soak.stdout, soak.stdout + soak.stderr
