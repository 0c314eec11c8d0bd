"""Several suites, the set-up, and what a red ending says."""

import json
import shutil
import subprocess

import pytest

from tests.support.projects import write
from tests.support.server import call, calls, finish, forever

CASE = "import unittest, app\nclass T(unittest.TestCase):\n    def test_a(self): self.assertEqual(app.N, 1)\n"
PYTHON = {"api/app.py": "N = 1\n", "api/tests/__init__.py": "", "api/tests/test_app.py": CASE}
NOT_INSTALLED = {"web/package.json": '{"scripts": {"test": "no-such-runner"}, "dependencies": {"a": "1"}}'}
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")


def shell(command):
    return calls(call("run_command", command=command))


@needs_npm
def test_a_suite_that_is_not_installed_is_named_first_and_left_out_while_its_files_stay(project):
    ran = project.write(PYTHON | NOT_INSTALLED).run([write("api/more.py"), finish()], "--json").ended()

    assert "needs node_modules, which is not installed" in ran.stderr.partition("→")[0]
    assert "which is not installed" in json.dumps(ran.requests[0].body)
    assert "`cd web && npm test` did not run" in ran.stderr
    assert ran.json["verified"]
    assert [check["command"] for check in ran.json["checks"]] == ["cd api && python3 -m unittest"]


@needs_npm
def test_it_stops_a_turn_that_changes_its_files(project):
    project.write(PYTHON | NOT_INSTALLED).run([write("web/a.ts"), forever(finish())]).ended(
        "CHECK_UNAVAILABLE"
    )


def test_the_setup_runs_once_is_no_change_and_can_decide_the_check(project):
    setup = "echo ran >> log\nprintf 'check:\\n\\ttest -e log\\n' > Makefile"
    first = project.run([write("a"), finish()], "--json", "--setup", setup).ended()
    project.resume("last", [finish()]).ended()

    assert (first.json["changed_files"], first.json["checks"][0]["command"]) == (["a"], "make check")
    assert project.read("log") == "ran\n"


def test_a_failed_setup_costs_nothing_says_why_and_is_tried_again_on_resume(project):
    ran = project.run([], "--setup", "echo no lock file; test -e lock\ntrue").ended("CHECK_UNAVAILABLE")
    assert "│ no lock file" in ran.stderr and not ran.requests

    project.write({"lock": ""})
    assert "set-up done" in project.resume("last", [finish()]).ended().stderr


def test_a_read_only_turn_leaves_the_setup_to_the_first_that_can_write(project):
    project.run([finish()], "--setup", "touch ready", "--mode", "discuss").ended()
    assert not (project.root / "ready").exists()
    project.resume("last", [finish()], "--mode", "act").ended()
    assert (project.root / "ready").exists()


def test_a_red_ending_shows_the_last_output_everywhere(project):
    project.write({"lint.sh": "seq 100; echo '::error::the reason'; exit 1"})
    flags = ("--json", "--verify", "sh lint.sh\ntrue")
    ran = project.run([forever(finish())], *flags, env={"GITHUB_ACTIONS": "true"}).ended("CHECK_FAILED")
    project.agent("export", "last", "../out")

    output = ran.json["checks"][0]["output"].splitlines()
    assert (len(output), output[-1]) == (20, "::error::the reason")
    log, _, annotation = ran.stderr.partition("error[")[2].partition("\n::error title=")
    assert "│ ::error::the reason" in log and "the reason" in annotation
    assert "│ ::error::the reason" in project.agent("show", "last").stdout
    assert "the reason" in (project.root.parent / "out/report.md").read_text()


def test_a_conflict_left_unmerged_is_red_until_it_is_added(project):
    commit = "git -c user.name=a -c user.email=a@example.com"
    history = (
        f"git init -q; for n in 0 1; do echo $n >f; git add f; {commit} commit -qm $n; done;"
        f"git checkout -qb side HEAD~; echo 2 >f; {commit} commit -qam 2; {commit} merge -"
    )
    subprocess.run(history, shell=True, cwd=project.root, capture_output=True)
    script = [shell("echo 3 >f"), finish(), shell("git add f"), finish()]

    assert "f has an unmerged conflict" in project.run(script, "--verify", "true").ended().results[1]


def test_doctor_runs_the_setup_and_the_check_only_when_asked(project):
    flags = ("doctor", "--json", "--model", "none/none", "--setup", "echo 'N = 2' > api/app.py")

    def findings(*more):
        return json.loads(project.agent(*flags, *more).stdout)["checks"]

    project.write(PYTHON)
    assert findings()[-1]["detail"].endswith("(not run)")
    setup, check = findings("--run-check")[-2:]
    assert (setup["name"], setup["status"], check["code"]) == ("setup", "ok", "AGENT_E_CHECK_FAILED")
    assert "tests.test_app.T.test_a" in check["detail"] and "2 != 1" in check["detail"]
    assert "passed 1 test" in findings("--run-check", "--setup", "echo 'N = 1' > api/app.py")[-1]["detail"]
