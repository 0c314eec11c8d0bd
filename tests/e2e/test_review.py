"""Plan review, through the command. Its rules are tested in tests/planning/review."""

import json
import os
import re
import shutil
import signal
from decimal import Decimal

import latchwork
from tests.support.command import AGENT
from tests.support.manual import example
from tests.support.projects import FIX, MENDED, RED, UNITTEST, shell, write
from tests.support.server import ScriptedServer, call, calls, finish, http_error, say, silent
from tests.support.terminal import at_terminal

PLAN = "1. In calc.py, add rather than subtract.\n2. Ship it."
REVISED = PLAN.replace("Ship", "Test")
SECOND = ("--review-model", "openai-compatible/second")
ENGINEERING = ("--set", 'review.phases=["engineering"]')
BY = ("--by", "ops")
# A tenth of a cent a token.
PRICES = ("--set", "model.price.input=1000", "--set", "model.price.output=1000")
UNTESTED = {"severity": "critical", "line": 2, "problem": "Nothing is tested", "fix": "Run test_calc.py"}


def propose(plan=PLAN):
    return call("propose_plan", plan=plan)


def report(*findings, resolved=()):
    return call("report_review", findings=findings, resolved=resolved)


def is_reviewer(request):
    return "report_review" in request.tool_names


def cast(author=(), **reviewers):
    """A script for the author, and one for any reviewer, as product_b. The others find nothing."""
    scripts = {name: list(steps) for name, steps in {"author": author, **reviewers}.items()}

    def answer(request):
        if not is_reviewer(request):
            return scripts["author"].pop(0)
        phase = re.search(r"The (\w+) review\.", request.user_texts[0])[1]
        steps = scripts.get(f"{phase}_{'b' if request.body['model'] == 'second' else 'a'}")
        return steps.pop(0) if steps else report()

    return answer


def of_type(events, kind):
    return [each for each in events if each["type"] == kind]


def exported(project):
    folder = project.outside / "export"
    for arguments in (("export", "last"), ("validate",)):
        ran = project.agent(*arguments, folder)
        assert ran.exit_code == 0, ran.stderr
    [review] = json.loads((folder / "review.json").read_text())["reviews"]
    return review, (folder / "review.md").read_text()


def test_two_models_review_read_only_and_the_author_revises_before_the_owner_is_asked(project):
    confirm = report(resolved=["product-1-a1", "product-1-b1"])
    script = cast(
        [propose(), propose(REVISED)],
        product_a=[calls(write("a"), shell("touch b; cat calc.py")), report(UNTESTED), confirm],
        product_b=[report(UNTESTED), confirm],
        engineering_b=[say("Looks fine to me.")] * 3,
    )
    ran = project.write(RED).run(script, *SECOND, "--jsonl", prompt="Mend it.").ended("APPROVAL_PENDING")

    reviews = list(filter(is_reviewer, ran.requests))
    assert all(each.tool_names == ["read_file", "search", "run_command", "report_review"] for each in reviews)
    assert all("<request>\nMend it.\n</request>" in each.user_texts[0] for each in reviews)
    [(refused, read)] = [each.results for each in reviews if each.results]
    assert "plan mode forbids" in refused
    assert "return a - b" in read
    assert (ran.json["answer"], ran.json["changed_files"], ran.json["error"]["meta"]["items"]) == (
        REVISED,
        [],
        [],
    )
    assert set(ran.json["usage_by_model"]) == {"openai-compatible/scripted", "openai-compatible/second"}

    kinds = [each["type"] for each in ran.events]
    first_round = kinds.index("review_round")
    assert kinds[first_round - 2 : first_round] == ["reserve", "reserve"]
    settled = [each["settled"] for each in of_type(ran.events, "review_round_end")]
    assert settled == [[], ["product-1-a1", "product-1-b1"], []]
    assert [(each["phase"], each["state"]) for each in of_type(ran.events, "review_close")] == [
        ("product", "passed"),
        ("engineering", "passed"),
    ]
    for line in (
        "[REVIEW] product, round 2",
        "product-1-b1 (critical, line 2",
        "reviewer b failed in round 1, AGENT_E_STALLED",
    ):
        assert line in ran.stderr


