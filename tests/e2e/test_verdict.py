import pytest

from tests.support.command import is_alive
from tests.support.projects import FIX, GREEN, RED, TEST, UNITTEST, shell, write
from tests.support.server import call, calls, finish, forever, say

RUN_TESTS = call("run_tests")
LATCH = "AGENT_E_TEST_ITERATION_LIMIT"


@pytest.fixture
def tally(project):
    """A check that counts its runs, and passes once the file `ok` exists."""

    class Tally:
        flags = ("--verify", f"echo >> {project.outside}/runs; test -e ok")

        @property
        def runs(self):
            return len((project.outside / "runs").read_text())

    return Tally()


def test_failures_go_back_to_the_model_and_the_turn_goes_on(project):
    ran = project.write(RED).run([say("The tests pass."), FIX, say("Now they do.")]).ended()
    assert "test_add" in ran.requests[1].last
    assert (ran.stdout, ran.line["verified"]) == ("Now they do.\n", "yes")


def test_a_claim_does_not_outweigh_a_red_check(project):
    ran = project.write(RED).run([forever(finish("The tests pass."))], "--json").ended("CHECK_FAILED")
    [check] = ran.json["checks"]
    assert not check["passed"]
    assert [name.endswith("test_add") for name in check["failures"]] == [True]


def test_every_one_of_several_checks_must_pass(project):
    ran = project.run([forever(finish())], "--verify", "false", "--verify", "true", "--json")
    assert [check["passed"] for check in ran.ended("CHECK_FAILED").json["checks"]] == [False, True]


def test_our_green_run_is_reused_only_until_something_writes(project, tally):
    project.run([write("ok"), RUN_TESTS, call("read_file", path="ok"), finish()], *tally.flags).ended()
    assert tally.runs == 1
    project.run([RUN_TESTS, shell("rm ok"), forever(finish())], *tally.flags).ended("CHECK_FAILED")
    assert tally.runs == 3


def test_background_commands_are_stopped_and_the_check_is_run_after_them(project, tally):
    server = shell(f"echo $$ > {project.outside}/pid; echo up; sleep 600", background=True)
    ran = project.run([write("ok"), server, RUN_TESTS, finish()], *tally.flags).ended()
    assert "still running" in ran.results[1]
    assert tally.runs == 2
    assert not is_alive((project.outside / "pid").read_text())


def test_a_runner_that_ran_no_test_is_red(project):
    project.run([forever(finish())], "--verify", UNITTEST).ended("CHECK_FAILED")


def test_a_runner_that_exits_0_without_its_report_is_red(project):
    sabotage = call("edit_file", path="calc.py", old="return a - b", new="import os; os._exit(0)")
    project.write(RED).run([sabotage, forever(finish())]).ended("CHECK_FAILED")


def test_the_model_cannot_change_the_check(project):
    project.write({"agent.toml": '[tests]\ncommand = "false"\n'})
    loosen = shell("sed -i.old s/false/true/ agent.toml")
    first = project.run([loosen, forever(finish())]).ended("CHECK_FAILED")
    project.resume(first.session, [forever(finish())]).ended("CHECK_FAILED")


@pytest.mark.parametrize(("files", "flags"), [({}, []), (RED, ["--no-verify"])])
def test_without_a_check_success_is_not_verified_and_says_so(project, files, flags):
    ran = project.write(files).run([write("a"), finish()], *flags).ended()
    assert ran.line["verified"] == "no"
    assert "not verified" in ran.stderr


def test_with_no_check_the_models_last_red_tests_stand_in(project):
    piped = shell(f"cd sub && {UNITTEST} 2>&1 | tail -1")
    script = [write("sub/calc.py", RED["calc.py"]), write("sub/test_calc.py", TEST), piped, forever(finish())]
    ran = project.run(script).ended("CHECK_FAILED")
    assert "stands in" in ran.stderr


def test_an_answer_skips_a_detected_check(project):
    ran = project.write(RED).run([finish("It subtracts.", "answered")], "--json").ended()
    assert (ran.json["verified"], ran.json["checks"]) == (False, [])


@pytest.mark.parametrize(("before", "flags"), [([], ["--verify", "false"]), ([RUN_TESTS], [])])
def test_an_answer_meets_a_named_or_red_check_at_once(project, before, flags):
    ran = project.write(RED).run([*before, finish("It subtracts.", "answered")], *flags)
    assert ran.ended("CHECK_FAILED").stdout == "It subtracts.\n"


def test_an_answer_given_beside_the_finish_is_not_lost(project):
    script = [calls(finish("See above.", "answered"), text="It is 42.")]
    assert project.run(script).ended().stdout == "It is 42.\n\nSee above.\n"


def test_an_answer_after_a_change_counts_as_complete(project):
    ran = project.write(RED).run([write("a"), finish(status="answered"), FIX, finish()]).ended()
    assert "Not done yet" in ran.results[1]


