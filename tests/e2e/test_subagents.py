import threading
from decimal import Decimal

import pytest

from tests.support.command import Gate, is_alive
from tests.support.projects import FIX, RED, shell, write
from tests.support.server import call, calls, finish, held, say, silent

JOBS = ("--set", "jobs.enabled=true")
PRICES = ("--set", "model.price.input=1000", "--set", "model.price.output=1000")


def spawn(*tasks):
    return call("spawn_subagent", tasks=[{"task": task} if isinstance(task, str) else task for task in tasks])


def cast(**scripts):
    """One script for each agent, by its task; `main` is the parent's. The last step repeats."""
    remaining = {task: list(steps) for task, steps in scripts.items()}

    def answer(request):
        steps = remaining.get(task_of(request), remaining["main"])
        return steps.pop(0) if len(steps) > 1 else steps[0]

    return answer


def task_of(request):
    task = request.user_texts[0].partition("The task:\n\n")[2].split("\n")[0]
    return "main" if task == "Do the job." else task


def last_request(ran, task="main"):
    return [request for request in ran.requests if task_of(request) == task][-1]


def test_children_run_side_by_side_and_see_only_their_task_and_the_instructions(project):
    both = threading.Barrier(2, timeout=60)

    def meeting(step):
        return lambda _request: (both.wait(), step)[1]

    script = cast(
        main=[spawn("one", "two"), finish()],
        one=[meeting(FIX), finish("Fixed.")],
        two=[meeting(say("Looked."))],
    )
    ran = project.write({**RED, "AGENTS.md": "Use tabs."}).run(script, "--jsonl").ended()

    child = last_request(ran, "two")
    assert (b"Use tabs." in child.raw, b"Do the job." in child.raw, "spawn_subagent" in child.tool_names) == (
        True,
        False,
        False,
    )
    assert last_request(ran).results == ["Task 1: Fixed.\n\nTask 2: Looked."]
    assert "[subagent1] → edit_file calc.py" in ran.stderr
    assert (ran.json["iterations"], ran.json["verified"]) == (2, True)
    settled = [event["usage"]["input_tokens"] for event in ran.events if event["type"] == "settle"]
    assert (len(settled), sum(settled)) == (5, ran.json["usage"]["input_tokens"])


def test_concurrency_and_depth_are_bounded(project):
    script = cast(
        main=[spawn("a", "b"), finish()], a=[spawn("c"), say("A.")], b=[say("B.")], c=[spawn("d"), say("C.")]
    )
    flags = ("--set", "subagents.max_depth=2", "--set", "subagents.max_concurrency=1")
    ran = project.run(script, *flags).ended()
    assert [task_of(request) for request in ran.requests] == ["main", "a", "c", "c", "a", "b", "main"]
    assert "max_depth" in last_request(ran, "c").results[0]


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_a_child_keeps_to_its_tools_its_root_and_the_parents_rules(project, sandbox):
    project.write({"sub/private": "hidden", "sub/open": "shown"})
    tries = calls(
        write("../up"), call("read_file", path="private"), call("read_file", path="open"), shell("touch x")
    )
    task = {"task": "kid", "root": "sub", "tools": ["read_file", "write_file"]}
    script = cast(main=[spawn(task), finish()], kid=[tries, say("Tried.")])
    ran = project.run(script, "--deny", "read_file(sub/private)", "--sandbox", sandbox).ended()

    _, private, shown, command = last_request(ran, "kid").results
    assert (private.startswith("Refused"), shown.strip(), "no tool" in command) == (True, "shown", True)
    assert ran.line["changed"] == "0"


def test_a_childs_commands_keep_to_its_root(project):
    script = cast(
        main=[spawn({"task": "kid", "root": "sub"}), finish()], kid=[shell("touch in ../out"), say("Ok.")]
    )
    assert project.write({"sub/a": ""}).run(script, "--json").ended().json["changed_files"] == ["sub/in"]