def test_items_hold_an_approval_until_each_is_accepted_and_tasks_go_into_the_work(project):
    dispute = {**UNTESTED, "severity": "low", "problem": "Subtraction was better", "disputes_request": True}
    script = cast([propose()], product_a=[report(UNTESTED, dispute)], product_b=[http_error(400)])
    project.write(RED).run(script, *SECOND, "--max-rounds", "1").ended("APPROVAL_PENDING")

    (project.outside / "plan.md").write_text(REVISED)
    flags = ("--plan-file", project.outside / "plan.md", "--set", "review.enabled=false", "--json")
    held = project.resume("last", [], "--approve", "--accept", "product-1-a2", *BY, *flags)
    items = held.ended("APPROVAL_PENDING").json["error"]["meta"]["items"]
    assert [item["kind"] for item in items] == ["critical", "unreviewed"]
    assert all(f"item {item['id']}: " in held.stderr for item in items)

    done = project.paste(held.next_steps[0], [FIX, finish()]).ended()
    assert all(part in done.requests[0].last for part in (REVISED, "Run test_calc.py"))
    review, record = exported(project)
    assert [task["findings"] for task in review["tasks"]] == [["product-1-a1"]]
    assert [each["state"] for each in review["findings"]] == ["open", "disputed"]
    decisions = ["accepted", "approval held", "accepted", "accepted", "approved"]
    assert [each["decision"] for each in review["decisions"]] == decisions
    assert [each["outcome"] for each in review["phases"][0]["rounds"][0]["reviewers"]] == [
        "reported",
        "failed",
    ]
    assert all(
        part in record
        for part in ("## Product: deferred", "**failed**", "accepted by ops", "line 2: 2. Ship")
    )


def test_at_the_money_cap_neither_reviewer_is_sent_and_the_owner_can_defer_and_approve(project):
    (project.outside / "plan.md").write_text(PLAN)
    flags = ("--plan-file", project.outside / "plan.md", "--review", *PRICES, "--max-cost", "2", "--json")
    stopped = project.agent("run", *flags).ended("SPEND_CAP")
    assert 2 < Decimal(stopped.json["error"]["meta"]["next_estimate"]) < 4  # one alone would have fitted
    assert "--max-cost" in stopped.next_steps[0]
    assert exported(project)[0]["phases"][0]["state"] == "open"

    project.paste(stopped.next_steps[1], []).ended("SPEND_CAP")
    waiting = project.paste(stopped.next_steps[1], []).ended("APPROVAL_PENDING")
    project.paste(waiting.next_steps[0], []).ended("SPEND_CAP")
    journal = project.journal(stopped.session)
    assert [each["reason"] for each in of_type(journal, "review_close")] == ["why it can wait"] * 2
    assert [each["decision"] for each in of_type(journal, "decision")] == ["approved"]
    assert of_type(journal, "reserve") == []


def test_a_reviewer_that_meets_the_cap_has_not_failed_and_is_the_only_one_sent_again(project):
    costly = calls(shell("true"), usage=(8000, 100))
    script = cast([propose()], engineering_b=[costly])
    limits = ("--max-cost", "14", "--set", "model.max_output_tokens=200")
    stopped = project.run(script, *SECOND, *ENGINEERING, *PRICES, *limits).ended("SPEND_CAP")
    raised = project.paste(stopped.next_steps[0], [report()]).ended("APPROVAL_PENDING")
    assert [each.body["model"] for each in raised.requests] == ["second"]
    assert "failed" not in stopped.stderr + raised.stderr


def test_after_a_kill_the_finished_review_stands_and_a_deferred_reviewer_keeps_its_reservation(project):
    script = cast(
        [propose()], engineering_a=[report({**UNTESTED, "severity": "low"})], engineering_b=[silent()]
    )
    flags = (*SECOND, *ENGINEERING, *PRICES, "--max-cost", "900", "--jsonl")
    with project.start("run", "Mend it.", *flags, script=script) as running:
        running.read_until("review_report")
        running.server.wait_for_requests(3)
        running.process.kill()
        running.process.wait()
    reviewers = exported(project)[0]["phases"][2]["rounds"][0]["reviewers"]
    assert [each["outcome"] for each in reviewers] == ["reported", "unfinished"]

    with project.start("resume", "last", script=[silent()]) as running:
        running.server.wait_for_requests(1)
        running.process.send_signal(signal.SIGTERM)
        assert [each.body["model"] for each in running.wait().ended("TERMINATED").requests] == ["second"]

    deferred = project.resume("last", [], "--defer-review", "No time.", *BY).ended("APPROVAL_PENDING")
    assert "task engineering-1-a1" in deferred.stderr
    assert exported(project)[0]["decisions"][0]["about"] == "engineering: No time."
    reserved = of_type(project.journal(deferred.session), "reserve")
    lost = [Decimal(each["cost_usd"]) for each in reserved if each["model"].endswith("second")]
    ledger = json.loads((project.outside / "export/ledger.json").read_text())
    assert len(lost) == 2
    assert Decimal(ledger["unknown_usd"]) == sum(lost)


