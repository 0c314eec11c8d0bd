import itertools

import pytest

from tests.support.command import WIRE_MODELS
from tests.support.projects import shell
from tests.support.server import call, calls, finish, forever, http_error, say

TASK = "Keep these very words: mind the 17 lanterns."
WINDOW = ("--set", "model.context_window=8k")
TOO_LONG = http_error(400, {"error": {"message": "This model's maximum context length is 8000 tokens"}})


def working(step, iterations, summary="Notes so far."):
    """A model in an 8k window that takes `step` so many times, and summarises when asked to."""
    counter = itertools.count()

    def answer(request):
        if len(request.raw) > 8000 * 4:
            return TOO_LONG
        if not request.tool_names:
            return say(summary)
        number = next(counter)
        return step(number) if number < iterations else finish()

    return answer


def noisy(number):
    return calls(shell(f"seq {number}000 {number}900"), thinking="Hm.")


def chatty(number):
    return calls(call("read_file", path=f"missing{number}"), text=f"Thought {number}. " * 50)


def compactions(ran):
    return [event["how"] for event in ran.events if event["type"] == "compaction"]


@pytest.mark.parametrize("model", WIRE_MODELS)
def test_old_output_is_stubbed_first_and_the_history_stays_valid(project, model):
    ran = project.run(working(noisy, 12), *WINDOW, "-m", model, "--jsonl", prompt=TASK).ended()
    assert set(compactions(ran)) == {"stub"}
    assert len(compactions(ran)) <= 4
    assert len(ran.requests) == 13
    assert ran.results[0].startswith("[dropped")
    assert ran.results[-1].endswith("11900")


@pytest.mark.parametrize("summary", ["Notes so far.", ""])
def test_a_summary_keeps_task_objective_and_check_word_for_word(project, summary):
    flags = (*WINDOW, "--mode", "goal", "--verify", "test 1 = 1", "--jsonl")
    ran = project.run(working(chatty, 60, summary), *flags, prompt=TASK).ended()

    told = "\n".join(ran.requests[-1].user_texts)
    assert all(part in told for part in (TASK, "`test 1 = 1`", "Goal mode", summary))
    assert told.count("Earlier steps were dropped") == 1
    assert compactions(ran).count("summary") == len(ran.requests) - 61 >= 2
    settled = [event["usage"] for event in ran.events if event["type"] == "settle"]
    assert len(settled) == len(ran.requests)
    assert ran.json["usage"]["input_tokens"] == sum(usage["input_tokens"] for usage in settled)


def test_an_overflow_teaches_the_window_and_the_session_resumes_compacted(project):
    first = project.run(working(noisy, 20), prompt=TASK).ended()
    assert sum(len(request.raw) > 32000 for request in first.requests) == 1
    second = project.resume("last", [finish()], "More.").ended()
    assert second.requests[0].parts[: len(first.requests[-1].parts)] == first.requests[-1].parts


def test_one_result_larger_than_the_window_is_cut_to_fit(project):
    project.write({"big": "".join(f"line {number}\n" for number in range(9000))})
    script = [call("read_file", path="big"), TOO_LONG, finish()]
    assert "cut to fit" in project.run(script).ended().results[0]


def test_with_nothing_left_to_free_it_stops_after_a_few_tries(project):
    ran = project.run([noisy(1), noisy(2), forever(TOO_LONG)]).ended("CONTEXT_OVERFLOW")
    assert len(ran.requests) <= 10
    assert project.run([], *WINDOW, prompt="word " * 9000).ended("CONTEXT_OVERFLOW").requests == []


def test_reading_again_what_was_stubbed_is_not_being_stuck(project):
    project.write({f"file{number}": f"line of file {number}\n" * 300 for number in range(6)})
    project.run(working(lambda number: call("read_file", path=f"file{number % 6}"), 30), *WINDOW).ended()


def test_a_server_whose_count_stands_still_is_suspected_of_truncating(project):
    script = [calls(shell(f"echo {number}"), usage=(4090, 5)) for number in range(3)]
    ran = project.run([*script, finish()], "-m", "ollama/small").ended()
    assert ran.stderr.count("seems to truncate in silence") == 1


def test_a_fallback_that_counts_fewer_tokens_is_not_suspected_of_truncating(project):
    script = [calls(shell("true"), usage=(4000, 5)), http_error(402), calls(finish(), usage=(3000, 5))]
    assert "truncate" not in project.run(script, "--fallback-model", "openai-compatible/spare").ended().stderr


def test_a_folders_instructions_are_kept_unless_they_would_fill_the_window(project):
    project.write({"a/AGENTS.md": "Round half up.", "b/AGENTS.md": "A long rule. " * 2500})

    def step(number):
        return chatty(number) if number else shell("ls a b")

    ran = project.run(working(step, 36), *WINDOW, "--jsonl").ended()
    assert "summary" in compactions(ran)
    assert ran.requests[-1].raw.count(b"Round half up.") == 1
    assert b"instructions for b/ are too long" in ran.requests[-1].raw
