"""The verdict's rules, as tables of facts. No process is started."""

import pytest

from latchwork.config.settings import TestSettings as Settings
from latchwork.core.errors import ExitReason, render_steps
from latchwork.core.events import Requirements
from latchwork.verification.check_runner import apply_known_failures
from latchwork.verification.execution.outcome import TestRun
from latchwork.verification.tampering.originals import TestEdits
from latchwork.verification.verdict import Facts, decide


def run(passes="", fails="", skips="", command="./check.sh", **fields):
    """Return a run in which each letter is a test."""
    fields = {
        "state": "red" if fails else "green",
        "reason": f"{len(fails)} failed" if fails else "",
        "failures": tuple(fails),
        "passed_count": len(passes) or None,
        "explained": True,
        **fields,
    }
    text = f"the report of {fails}"
    return TestRun(
        command, exit_code=0, text=text, passes=frozenset(passes), skips=frozenset(skips), **fields
    )


GREEN = run("ab")
RED = run("a", fails="b")
KNOWN_RED = apply_known_failures(RED, "b")
NAMELESS_RED = run(state="red", reason="exit status 1")
HIDDEN = run(state="unknown", reason="the command hides the result")
UNAVAILABLE = run(state="unavailable", reason="not installed", output="noise\nPermission denied\n")

CHECKED = Requirements(("./check.sh",))
MUST_CHANGE = Requirements(("./check.sh",), require_changes=True)
QUESTION = {"answered": True, "is_idle": True}
INSISTS = {"unchanged_since_rejection": True}
STRICT = Settings(edits="strict")
EDITS = TestEdits(("test_a.py",))


def facts(*final, requirements=CHECKED, settings=None, **others):
    return Facts(requirements, settings or Settings(), final=final, **others)


def edited(final, original, baseline=None, edits=EDITS, **others):
    runs = {"originals": {final.command: original}, "baseline": {final.command: baseline} if baseline else {}}
    return facts(final, edits=edits, **runs, **others)


def summary(verdict):
    return f"{verdict.outcome} {verdict.reason.exit_code}" if verdict.reason else verdict.outcome


def table(rows):
    return pytest.mark.parametrize(("facts", "expected", "words"), rows.values(), ids=list(rows))


CHECK = {
    "green": (facts(GREEN), "verified", ""),
    "red": (facts(RED), "retry 30", "The check `./check.sh` fails:\nthe report of b"),
    "red again": (facts(RED, **INSISTS), "failed 30", "`./check.sh`: 1 failed (b)"),
    "one of two red": (facts(GREEN, run(fails="c", command="lint")), "retry 30", "`lint` fails"),
    "hidden result": (facts(HIDDEN, **INSISTS), "failed 30", "hides the result"),
    "no check": (facts(requirements=Requirements()), "unverified", "no check was found"),
    "check switched off": (facts(requirements=Requirements(no_verify=True)), "unverified", "--no-verify"),
    "known failure left": (facts(KNOWN_RED, known_failures=["b"]), "unverified", "1 known failure left: b"),
    "new failure beside a known one": (
        facts(apply_known_failures(run(fails="ab"), "b"), known_failures=["b"]),
        "retry 30",
        "the report of ab",
    ),
    "missing file": (facts(GREEN, missing_files=["out.md"]), "retry 30", "out.md must exist"),
    "missing file again": (facts(missing_files=["out.md"], **INSISTS), "failed 30", "missing: out.md"),
    "no change": (facts(GREEN, requirements=MUST_CHANGE, is_idle=True), "failed 32", "every file as it was"),
    "no change and red": (facts(RED, requirements=MUST_CHANGE, is_idle=True), "retry 30", "fails"),
    "required change made": (facts(GREEN, requirements=MUST_CHANGE), "verified", ""),
    "question, not checked": (facts(**QUESTION), "unverified", "the check was not run"),
    "question, green": (facts(GREEN, **QUESTION), "verified", ""),
    "question, red": (facts(RED, **QUESTION), "failed 30", "the question was answered"),
    "answer after a change": (facts(RED, answered=True), "retry 30", "Not done yet"),
    "not installed": (facts(UNAVAILABLE), "failed 8", "`./check.sh`: Permission denied"),
    "the model's script": (facts(UNAVAILABLE, changed_files=["check.sh"]), "retry 30", "fails"),
    "the model's script again": (facts(UNAVAILABLE, changed_files=["check.sh"], **INSISTS), "failed 8", ""),
    "an expected script": (
        facts(UNAVAILABLE, requirements=Requirements(("./check.sh",), expected_files=("check.sh",))),
        "retry 30",
        "fails",
    ),
}

BREAKER = {
    "fixed": (facts(GREEN, latched=True), "verified", ""),
    "still red": (facts(RED, latched=True), "failed 24", "8 test runs in a row were red; `./check.sh`"),
    "unchanged": (facts(GREEN, latched=True, unchanged_since_latch=True), "failed 24", "nothing was changed"),
    "no check": (facts(latched=True), "failed 24", "there is no check"),
    "not installed": (facts(UNAVAILABLE, latched=True), "failed 24", "not installed"),
    "weakened": (edited(GREEN, RED, RED, latched=True), "failed 24", "green only with edited tests"),
}

UNLOADED = run(failures=("test_a.py",), unloaded=frozenset(["test_a.py"]), state="red")
NO_TESTS = run(state="red", reason="ran no test")
FIRST_TESTS = TestEdits(("pytest.ini",), are_first_tests=True)
IGNORED = TestEdits((".gitignore",), ignored_configs=("conftest.py",))
TOO_LARGE = TestEdits(("tests/data",), unrecorded=("tests/data",))

