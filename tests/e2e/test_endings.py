"""Each ending, reached by the real command. `ended` checks the status, both lines and the JSON."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.support.command import Gate, is_alive
from tests.support.projects import RED, shell, write
from tests.support.server import calls, cut, finish, forever, http_error, say, silent

ONCE = ("--set", "model.max_attempts=1")
OVERFLOW = {"error": {"code": "context_length_exceeded", "message": "maximum context length is 10 tokens"}}
NO_CREDIT = {"error": {"type": "insufficient_quota", "message": "no credit"}}


def counting(request):
    return shell(f"echo {len(request.results)}")


@pytest.mark.parametrize(
    ("ending", "step", "flags", "requests"),
    [
        ("USAGE", None, ["--max-iterations", "0"], 0),
        ("USAGE", None, ["--no-such-flag"], 0),
        ("USAGE", None, ["--verify", "true", "--no-verify"], 0),
        ("USAGE", None, ["-C", "nowhere"], 0),
        ("CONFIG", None, ["--profile", "missing"], 0),
        ("AUTH", http_error(401), [], 1),
        ("CHECK_UNAVAILABLE", None, ["--verify", "pytset -q"], 0),
        ("CHECK_UNAVAILABLE", finish(), ["--verify", "./missing.sh"], 1),
        ("RATE_LIMITED", http_error(429), ["--set", "model.retry_for=0.2"], 2),
        ("QUOTA", http_error(429, NO_CREDIT), [], 1),
        ("PROVIDER", http_error(500), [], 6),
        ("PROVIDER", cut(say("Half an answer")), ONCE, 1),
        ("PROVIDER", silent(after_first_chunk=True), [*ONCE, "--set", "model.idle_timeout=0.3"], 1),
        ("REQUEST_REJECTED", http_error(404), [], 1),
        ("CONTEXT_OVERFLOW", http_error(400, OVERFLOW), [], 1),
        ("REFUSED", say("No.", stop="refusal"), [], 1),
        ("TRUNCATED", say("And so", stop="length"), [], 3),
        ("MAX_ITERATIONS", counting, ["--max-iterations", "3"], 3),
        ("TOKEN_BUDGET", None, ["--max-tokens", "100"], 0),
        ("STUCK", shell("echo same"), [], 9),
        ("STALLED", say(""), [], 3),
        ("BLOCKED", finish("I need a password.", "blocked", blocker="password"), [], 1),
        ("CHECK_FAILED", finish("All tests pass."), ["--verify", "false"], 2),
        ("CHECK_FAILED", finish(), ["--expect-file", "report.md"], 2),
        ("NO_CHANGES", finish(), ["--require-changes"], 1),
    ],
)
def test_each_ending_has_its_own_code_and_status(project, ending, step, flags, requests):
    ran = project.run([forever(step)] if step else [], "--json", *flags).ended(ending)
    assert len(ran.requests) == requests
    assert ran.json["error"]["cause"]


def test_an_error_is_never_presented_as_the_answer(project):
    assert project.run([forever(http_error(429))], *ONCE).ended("RATE_LIMITED").stdout == ""


def test_a_refused_connection_is_unreachable(project):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        ran = project.run([], "--base-url", url, "--json", *ONCE).ended("UNREACHABLE")
    assert f"agent resume {ran.session}" in ran.next_steps


def test_with_no_key_and_no_model_the_error_lists_the_ways_to_start(project):
    ran = project.run([], "--json", env={"AGENT_MODEL": None, "AGENT_BASE_URL": None}).ended("AUTH")
    assert all(way in ran.stderr for way in ("ANTHROPIC_API_KEY", "ollama/", "local/"))


def test_an_unknown_session_is_a_session_error(project):
    project.resume("last", [], "--json").ended("SESSION")
    project.resume("../../x", [], "--json").ended("SESSION")


def test_a_bug_of_ours_is_internal_with_its_traceback_in_a_file(project):
    sabotage = "import latchwork.runtime.agents as r, latchwork.__main__ as m; r.run_loop = None; m.main()"
    ran = project.run([], "--json", program=(sys.executable, "-c", sabotage)).ended("INTERNAL")
    with open(ran.json["error"]["meta"]["traceback"]) as file:  # noqa: PTH123
        assert "Traceback" in file.read()


def test_the_next_step_after_a_cap_works_when_pasted(project):
    capped = project.run([write("a"), write("b")], "--max-iterations", "2").ended("MAX_ITERATIONS")
    assert "2 of 2 iterations used; 2 files changed and kept" in capped.stderr
    assert "usage: " in capped.stderr
    assert project.paste(capped.next_steps[0], [finish()]).ended().line["changed"] == "2"


def test_changing_output_goes_on_but_alternating_repeats_are_warned_then_stopped(project):
    changing = [shell(f"echo x >> {project.outside}/n; wc -l {project.outside}/n")] * 10
    alternating = [shell("echo took 0.$RANDOM seconds"), shell("echo b")] * 5
    ran = project.run(changing + alternating).ended("STUCK")
    assert [number for number, each in enumerate(ran.requests) if "repeating" in each.last] == [16]


def test_the_output_limit_is_lowered_to_the_tokens_that_are_left(project):
    ran = project.run([calls(write("a"), usage=(2500, 100))], "--max-tokens", "5k").ended("TOKEN_BUDGET")
    assert ran.requests[0].max_output_tokens + len(ran.requests[0].raw) / 3 < 5000
    assert project.read("a")


def test_a_reply_over_the_cap_is_journalled_but_its_calls_are_not_run(project):
    over = calls(write("a"), text="My plan.", thinking="My reasons.", usage=(9000, 100))
    ran = project.run([over], "--max-tokens", "5k").ended("TOKEN_BUDGET")

    assert ran.stdout == "My plan.\n"
    assert not (project.root / "a").exists()
    records = {record["type"]: record for record in project.journal(ran.session)}
    assert records["reply"]["reply"]["reasoning"] == "My reasons."
    assert records["tool_result"]["result"]["text"].startswith("Not run")


def test_a_finish_over_the_cap_still_gets_its_verdict(project):
    over = [calls(finish(), usage=(9000, 100))]
    assert project.run(over, "--max-tokens", "5k", "--verify", "true").ended().line["verified"] == "yes"
    project.run(over, "--max-tokens", "5k", "--verify", "false").ended("TOKEN_BUDGET")


@pytest.mark.parametrize(
    ("step", "flags"),
    [
        (silent(pings=True), []),
        (http_error(429, headers={"retry-after": "100"}), []),
        (shell("sleep 600"), []),
        (finish(), ["--verify", "sleep 600"]),
    ],
    ids=["stream", "retry wait", "command", "check"],
)
def test_the_time_cap_holds_wherever_the_run_is(project, step, flags):
    project.run([step], "--timeout", "2", "--json", *flags).ended("TIMEOUT")


def test_the_time_cap_holds_while_a_prompt_is_awaited_on_stdin(project):
    with project.start("run", "--timeout", "1", "--json", stdin=subprocess.PIPE) as running:
        running.process.wait(60)
        running.wait().ended("TIMEOUT")


@pytest.mark.parametrize(
    ("number", "ending"),
    [(signal.SIGINT, "INTERRUPTED"), (signal.SIGTERM, "TERMINATED"), (signal.SIGHUP, "HANGUP")],
)
def test_a_signal_in_the_middle_of_a_reply_leaves_a_session_that_resumes(project, number, ending):
    with project.start(
        "run", "Go.", "--json", script=[write("a"), silent(after_first_chunk=True)]
    ) as running:
        running.server.wait_for_requests(2)
        running.process.send_signal(number)
        ran = running.wait().ended(ending)
    assert ran.json["changed_files"] == ["a"]
    project.paste(ran.next_steps[0], [finish()]).ended()


def test_a_signal_during_a_command_ends_its_children_and_answers_every_call(project):
    gate = Gate(project.outside)
    command = f"sleep 600 & a=$!; setsid sleep 600 & echo $$ $a $! > {gate.path}; wait"
    with project.write(RED).start("run", "Go.", script=[calls(shell(command), write("later"))]) as running:
        pids = gate.wait().split()
        running.process.terminate()
        ran = running.wait().ended("TERMINATED")

    assert [is_alive(pid) for pid in pids] == [False] * 3
    interrupted, skipped = project.resume("last", [finish()], "--no-verify").ended().results
    assert (interrupted.split(":")[0], skipped.split(":")[0]) == ("Interrupted", "Not run")
    assert project.journal(ran.session)[-1]["type"] == "result"


@pytest.mark.parametrize("flag", ["--json", "--jsonl"])
def test_a_reader_that_went_away_is_a_broken_pipe(project, flag):
    with project.start("run", "Go.", flag, script=[finish()]) as running:
        running.process.stdout.close()
        running.process.stdout = None
        running.wait().ended("BROKEN_PIPE")


def test_a_reader_that_never_reads_cannot_hold_the_run_past_its_time_cap(project):
    script = [calls(shell("true"), text="x" * 200_000), finish()]
    with project.start("run", "Go.", "--jsonl", "-q", "--timeout", "2", script=script) as running:
        assert running.process.wait(60) == 23
