import json

from tests.support.projects import BROKEN, FIX, MENDED, shell, write
from tests.support.server import call, calls, finish, say
from tests.support.terminal import at_terminal

QUESTION = "Allow? [y]es, [n]o, [a]lways"


def denied(result):
    return [(each["tool"], each["subject"]) for each in result["denied_calls"]]


def test_a_line_with_a_denied_command_is_refused_before_any_part_runs(project):
    project.user_config("permissions.deny = [{rule = 'run_command(make*)', reason = 'We use just.'}]")
    lines = [f"touch ran {rest}" for rest in ("&& make", "; make", "| make", "\nmake", "$(make)")]
    lines += ["git -C . fetch", "A=1 git fetch", "env git fetch"]
    flags = ("--json", "--deny", "run_command(git fetch*)", "--allow", "run_command")
    ran = project.run([calls(*map(shell, lines)), finish()], *flags).ended()
    assert not (project.root / "ran").exists()
    assert denied(ran.json) == [("run_command", line) for line in lines]
    assert "We use just" in ran.json["denied_calls"][0]["reason"]
    assert "We use just" in ran.results[0]


def test_a_tool_that_is_denied_whole_is_not_offered_and_a_call_of_it_is_listed(project):
    rules = ("--deny", "Run_Command", "--deny", "spawn_subagent", "--deny", "read_file(secret)")
    ran = project.run([shell("touch ran"), finish()], "--json", *rules).ended()
    offered = set(ran.requests[0].tool_names)
    assert offered == {"read_file", "write_file", "edit_file", "search", "run_tests", "finish"}
    assert denied(ran.json) == [("run_command", "touch ran")]
    assert "denies this" in ran.results[0]
    assert not (project.root / "ran").exists()


def test_the_users_work_is_not_destroyed_unless_allowed_and_then_undo_brings_it_back(project):
    project.write({"kept": "old"}).commit().write({"kept": "uncommitted", "new": "untracked"})
    script = [calls(shell("git reset --hard"), shell("git clean -fd")), finish()]
    refused = project.run(script).ended()
    assert (project.read("kept"), project.read("new")) == ("uncommitted", "untracked")
    assert "--allow 'run_command(git reset --hard*)'" in refused.results[0]

    flags = ("--allow", "run_command(git reset --hard*)", "--allow", "run_command(git clean*)")
    allowed = project.run(script, *flags).ended()
    assert project.read("kept") == "old" and not (project.root / "new").exists()
    assert project.agent("undo", allowed.session).exit_code == 0
    assert (project.read("kept"), project.read("new")) == ("uncommitted", "untracked")


def test_a_denied_file_reaches_the_model_through_no_file_tool(project):
    project.write({"secrets/key": "word hunter2\n", "notes": "word\n"})
    (project.root / "link").symlink_to("secrets")
    tries = calls(
        call("read_file", path="link/key"),
        call("edit_file", path="secrets/key", old="word hunter", new=""),
        call("search", pattern="word"),
    )
    ran = project.run([tries, finish()], "--json", "--deny", "read_file(secrets/**)").ended()
    assert denied(ran.json) == [("read_file", "link/key"), ("edit_file", "secrets/key")]
    assert ran.results[2] == "notes:1:word\n[not searched (link): link]"
    assert "hunter2" not in "".join(ran.results)


def test_a_denied_call_and_then_empty_replies_are_no_success(project):
    ran = project.run([shell("git push"), say(""), say(""), say("")], "--json").ended("STALLED")
    assert denied(ran.json) == [("run_command", "git push")]


def test_a_malformed_rule_ends_the_run_before_any_request(project):
    project.write({"agent.toml": "permissions.deny = ['run_comand(make*)']"})
    ran = project.run([]).ended("CONFIG")
    assert "agent.toml: permissions.deny item 1" in ran.stderr and not ran.requests


def test_with_nobody_to_ask_only_reads_and_allowed_calls_run(project):
    script = [calls(write("no"), write("yes"), call("read_file", path="yes"), shell("touch no")), finish()]
    ran = project.run(script, "--json", "--ask", "--allow", "write_file(yes)", input=b"y\ny\n").ended()
    assert denied(ran.json) == [("write_file", "no"), ("run_command", "touch no")]
    assert ran.json["changed_files"] == ["yes"] and ran.results[2] == "text\n"


def test_the_person_sees_the_diff_or_the_command_and_answers_yes_no_or_always(project):
    project.write({"calc.py": BROKEN})
    count = shell("echo x >> count")
    script = [FIX, write("refused"), count, count, shell("touch other"), finish()]
    with at_terminal(project, "run", "Do it.", "--ask", "--json", script=script) as terminal:
        terminal.answer(QUESTION, "what\n")
        assert "+    return a + b" in terminal.text and project.read("calc.py") == BROKEN
        for keys in ("y\n", "n\n", "A\n", "\x04"):
            terminal.answer(QUESTION, keys)
        assert terminal.wait() == 0
    assert terminal.text.count(QUESTION) == 5 and "command: echo x >> count" in terminal.text
    assert (project.read("calc.py"), project.read("count")) == (MENDED, "x\nx\n")
    result = json.loads(next(line for line in terminal.text.splitlines() if line.startswith("{")))
    assert denied(result) == [("write_file", "refused"), ("run_command", "touch other")]
    assert result["changed_files"] == ["calc.py", "count"]