def test_a_child_cannot_be_given_more_than_its_parent_has(project):
    tasks = [{"task": "kid", "root": ".."}, {"task": "kid", "tools": ["write_file"]}, "kid"]
    script = cast(
        main=[*map(spawn, tasks), say("No.")], kid=[calls(write("a"), shell("touch b")), say("Tried.")]
    )
    ran = project.run(script, "--mode", "discuss").ended()
    outside, more, _ = last_request(ran).results
    assert ("not a folder inside" in outside, "cannot have write_file" in more, ran.line["changed"]) == (
        True,
        True,
        "0",
    )


def test_with_nobody_to_ask_a_childs_call_is_refused_and_listed(project):
    ran = project.run(
        cast(main=[spawn("kid"), finish()], kid=[write("a"), say("Tried.")]), "--ask", "--json"
    ).ended()
    assert [denied["subject"] for denied in ran.json["denied_calls"]] == ["a"]


def test_children_cannot_overwrite_one_another(project):
    first_wrote, second_read = threading.Event(), threading.Event()
    read = call("read_file", path="shared")
    script = cast(
        main=[spawn("one", "two"), finish()],
        one=[read, held(write("shared", "one"), second_read), lambda _: (first_wrote.set(), say("Done."))[1]],
        two=[read, lambda _: (second_read.set(), held(write("shared", "two"), first_wrote))[1], say("Done.")],
    )
    ran = project.write({"shared": "old"}).run(script).ended()
    assert project.read("shared") == "one"
    assert "changed since you read it" in last_request(ran, "two").results[1]


@pytest.mark.parametrize(
    ("task", "steps", "code"),
    [
        ({"max_iterations": 1}, [], "MAX_ITERATIONS"),
        ({"max_tokens": 3000}, [], "TOKEN_BUDGET"),
        ({}, [finish("Half way.", "blocked")], "BLOCKED"),
    ],
)
def test_a_childs_stop_is_a_failed_result_with_its_code_and_text(project, task, steps, code):
    busy = calls(call("search", glob="*"), text="Half way.", usage=(2900, 50))
    ran = project.run(cast(main=[spawn({"task": "kid", **task}), finish()], kid=[busy, *steps])).ended()
    assert last_request(ran).results[0].startswith(f"AGENT_E_{code}")
    assert "Half way." in last_request(ran).results[0]


def test_a_child_that_runs_out_of_time_is_a_failed_result(project):
    script = cast(main=[spawn("kid"), finish()], kid=[silent()])
    ran = project.run(script, "--set", "subagents.timeout=0.2").ended()
    assert last_request(ran).results[0].startswith("AGENT_E_TIMEOUT")


def test_a_child_draws_on_the_breaker_and_cannot_rearm_it(project):
    tests = call("run_tests")
    script = cast(main=[tests, spawn("kid"), finish()], kid=[tests, tests, say("Still red.")])
    ran = project.run(script, "--verify", "false", "--max-test-failures", "2").ended("TEST_ITERATION_LIMIT")
    assert last_request(ran, "kid").results[1].startswith("AGENT_E_TEST_ITERATION_LIMIT")


