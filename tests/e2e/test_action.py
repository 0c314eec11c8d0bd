"""The action's steps, taken from action.yml and run as GitHub's runner would run them."""

import json
import re
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.manual import REPOSITORY, example
from tests.support.projects import FIX, RED, UNITTEST, shell, write
from tests.support.server import finish, http_error, silent

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
KEY = "sk-test-0123456789abcdef"


class Runner:
    """The tests' own venv stands in for the one that the install step makes."""

    def __init__(self, project, inputs):
        self.project = project
        self.files = {name: project.outside / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        (project.outside / "venv").symlink_to(sys.prefix)
        assert inputs.keys() <= ACTION["inputs"].keys()
        defaults = {name: about.get("default", "") for name, about in ACTION["inputs"].items()}
        self.context = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        self.context["steps.install.outputs.folder"] = str(project.outside)

    @contextmanager
    def step(self, name, script=()):
        env = {key: self.context[value.strip("${ }")] for key, value in STEPS[name]["env"].items()}
        env |= {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(REPOSITORY), **self.files}
        bash = ["bash", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        with self.project.start(script=script, env=env, program=bash) as running:
            yield running

    def run(self, script):
        with self.step("run", script) as running:
            return running.wait()

    def publish(self):
        with self.step("publish") as running:
            published = running.wait()
        assert published.exit_code == 0, published.stderr
        text = self.files["GITHUB_OUTPUT"].read_text()
        found = re.findall(r"^([\w-]+)<<(\w+)\n(.*?)\n\2\n", text, re.DOTALL | re.MULTILINE)
        assert sorted(name for name, _, _ in found) == sorted(ACTION["outputs"])
        return {name: value for name, _, value in found}, self.files["GITHUB_STEP_SUMMARY"].read_text()


def test_the_manuals_step_takes_any_prompt_as_text_and_publishes_the_result(project):
    prompt = "--help 'one' \"two\" $(touch ran) `touch ran` $HOME\n\n; touch ran \\\n%s é"
    answer = "Done.\nEOF\nstatus=forged\n::error::forged ##[error]forged\n```\n<img src=x>"
    inputs = yaml.safe_load(example("ci.md", "yaml"))[0]["with"]
    inputs |= {"prompt": prompt, "model": "anthropic/scripted", "api-key": KEY}
    runner = Runner(project.write(RED), inputs)

    ran = runner.run([shell("env"), FIX, finish(answer)]).ended()
    assert prompt in ran.requests[0].last
    assert "GITHUB_ACTIONS" in ran.results[0]
    assert not re.search("INPUT_|GITHUB_OUTPUT|API_KEY", ran.results[0])
    assert "::error" not in ran.stderr.replace("│ ::error", "")

    outputs, summary = runner.publish()
    expected = {"status": "completed", "code": "", "exit-code": "0", "verified": "true", "changed": "1"}
    assert expected.items() <= outputs.items()
    assert (outputs["changed-files"], outputs["artifact-name"]) == ('["calc.py"]', f"agent-{ran.session}")
    assert outputs["answer"] == answer.replace("::error", "│ ::error").replace("##[", "# #[")
    assert f"````text\n{answer}\n````" in summary
    assert "+    return a + b" in Path(outputs["export-dir"], "changes.patch").read_text()


def test_a_failed_run_keeps_its_exit_status_and_is_published_within_bounds(project):
    project.write({f"sub dir/{name}": text for name, text in RED.items()} | {"task": "Do it."})
    many = shell("for n in $(seq 120); do touch $(printf %0200d $n); done")
    args = f"\r\n  --verify {UNITTEST} -q \r\n--test-edits=strict\r\n"
    runner = Runner(project, {"prompt-file": "task", "workspace": "sub dir", "args": args})
    runner.run([many, finish(), finish("long " * 10_000)]).ended("CHECK_FAILED")

    outputs, summary = runner.publish()
    assert (outputs["exit-code"], outputs["verified"], outputs["changed"]) == ("30", "false", "120")
    assert 0 < len(json.loads(outputs["changed-files"])) < 120
    assert 19_000 < len(outputs["answer"]) < 20_100
    assert "AGENT_E_CHECK_FAILED" in summary
    assert Path(outputs["export-dir"], "changes.patch").read_text().count("diff --git") == 120


def test_a_usage_error_is_published_though_it_has_no_session(project):
    runner = Runner(project, {"prompt": "Go.", "args": "--nonsense", "artifact-name": "mine"})
    runner.run([http_error(401)]).ended("USAGE")

    outputs, summary = runner.publish()
    assert (outputs["code"], outputs["session"], outputs["artifact-name"]) == ("AGENT_E_USAGE", "", "mine")
    assert json.loads(Path(outputs["export-dir"], "result.json").read_text())["exit_code"] == 2
    assert "--nonsense" in summary


@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGINT, "AGENT_E_INTERRUPTED"), (signal.SIGKILL, "AGENT_E_NO_RESULT")]
)
def test_a_cancelled_or_killed_step_is_still_exported(project, sent, code):
    runner = Runner(project, {"prompt": "-"})
    with runner.step("run", [write("a"), silent()]) as running:
        running.server.wait_for_requests(2)
        running.process.send_signal(sent)
        running.wait()

    outputs, _ = runner.publish()
    assert outputs["code"] == code
    assert Path(outputs["export-dir"], "journal.jsonl").exists()


def test_no_script_holds_an_expression_and_each_output_is_wired_to_its_namesake():
    assert not any("${{" in step.get("run", "") for step in STEPS.values())
    for name, output in ACTION["outputs"].items():
        assert output["value"] == f"${{{{ steps.publish.outputs.{name} }}}}"
