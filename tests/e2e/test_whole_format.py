import pytest

from tests.support.projects import BROKEN, GREEN, MENDED, RED, TEST
from tests.support.server import call, forever, http_error, say

WHOLE = ("--edit-format", "whole")
TOO_LONG = http_error(400, {"error": {"message": "This model's maximum context length is 8000 tokens"}})


def file(text, path="calc.py", **how):
    return say(f"{path}\n```python\n{text}```", **how)


def wrong(number):
    return file(BROKEN.replace("a - b", f"a - b - {number}"))


def run(project, script, *flags, files=RED, prompt="The tests fail. Fix the bug."):
    return project.write(files).run(script, *WHOLE, *flags, prompt=prompt)


def test_a_fix_ends_verified_after_one_request_that_offers_no_tools(project):
    ran = run(project, [file(MENDED)]).ended()
    (request,) = ran.requests
    assert (ran.line["verified"], project.read("calc.py"), request.tool_names) == ("yes", MENDED, [])
    assert BROKEN in request.last and TEST in request.last and "-1 != 5" in request.last


def test_after_a_red_check_the_next_try_is_sampled_from_a_fresh_message(project):
    first, second = run(project, [wrong(7), file(MENDED)]).ended().requests
    assert first.body["temperature"] == 0 < second.body["temperature"]
    assert [part.kind for part in second.parts if part.kind != "system"] == ["user"]
    assert BROKEN in second.last and "a - b - 7" not in second.last


@pytest.mark.parametrize(("prompt", "is_asked"), [("The tests fail. Fix it.", True), ("Fix calc.py.", False)])
def test_a_model_that_must_choose_a_file_is_first_asked_where_the_bug_is(project, prompt, is_asked):
    ran = run(project, [file(MENDED)], files=RED | {"rates.py": "RATE = 1\n"}, prompt=prompt).ended()
    assert ("which function has the bug" in ran.requests[0].last) is is_asked


def test_another_file_copied_under_the_wrong_name_is_not_merged_in(project):
    rates = "def rate():\n    return 1\n"
    reply = say(f"It subtracts. Here is the fix:\n{file(MENDED).text}\nAnd also:\n{file(rates).text}")
    ran = run(project, [reply], "--json", files=RED | {"rates.py": rates}).ended()
    assert (project.read("calc.py"), ran.json["answer"]) == (MENDED, "It subtracts.")


def test_a_helper_in_a_folder_of_test_cases_is_left_as_it_was(project):
    files = RED | {"testcases/data.py": "def load():\n    return 1\n"}
    helper = file("def load():\n    return 2\n", "testcases/data.py")
    reply = say(f"{file(MENDED).text}\n{helper.text}")
    assert run(project, [reply], "--json", files=files).ended().json["changed_files"] == ["calc.py"]


def test_an_empty_file_is_not_shown(project):
    ran = run(project, [file(MENDED)], files=RED | {"__init__.py": ""}).ended()
    assert "__init__.py" not in ran.requests[0].last


def test_a_red_check_is_never_called_a_case_for_no_change(project):
    ran = run(project, [say("All is well."), file(MENDED)]).ended()
    assert "held no file" in ran.requests[1].last and "nothing needs to change" not in ran.requests[1].last


def test_one_function_of_a_long_file_is_shown_and_replaced_alone(project):
    rest = "".join(f"\n\ndef times{n}(a):\n    return a * {n}\n" for n in range(500))
    ran = run(project, [file(MENDED)], files=RED | {"calc.py": BROKEN + rest}).ended()
    assert project.read("calc.py") == MENDED + rest
    assert "times250" not in ran.requests[0].last


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (file(MENDED, stop="length"), "cut off"),
        (say(f"{wrong(1).text}\n{wrong(2).text}"), "several versions"),
        (file(TEST.replace("5", "-1"), "test_calc.py"), "only test_calc.py"),
        (call("write_file", path="calc.py", content=MENDED), "last reply"),
    ],
    ids=["cut off", "ambiguous", "weakens the test", "calls a tool"],
)
def test_an_unusable_reply_writes_nothing_and_the_model_is_told_why(project, reply, why):
    seen = {}

    def look_and_mend(_request):
        seen.update({name: project.read(name) for name in RED})
        return file(MENDED)

    ran = run(project, [reply, look_and_mend]).ended()
    assert seen == RED
    assert why in ran.requests[1].last and why not in ran.requests[0].last


