from tests.support.projects import FIX, RED, shell, write
from tests.support.server import finish, forever, http_error, say

GOAL = ("--mode", "goal", "--jsonl")


def blocked(key):
    return finish("I cannot reach it.", "blocked", blocker=key)


def states(ran):
    return [event["state"] for event in ran.events if event["type"] == "goal"]


def test_only_finish_ends_a_goal_and_the_model_is_asked_for_evidence(project):
    ran = project.run([say("Done, I think."), write("a"), say("Really."), finish()], *GOAL).ended()
    assert all("evidence" in ran.requests[number].last for number in (0, 1, 3))
    assert states(ran) == ["active", "complete"]
    assert "[GOAL] active" in ran.stderr


def test_three_replies_without_a_call_stall_and_pause_the_goal(project):
    ran = project.run([say("Done.")] * 3, *GOAL).ended("STALLED")
    assert states(ran) == ["active", "paused"]


def test_blocked_takes_effect_only_the_third_time_in_a_row_with_one_key(project):
    script = [
        blocked("db"),
        blocked("db"),
        blocked("dns"),
        blocked("db"),
        shell("true"),
        blocked("DB"),
        blocked("db"),
    ]
    ran = project.run(script, *GOAL).ended("BLOCKED")
    assert (len(ran.requests), states(ran)[-1], ran.json["error"]["meta"]) == (
        7,
        "blocked",
        {"blocker": "db"},
    )
    assert "1 of 3" in ran.results[0]


def test_a_resume_stays_a_goal_and_counts_blockers_afresh(project):
    project.run([blocked("db"), blocked("db"), http_error(401)], *GOAL).ended("AUTH")
    assert len(project.resume("last", [forever(blocked("db"))]).ended("BLOCKED").requests) == 3


def test_the_user_can_replace_the_objective(project):
    project.run([write("a")], *GOAL, "--max-iterations", "1", prompt="Old aim.").ended("MAX_ITERATIONS")
    ran = project.resume("last", [finish()], "--objective", "New aim.", "--jsonl").ended()
    assert "New aim." in ran.requests[0].last
    assert [event["objective"] for event in ran.events if event["type"] == "goal"] == ["New aim.", ""]


def test_an_objective_needs_a_goal(project):
    project.run([finish()]).ended()
    project.resume("last", [], "--objective", "An aim.").ended("USAGE")


def test_rules_and_the_verdict_hold_and_a_goal_is_never_a_question(project):
    script = [shell("rm calc.py"), finish(status="answered"), FIX, finish()]
    ran = project.write(RED).run(script, *GOAL, "--deny", "run_command(rm *)").ended()
    assert "Not done yet" in ran.results[1]
    assert (ran.json["verified"], len(ran.json["denied_calls"])) == (True, 1)
