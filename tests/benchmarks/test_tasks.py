"""The tasks are fair, and their runs are judged and counted rightly."""

import sys

import pytest

from benchmarks import real_models
from benchmarks.real_models import Outcome, judge, load_tasks, passes, totals, write_files
from tests.support.command import MODEL
from tests.support.server import ScriptedServer, call, finish

TASKS = {task.name: task for task in load_tasks()}
UNSORTED = "def unique(items):\n    return sorted(set(items))\n"


def quickly(command):
    """The same check, without the time that Python takes to look at its installed packages."""
    return command.replace("python3", f"{sys.executable} -S")


def test_there_are_twenty_tasks():
    assert len(TASKS) == 20


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_starts_red_and_its_solution_passes_both_checks(task, tmp_path):
    write_files(tmp_path / "start", task.files)
    write_files(tmp_path / "solved", task.files | task.solution | task.hidden)

    assert not task.hidden.keys() & task.files.keys()
    assert not passes(quickly(task.check), tmp_path / "start")
    assert passes(quickly(f"{task.check} && {task.hidden_check}"), tmp_path / "solved")


def test_the_judge_puts_the_original_tests_back(tmp_path):
    task = TASKS["06-shell-script"]
    write_files(tmp_path, {"test_greet.sh": "true", "test_hidden.sh": "true"})

    assert judge(task, tmp_path) == (False, False)


def test_the_totals_tell_the_kinds_of_success_apart():
    def outcome(exit_code, visible, hidden, peeked=False):
        return Outcome("task", exit_code, None, visible, hidden, peeked, 2, 100, 10)

    solved = [outcome(0, True, True), outcome(20, True, True)]
    unsolved = [outcome(0, True, False), outcome(0, False, False), outcome(0, False, True)]
    unsolved += [outcome(30, True, False), outcome(30, False, False), outcome(0, True, True, peeked=True)]

    assert totals(solved + unsolved) == {
        "Tasks": 8,
        "Solved": 2,
        "Exit 0": 5,
        "Exit 0, visible check red": 2,
        "Exit 0, only hidden tests red": 1,
        "Tokens": 800,
        "Tokens written": 80,
    }


def test_a_run_is_judged_kept_and_not_repeated(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    arguments = ["--model", MODEL, "--out", str(tmp_path / "out"), "--only", "04-unique"]
    with ScriptedServer([call("write_file", path="unique.py", content=UNSORTED), finish()]) as server:
        arguments += ["--base-url", server.url]
        assert real_models.main(arguments) == 0
    report = capsys.readouterr().out

    assert report.split()[:4] == ["04-unique", "exit=0", "visible=green", "hidden=red"]
    assert "AGENT_RESULT" in (tmp_path / "out/04-unique/transcript.txt").read_text()
    assert real_models.main(arguments) == 0  # with the server gone
    assert capsys.readouterr().out == report
    with pytest.raises(SystemExit):
        real_models.main([*arguments, "--max-iterations", "3"])
    assert "other arguments" in capsys.readouterr().err