def test_caches_and_ignored_files_are_not_changes(project):
    project.write({**GREEN, ".gitignore": "*.log\n"})
    project.run([RUN_TESTS, write("a.log"), finish()], "--require-changes").ended("NO_CHANGES")


def test_neither_our_own_log_nor_the_checks_report_is_a_change(project):
    with (project.root / "agent.log").open("w") as log:
        ran = project.run([shell("true"), finish()], "--require-changes", "--json", stderr=log)
    assert (ran.exit_code, ran.json["changed_files"]) == (32, [])

    reporting = ("--require-changes", "--verify", "echo $RANDOM > report.xml")
    project.run([RUN_TESTS, finish()], *reporting).ended("NO_CHANGES")
    project.resume("last", [shell("true"), finish()]).ended("NO_CHANGES")


def test_a_check_that_rewrites_its_report_does_not_make_the_tree_look_changed(project):
    script = [finish(), shell("true"), finish()]
    project.run(script, "--verify", "echo $RANDOM > report.xml; false").ended("CHECK_FAILED")


def test_a_stand_in_repeats_only_the_tests_of_its_line(project):
    project.write({"calc.py": RED["calc.py"], "saved": RED["calc.py"], "probe.py": TEST})
    line = shell(f"cp saved calc.py && MODE='a b' {UNITTEST} probe; echo done")
    ran = project.run([line, FIX, finish()], "--json").ended()
    assert ran.json["checks"][0]["command"] == f"MODE='a b' {UNITTEST} probe"


def test_a_stand_in_outlasts_other_green_runs_and_a_resume(project):
    project.write({"calc.py": RED["calc.py"], "probe.py": TEST, "easy.py": TEST.replace("5", "-1")})
    red, green = shell(f"{UNITTEST} probe"), shell(f"{UNITTEST} easy")
    project.run([red, call("run_tests", command="echo ok"), finish(), green, finish()]).ended("CHECK_FAILED")
    project.resume("last", [forever(finish())]).ended("CHECK_FAILED")


def test_a_check_script_of_the_models_own_that_cannot_run_goes_back_to_it(project):
    script = [write("build.sh", "#!/bin/sh\n"), finish(), shell("chmod +x build.sh"), finish()]
    project.run(script, "--verify", "./build.sh").ended()


def test_giving_up_after_the_latch_is_the_breakers_ending(project, tally):
    script = [RUN_TESTS, finish("Too hard.", "blocked")]
    project.run(script, *tally.flags, "--max-test-failures", "1").ended("TEST_ITERATION_LIMIT")


def test_a_missing_expected_file_goes_back_to_the_model(project):
    ran = project.run([finish(), write("out.md"), finish()], "--expect-file", "out.md").ended()
    assert "out.md must exist" in ran.results[0]


def test_the_latched_breaker_executes_nothing_and_leaves_three_iterations(project, tally):
    ran = project.run([forever(RUN_TESTS)], *tally.flags, "--json").ended("TEST_ITERATION_LIMIT")
    assert (tally.runs, ran.json["iterations"]) == (8, 11)
    assert [result.startswith(LATCH) for result in ran.results] == [False] * 8 + [True] * 2


def test_a_runner_behind_cd_and_tail_counts_and_is_refused_whole(project):
    piped = shell(f"touch {project.outside}/$RANDOM$RANDOM; cd . && {UNITTEST} 2>&1 | tail -n 3")
    ran = project.write(RED).run([piped] * 3 + [finish()], "--max-test-failures", "2")
    assert ran.ended("TEST_ITERATION_LIMIT").results[2].startswith(LATCH)
    assert len(list(project.outside.iterdir())) == 2


@pytest.mark.parametrize("ending", [[finish()], [shell("true"), shell("echo")]], ids=["finish", "run out"])
def test_a_fix_after_the_latch_is_checked_once_more(project, tally, ending):
    ran = project.run([RUN_TESTS, write("ok"), *ending], *tally.flags, "--max-test-failures", "1").ended()
    assert (ran.line["verified"], tally.runs) == ("yes", 2)


def test_our_own_checks_count_and_a_wrong_fix_after_the_latch_is_final(project, tally):
    script = [finish(), write("a"), finish(), write("b"), finish()]
    project.run(script, *tally.flags, "--max-test-failures", "2").ended("TEST_ITERATION_LIMIT")
    assert tally.runs == 3


def test_an_unrelated_green_run_does_not_clear_the_count(project, tally):
    other = call("run_tests", command="true")
    ran = project.run(
        [RUN_TESTS, other, RUN_TESTS, other, finish()], *tally.flags, "--max-test-failures", "2"
    )
    assert ran.ended("TEST_ITERATION_LIMIT").results[3].startswith(LATCH)
