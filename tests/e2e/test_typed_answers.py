import json

import pytest

from tests.support.manual import example
from tests.support.projects import write
from tests.support.server import ScriptedServer, call, calls, finish, forever, say

FITS = {"risk": "low", "reasons": ["a\u2028b\x85 ##[c]"]}


@pytest.fixture
def schema(project):
    (project.outside / "schema.json").write_text(example("output.md", "json"), encoding="utf-8-sig")
    return ("--output-schema", project.outside / "schema.json")


@pytest.mark.parametrize(
    "answer",
    [
        say(f"```json\n{json.dumps(FITS, ensure_ascii=False)}\n```"),
        calls(finish(json.dumps(FITS), "answered"), text="Here it is."),
        finish(FITS),
    ],
)
def test_stdout_is_just_the_json(project, schema, answer):
    ran = project.run([answer], *schema, "--mode", "discuss", env={"GITHUB_ACTIONS": "true"}).ended()
    assert json.loads(ran.stdout) == FITS
    assert '"enum":["low","high"]' in ran.requests[0].last


def test_a_misfit_goes_back_twice_with_the_validators_message(project, schema):
    script = [say("Low, I think."), finish('{"risk": "mild", "reasons": []}'), finish(json.dumps(FITS))]
    ran = project.run(script, *schema).ended()
    assert "not JSON" in ran.requests[1].last
    assert "'mild' is not one of" in ran.requests[2].last


def test_the_third_misfit_is_exit_33_and_the_schema_stays_on_a_resume(project, schema):
    assert len(project.run([forever(say("NaN"))], *schema, "--json").ended("OUTPUT_SCHEMA").requests) == 3
    project.resume("last", [forever(say("{}"))]).ended("OUTPUT_SCHEMA")


def test_a_fitting_answer_does_not_outweigh_a_red_check(project, schema):
    project.run([forever(finish(FITS))], *schema, "--verify", "false").ended("CHECK_FAILED")


def test_a_remote_reference_is_refused_and_never_fetched(project):
    with ScriptedServer([]) as remote:
        project.write({"s.json": json.dumps({"properties": {"a": {"$ref": f"{remote.url}/schema.json"}}})})
        assert "is ever fetched" in project.run([], "--output-schema", "s.json").ended("USAGE").stderr
        assert remote.connections == 0


def test_work_mended_after_the_latch_but_never_answered_is_a_misfit(project, schema):
    script = [call("run_tests"), write("ok"), write("a"), write("b")]
    ran = project.run(script, *schema, "--verify", "test -e ok", "--max-test-failures", "1", "--json")
    assert ran.ended("OUTPUT_SCHEMA").json["checks"][0]["passed"]
