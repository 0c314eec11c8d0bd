import json
import shlex
from pathlib import Path

import pytest

from tests.support.projects import BROKEN, FIX, MENDED, RED, TEST, UNITTEST, shell, write
from tests.support.server import call, calls, finish, http_error, say

CHECK = ("--verify", UNITTEST)
PRICED = ("--set", "model.price.input=1000", "--set", "model.price.output=0")
GIVE_UP = finish("I cannot.", status="blocked")
TWO_TESTS = TEST + "\n    def test_zero(self):\n        self.assertEqual(add(0, 0), 0)\n"


def put(path, text):
    return shell(f"printf %s {shlex.quote(text)} > {path}")


def returning(expression):
    return put("calc.py", BROKEN.replace("a - b", expression))


def failing(*steps):
    """The replies of an attempt that ends with a red check."""
    return [calls(*steps, finish("Tried it.")), finish("Tried it.")]


def fixing(*steps):
    return [calls(*steps, FIX, finish("Fixed."))]


def endings(ran):
    return [attempt["exit_code"] for attempt in ran.json["attempts"]]


def test_a_second_attempt_starts_from_the_users_files_and_is_told_of_the_first(project):
    project.write(RED | {"notes.txt": "old\n"}).commit().write({"notes.txt": "mine\n", "new.txt": "mine\n"})
    script = failing(returning("a * b"), shell("rm notes.txt; echo x > stray.txt")) + fixing()
    setup = f"echo ran >> {project.env['TMPDIR']}/setup"
    ran = project.run(script, *CHECK, "--attempts", "3", "--setup", setup, "--jsonl").ended()

    first, second = ran.json["attempts"]
    assert (endings(ran), second["session"], ran.json["changed_files"]) == ([30, 0], ran.session, ["calc.py"])
    assert [event["type"] for event in ran.events].count("result") == 1
    assert [event["type"] for event in ran.events].count("setup") == 1
    assert (project.read("notes.txt"), project.read("new.txt")) == ("mine\n", "mine\n")
    assert not (project.root / "stray.txt").exists()
    tokens = first["usage"]["total_tokens"] + second["usage"]["total_tokens"]
    assert int(ran.line["tokens"]) == tokens > second["usage"]["total_tokens"]

    [message] = ran.requests[-1].user_texts
    assert 'Attempt 1 changed calc.py, notes.txt, stray.txt; it said "Tried it."' in message
    assert "test_add" in message
    assert message.endswith("Do the job.")
    assert ran.requests[-1].results == []
    assert "[ATTEMPT 2] of at most 3" in ran.stderr
    assert [line.split()[:5] for line in ran.stderr.splitlines() if line.startswith(("1 ", "2 "))] == [
        ["1", first["session"], "openai-compatible/scripted", "check_failed", "none"],
        ["2", "*", ran.session, "openai-compatible/scripted", "completed"],
    ]

    discarded = project.agent("diff", first["session"])
    assert "+    return a * b" in discarded.stdout
    assert "set aside" in discarded.stderr
    assert project.agent("undo", first["session"]).exit_code == 0
    assert project.read("calc.py") == BROKEN


def test_the_best_attempt_is_left_in_place_and_can_be_exported_and_resumed(project):
    project.write(RED | {"test_calc.py": TWO_TESTS, ".gitignore": "out/\n"})
    script = [
        *failing(returning("a * b"), shell("mkdir out; echo x > out/kept")),
        *failing(returning("1")),
        *failing(returning("(")),
    ]
    ran = project.run(script, *CHECK, "--attempts", "3", "--json").ended("CHECK_FAILED")
    attempts = ran.json["attempts"]
    assert [attempt["failing_tests"] for attempt in attempts] == [1, 2, None]
    assert (ran.session, project.read("out/kept")) == (attempts[0]["session"], "x\n")
    assert "a * b" in project.read("calc.py")

    export = project.outside / "export"
    assert project.agent("export", "last", export).exit_code == 0
    assert project.agent("validate", export).exit_code == 0
    assert json.loads((export / "result.json").read_text()) == ran.json

    again = project.resume(attempts[2]["session"], [calls(put("calc.py", MENDED), finish())], "--json")
    assert (again.ended().session, again.json["attempts"]) == (ran.session, [])


def test_of_equal_attempts_the_latest_stays(project):
    project.write(RED)
    script = failing(returning("a * b")) + failing(returning("1"))
    ran = project.run(script, *CHECK, "--attempts", "2", "--json").ended("CHECK_FAILED")
    assert (ran.session, "return 1" in project.read("calc.py")) == (ran.json["attempts"][1]["session"], True)


