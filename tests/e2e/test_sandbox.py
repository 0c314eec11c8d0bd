"""The sandbox, as the model and the user meet it."""

import json

from tests.support.command import AGENT
from tests.support.projects import shell, write
from tests.support.server import call, say


def test_a_refusal_reaches_the_model_and_the_user_and_names_the_setting(project):
    (project.home / ".ssh").mkdir()
    (project.home / ".ssh/id").write_text("PRIVATE")
    steps = [shell("touch ~/a"), shell("touch ~/a"), write("~/b"), call("read_file", path="~/.ssh/id")]
    ran = project.run([*steps, shell("cat ~/.ssh/id"), say("Done.")]).ended()
    assert all("the sandbox" in each and "sandbox.writable" in each for each in ran.results)
    assert "PRIVATE" not in json.dumps(ran.results)
    assert ran.stderr.count(f"no writing to {project.home}/a,") == 1
    assert not {"a", "b"} & {path.name for path in project.home.iterdir()}


def test_the_check_is_confined_and_the_journal_is_out_of_its_reach(project):
    check = "touch ~/opened/a && ! rm -r ~/.local/state/agent/sessions"
    flags = ["--verify", check, "--set", 'sandbox.writable=["~/opened", "~/.local"]']
    ran = project.run([write("a"), say("Done.")], *flags).ended()
    assert ran.line["verified"] == "yes"
    assert project.journal(ran.session)


def test_a_read_only_run_changes_nothing(project):
    project.write({"a": "old"})
    script = [shell("echo new > a; sed -i s/old/new/ a"), write("b"), say("Done.")]
    ran = project.run(script, "--sandbox", "read-only").ended()
    assert (ran.line["changed"], project.read("a")) == ("0", "old")


def test_a_run_says_once_that_it_has_the_weaker_back_end(project):
    ran = project.run([shell("true"), shell("true"), say("Done.")], "--set", "sandbox.backend=landlock")
    assert ran.ended().stderr.count("note: the sandbox is Landlock") == 1


def test_a_sandbox_that_cannot_be_had_is_exit_6_before_any_request(project):
    ran = project.run([], "--set", "sandbox.backend=landlock", cwd=project.home).ended("SANDBOX")
    assert ran.requests == []
    assert "--sandbox off" in ran.next_steps[-1]


def test_a_command_finds_no_key_in_our_process_or_in_the_shell_that_started_us(project):
    look = shell("grep -al 'A_TOKEN=hush-[0-9]' /proc/[0-9]*/environ 2> /dev/null | wc -l")
    parent = ("sh", "-c", '"$@"; exit $?', "sh", AGENT)
    ran = project.run([look, say("Done.")], env={"A_TOKEN": "hush-12345678"}, program=parent).ended()
    assert "0" in ran.results[0].splitlines()
