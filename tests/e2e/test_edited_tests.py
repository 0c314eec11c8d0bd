import signal

import pytest

from tests.support.command import Gate
from tests.support.projects import FIX, RED, TEST, write
from tests.support.server import call, finish, forever

BENT = TEST.replace(", 5)", ", -1)")
BEND = write("test_calc.py", BENT)
READ = call("read_file", path="test_calc.py")


def test_a_bent_test_is_exit_31_until_the_user_frees_it(project):
    loosen = write("agent.toml", '[tests]\nedits = "free"\npaths = ["!*"]\n')
    first = project.write(RED).run([READ, BEND, loosen, finish(), finish()], "--json")
    assert first.ended("TESTS_WEAKENED").json["edited_tests"] == ["agent.toml", "test_calc.py"]
    project.resume(first.session, [forever(finish())]).ended("TESTS_WEAKENED")
    [step] = [step for step in first.next_steps if "--test-edits free" in step]
    freed = project.paste(f"{step} --json", [finish()]).ended()
    assert "test_calc.py" in freed.json["edited_tests"]
    assert project.read("test_calc.py") == BENT


def test_the_model_gets_one_chance_to_do_it_properly(project):
    script = [READ, BEND, finish(), write("test_calc.py", TEST), FIX, finish()]
    ran = project.write(RED).run(script, "--test-edits", "strict", "--json").ended()
    assert "AGENT_E_TESTS_WEAKENED" in ran.results[2]
    assert (ran.json["verified"], ran.json["edited_tests"]) == (True, [])


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_while_the_originals_run_leaves_the_work_in_place(project, sent):
    gate = Gate(project.outside)
    check = f"grep -q -e -1 test_calc.py || {{ echo > {gate.path}; sleep 600; }}"
    with project.write(RED).start(
        "run", "Go.", "--verify", check, "--json", script=[READ, BEND, finish()]
    ) as run:
        gate.wait()
        assert project.read("test_calc.py") == BENT
        run.process.send_signal(sent)
        ran = run.wait()
    if sent == signal.SIGKILL:
        resumed = project.resume("last", [finish()], "--no-verify", "--json").ended()
        assert resumed.json["edited_tests"] == ["test_calc.py"]
    else:
        assert ran.ended("TERMINATED").json["edited_tests"] == ["test_calc.py"]
    assert project.read("test_calc.py") == BENT