def test_what_the_user_edits_meanwhile_stays_or_is_saved(project):
    lines = "".join(f"line {number}\n" for number in range(9))
    project.write(RED | {"both.txt": lines, "clash.txt": "old\n", "gone.txt": "x\n", ".gitignore": "*.log\n"})

    def edit_meanwhile(_request):
        both = project.read("both.txt").replace("line 8", "user")
        project.write({"mine.txt": "new\n", "mine.log": "new\n", "both.txt": both, "clash.txt": "user\n"})
        (project.root / "gone.txt").unlink()
        return GIVE_UP

    edits = calls(put("both.txt", lines.replace("line 0", "model")), put("clash.txt", "model\n"))
    ran = project.run([edits, edit_meanwhile, *fixing()], *CHECK, "--attempts", "2", "--json").ended()
    assert (project.read("mine.txt"), project.read("mine.log")) == ("new\n", "new\n")
    assert (project.read("both.txt"), project.read("clash.txt")) == (lines.replace("line 8", "user"), "old\n")
    assert not (project.root / "gone.txt").exists()
    [note] = [line for line in ran.stderr.splitlines() if "your edits to clash.txt overlap" in line]
    assert (project.root / note.rpartition(" ")[2] / "clash.txt").read_text() == "user\n"
    assert "mine.txt" not in project.agent("diff", ran.json["attempts"][0]["session"]).stdout


def test_new_ignored_files_leave_with_their_attempt_and_the_users_stay(project):
    project.write({".gitignore": "build/\n*.env\n", "build/mine": "x\n", "a.txt": "x\n"}).commit()
    leave = shell("touch build/flag my.env; mkdir hidden; touch hidden/x; echo hidden >> .gitignore")
    script = [calls(leave, GIVE_UP), *failing(put("a.txt", "y\n"))]
    check = "test -e build/flag || test -e my.env || test -e hidden/x"
    ran = project.run(script, "--verify", check, "--attempts", "2", "--json").ended("CHECK_FAILED")
    assert endings(ran) == [27, 30]
    left = {str(path.relative_to(project.root)) for path in project.root.glob("[!.]*")}
    assert (left, [path.name for path in project.root.glob("build/*")]) == ({"a.txt", "build"}, ["mine"])


def test_an_ignored_file_that_an_attempt_changed_does_not_complete_the_next(project):
    project.write({".gitignore": "local.cfg\n", "local.cfg": "off\n"}).commit()
    script = [calls(shell("echo on > local.cfg"), GIVE_UP), *failing(write("a.txt"))]
    flags = ("--verify", "grep -x on local.cfg", "--attempts", "2", "--set", "tests.compare=true", "--json")
    ran = project.run(script, *flags).ended("UNPROVEN")
    assert "local.cfg" in ran.json["error"]["cause"]


def test_the_stronger_model_comes_last_must_prove_its_work_and_stays_on_resume(project):
    project.write(RED)
    script = [*failing(returning("1")), *failing(returning("2")), *fixing()]
    flags = ("--attempts", "2", "--escalate", "openai-compatible/strong", "--set", "tests.compare=true")
    ran = project.run(script, *CHECK, *flags, "--jsonl").ended()
    assert [request.body["model"] for request in ran.requests] == ["scripted"] * 4 + ["strong"]
    assert list(ran.json["usage_by_model"]) == ["openai-compatible/scripted", "openai-compatible/strong"]
    assert {event["demands"]["evidence"] for event in ran.events if event["type"] == "turn"} == {"proved"}
    assert [event.get("by") for event in ran.events].count("baseline") == 1

    later = project.resume("last", [say("It adds.")], "What does it do?", "--mode", "discuss").ended()
    assert later.requests[0].body["model"] == "strong"


def test_whole_files_are_sampled_after_the_first_attempt_and_the_baseline_runs_once(project):
    project.write(RED)
    script = [say(f"calc.py\n```python\n{text}```") for text in (BROKEN.replace("-", "*"), MENDED)]
    flags = ("--edit-format", "whole", "--max-iterations", "1", "--attempts", "2", "--jsonl")
    ran = project.run(script, *CHECK, *flags).ended()
    assert [request.body["temperature"] for request in ran.requests] == [0, 0.7]
    assert "Attempt 1 changed calc.py" in ran.requests[1].last
    assert [event.get("by") for event in ran.events].count("baseline") == 1