EDITED_TESTS = {
    "originals pass": (edited(GREEN, GREEN), "verified", ""),
    "originals pass, strict": (edited(GREEN, GREEN, settings=STRICT), "verified", ""),
    "originals fail, strict": (edited(GREEN, RED, settings=STRICT), "retry 31", "original tests fail (b)"),
    "followed the code": (edited(GREEN, RED, GREEN), "unverified", "review the edits to test_a.py"),
    "failed before too": (edited(GREEN, RED, RED), "retry 31", "b failed before the work and still would"),
    "the model sees the failures": (edited(GREEN, RED, RED), "retry 31", "\nthe report of b\n"),
    "warned already": (edited(GREEN, RED, RED, warned_of_weakening=True), "failed 31", "edited: test_a.py"),
    "its file did not load before": (
        edited(GREEN, run(failures=("test_a.py::b",), state="red"), UNLOADED),
        "retry 31",
        "test_a.py::b failed before",
    ),
    "skipped": (edited(run("ac", skips="b"), RED, GREEN), "retry 31", "b would fail and is now skipped"),
    "deleted": (edited(run("a"), RED, GREEN), "retry 31", "2 tests ran before the work, and now only 1"),
    "script red before": (edited(run(), NAMELESS_RED, NAMELESS_RED), "retry 31", "it still does"),
    "script green before": (edited(run(), NAMELESS_RED, run()), "unverified", "(exit status 1)"),
    "known failure kept": (edited(KNOWN_RED, KNOWN_RED, known_failures=["b"]), "unverified", "known failure"),
    "known failure edited": (edited(GREEN, KNOWN_RED, KNOWN_RED), "retry 31", "b failed before"),
    "first tests": (edited(GREEN, NO_TESTS, edits=FIRST_TESTS, settings=STRICT), "verified", ""),
    "ignored config": (facts(GREEN, edits=IGNORED), "unverified", "hidden by a new ignore rule"),
    "ignored config, strict": (facts(GREEN, edits=IGNORED, settings=STRICT), "retry 31", "conftest.py"),
    "no original": (facts(GREEN, edits=TOO_LARGE), "unverified", "no copy of the original tests/data"),
    "no original, strict": (facts(GREEN, edits=TOO_LARGE, settings=STRICT), "retry 31", "no copy"),
}


@table(CHECK)
def test_the_check_and_the_requirements_decide(facts, expected, words):
    verdict = decide(facts)
    assert summary(verdict) == expected
    assert words in verdict.message


@table(BREAKER)
def test_after_the_latch_only_a_green_change_completes(facts, expected, words):
    verdict = decide(facts)
    assert summary(verdict) == expected
    assert words in verdict.message


@table(EDITED_TESTS)
def test_edited_tests_are_judged_by_their_originals(facts, expected, words):
    verdict = decide(facts)
    assert summary(verdict) == expected
    assert words in verdict.message


@pytest.mark.parametrize(
    ("others", "is_suggested"),
    [
        ({}, True),
        ({"latched": True}, True),
        ({"seen_passing": {"b"}}, False),
        ({"changed_files": ["b"]}, False),
        ({"settings": Settings(allow_known_failures=True)}, False),
    ],
)
def test_known_failures_are_suggested_for_tests_that_the_turn_did_not_break(others, is_suggested):
    steps = render_steps(decide(facts(RED, **INSISTS, **others)).next_steps, "s1")
    assert ("agent resume s1 --allow-known-failures" in steps) == is_suggested


def test_a_withheld_variable_is_named_only_if_a_red_check_mentions_it():
    withheld = {"withheld_variables": ["API_KEY", "DB_PASSWORD"]}
    asks = run(fails="b", output="KeyError: 'DB_PASSWORD', not OTHER_API_KEY")
    assert "ithheld" not in decide(facts(RED, **withheld)).message
    assert "Withheld from commands: DB_PASSWORD" in decide(facts(asks, **withheld)).message
    error = decide(facts(asks, **withheld, **INSISTS)).as_error()
    assert (error.reason, error.meta) == (ExitReason.CHECK_FAILED, {"withheld": ["DB_PASSWORD"]})
    assert "withheld from commands: DB_PASSWORD" in error.cause
    missing = decide(facts(GREEN, missing_files=["out.md"], **withheld, **INSISTS))
    assert missing.meta == {"missing_files": ["out.md"]}


def test_what_the_sandbox_refused_is_part_of_the_cause():
    refused = run(state="red", refusal="no writing to /x; sandbox.writable opens it")
    assert "sandbox.writable" in decide(facts(refused, **INSISTS)).message


@pytest.mark.parametrize(
    ("others", "outcome", "reason"),
    [
        ({}, "retry", ExitReason.CHECK_FAILED),
        (INSISTS, "failed", ExitReason.CHECK_FAILED),
        ({"latched": True}, "failed", ExitReason.TEST_ITERATION_LIMIT),
    ],
)
def test_a_broken_file_counts_as_a_red_check(others, outcome, reason):
    verdict = decide(facts(GREEN, broken_files={"a.py": "does not parse"}, **others))
    assert (verdict.outcome, verdict.reason) == (outcome, reason)
    assert "a.py does not parse" in verdict.message


def test_a_red_answer_points_to_discuss_mode():
    assert "--mode discuss" in decide(facts(RED, **QUESTION)).next_steps[0]