def test_a_test_that_comes_along_with_the_fix_is_left_as_it_was(project):
    reply = say(f"{file(MENDED).text}\n{file(TEST.replace('2, 3', '1, 4'), 'test_calc.py').text}")
    assert run(project, [reply], "--json").ended().json["changed_files"] == ["calc.py"]


def test_a_file_that_may_not_be_read_is_neither_shown_nor_replaced(project):
    files = RED | {"rates.py": "RATE = 'unlisted'\n"}
    script = [file("RATE = 1\n", "rates.py"), file(MENDED)]
    ran = run(project, script, "--deny", "read_file(rates.py)", files=files, prompt="Fix rates.py.").ended()
    assert not any(b"unlisted" in request.raw for request in ran.requests)
    assert project.read("rates.py") == files["rates.py"]


def test_a_deny_rule_stops_the_write_and_the_model_is_told(project):
    ran = run(project, [forever(file(MENDED))], "--deny", "write_file(calc.py)", "--max-iterations", "2")
    assert ran.exit_code != 0 and project.read("calc.py") == BROKEN
    assert "write_file(calc.py)" in ran.requests[1].last


def test_nothing_is_written_outside_the_project(project):
    run(project, [file("A = 1\n", "../outside/a.py"), file(MENDED)]).ended()
    assert list(project.outside.iterdir()) == []


def test_the_breaker_ends_a_run_of_failing_tries(project):
    ran = run(project, [wrong(n) for n in range(1, 9)], "--max-test-failures", "2")
    assert len(ran.ended("TEST_ITERATION_LIMIT").requests) <= 3


def test_a_capped_run_resumes_in_the_same_format_with_the_same_task(project):
    run(project, [wrong(1)], "--max-iterations", "1", prompt="Mend the sum.").ended("MAX_ITERATIONS")
    ran = project.resume("last", [file(MENDED)]).ended()
    assert (ran.line["verified"], ran.requests[0].tool_names) == ("yes", [])
    assert "Mend the sum." in ran.requests[0].last


def test_a_question_is_answered_and_code_in_the_answer_is_not_written(project):
    answer = file(BROKEN)
    ran = run(project, [answer], files=GREEN, prompt="What would calc.py be if it subtracted?").ended()
    assert (ran.stdout.strip(), project.read("calc.py")) == (answer.text, MENDED)
    assert MENDED in ran.requests[0].last


def test_after_an_overflow_less_is_shown(project):
    files = {"steps.py": "".join(f"def step{n}(a):\n    return a + {n}\n\n\n" for n in range(900))}
    ran = run(project, [TOO_LONG, say("It adds.")], files=files, prompt="What is steps.py for?").ended()
    assert len(ran.requests[1].raw) < len(ran.requests[0].raw) * 0.75


def test_an_overflow_that_no_shrinking_cures_ends_the_run(project):
    ran = run(project, [forever(TOO_LONG)], prompt="What is calc.py for?").ended("CONTEXT_OVERFLOW")
    assert len(ran.requests) <= 5


def test_small_talk_does_not_finish_a_task_whose_check_is_green(project):
    doubled = f"{MENDED}\n\ndef double(a):\n    return a * 2\n"
    script = [say("Sure, I can help with that."), file(doubled)]
    ran = run(project, script, files=GREEN, prompt="Add a double function to calc.py.").ended()
    assert "held no file" in ran.requests[1].last
    assert project.read("calc.py") == doubled


@pytest.mark.parametrize("attach", [(), ("--attach", "notes.txt")], ids=["alone", "with an attachment"])
def test_a_block_without_a_name_goes_to_the_expected_file(project, attach):
    code = "def volume(a):\n    return a**3\n"
    files = GREEN | {"notes.txt": "A cube has equal sides, unlike box.py.\n"}
    flags = "--expect-file", "cube.py", *attach
    run(project, [say(f"```python\n{code}```")], *flags, files=files, prompt="Add a cube's volume.").ended()
    assert (project.read("cube.py"), project.read("calc.py")) == (code, MENDED)


@pytest.mark.parametrize("model", ["anthropic/scripted", "openai/scripted"])
def test_the_format_works_behind_the_other_apis(project, model):
    ran = run(project, [file(MENDED)], "-m", model).ended()
    assert (ran.line["verified"], project.read("calc.py"), ran.requests[0].tool_names) == ("yes", MENDED, [])