def test_a_reviewer_fails_at_its_own_token_cap_and_the_run_says_which_cap_is_too_low_to_send_any(project):
    script = cast([propose()], engineering_b=[calls(shell("true"), usage=(9000, 100))])
    low = project.run(script, *SECOND, *ENGINEERING, "--set", "subagents.max_tokens=100").ended(
        "TOKEN_BUDGET"
    )
    assert "subagents.max_tokens" in low.next_steps[0]
    ran = project.resume("last", script, "--set", "subagents.max_tokens=9200").ended("APPROVAL_PENDING")
    assert "reviewer b failed in round 1, AGENT_E_TOKEN_BUDGET" in ran.stderr


def test_at_a_terminal_the_owner_sees_the_items_and_must_accept_each(project):
    script = cast([propose(), FIX, finish()], engineering_a=[report(UNTESTED)])
    flags = ("--review", *ENGINEERING, "--max-rounds", "1")
    with at_terminal(project.write(RED), "run", "Mend it.", *flags, script=script) as terminal:
        for answer in ("n\n", "y\n"):
            terminal.answer("Approve?", "y\n")
            terminal.answer("Accept it?", answer)
        assert terminal.wait() == 0
    before_the_question = terminal.text.partition("Approve?")[0]
    assert "critical, and still open: Nothing is tested" in before_the_question
    assert "both reviewers were the same model" in before_the_question
    assert project.read("calc.py") == MENDED


def test_flags_that_could_do_nothing_are_refused_before_any_request(project):
    assert "for plan mode" in project.run([], "--review", "--mode", "act").ended("USAGE").stderr
    assert "add --review" in project.run([], "--max-rounds", "2").ended("USAGE").stderr
    unpriced = ("--review-model", "ollama/unlisted", *PRICES, "--max-cost", "5")
    assert "ollama/unlisted" in project.run([], *unpriced).ended("CONFIG").stderr


def test_from_python_a_review_model_alone_implies_plan_mode_and_a_review(project, monkeypatch):
    with ScriptedServer(cast([propose()])) as server:
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        for name, value in {**project.env, "AGENT_BASE_URL": server.url}.items():
            monkeypatch.setenv(name, value)
        result = latchwork.run("Fix it.", workspace=project.root, review_model=SECOND[1])
    assert result.code == "AGENT_E_APPROVAL_PENDING"
    models = sorted(request.body["model"] for request in server.requests if is_reviewer(request))
    assert models == ["scripted", "scripted", "second", "second"]


def test_a_run_without_review_imports_none_of_it(project):
    ran = project.run([propose()], "--mode", "plan", env={"PYTHONPROFILEIMPORTTIME": "1"}, program=[AGENT])
    imported = re.findall(r"\| +(latchwork\S*)", ran.stderr)
    assert "latchwork.planning.mode" in imported
    assert [name for name in imported if "planning.review" in name or "reviewers" in name] == []


def test_the_manuals_pipeline_plans_in_one_checkout_and_works_in_another(project, tmp_path):
    env = {"TASK": "Mend it.", "ARTIFACTS": str(project.outside), "APPROVER": "ops", "CHECK": UNITTEST}
    env["AGENT_REVIEW__MAX_ROUNDS"] = "1"

    def job(number, script, **more):
        ran = project.agent("-ec", example("modes.md", "sh", number), program=["sh"], script=script, **more)
        assert ran.exit_code == 0, ran.stderr
        return ran

    project.write(RED).commit()
    job(2, cast([propose()], product_a=[report(UNTESTED)] * 2), env=env)
    assert "Both reviewers were the same model." in (project.outside / "plan/review.md").read_text()

    shutil.rmtree(project.home)
    project.home.mkdir()
    project.root = project.root.rename(tmp_path / "elsewhere")
    ran = job(3, [FIX, finish()], env={**env, "ITEMS": "product-1-a1 product-1-b1"})
    assert "Run test_calc.py" in ran.requests[0].last
    assert project.read("calc.py") == MENDED
    assert json.loads((project.outside / "work/result.json").read_text())["verified"]
