import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.verification.execution.parsers.report import read_reports
from latchwork.verification.execution.parsers.stream import OutputReader

# For each runner: a failure, with its name left open, and two passes; then the name that we give it.
SAMPLES = {
    "pytest": ("= short test summary info =\nFAILED a.py::{0} - x\n1 failed, 2 passed in 0.1s", "a.py::{0}"),
    "unittest": ("=" * 70 + "\nFAIL: {0} (a.T)\nRan 3 tests in 0.1s\n\nFAILED (failures=1)", "a.T.{0}"),
    "node": ("not ok 1 - {0}\n# pass 2\n# fail 1", "{0}"),
    "jest": ("FAIL a.js\n  ● {0}\nTests:   1 failed, 2 passed, 3 total", "a.js > {0}"),
    "vitest": ("⎯ Failed Tests 1 ⎯\n FAIL  a.js > {0}\n   Tests  1 failed | 2 passed (3)", "a.js > {0}"),
    "go": ("--- FAIL: {0} (0.0s)\n--- PASS: A (0.0s)\n--- PASS: B (0.0s)\nFAIL\tm\t0.1s", "m.{0}"),
    "cargo": ("running 3 tests\ntest {0} ... FAILED\ntest result: FAILED. 2 passed; 1 failed;", "{0}"),
    "mocha": ("  2 passing (5ms)\n  1 failing\n\n  1) sum\n       {0}:\n     Error: x", "sum > {0}"),
    "ctest": (
        "1/3 Test #1: {0} ....***Failed    0.00 sec\n2/3 Test #2: A ....   Passed    0.00 sec\n"
        "3/3 Test #3: B ....   Passed    0.00 sec\n67% tests passed, 1 tests failed out of 3",
        "{0}",
    ),
    "maven": (
        "[ERROR] Tests run: 3, Failures: 1, Errors: 0, Skipped: 0, Time elapsed: 0.1 s\n"
        "[ERROR]   ATest.{0}:7 x\n[ERROR] Tests run: 3, Failures: 1, Errors: 0, Skipped: 0",
        "ATest.{0}",
    ),
    "gradle": ("ATest > {0}() FAILED\n3 tests completed, 1 failed", "ATest > {0}()"),
}
LINES = [line.format("a") for text, _ in SAMPLES.values() for line in text.split("\n")]
names = st.text("abcé_", min_size=1)


def read(data, size):
    stream = OutputReader()
    for start in range(0, len(data), size):
        stream.feed(data[start : start + size])
    return stream.finish()


@given(names, st.integers(1, 200), st.sampled_from(["\n", "\r\n", "\x1b[0m\n"]))
def test_every_format_is_read_however_its_output_is_split(name, size, line_end):
    for runner, (text, expected) in SAMPLES.items():
        [report] = read(text.format(name).replace("\n", line_end).encode(), size)
        assert (report.runner, report.finished, report.ok, report.passed) == (runner, True, False, 2)
        assert report.outcomes[expected.format(name)] == "failed"


@given(st.lists(st.sampled_from([*LINES, '{"Action": 1}', '{"']).map(str.encode) | st.binary()))
def test_jumbled_output_never_gives_a_success_with_a_failure_in_it(lines):
    data = b"\n".join(lines)
    reports = read(data, 7)
    assert reports == read(data, len(data) + 1)
    assert not any(report.ok and "failed" in report.outcomes.values() for report in reports)


def test_gradle_with_no_test_sources_passed_nothing():
    [report] = read(b"> Task :compileTestJava NO-SOURCE\n> Task :test NO-SOURCE\n", 99)
    assert (report.finished, report.passed) == (True, 0)
    assert read(b"> Task :a:test NO-SOURCE\n> Task :b:test\n", 99) == []


def test_ctest_counts_the_last_try_of_a_repeated_test_and_needs_its_totals():
    tries = b"    Test #1: a ...***Timeout   1.00 sec\n1/1 Test #1: a ...   Passed    0.00 sec\n"
    [report] = read(tries + b"100% tests passed out of 1\n", 99)
    assert (report.ok, report.finished, report.outcomes) == (True, True, {"a": "passed"})
    assert not read(tries, 99)[0].finished


@pytest.mark.parametrize(
    ("ending", "partial"),
    [
        ("maven-surefire-plugin:3:test (t) on project a: There are test failures.", False),
        ("maven-surefire-plugin:3:test (t) on project a: ", False),
        ("maven-surefire-plugin:3:test (t) on project a: \n[ERROR] The forked VM terminated without", True),
        ("maven-surefire-plugin:3:test (t) on project a: \n[INFO] b ........ SKIPPED", True),
        ("maven-compiler-plugin:3:compile (c) on project a: Compilation failure", True),
    ],
)
def test_maven_is_partial_unless_only_tests_failed(ending, partial):
    [report] = read(f"{SAMPLES['maven'][0]}\n[ERROR] Failed to execute goal {ending}".encode(), 99)
    assert report.partial == partial


def test_endless_output_takes_bounded_memory():
    stream = OutputReader()
    stream.feed("\n".join(LINES).encode() + b"\n---- a stdout ----\n")
    tracemalloc.start()
    for chunk in [b"x" * 65_000] * 100 + [(b"x" * 999 + b"\n") * 65] * 50:
        stream.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


@given(st.lists(names, max_size=5), st.integers(2, 300))
def test_a_recorded_report_that_was_cut_is_unfinished(tmp_path_factory, titles, cut):
    folder = tmp_path_factory.mktemp("reports")
    tests = [{"outcome": "passed", "file": f"{folder}/a.js", "name": title} for title in titles]
    text = "".join(json.dumps(event) + "\n" for event in [{"start": "jest"}, *tests, {"end": True}])
    (folder / "1.jsonl").write_text(text)
    (folder / "2.jsonl").write_text(text[:-cut])
    whole, *partial = read_reports(folder, folder)
    assert (whole.finished, whole.passed) == (True, len(titles))
    assert set(whole.outcomes) >= {f"a.js > {title}" for title in titles}
    assert not any(report.finished for report in partial)