@pytest.mark.parametrize(
    ("flags", "ending"), [(["--max-tokens", "30k"], "TOKEN_BUDGET"), (["--max-cost", "30"], "SPEND_CAP")]
)
def test_eight_racing_children_never_pass_a_tight_cap(project, flags, ending):
    billed = []

    def greedy(request):
        billed.append(usage := (len(request.raw) // 3, min(request.max_output_tokens, 700)))
        step = spawn(*"abcdefgh") if len(billed) == 1 else call("search", glob=f"*{len(billed)}")
        return calls(step, usage=usage)

    ran = project.run(greedy, *flags, *PRICES, "--set", "subagents.max_concurrency=8", "--json").ended(ending)
    total = sum(map(sum, billed))
    assert 24_000 < total == ran.json["usage"]["total_tokens"] <= 30_000
    assert Decimal(str(ran.json["usage"]["cost_usd"])) == Decimal(total) / 1000


def test_a_signal_ends_all_eight_children_and_their_commands(project):
    gate = Gate(project.outside)
    counted = (
        f"echo $$ >> {project.outside}/pids; [ $(wc -l < {project.outside}/pids) = 8 ] && echo > {gate.path}"
    )
    script = cast(main=[spawn(*["kid"] * 8)], kid=[shell(f"{counted}; sleep 600")])
    with project.start(
        "run", "Do the job.", "--set", "subagents.max_concurrency=8", script=script
    ) as running:
        gate.wait()
        running.process.terminate()
        ran = running.wait().ended("TERMINATED")
    assert not any(map(is_alive, (project.outside / "pids").read_text().split()))
    kinds = [record["type"] for record in project.journal(ran.session)]
    assert (kinds.count("child_end"), kinds.count("call"), kinds.count("tool_result")) == (8, 9, 9)


def start(task):
    return call("run_in_background", task=task)


def job(action, id="job1"):
    return call("job", id=id, action=action)


def test_jobs_are_off_until_switched_on(project):
    ran = project.run([start("x"), finish()]).ended()
    assert "job" not in ran.requests[0].tool_names
    assert ran.results[0].startswith("AGENT_E_TOOL_OFF")
    assert "jobs.enabled" in ran.results[0]


def test_a_job_can_be_asked_after_waited_for_and_cancelled(project):
    asked = threading.Event()
    main = [
        start("quick"),
        job("status"),
        lambda _: (asked.set(), job("wait"))[1],
        start("slow"),
        start("slow"),
    ]
    main += [job("cancel", "job2"), job("status", "job9"), finish()]
    script = cast(main=main, quick=[held(say("Result."), asked)], slow=[silent()])
    results = last_request(project.run(script, *JOBS, "--set", "jobs.max=1").ended()).results

    expected = [
        "Started job1",
        "job1 is still",
        "job1 has ended. Result.",
        "Started job2",
        "AGENT_E_JOB_LIMIT",
    ]
    expected += ["job2 was cancelled", "AGENT_E_JOB_UNKNOWN"]
    assert [result[: len(start)] for result, start in zip(results, expected, strict=True)] == expected


def test_the_parent_is_told_when_a_job_ends(project):
    def parent(request):
        if task_of(request) == "kid":
            return say("Found it.")
        if not request.results:
            return start("kid")
        return (
            finish() if "job1 has ended. Found it." in request.last else shell(f"echo {len(request.results)}")
        )

    project.run(parent, *JOBS).ended()


def test_no_job_runs_when_the_verdict_is_taken(project):
    gate = Gate(project.outside)
    kid = shell(f"echo $$ > {project.outside}/pid; echo > {gate.path}; sleep 600")
    script = cast(main=[start("kid"), lambda _: (gate.wait(), finish())[1]], kid=[kid])
    ran = project.run(
        script, *JOBS, "--verify", f"! test -d /proc/$(cat {project.outside}/pid)", "--sandbox", "off"
    )
    assert "cancelled, as they were still running: job1" in ran.ended().stderr


def test_denying_subagents_rules_out_jobs_too(project):
    ran = project.run([start("kid"), finish()], *JOBS, "--deny", "spawn_subagent").ended()
    assert ran.results[0].startswith("AGENT_E_TOOL_OFF")


def test_a_child_gets_the_instructions_of_its_own_folder_too(project):
    project.write({"AGENTS.md": "Outer rule.", "sub/AGENTS.md": "Inner rule."})
    ran = project.run(cast(main=[spawn({"task": "kid", "root": "sub"}), finish()], kid=[say("Ok.")])).ended()
    assert all(rule in last_request(ran, "kid").last for rule in ("Outer rule.", "Inner rule."))
