"""The action's steps, taken from action.yml and run as GitHub's runner would run them."""

import json
import re
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.manual import REPOSITORY, example
from tests.support.projects import FIX, MENDED, RED, UNITTEST, shell, write
from tests.support.server import calls, finish, http_error, silent

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
KEY = "sk-test-0123456789abcdef"


class Runner:
    """One run of a job. The tests' own venv stands in for the one that the install step makes."""

    def __init__(self, project, inputs, number=1):
        self.project, self.inputs, self.number = project, inputs, number
        self.folder = project.outside / f"run-{number}"
        self.folder.mkdir()
        (self.folder / "venv").symlink_to(sys.prefix)
        self.summary = self.folder / "summary"
        assert inputs.keys() <= ACTION["inputs"].keys()
        defaults = {name: about.get("default", "") for name, about in ACTION["inputs"].items()}
        self.context = {
            f"inputs.{name}": value if isinstance(value, str) else json.dumps(value)
            for name, value in (defaults | inputs).items()
        }
        self.context["steps.install.outputs.folder"] = str(self.folder)
        self.context |= {"strategy.job-index": "0", "steps.name.outputs.this": ""}
        self.context |= {"steps.name.outputs.previous": "", "steps.publish.outputs.saved-dir": ""}
        if inputs.get("resume"):
            with self.step("name") as running:
                assert running.wait().exit_code == 0
            for name, value in re.findall(r"(\w+)=(.*)", (self.folder / "name.outputs").read_text()):
                self.context[f"steps.name.outputs.{name}"] = value
        if self.context["steps.name.outputs.previous"]:
            artifact, path = self.artifact("download")
            if artifact.exists():
                shutil.copytree(artifact, path)

    def expand(self, text):
        return re.sub(r"\$\{\{ (\S+) }}", lambda match: self.context[match[1]], text)

    def artifact(self, step):
        """Return where the artifact of this step is stored, and its folder on the runner."""
        name, path = (self.expand(STEPS[step]["with"][key]) for key in ("name", "path"))
        return self.project.outside / name, path

    def rerun(self):
        """Return the job's next run, which has a fresh checkout and no sessions."""
        start_afresh(self.project)
        return Runner(self.project, self.inputs, self.number + 1)

    @contextmanager
    def step(self, name, script=()):
        env = {key: self.expand(value) for key, value in STEPS[name]["env"].items()}
        env |= {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": REPOSITORY, "GITHUB_JOB": "job"}
        env |= {"GITHUB_OUTPUT": self.folder / f"{name}.outputs", "GITHUB_STEP_SUMMARY": self.summary}
        env |= {"GITHUB_RUN_ATTEMPT": self.number}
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
        text = (self.folder / "publish.outputs").read_text()
        found = re.findall(r"^([\w-]+)<<(\w+)\n(.*?)\n\2\n", text, re.DOTALL | re.MULTILINE)
        assert sorted(name for name, _, _ in found if name != "saved-dir") == sorted(ACTION["outputs"])
        outputs = {name: value for name, _, value in found}
        if "saved-dir" in outputs:
            self.context["steps.publish.outputs.saved-dir"] = outputs["saved-dir"]
            artifact, path = self.artifact("save")
            shutil.copytree(path, artifact)
        return outputs, self.summary.read_text()


def start_afresh(project):
    """Leave only what a new machine has after checking out the same commit."""
    shutil.rmtree(project.home / ".local/state", ignore_errors=True)
    for branch in project.git("branch", "--list", "fix*").split():
        project.git("branch", "-D", branch)
    project.git("reset", "--hard")
    project.git("clean", "-ffdx")
    project.git("gc", "--prune=now")


def test_the_manuals_step_takes_any_prompt_as_text_and_publishes_the_result(project):
    prompt = "--help 'one' \"two\" $(touch ran) `touch ran` $HOME\n\n; touch ran \\\n%s é"
    answer = "Done.\nEOF\nstatus=forged\n::error::forged ##[error]forged\n```\n<img src=x>"
    inputs = yaml.safe_load(example("ci.md", "yaml"))[0]["with"]
    inputs |= {"prompt": prompt, "model": "anthropic/scripted", "api-key": KEY}
    del project.env["AGENT_TESTS__COMPARE"]
    runner = Runner(project.write(RED).commit(), inputs)

    ran = runner.run([shell("env"), FIX, finish(answer)]).ended()
    assert prompt in ran.requests[0].last
    assert "GITHUB_ACTIONS" in ran.results[0]
    assert not re.search("INPUT_|GITHUB_OUTPUT|API_KEY", ran.results[0])
    assert "::error" not in ran.stderr.replace("│ ::error", "")

    outputs, summary = runner.publish()
    expected = {"status": "completed", "code": "", "exit-code": "0", "verified": "true", "changed": "1"}
    assert expected.items() <= outputs.items()
    assert (outputs["evidence"], "without the change" in outputs["evidence-reason"]) == ("proved", True)
    assert (outputs["changed-files"], outputs["artifact-name"]) == ('["calc.py"]', f"agent-{ran.session}")
    assert outputs["answer"] == answer.replace("::error", "│ ::error").replace("##[", "# #[")
    assert f"````text\n{answer}\n````" in summary
    assert "+    return a + b" in Path(outputs["export-dir"], "changes.patch").read_text()
    assert [outputs["commit"], outputs["base-commit"]] == project.git(
        "rev-parse", "fix-tests", "HEAD"
    ).split()

    # A later step failed, and the job is run again.
    runner = runner.rerun()
    assert runner.run([]).ended().requests == []
    again, _ = runner.publish()
    assert {name for name in outputs if again[name] != outputs[name]} == {
        "export-dir",
        "saved-dir",
        "artifact-name",
    }
    assert project.read("calc.py") == project.git("show", "fix-tests:calc.py") == MENDED


def test_a_killed_attempt_is_resumed_by_the_rerun_within_the_same_money_cap(project):
    project.write({f"sub/{name}": text for name, text in RED.items()} | {"log": "The log."}).commit()
    args = "--attach log\n--max-cost 5\n--set model.price.input=1\n--set model.price.output=1"
    inputs = {"prompt": "Fix it.", "verify": UNITTEST, "require": "passed", "workspace": "sub", "args": args}
    inputs |= {"escalate": "\r\n openai-compatible/strong\r\n", "session-id": "job", "commit": True}
    runner = Runner(project, inputs | {"resume": True})
    two_dollars = (1000, 2_000_000)
    script = [calls(finish("No.", "blocked"), usage=two_dollars), FIX, silent()]
    with runner.step("run", script) as running:
        running.server.wait_for_requests(3)
        running.process.kill()
        running.wait()
    outputs, _ = runner.publish()
    assert outputs["code"] == "AGENT_E_NO_RESULT"

    # A new budget would have room for a second reply of this size.
    runner = runner.rerun()
    (request,) = runner.run([calls(write("more"), usage=two_dollars)]).ended("SPEND_CAP").requests
    assert request.body["model"] == "strong"
    assert [json.dumps(request.body).count(text) for text in ("Fix it.", "The log.")] == [1, 1]
    assert project.read("sub/calc.py") == MENDED
    outputs, summary = runner.publish()
    assert (outputs["commit"], int(float(outputs["cost-usd"]))) == ("", 4)
    assert re.search(r"1 +job +openai-compatible/scripted +blocked.*\n *2 \* .*strong +spend_cap", summary)

    project.git("commit", "--allow-empty", "-m", "The branch moves on")
    assert "began on commit" in runner.rerun().run([]).ended("CONFLICT").stderr


def test_a_rerun_is_refused_if_the_run_before_it_saved_nothing(project):
    runner = Runner(project, {"prompt": "Go.", "resume": True}, number=2)
    assert runner.run([]).ended("SESSION").requests == []
    outputs, _ = runner.publish()
    assert outputs["exit-code"] == "5"
    assert "saved-dir" not in outputs  # So the next re-run is refused too.


def test_a_failed_run_keeps_its_exit_status_and_is_published_within_bounds(project):
    project.write({f"sub dir/{name}": text for name, text in RED.items()} | {"task": "Do it."})
    many = shell("for n in $(seq 120); do touch $(printf %0200d $n); done")
    args = f"\r\n  --verify \"{UNITTEST} -q\" \r\n--test-edits='strict'\r\n"
    runner = Runner(project, {"prompt-file": "task", "workspace": "sub dir", "args": args})
    runner.run([many, finish(), finish("long " * 10_000)]).ended("CHECK_FAILED")

    outputs, summary = runner.publish()
    assert (outputs["exit-code"], outputs["verified"], outputs["changed"]) == ("30", "false", "120")
    assert 0 < len(json.loads(outputs["changed-files"])) < 120
    assert 19_000 < len(outputs["answer"]) < 20_100
    assert "AGENT_E_CHECK_FAILED" in summary
    assert Path(outputs["export-dir"], "changes.patch").read_text().count("diff --git") == 120


def test_each_attempt_is_made_and_the_summary_has_the_red_checks_last_lines(project):
    inputs = {"prompt": "Fix it.", "verify": "echo line-$((6 * 7)); false", "attempts": 2}
    runner = Runner(project.commit(), inputs)
    assert len(runner.run([finish()] * 4).ended("CHECK_FAILED").requests) == 4
    assert "line-42" in runner.publish()[1]


def test_a_usage_error_is_published_though_it_has_no_session(project):
    runner = Runner(project, {"prompt": "Go.", "args": "--nonsense", "artifact-name": "mine"})
    runner.run([http_error(401)]).ended("USAGE")

    outputs, summary = runner.publish()
    assert (outputs["code"], outputs["session"], outputs["artifact-name"]) == ("AGENT_E_USAGE", "", "mine")
    assert json.loads(Path(outputs["export-dir"], "result.json").read_text())["exit_code"] == 2
    assert "--nonsense" in summary


def test_a_cancelled_step_is_still_exported(project):
    runner = Runner(project, {"prompt": "-"})
    with runner.step("run", [write("a"), silent()]) as running:
        running.server.wait_for_requests(2)
        running.process.send_signal(signal.SIGINT)
        running.wait()

    outputs, _ = runner.publish()
    assert outputs["code"] == "AGENT_E_INTERRUPTED"
    assert Path(outputs["export-dir"], "journal.jsonl").exists()


def test_no_script_holds_an_expression_and_each_output_is_wired_to_its_namesake():
    assert not any("${{" in step.get("run", "") for step in STEPS.values())
    for name, output in ACTION["outputs"].items():
        assert output["value"] == f"${{{{ steps.publish.outputs.{name} }}}}"
