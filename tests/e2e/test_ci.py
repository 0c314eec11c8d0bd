"""Annotations, the published schemas, and the examples."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft202012Validator

from latchwork.cli.commands.codes import ending_rows
from latchwork.core.result import Result
from latchwork.session.journal import to_json
from tests.e2e.test_action import start_afresh
from tests.support.manual import REPOSITORY, example
from tests.support.programs import needs
from tests.support.projects import BROKEN, FIX, MENDED, RED, UNITTEST, shell, write
from tests.support.server import call, calls, finish, http_error, say, silent

EXAMPLES = REPOSITORY / "examples"
RESULT, EVENTS = (
    Draft202012Validator(json.loads((REPOSITORY / f"schemas/{name}.schema.json").read_text()))
    for name in ("result", "events")
)


def load(path):
    return yaml.safe_load(path.read_text())


def job_script(project, lines):
    """Return a container's script as a command, with its paths and its check replaced by the test's."""
    script = re.sub(r"/(opt|job)/latchwork", sys.prefix, "\n".join(lines))
    script = re.sub(r'"\S*pytest -q"', f'"{UNITTEST}"', script)
    script = script.replace("--require proved", "--require passed")  # The proof's runs would only add time.
    project.env |= {"PROMPT": "-Fix it.", "CI_PIPELINE_ID": "7", "AGENT_MODEL__MAX_ATTEMPTS": "1"}
    project.env |= {"AGENT_MODEL__PRICE__INPUT": "1", "AGENT_MODEL__PRICE__OUTPUT": "1"}
    script = script.replace("/job/home", str(project.home))
    return ["-c", script.replace("/job/export", str(project.outside / "export"))]


def costing(dollars, step):
    return calls(step, usage=(1000, dollars * 1_000_000))


def test_under_github_actions_a_failure_is_also_one_escaped_annotation(project):
    script = [finish("100%0A sure\r\n::warning::x ##[error]y", "blocked")]
    ran = project.run(script, "--json", env={"GITHUB_ACTIONS": "true"}).ended("BLOCKED")

    (annotation,) = [line for line in ran.stderr.splitlines() if line.lstrip().startswith("::")]
    assert annotation == ran.stderr.splitlines()[-2]
    assert annotation.startswith("::error title=AGENT_E_BLOCKED::the model says that it cannot go on%0A")
    assert "100%250A sure%0A  │ ::warning::x # #[error]y" in annotation
    RESULT.validate(json.loads(ran.stdout))


def test_elsewhere_there_is_no_annotation_and_a_usage_error_fits_both_schemas(project):
    ran = project.agent("run", "--json", "--nonsense").ended("USAGE")
    assert "::error" not in ran.stderr
    RESULT.validate(ran.json)
    EVENTS.validate(ran.json)

    RESULT.validate({**ran.json, "added_later": 1})
    for wrong in ({"type": "turn"}, {"status": "fine"}, {"usage": {}}, {"exit_code": "2"}):
        assert not RESULT.is_valid(ran.json | wrong)
    assert not any(RESULT.is_valid({k: v for k, v in ran.json.items() if k != key}) for key in ran.json)


def test_every_event_of_a_priced_failing_run_fits_the_schema(project):
    spawn = call("spawn_subagent", tasks=[{"task": "Look."}])
    script = [http_error(500), spawn, say("Seen."), shell("git push"), write("a"), finish(), finish()]
    prices = ["--set", "model.price.input=1", "--set", "model.price.output=2", "--max-cost", "50"]
    ran = project.write(RED).run(script, "--jsonl", "--verify", UNITTEST, *prices).ended("CHECK_FAILED")

    for event in ran.events + project.journal(ran.session):
        assert event["type"] in EVENTS.schema["$defs"]
        EVENTS.validate(event)
    assert {"retry", "child", "denied", "check", "settle"} <= {event["type"] for event in ran.events}
    RESULT.validate(ran.json)


def test_the_events_schema_refuses_mistakes_but_not_additions():
    for schema in (RESULT.schema, EVENTS.schema):
        Draft202012Validator.check_schema(schema)
    notice = {"type": "notice", "text": "x"}
    assert all(map(EVENTS.is_valid, [notice, notice | {"later": 1}, {"type": "later"}]))
    assert not any(
        map(EVENTS.is_valid, [{}, {"type": "notice"}, notice | {"time": ""}, notice | {"agent": 1}])
    )


def test_the_manual_names_every_field_of_the_result():
    table = (REPOSITORY / "docs/output.md").read_text().partition("## The result")[2]
    assert [name for name in json.loads(to_json(Result())) if f"`{name}`" not in table] == []


def test_the_manuals_script_mends_and_exports(project):
    del project.env["AGENT_TESTS__COMPARE"]
    bash = ["bash", "-ec", example("ci.md", "sh")]
    ran = project.write(RED).commit().agent(script=[FIX, finish()], program=bash)
    assert ran.exit_code == 0, ran.stderr
    result = json.loads((project.root.parent / "result.json").read_text())
    RESULT.validate(result)
    assert result["verified"]
    assert json.loads((project.root.parent / "agent-export/result.json").read_text()) == result

    project.git("checkout", "calc.py")
    project.write({"calc.py": "The branch has moved on.\n"}).commit()
    applied = project.agent(program=["bash", "-ec", example("ci.md", "bash")])
    assert (applied.exit_code, project.git("show", ":calc.py")) == (0, MENDED), applied.stderr


def test_the_manuals_script_keeps_the_status_of_a_run_that_made_no_session(project):
    project.user_config("nonsense = 1\n")
    project.agent(program=["bash", "-ec", example("ci.md", "sh")]).ended("CONFIG")
    assert not (project.root.parent / "agent-export").exists()


def test_a_gitlab_retry_resumes_the_cached_export_and_a_second_job_gets_all_the_work(project):
    job = load(EXAMPLES / "gitlab-ci.yml")["mend"]
    (cached,) = job["cache"]["paths"]
    export = project.outside / "export"
    project.write(RED).commit()

    def run_job(script):
        if export.exists():
            export.rename(project.root / cached)
        ran = project.agent(script=script, program=["bash", "-e", *job_script(project, job["script"])])
        project.agent(program=["bash", *job_script(project, job["after_script"])])
        (project.root / cached).rename(export)
        start_afresh(project)
        return ran

    run_job([costing(2, FIX), http_error(500)]).ended("PROVIDER")
    run_job([costing(1, write("notes.txt")), finish()]).ended()
    ledger = json.loads((export / "ledger.json").read_text())
    assert (ledger["cap_usd"], int(float(ledger["spent_usd"]))) == ("5", 3)

    steps = load(EXAMPLES / "github/mend-red-build.yml")["jobs"]["propose"]["steps"]
    assert steps[0]["with"]["ref"] == "${{ needs.mend.outputs.base-commit }}"
    (apply,) = [step["run"] for step in steps if step.get("name") == "Apply the work"]
    project.agent(program=["bash", "-ec", apply], env={"RUNNER_TEMP": project.outside})
    assert project.git("status", "--short").splitlines() == ["M  calc.py", "A  notes.txt"]


def test_the_pod_after_a_killed_one_resumes_within_the_same_money_cap(project):
    (container,) = load(EXAMPLES / "kubernetes-job.yml")["spec"]["template"]["spec"]["containers"]
    pod = ["bash", "-u", *job_script(project, container["args"])]
    project.write(RED).commit()
    project.journal_path("mend").parent.mkdir(parents=True)  # An earlier pod was killed as it started.
    script = [costing(2, write("notes.txt")), FIX, silent()]
    with project.start(script=script, program=pod, start_new_session=True) as running:
        running.server.wait_for_requests(3)
        os.killpg(running.process.pid, signal.SIGKILL)
        running.wait()
    assert not (project.outside / "export").exists()

    # A new budget would have room for a second reply of this size.
    ran = project.agent(script=[costing(2, write("more"))], program=pod)
    assert (ran.exit_code, len(ran.requests), project.read("calc.py")) == (22, 1, MENDED), ran.stderr
    assert json.loads((project.outside / "export/result.json").read_text())["session"] == "mend"


@pytest.mark.parametrize(
    ("script", "exit_code", "said", "left"),
    [
        ([http_error(500), FIX, finish()], 0, "Done", MENDED),
        ([write("calc.py", "add = None\n"), finish(), finish()], 30, "taken back", BROKEN),
        ([http_error(401)], 4, "needs a person", BROKEN),
    ],
    ids=["retries", "undoes", "gives up"],
)
def test_the_shell_example_branches_on_the_exit_status(project, script, exit_code, said, left):
    arguments = [UNITTEST, "-Mend it.", "--set", "model.max_attempts=1"]
    how = {"program": [EXAMPLES / "branch-on-exit.sh"], "env": {"RETRY_SECONDS": "0"}}
    ran = project.write(RED).agent(*arguments, script=script, **how)
    assert (ran.exit_code, len(ran.requests), project.read("calc.py")) == (exit_code, len(script), left)
    assert said in ran.stdout


def test_the_container_jobs_retry_only_what_is_worth_it():
    retryable = [row["exit_code"] for row in ending_rows() if row["retryable"]]
    assert load(EXAMPLES / "gitlab-ci.yml")["mend"]["retry"] == {"max": 2, "exit_codes": retryable}
    killed = [128 + signal.SIGKILL, 128 + signal.SIGTERM]
    assert load(EXAMPLES / "kubernetes-job.yml")["spec"]["podFailurePolicy"]["rules"][-1] == {
        "action": "FailJob",
        "onExitCodes": {"containerName": "agent", "operator": "NotIn", "values": retryable + killed},
    }


def test_the_examples_use_only_flags_that_exist():
    known = set(re.findall(r"--[a-z-]+", (REPOSITORY / "docs/cli.md").read_text()))
    for path in EXAMPLES.rglob("*.yml"):
        flags = re.search(r"(?s)(--verify |verify: ).*--timeout \w+", path.read_text())[0]
        assert re.search("require:? (passed|proved)", flags) and "--max-cost" in flags
        assert "--test-edits strict" in flags and "--require-changes" in flags
        assert set(re.findall(r"--[a-z-]+", flags)) <= known


@needs("shellcheck")
def test_shellcheck_passes_on_the_scripts_inside_the_container_jobs():
    gitlab = load(EXAMPLES / "gitlab-ci.yml")["mend"]
    pod = load(EXAMPLES / "kubernetes-job.yml")["spec"]["template"]["spec"]
    scripts = [gitlab["before_script"] + gitlab["script"] + gitlab["after_script"]]
    scripts += [container["args"] for container in pod["initContainers"] + pod["containers"]]
    for lines in scripts:
        command = ["shellcheck", "--shell=bash", "-"]
        checked = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
        assert checked.returncode == 0, checked.stdout


@needs("actionlint", "shellcheck")
def test_actionlint_passes_on_the_workflows_and_on_the_actions_own_steps(project):
    # As a local action, its inputs and outputs are checked. Its steps are read only in a workflow.
    shutil.copy(REPOSITORY / "action.yml", project.root)
    action = load(REPOSITORY / "action.yml")
    steps = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}},
        "jobs": {"action": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}},
    }
    workflows = {path.name: path.read_text() for path in (EXAMPLES / "github").iterdir()}
    workflows = {name: text.replace("OWNER/latchwork@REF", "./") for name, text in workflows.items()}
    workflows["steps.yml"] = yaml.safe_dump(steps)
    project.write({f".github/workflows/{name}": text for name, text in workflows.items()}).commit()

    linted = subprocess.run(["actionlint"], cwd=project.root, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr
