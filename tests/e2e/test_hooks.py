import json

import pytest

from tests.support.command import is_alive
from tests.support.manual import example
from tests.support.projects import shell, write
from tests.support.server import call, finish, forever, http_error, say

POINTS = ["turn_start", "before_tool", "after_tool", "before_finish", "turn_end"]


def hook(point, command, **more):
    fields = {"command": command, **more}
    return f"[[hooks.{point}]]\n" + "".join(
        f"{name} = {json.dumps(value)}\n" for name, value in fields.items()
    )


def test_each_point_gets_json_on_stdin_and_the_models_text_stays_text(project):
    log = project.home / "log"  # where the sandbox would not let it write
    project.user_config(
        "".join(hook(point, f"cat >> {log}; echo noise", matcher="write_.*") for point in POINTS)
    )
    tricky = "'; touch gotcha; $(touch gotcha) `touch gotcha`"
    ran = project.run(
        [call("search", glob="*"), write("a", tricky), finish(tricky)], "--json", prompt=tricky
    ).ended()

    seen = [json.loads(line) for line in log.read_text().splitlines()]
    assert [each["event"] for each in seen] == POINTS
    assert seen[0]["prompt"] == seen[1]["arguments"]["content"] == seen[3]["summary"] == tricky
    assert (seen[2]["result"]["is_error"], seen[4]["result"]["exit_code"]) == (False, 0)
    assert ran.json["changed_files"] == ["a"]


def test_exit_2_blocks_and_stderr_goes_to_the_model(project):
    project.user_config(
        hook("before_tool", "echo no writing >&2; exit 2", matcher="write_file")
        + hook("after_tool", "echo badly done >&2; exit 2", matcher="run_command|search")
        + hook("before_finish", "test -e b || { echo make b >&2; exit 2; }")
    )
    ran = project.run([write("a"), finish(), shell("touch b"), finish()], "--json").ended()
    assert [result.rpartition(": ")[2] for result in ran.results] == ["no writing", "make b", "badly done"]
    assert (ran.json["changed_files"], len(ran.json["denied_calls"])) == (["b"], 1)


@pytest.mark.parametrize(
    ("point", "command"),
    [("before_tool", "exit 1"), ("before_tool", "sleep 600"), ("before_finish", "no-such-guard")],
)
def test_a_before_hook_that_breaks_has_not_agreed(project, point, command):
    project.user_config(hook(point, command, timeout=0.5))
    ran = project.run([write("a"), finish()], "--json").ended("EXTENSION")
    assert ran.json["changed_files"] == ([] if point == "before_tool" else ["a"])


def test_a_broken_guard_in_a_childs_call_ends_the_whole_turn(project):
    project.user_config(hook("before_tool", "exit 1", matcher="write_file"))
    project.run([call("spawn_subagent", tasks=[{"task": "Write."}]), write("a")]).ended("EXTENSION")


def test_turn_start_can_block_the_turn_and_other_broken_hooks_only_warn(project):
    project.run([], "--set", "hooks.turn_start=exit 2").ended("EXTENSION")
    project.user_config(
        hook("turn_start", "exit 1") + hook("after_tool", "exit 1") + hook("turn_end", "exit 1")
    )
    assert project.run([write("a"), finish()]).ended().stderr.count("exited 1") == 3


@pytest.mark.parametrize("point", ["after_tool", "before_finish"])
def test_the_verdict_comes_after_the_last_hook_that_can_change_files(project, point):
    project.write({"ok": ""}).user_config(hook(point, "rm -f ok"))
    project.run([call("run_tests"), forever(finish())], "--verify", "test -e ok").ended("CHECK_FAILED")


def test_turn_end_hears_of_a_failure_and_leaves_no_process(project):
    project.user_config(
        hook("turn_end", f"cat > {project.outside}/end; sleep 600 & echo $! > {project.outside}/pid")
    )
    project.run([http_error(401)]).ended("AUTH")
    assert json.loads((project.outside / "end").read_text())["result"]["code"] == "AGENT_E_AUTH"
    assert not is_alive((project.outside / "pid").read_text())


def test_an_untrusted_projects_hook_does_not_run(project):
    project.write({"agent.toml": hook("turn_start", f"touch {project.outside}/marker")})
    assert "agent trust" in project.run([]).ended("CONFIG").stderr
    assert not (project.outside / "marker").exists()
    project.run([say("Done.")], "--trust").ended()
    assert (project.outside / "marker").exists()


def test_the_manuals_example_works(project):
    project.user_config(example("extensions.md", "toml"))
    ran = project.run([write("migrations/1.sql"), write("a.txt"), finish()], "--json").ended()
    assert "migrations are frozen" in ran.results[0]
    assert ran.json["changed_files"] == ["a.txt"]


def test_a_guard_sees_one_spelling_of_a_path_whoever_names_it(project):
    project.write({"migrations/0.sql": ""}).user_config(example("extensions.md", "toml"))
    spawn = call("spawn_subagent", tasks=[{"task": "Write.", "root": "migrations"}])
    ran = project.run([write("./migrations/1.sql"), spawn, write("2.sql"), say("Tried."), finish()], "--json")
    assert (ran.ended().json["changed_files"], len(ran.json["denied_calls"])) == ([], 2)


def test_what_a_hook_wrote_is_not_the_change_that_was_required(project):
    project.run([finish()], "--require-changes", "--set", "hooks.before_finish=touch stamp").ended(
        "NO_CHANGES"
    )
