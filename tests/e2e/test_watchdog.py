import json
import os
import signal
import sys

from tests.support.command import Gate, after, is_alive
from tests.support.projects import shell, write
from tests.support.server import call, finish, say

# This takes a lock twice in C. It never lets another thread or a signal handler run, and costs no CPU.
DEADLOCK = """
import ctypes

def deadlock(*_, **__):
    library, lock = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    library.pthread_mutex_init(lock, None)
    while True:
        library.pthread_mutex_lock(lock)
"""
STUCK_READ = f"""{DEADLOCK}
import os
from latchwork.tools.read_file import ReadFile

async def stuck(self, params):
    if params.path != "-":
        open(params.path, "w").write(str(os.getpid()))
    deadlock()

ReadFile.run = stuck
"""


def test_a_run_that_is_stuck_past_its_cap_ends_with_its_result_and_can_go_on(project):
    daemon = shell(f"trap '' TERM; echo $$ > {project.outside}/pid; echo up; sleep 300", background=True)
    script = [write("work"), daemon, call("read_file", path="-")]
    ran = project.run(script, "--timeout", "6", "--json", setup=STUCK_READ).ended("TIMEOUT")
    assert (ran.json["error"]["meta"]["killed"], ran.json["iterations"]) == (True, 3)
    assert ran.json["usage"]["total_tokens"] > 0
    assert not is_alive((project.outside / "pid").read_text())

    journal = project.journal(ran.session)
    assert (journal[-1]["type"], journal[-1]["exit_code"]) == ("result", 23)
    resumed = project.resume(ran.session, [say("Done.")], "--timeout", "1m", "--json").ended()
    assert "Interrupted: the run was killed" in resumed.results[-1]
    assert resumed.json["changed_files"] == ["work"]


def test_a_later_attempt_that_was_stuck_leaves_a_valid_export(project):
    gate = Gate(project.outside)
    script = [finish("I cannot.", status="blocked"), call("read_file", path=str(gate.path))]
    arguments = ("run", "Go.", "--verify", "false", "--attempts", "2", "--json")
    with project.start(*arguments, script=script, setup=STUCK_READ) as running:
        gate.wait()
        running.process.send_signal(signal.SIGTERM)
        ran = running.wait().ended("TERMINATED")

    export = project.outside / "export"
    assert project.agent("export", ran.session, export).exit_code == 0
    validated = project.agent("validate", export)
    assert validated.exit_code == 0, validated.stderr
    own = json.loads((export / "result.json").read_text())
    assert own["exit_code"] == 143
    assert ran.json["usage"]["total_tokens"] > own["usage"]["total_tokens"] > 0


def test_the_cap_holds_before_the_config_has_been_read(project):
    stuck = f"{DEADLOCK}\nimport latchwork.config.loader as loader\nloader.load_config = deadlock"
    ran = project.run([], "--timeout", "1", "--json", program=after(stuck)).ended("TIMEOUT")
    assert ran.json["error"]["meta"]["killed"]


def test_a_signal_ends_a_run_that_is_stuck_and_a_session_that_is_not_kept_goes(project):
    gate = Gate(project.outside)
    script = [call("read_file", path=str(gate.path))]
    with project.start("run", "Go.", "--no-session", script=script, setup=STUCK_READ) as running:
        stuck_pid = gate.wait()
        running.process.send_signal(signal.SIGTERM)
        ran = running.wait().ended("TERMINATED")
    assert (ran.session, is_alive(stuck_pid)) == ("-", False)
    assert not list(project.home.rglob("journal.jsonl"))


def test_killing_the_command_kills_a_run_that_is_stuck(project):
    gate = Gate(project.outside)
    with project.start(
        "run", "Go.", script=[call("read_file", path=str(gate.path))], setup=STUCK_READ
    ) as running:
        gate.wait()
        running.process.kill()
        # The output ends only once no process has it open.
        assert running.wait().exit_code == -signal.SIGKILL


def test_a_thread_that_never_ends_cannot_hold_up_the_exit(project):
    linger = (
        "import threading, latchwork.__main__ as command, latchwork.cli.commands.run as run\n"
        "run.resume_gc = lambda: threading.Thread(target=threading.Event().wait).start()\n"
        "command.main()"
    )
    ran = project.run([say("Done.")], "--timeout", "8", program=[sys.executable, "-c", linger]).ended()
    assert ran.stderr.count("AGENT_RESULT") == 1


def test_a_batch_kills_a_target_that_is_stuck_past_its_cap(project):
    project.write({"a/state": "", "list": "a\n"})
    (project.outside / "sitecustomize.py").write_text(STUCK_READ)
    arguments = ("batch", "list", "Go.", "--out", "out", "--timeout", "8", "--json")
    ran = project.agent(*arguments, script=[call("read_file", path="-")], env={"PYTHONPATH": project.outside})
    assert (ran.exit_code, json.loads(ran.stdout)["pending"]) == (35, 1)
    assert "a was stuck past its time cap" in ran.stderr


def test_a_target_that_is_stuck_does_not_outlive_a_killed_batch(project):
    project.write({"a/state": "", "b/state": "", "list": "a\n"})
    impatient = "import latchwork.batch.channel\nlatchwork.batch.channel.STOP_TIMEOUT = 0.1\n"
    (project.outside / "sitecustomize.py").write_text(STUCK_READ + impatient)
    gate, env = Gate(project.root / "a"), {"PYTHONPATH": project.outside}
    daemon = shell(f"trap '' TERM; echo $$ > {project.outside}/pid; echo up; sleep 300", background=True)
    arguments = ("batch", "list", "Go.", "--out", "out")
    with project.start(*arguments, script=[daemon, call("read_file", path=str(gate.path))], env=env):
        pids = [gate.wait(), (project.outside / "pid").read_text()]

    # The next start waits for the children of the last. It has another target, so it ends none itself.
    ran = project.write({"list": "b\n"}).agent(*arguments, script=[say("Done.")])
    survivors = list(filter(is_alive, pids))
    for pid in survivors:
        os.killpg(int(pid), signal.SIGKILL)
    assert (ran.exit_code, survivors) == (0, []), ran.stderr


def test_a_success_that_cannot_be_written_is_not_exit_0(project):
    project.run([say("Done.")], "--json", preexec_fn=lambda: os.close(1)).ended("BROKEN_PIPE")
    ours, theirs = os.pipe()
    os.close(ours)
    assert project.run([say("Done.")], "-q", stderr=theirs).exit_code == 141
    os.close(theirs)


def test_a_batch_whose_totals_cannot_be_written_is_not_exit_0(project):
    project.write({"a/state": "", "list": "a\n"})
    arguments = ("batch", "list", "Go.", "--out", "out")
    ran = project.agent(*arguments, "--json", script=[say("Done.")], preexec_fn=lambda: os.close(1))
    assert ran.exit_code == 141
    assert ran.stderr.splitlines()[-1].startswith(
        "AGENT_BATCH status=cancelled exit=141 targets=1 completed=1"
    )
    ours, theirs = os.pipe()
    os.close(ours)
    assert project.agent(*arguments, "-q", stderr=theirs).exit_code == 141
    os.close(theirs)
    assert project.agent(*arguments).exit_code == 0
