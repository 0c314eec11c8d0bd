"""The read-only modes, and approving a plan."""

import hashlib
import re

import pytest

from tests.support.projects import FIX, MENDED, RED, shell, write
from tests.support.server import call, calls, finish, forever, say
from tests.support.terminal import at_terminal

PLAN = "1. In calc.py, add rather than subtract."
PROPOSE = call("propose_plan", plan=PLAN)
BY = ("--by", "ops")


@pytest.fixture
def waiting(project):
    """A session whose plan waits for its owner."""
    return project.write(RED).run([PROPOSE], "--mode", "plan").ended("APPROVAL_PENDING")


def decisions(project, session):
    return [
        (each["decision"], each["by"], each["hash"])
        for each in project.journal(session)
        if each["type"] == "decision"
    ]


def digest(plan):
    return hashlib.sha256(plan.encode()).hexdigest()


@pytest.mark.parametrize(
    ("mode", "last", "ending"),
    [("discuss", say("It subtracts."), None), ("plan", PROPOSE, "APPROVAL_PENDING")],
)
def test_nothing_is_written_in_a_read_only_mode_but_commands_run(project, mode, last, ending):
    tries = "echo x > a; sed -i s/a/b/ calc.py; echo x | tee b; python3 -c \"open('c', 'w')\"; cat calc.py"
    ran = project.write(RED).run([calls(FIX, shell(tries)), last], "--mode", mode, "--json").ended(ending)

    assert f"{mode} mode forbids" in ran.results[0]
    assert "return a - b" in ran.results[1]
    assert "edit_file" not in ran.requests[0].tool_names
    assert (ran.json["changed_files"], ran.json["checks"], len(ran.json["denied_calls"])) == ([], [], 1)


def test_with_the_sandbox_off_a_read_only_mode_refuses_commands_without_asking(project):
    ran = project.run(
        [calls(shell("touch a"), write("b")), say("No.")], "--mode=discuss", "--sandbox=off", "--ask"
    )
    assert all("discuss mode forbids" in result for result in ran.ended().results)


def test_discuss_answers_and_never_presses_for_a_plan(project):
    ran = project.write(RED).run([PROPOSE, say("It subtracts.")], "--mode", "discuss").ended()
    assert ran.stdout == "It subtracts.\n"
    assert b"plan" not in ran.requests[0].raw
    assert "Answer the question" in ran.results[0]


def test_a_discussion_forgives_nothing_of_a_failed_turn(project):
    project.write(RED).run([write("a"), forever(finish())]).ended("CHECK_FAILED")
    project.resume("last", [say("Because.")], "Why?", "--mode", "discuss").ended()
    project.resume("last", [forever(finish(status="answered"))], "--mode", "act").ended("CHECK_FAILED")


def test_plan_mode_ends_only_through_propose_plan(project):
    ran = project.run([say("My plan is..."), finish(), PROPOSE], "--mode", "plan").ended("APPROVAL_PENDING")
    assert all("propose_plan" in request.last for request in ran.requests)
    assert ran.stdout == PLAN + "\n"
    project.run([say("Hm.")] * 3, "--mode", "plan").ended("STALLED")


def test_approval_carries_the_plan_out_and_is_journalled_against_its_hash(project, waiting):
    ran = project.paste(waiting.next_steps[0], [FIX, finish()]).ended()
    assert (project.read("calc.py"), ran.line["verified"]) == (MENDED, "yes")
    assert all(part in ran.requests[0].last for part in (PLAN, "plan mode is over", "The check is"))
    assert [(each[0], each[2]) for each in decisions(project, ran.session)] == [("approved", digest(PLAN))]

    later = project.resume("last", [write("more"), finish()], "And more.").ended()
    assert "mode" not in later.requests[0].last


def test_a_bare_resume_or_a_decision_without_a_name_approves_nothing(project, waiting):
    assert project.resume("last", []).ended("APPROVAL_PENDING").stdout == PLAN + "\n"
    for flags in (["--approve"], ["--reject"], ["--mode", "act"], ["--approve", "--reject", *BY]):
        project.resume("last", [], *flags).ended("USAGE")
    assert decisions(project, waiting.session) == []


def test_feedback_revises_read_only_and_a_bare_rejection_ends_it(project, waiting):
    script = [FIX, call("propose_plan", plan="A better plan.")]
    revised = project.resume("last", script, "--reject", "Add a test too.", *BY).ended("APPROVAL_PENDING")
    assert all(part in revised.requests[0].last for part in ("Add a test too.", "Plan mode"))
    assert revised.line["changed"] == "0"

    project.resume("last", [], "--reject", *BY, "--json").ended("PLAN_REJECTED")
    project.resume("last", [], "--approve", *BY).ended("USAGE")
    assert decisions(project, waiting.session) == [
        ("revise", "ops", digest(PLAN)),
        ("rejected", "ops", digest("A better plan.")),
    ]


def test_a_plan_file_starts_a_session_and_replaces_its_plan(project):
    (project.outside / "plan.md").write_bytes("First\r\nplan".encode("utf-16"))
    flags = ("--plan-file", project.outside / "plan.md")
    assert project.agent("run", *flags).ended("APPROVAL_PENDING").stdout == "First\nplan\n"

    (project.outside / "plan.md").write_text("Second plan")
    ran = project.resume("last", [finish()], *flags, "--approve", *BY, "--jsonl").ended()
    assert ran.requests[0].last.endswith("Second plan")
    assert [event["hash"] for event in ran.events if "hash" in event] == [digest("Second plan")] * 2


def test_at_a_terminal_feedback_revises_and_approval_goes_on_in_the_same_session(project):
    script = [call("propose_plan", plan="Rewrite everything."), PROPOSE, FIX, finish()]
    with at_terminal(project.write(RED), "run", "Mend it.", "--mode", "plan", script=script) as terminal:
        terminal.answer("Approve?", "Smaller, please.\n")
        terminal.answer("Approve?", "y\n")
        assert terminal.wait() == 0
    assert f"│ {PLAN}" in terminal.text
    assert "Smaller, please." in terminal.running.server.requests[1].last
    assert project.read("calc.py") == MENDED
    session = re.search(r"session=(\w+)", terminal.text)[1]
    assert [each[0] for each in decisions(project, session)] == ["revise", "approved"]


@pytest.mark.parametrize(("keys", "exit_code"), [("n\n", 41), ("l\n", 40), ("\x04", 40), ("\x03", 130)])
def test_at_a_terminal_no_other_answer_approves(project, keys, exit_code):
    with at_terminal(project, "run", "Mend it.", "--mode", "plan", script=[PROPOSE]) as terminal:
        terminal.answer("Approve?", keys)
        assert terminal.wait() == exit_code


def test_the_model_is_told_that_its_plan_was_rejected(project, waiting):
    project.resume("last", [], "--reject", *BY).ended("PLAN_REJECTED")
    ran = project.resume("last", [finish()], "--mode", "act", "--no-verify").ended()
    assert "Do not carry it out" in ran.requests[0].last


def test_a_projects_config_cannot_talk_the_users_check_away(project):
    project.write({"agent.toml": 'mode = "discuss"\n'}).run([], "--verify", "false").ended("CONFIG")
