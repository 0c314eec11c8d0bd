"""A whole job, and what the model is told along the way."""

import json
import sys

import pytest

from tests.support.command import WIRE_MODELS
from tests.support.projects import FIX, MENDED, RED, shell, write
from tests.support.server import call, calls, cut, finish, http_error, raw_call, say


@pytest.mark.parametrize("model", WIRE_MODELS)
def test_red_tests_are_turned_green_over_each_wire(project, model):
    script = [calls(call("read_file", path="calc.py"), thinking="Look first."), FIX, finish("Fixed add().")]
    ran = project.write(RED).run(script, "-m", model, "--json").ended()

    assert project.read("calc.py") == MENDED
    assert (ran.json["answer"], ran.json["verified"], ran.json["iterations"]) == ("Fixed add().", True, 3)
    assert ran.json["changed_files"] == ["calc.py"]
    assert [check["passed"] for check in ran.json["checks"]] == [True]
    assert len(ran.requests[0].raw) < 5000
    assert ran.stderr.index("check: ") < ran.stderr.index("→ read_file calc.py")


def test_the_first_request_holds_instructions_workspace_check_and_task(project):
    project.user_config("Answer in haiku.", "AGENTS.md")
    project.write({**RED, "AGENTS.md": "Use tabs.\r\n".encode("utf-16"), "CLAUDE.md": "Use spaces."})
    [request] = project.run([say("Done.")], "--verify", "true", prompt="Tidy up.").ended().requests

    assert "Answer in haiku." in request.system
    [text] = request.user_texts
    assert all(part in text for part in ("Use tabs.", "test_calc.py", "`true`"))
    assert "Use spaces." not in text
    assert text.endswith("Tidy up.")


def test_claude_md_stands_in_and_a_link_out_of_the_project_is_not_followed(project):
    (project.outside / "private").write_text("private words")
    (project.root / "AGENTS.md").symlink_to(project.outside / "private")
    ran = project.write({"CLAUDE.md": "Use spaces."}).run([say("Done.")]).ended()

    assert "Use spaces." in ran.requests[0].user_texts[0]
    assert b"private words" not in ran.requests[0].raw


def test_bad_calls_are_results_that_say_what_to_do(project):
    bad = calls(
        call("teleport"),
        raw_call("read_file", '{"path": '),
        call("read_file", place="a"),
        call("read_file", path="missing.txt"),
        call("run_tests"),
        call("spawn_subagent", tasks=["one", "two"]),
        call("spawn_subagent", tasks="one"),
    )
    unknown, torn, misnamed, missing, no_check, *misshapen = project.run([bad, finish()]).ended().results

    assert "read_file" in unknown
    assert "not valid JSON" in torn
    assert "takes: path" in misnamed
    assert "missing.txt" in missing
    assert no_check.startswith("AGENT_E_CHECK_UNAVAILABLE")
    assert misshapen == ['Not run: give `tasks` the form [{"task": "..."}]. spawn_subagent takes: tasks.'] * 2


def test_two_edits_in_one_reply_both_apply_before_its_finish(project):
    project.write({"a.txt": "one\ntwo\n"})
    edits = [call("edit_file", path="a.txt", old=word, new=word.upper()) for word in ("one", "two")]
    project.run([calls(finish(), *edits)], "--verify", "grep -q TWO a.txt").ended()
    assert project.read("a.txt") == "ONE\nTWO\n"


@pytest.mark.parametrize(
    "missed",
    [call("edit_file", path="calc.py", old="not there", new=""), call("apply_patch"), shell("false")],
)
def test_finish_beside_a_failed_change_is_held_back(project, missed):
    ran = project.write(RED).run([calls(missed, finish()), FIX, finish()], "--no-verify").ended()
    assert ran.results[1].startswith("Not run")
    assert project.read("calc.py") == MENDED


def test_a_write_cut_at_the_output_limit_is_not_run(project):
    torn = calls(raw_call("write_file", '{"path": "a.txt", "content": "hal'), stop="length")
    ran = project.run([torn, finish()]).ended()
    assert "cut at the output limit" in ran.results[0]
    assert not (project.root / "a.txt").exists()


def test_a_call_written_as_text_is_never_the_answer(project):
    ran = project.run(
        [say('<tool_call>{"name": "write_file", "arguments": {"path": </tool_call>'), say("Done.")]
    )
    assert ran.ended().stdout == "Done.\n"


def test_retries_are_shown_are_not_iterations_and_reset_on_success(project):
    script = [*[http_error(500)] * 2, write("a"), http_error(429), cut(finish("lost")), finish("kept")]
    fast = ["--set", "model.max_attempts=3"]
    ran = project.run(script, *fast, "--jsonl").ended()

    assert [event["attempt"] for event in ran.events if event["type"] == "retry"] == [1, 2, 1, 2]
    assert (ran.json["iterations"], ran.json["answer"]) == (2, "kept")
    assert ran.stderr.count("retry in") == 4


def test_usage_adds_up_and_cost_shows_only_when_priced(project):
    script = [calls(write("a"), usage=(100, 20, 300, 0)), say("Done.", usage=(1000, 80))]
    prices = [f"--set=model.price.{name}" for name in ("input=1000", "output=2000", "cache_read=100")]
    priced = project.run(script, "--json", *prices).ended()
    unpriced = project.run([say("Done.", usage=None)], "--json").ended()

    assert priced.json["usage"] == {
        "input_tokens": 1100,
        "output_tokens": 100,
        "cache_read_tokens": 300,
        "cache_write_tokens": 0,
        "total_tokens": 1500,
        "estimated": False,
        "cost_usd": 1.33,
    }
    assert (priced.line["tokens"], priced.line["cost"]) == ("1500", "1.33")
    assert (unpriced.json["usage"]["estimated"], unpriced.json["usage"]["cost_usd"]) == (True, None)
    assert unpriced.line["cost"] == "-"
    assert "$" not in unpriced.stderr


def test_a_command_that_times_out_is_a_result_with_its_output(project):
    ran = project.run([shell("echo begun; sleep 600", timeout=0.5), shell("exit 3"), finish()]).ended()
    assert "begun" in ran.results[0]
    assert "timed out" in ran.results[0]
    assert ran.results[1] == "[exit status 3]"


def test_a_lone_surrogate_spoils_neither_output_nor_resume(project):
    script = [raw_call("run_command", '{"command": "printf \'\\\\xff\' # \\ud83d"}'), say("odd \ud83d")]
    ran = project.run(script, "--jsonl").ended()
    json.dumps(ran.events, ensure_ascii=False).encode()
    project.resume(ran.session, [say("Fine.")], "More.").ended()


def test_nothing_of_ours_is_written_into_the_workspace_or_its_git(project):
    project.write(RED).commit()
    index = (project.root / ".git/index").read_bytes()
    project.run([FIX, finish()]).ended()

    assert (project.root / ".git/index").read_bytes() == index
    assert set(project.git("status", "--porcelain").splitlines()) - {"?? __pycache__/"} == {" M calc.py"}


def test_a_small_job_stays_under_60_mib(project):
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    program = (sys.executable, "-c", measure, sys.executable, "-m", "latchwork")
    ran = project.write(RED).run([FIX, shell("echo hello"), finish()], program=program).ended()
    assert int(ran.stdout.split()[-1]) * (1 if sys.platform == "darwin" else 1024) < 60 * 2**20