@pytest.mark.parametrize(
    ("flags", "ending"),
    [(("--max-tokens", "11k"), "TOKEN_BUDGET"), (("--max-cost", "11", *PRICED), "SPEND_CAP")],
)
def test_the_caps_cover_all_attempts(project, flags, ending):
    project.write(RED)
    ran = project.run([calls(GIVE_UP, usage=(5000, 0))] * 3, *CHECK, "--attempts", "5", *flags, "--json")
    assert (len(ran.ended(ending).requests), ran.line["tokens"]) == (2, "10000")
    if ending == "SPEND_CAP":
        project.agent("export", "last", project.outside / "export")
        elsewhere = {"XDG_STATE_HOME": project.outside / "state"}
        retried = project.resume(project.outside / "export", [], "--trust", env=elsewhere)
        assert retried.ended(ending).requests == []


def test_an_ending_that_is_not_the_models_failure_ends_the_run_and_a_resume_goes_on(project):
    project.write(RED)
    ran = project.run([GIVE_UP, http_error(401)], *CHECK, "--attempts", "3", "--json").ended("AUTH")
    assert endings(ran) == [27, 4]
    assert endings(project.resume("last", [GIVE_UP, *fixing()], "--json").ended()) == [27, 27, 0]


@pytest.mark.parametrize("flags", [(), (*CHECK, "--mode", "discuss"), ("--no-verify",)])
def test_attempts_without_a_check_are_refused(project, flags):
    ran = project.run([], "--attempts", "2", *flags).ended("USAGE")
    assert "needs a check" in ran.stderr


def test_an_attempt_that_commits_is_not_taken_back(project):
    project.write(RED).commit()
    commit = shell("git -c user.name=m -c user.email=m@example.com commit -qam wrong")
    ran = project.run(failing(returning("1"), commit), *CHECK, "--attempts", "2", "--json")
    assert endings(ran.ended("CHECK_FAILED")) == [30]
    assert project.git("status", "--short", "-uno") == ""


DIE_AT = """
import os
from latchwork.runtime import attempts, turn
from latchwork.workspace.snapshots import restoring

owner, name, calls = {}
original = getattr(owner, name)

def dying(*arguments):
    global calls
    calls -= 1
    if not calls:
        os._exit(137)
    return original(*arguments)

setattr(owner, name, dying)
"""


def killed_at(moment):
    return DIE_AT.format(moment)


@pytest.mark.parametrize("command", ["resume", "undo"])
@pytest.mark.parametrize(
    "moment",
    [
        "restoring._Restorer, 'write', 1",  # The first attempt is half set aside.
        "turn.Turn, 'run', 2",  # The second has a session, but no task.
        "restoring._Restorer, 'write', 3",  # The first is half put back.
    ],
)
def test_after_a_kill_between_attempts_the_run_goes_on_or_is_undone(project, moment, command):
    project.write(RED | {"test_calc.py": TWO_TESTS})
    script = failing(returning("a * b"), write("first.txt")) + failing(returning("1"), write("second.txt"))
    flags = (*CHECK, "--attempts", "2", "--session-id", "job")
    killed = project.run(script, *flags, setup=killed_at(moment))
    assert killed.exit_code == 137, killed.stderr
    project.write({"mine.txt": "x\n"})

    if command == "undo":
        assert project.agent("undo", "job").exit_code == 0
        expected = BROKEN, ["mine.txt"]
    else:
        ran = project.resume("last", script[len(killed.requests) :], "--json").ended("CHECK_FAILED")
        assert (endings(ran), ran.session) == ([30, 30], "job")
        expected = BROKEN.replace("-", "*"), ["first.txt", "mine.txt"]
    assert (project.read("calc.py"), sorted(path.name for path in project.root.glob("*.txt"))) == expected


def meanwhile(project, files, reply=GIVE_UP):
    """A reply during whose request the user writes these files."""
    return lambda _request: project.write(files) and reply


def folder_named(ran, words):
    [note] = [line for line in ran.stderr.splitlines() if words in line]
    return Path(note.rpartition(" ")[2])


LINES = "".join(f"line {number}\n" for number in range(9))
TWICE = (*CHECK, "--attempts", "2", "--json")
EDIT_THE_TOP = put("both.txt", LINES.replace("line 0", "model"))


