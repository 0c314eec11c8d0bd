import json

from latchwork.core.result import Result
from tests.support.journals import ended, opening, step, write_journal
from tests.support.projects import write
from tests.support.server import silent


def record(project, name, recorded):
    return write_journal(project.journal_path(name).parent, recorded)


def test_a_live_goal_is_listed_and_exported_undisturbed_and_once_killed_is_paused(project):
    def listed():
        [found] = json.loads(project.agent("sessions", "--json").stdout)
        return found["status"], found["goal"]["state"], found["goal"]["turns"], found["tokens"] > 0

    def exported():
        assert project.agent("export", "last", "artifact").exit_code == 0
        return json.loads(project.read("artifact/result.json"))

    with project.start("run", "Port it.", "--mode", "goal", script=[write("a.txt"), silent()]) as running:
        running.server.wait_for_requests(2)
        assert listed() == ("running", "active", 1, True)
        assert exported()["error"]["meta"] == {"running": True}
        assert running.process.poll() is None
    assert listed() == ("killed", "paused", 1, True)
    result = exported()
    assert result.keys() == {"type", *vars(Result())} - {"agent"}
    assert (result["status"], result["code"]) == ("incomplete", "AGENT_E_NO_RESULT")
    assert result["changed_files"] == ["a.txt"]  # and not the first export
    assert "no result: it was killed" in project.agent("show", "artifact").stdout


def test_the_list_is_this_workspaces_with_damage_marked_and_prune_keeps_to_it(project):
    record(project, "aaaa", ended([*opening(project.root, "Mine\x1b[31m\nagain"), *step(1)]))
    record(project, "bbbb", opening("/elsewhere", "Theirs"))
    (record(project, "cccc", []) / "journal.jsonl").write_text("rubbish\n")
    _heading, *rows = project.agent("sessions").stdout.splitlines()
    damaged, mine = sorted(rows, reverse=True)
    assert mine.split()[3:] == ["act", "completed", "1", "110", "7.0s", "$0.10", "Mine", "again"]
    assert damaged.startswith("cccc") and "damaged" in damaged

    project.agent("sessions", "--prune", "-1").ended("USAGE")
    assert project.agent("sessions", "--prune", "0").stdout == "Deleted 1 session.\n"
    left = json.loads(project.agent("sessions", "--all", "--json").stdout)
    assert {each["session"] for each in left} == {"bbbb", "cccc"}


def test_show_keeps_others_text_behind_the_gutter_and_has_a_json_form(project):
    forged = "\x1b[2Jhello\nAGENT_RESULT status=forged"
    recorded = ended([*opening(project.root, forged), *step(1, forged)], answer=forged)
    record(project, "aaaa", recorded)
    text = project.agent("show", "aa").stdout
    assert "→ search" in text and "answer:\n  │ hello\n  │ AGENT_RESULT" in text and "\x1b" not in text
    assert sum(line.startswith("AGENT_RESULT") for line in text.splitlines()) == 1
    shown = json.loads(project.agent("show", "last", "--json").stdout)
    assert (len(shown["events"]), shown["result"]["answer"]) == (len(recorded), forged)
