"""JUnit files. A stand-in for each build tool prints its output and writes its files."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.verification.execution.parsers import junit
from latchwork.verification.execution.parsers.junit import parse_junit

pytestmark = pytest.mark.anyio

CHILDREN = {"passed": "", "failed": '<failure message="boom"/>', "skipped": "<skipped/>"}


def xml(**outcomes):
    cases = (
        f'<testcase classname="a.T" name={quoteattr(name)}>{CHILDREN[outcome]}</testcase>'
        for name, outcome in outcomes.items()
    )
    return f"<testsuite>{''.join(cases)}</testsuite>"


def writes(path, text):
    return f"mkdir -p {Path(path).parent}; echo '{text}' >{path}\n"


MIXED = xml(ok="passed", bad="failed", later="skipped")
tests = st.dictionaries(st.text("ab<&é\"'", min_size=1), st.sampled_from(list(CHILDREN)))


@given(tests, st.sampled_from(["{}", "<testsuites>{}</testsuites>", "\n<testsuite>{}</testsuite>"]))
def test_every_test_is_read_however_the_suites_nest(outcomes, wrapper):
    cases = parse_junit(wrapper.format(xml(**outcomes)).encode())
    assert [(case.title, case.outcome) for case in cases] == list(outcomes.items())


@given(st.integers(0, len(MIXED)), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_file_raises_nothing_but_a_value_error(start, length, noise):
    with suppress(ValueError):
        parse_junit(MIXED[:start].encode() + noise + MIXED[start + length :].encode())


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ('<testcase name="a"><error/></testcase>', "failed"),
        ('<testcase name="a"><flakyFailure/></testcase>', "passed"),
        ('<testcase name="a"><failure/><rerunFailure/></testcase>', "failed"),
        ('<testcase name="a" status="disabled"/>', "skipped"),
    ],
)
def test_dialects(case, outcome):
    assert [found.outcome for found in parse_junit(f"<testsuites>{case}</testsuites>".encode())] == [outcome]


async def test_only_files_that_the_run_wrote_count(run):
    files = {"out/old.xml": xml(old="failed"), "ci.sh": writes("out/deep/new.xml", MIXED)}
    for _ in range(2):  # The second run writes the same bytes again.
        result = await run("sh ci.sh", files, reports=["out/**/*.xml"])
        assert (result.failures, result.passes, result.skips) == (("a.T.bad",), {"a.T.ok"}, {"a.T.later"})
    assert "boom" in result.text
    assert (await run("true", reports=["out/**/*.xml"])).state == "green"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (writes("out.xml", xml(ok="passed")), ""),
        (writes("out.xml", xml(ok="passed")) + "exit 2", "exit status 2"),
        (writes("out.xml", xml()), "ran no test"),
        (writes("out.xml", MIXED[:-5]), "its report out.xml is not JUnit XML"),
        (writes("out.xml", "<html/>"), "its report out.xml is not JUnit XML"),
        (writes("out.xml", xml(**{"a" * 999: "passed"})), "its report out.xml is over the limit"),
        ("mkfifo out.xml", "wrote no file that tests.reports names"),
    ],
)
async def test_a_configured_report_must_be_whole(run, monkeypatch, script, reason):
    monkeypatch.setattr(junit, "MAX_FILE_BYTES", 999)
    (run.root / "phpunit").touch(0o755)
    result = await run("./phpunit", {"phpunit": script}, reports=["*.xml"])
    assert result.reason.partition(" of ")[0] == reason


@pytest.mark.parametrize("prefix", ["", "env -u LATCHWORK_REPORTS "])
async def test_a_file_that_repeats_the_runners_report_counts_once(run, prefix):
    files = {"test_a.py": "def test_ok(): pass\ndef test_bad(): assert 0\n"}
    command = f"{prefix}{shlex.quote(sys.executable)} -m pytest -p no:hypothesispytest --junitxml=out.xml"
    result = await run(command, files, reports=["out.xml"])
    assert (len(result.failures), result.passed_count, len(result.passes)) == (1, 1, 1)


async def test_maven_is_read_from_every_module_even_above_the_workspace(run):
    script = writes("lib/target/surefire-reports/TEST-a.xml", MIXED)
    files = {"../pom.xml": "", "../mvnw": script, "target/surefire-reports/TEST-b.xml": xml(old="failed")}
    result = await run("cd .. && sh mvnw -q test", files)
    assert (result.runner, result.failures, result.passes) == ("maven", ("a.T.bad",), {"a.T.ok"})
    assert result.explained
    broken = script + "echo '[ERROR] Failed to execute goal compile on project app: Compilation failure'"
    assert not (await run("sh mvnw test", {"mvnw": broken})).explained
    assert (await run("sh mvnw test", {"mvnw": "true"})).reason == "ended without its closing report"
    damaged = writes("target/surefire-reports/TEST-a.xml", "<")
    assert (await run("sh mvnw test", {"mvnw": damaged})).state == "green"


async def test_gradle_keeps_the_results_of_a_task_that_is_up_to_date(run):
    files = {
        "settings.gradle": "",
        "build/test-results/test/TEST-a.xml": xml(root="passed"),
        "lib/build/test-results/test/TEST-a.xml": xml(kept="passed"),
        "gone/build/test-results/test/TEST-a.xml": xml(stale="failed"),
        "gradlew": "echo '> Task :test UP-TO-DATE'; echo '> Task :lib:test UP-TO-DATE'\n"
        + writes("app/build/test-results/test/TEST-a.xml", xml(new="passed")),
    }
    result = await run("sh gradlew test", files)
    assert (result.state, result.passes) == ("green", {"a.T.root", "a.T.kept", "a.T.new"})
    nothing = "mkdir -p build/test-results/test/binary; : >build/test-results/test/binary/results.bin"
    assert (await run("sh gradlew test", {"gradlew": nothing})).reason == "ran no test"