def test_a_private_file_that_both_have_edited_stays_private(project):
    project.write(RED | {"both.txt": LINES})
    (project.root / "both.txt").chmod(0o600)
    script = [EDIT_THE_TOP, meanwhile(project, {"both.txt": LINES.replace("line 0", "model") + "user\n"})]
    project.run([*script, *fixing()], *TWICE).ended()
    assert project.read("both.txt") == LINES + "user\n"
    assert (project.root / "both.txt").stat().st_mode & 0o777 == 0o600


def test_a_users_file_in_a_folder_that_replaced_their_own_file_is_saved(project):
    project.write(RED | {"thing": "mine\n"})
    script = [shell("rm thing; mkdir thing; touch thing/a"), meanwhile(project, {"thing/b": "user\n"})]
    ran = project.run([*script, *fixing()], *TWICE).ended()
    assert project.read("thing") == "mine\n"
    assert (folder_named(ran, "your edits to thing/b") / "thing/b").read_text() == "user\n"


def test_a_users_folder_that_the_best_attempts_file_replaces_is_saved(project):
    project.write(RED)
    script = [*failing(write("thing")), meanwhile(project, {"thing/b": "user\n"})]
    ran = project.run(script, *TWICE).ended("CHECK_FAILED")
    assert (folder_named(ran, "your edits to thing/b") / "thing/b").read_text() == "user\n"


def test_edits_that_a_kill_has_mixed_with_an_attempts_are_named_when_it_is_set_aside(project):
    project.write(RED | {".gitignore": "*.log\n"})
    setup = killed_at("turn.Turn, 'wind_down', 1")
    assert project.run([calls(write("a.txt"), GIVE_UP)], *TWICE, setup=setup).exit_code == 137
    project.write({"mine.txt": "user\n", "mine.log": "user\n"})
    ran = project.resume("last", [GIVE_UP, *fixing()]).ended()
    for name in ("mine.txt", "mine.log"):
        assert (folder_named(ran, f"{name} cannot be told") / name).read_text() == "user\n"


def test_a_repeated_set_aside_keeps_its_first_copies(project):
    project.write(RED | {"clash.txt": "old\n"})
    script = [put("clash.txt", "model\n"), meanwhile(project, {"clash.txt": "first\n"})]
    killed = project.run(script, *TWICE, setup=killed_at("restoring._Restorer, 'write', 1"))
    project.write({"clash.txt": "second\n"})
    ran = project.resume("last", fixing()).ended()
    copies = [folder_named(each, "your edits to clash.txt") / "clash.txt" for each in (killed, ran)]
    assert [copy.read_text() for copy in copies] == ["first\n", "second\n"]


@pytest.mark.parametrize("command", ["resume", "undo"])
def test_an_edit_made_after_the_work_was_set_aside_stays_in_place(project, command):
    project.write(RED | {"clash.txt": "old\n"})
    project.run([calls(put("clash.txt", "model\n"), GIVE_UP)], *TWICE, setup=killed_at("turn.Turn, 'run', 2"))
    project.write({"clash.txt": "user\n"})
    assert project.agent(command, "last", script=fixing()).exit_code == 0
    assert project.read("clash.txt") == "user\n"


def test_undo_of_a_half_done_set_aside_keeps_the_users_lines_and_leaves_no_draft(project):
    project.write(RED | {"both.txt": LINES, ".gitignore": "*.log\n"})
    edited = {"both.txt": LINES.replace("line 0", "model") + "user\n"}
    script = [calls(EDIT_THE_TOP, write("a.log")), meanwhile(project, edited)]
    project.run(script, *TWICE, setup=killed_at("restoring._Restorer, 'write', 1"))
    project.write({".latchwork-0123456789ab": "cut sh"})
    assert project.agent("undo", "last").exit_code == 0
    assert project.read("both.txt") == LINES + "user\n"
    assert {path.name for path in project.root.iterdir()} == {*RED, "both.txt", ".gitignore"}


def test_a_money_cap_that_was_lowered_in_a_later_attempt_binds_the_best_one(project):
    project.write(RED)
    paid = calls(GIVE_UP, usage=(5000, 0))
    script = [*failing(returning("1")), http_error(401)]
    project.run(script, *TWICE, "--max-cost", "99", *PRICED).ended("AUTH")
    spent = project.resume("last", [], "--max-cost", "0.01", "--json").ended("SPEND_CAP").json["usage"]
    cap = f"{float(spent['cost_usd']) + 6:.2f}"
    project.resume("last", [paid], "--max-cost", cap, "--by", "me").ended("CHECK_FAILED")
    assert project.resume("last", []).ended("SPEND_CAP").requests == []


@pytest.mark.parametrize("writer", [1, 2])
def test_an_ignored_file_that_any_attempt_wrote_does_not_complete_the_best_one(project, writer):
    project.write(RED | {".gitignore": "*.cfg\n", "2.cfg": "off\n"}).commit()
    switch_on = shell(f"echo on > {writer}.cfg")
    first, second = ([switch_on] if writer == number else [] for number in (1, 2))
    check = f"{UNITTEST} && grep -qx on 1.cfg 2.cfg"
    flags = ("--verify", check, "--attempts", "2", "--set", "tests.compare=true")
    project.run([*failing(returning("1"), *first), calls(*second, GIVE_UP)], *flags).ended("CHECK_FAILED")
    ran = project.resume("last", [calls(put("calc.py", MENDED), finish()), finish()])
    assert f"the check depends on {writer}.cfg" in ran.ended("UNPROVEN").stderr


def test_ignored_files_that_came_back_with_the_best_attempt_leave_with_it_again(project):
    project.write(RED | {".gitignore": "*.log\n"})
    project.run([*failing(write("a.log"), returning("1")), GIVE_UP], *TWICE).ended("CHECK_FAILED")
    assert (project.root / "a.log").exists()
    project.resume("last", [GIVE_UP, *fixing()], "--attempts", "3").ended()
    assert not (project.root / "a.log").exists()


def test_a_run_that_was_killed_between_attempts_follows_its_workspace(project):
    project.write(RED)
    project.run(failing(returning("1")), *TWICE, setup=killed_at("restoring._Restorer, 'write', 1"))
    [session] = project.journal_path("any").parents[1].iterdir()
    project.root = project.root.rename(project.outside / "moved")
    project.resume(session.name, fixing(), "-C", project.root).ended()


def test_an_attempt_whose_journal_cannot_be_begun_leaves_the_run_with_the_one_before(project):
    project.write(RED)
    full = DIE_AT.format("attempts.Session, 'open_after', 1").replace(
        "os._exit(137)", "raise OSError(28, '')"
    )
    ran = project.run([GIVE_UP], *TWICE, setup=full)
    assert (endings(ran), ran.json["usage"]["total_tokens"] > 0) == ([27], True)
    assert endings(project.resume(ran.session, fixing(), "--json").ended()) == [27, 0]


@pytest.mark.parametrize("mode", ["act", "goal"])
def test_every_attempt_gets_the_approved_plan(project, mode):
    project.write(RED)
    project.run([call("propose_plan", plan="1. Add.")], *TWICE, "--mode", "plan").ended("APPROVAL_PENDING")
    flags = ("--approve", "--by", "me", "--mode", mode, "--max-iterations", "1", "--json")
    ran = project.resume("last", [write("a.txt"), *fixing()], *flags).ended()
    assert (len(endings(ran)), (project.root / "a.txt").exists()) == (2, False)
    assert all(text in "".join(ran.requests[-1].user_texts) for text in ("Do the job.", "1. Add."))


def test_what_one_attempt_broke_is_no_known_failure_for_the_next(project):
    old_failure = "\n    def test_old(self):\n        self.fail()\n"
    project.write({"calc.py": MENDED, "test_calc.py": TEST + old_failure})
    script = [*failing(returning("1")), *failing(returning("1")), calls(write("a.txt"), finish())]
    ran = project.run(script, *CHECK, "--attempts", "3", "--allow-known-failures", "--json")
    assert endings(ran.ended()) == [30, 30, 0]


def test_without_a_session_the_best_comes_back_and_the_others_copies_are_kept(project):
    project.write(RED)
    script = [*failing(returning("1")), calls(write("second.txt"), GIVE_UP)]
    ran = project.run(script, *TWICE, "--no-session").ended("CHECK_FAILED")
    assert [attempt["session"] for attempt in ran.json["attempts"]] == [None, None]
    assert "return 1" in project.read("calc.py")
    assert len([*project.home.glob(".local/state/agent/saved/*/*/files/second.txt")]) == 1


def test_an_attempt_that_was_exported_goes_back_to_its_baseline_elsewhere(project):
    project.write(RED)
    project.run([calls(returning("1"), write("a.txt")), http_error(401)], *TWICE).ended("AUTH")
    project.agent("export", "last", project.outside / "export")
    elsewhere = {"XDG_STATE_HOME": project.outside / "state"}
    ran = project.resume(project.outside / "export", [GIVE_UP, *fixing()], "--trust", "--json", env=elsewhere)
    assert (endings(ran.ended()), (project.root / "a.txt").exists()) == ([27, 0], False)
