"""Targets for edits, runners' output and shell lines. No line is ever run."""

import json
import shlex
from pathlib import Path

from benchmarks.fuzz.dice import chunks, soup
from benchmarks.fuzz.journal import put, scratch
from benchmarks.garbling import garble_json
from latchwork.permissions.policy import Permissions
from latchwork.verification.execution.parsers.report import read_reports
from latchwork.verification.execution.parsers.stream import OutputReader
from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.matching import plan_edit

EDIT_WORDS = ["a", "b", "if x:", "\n", "\n", "\n    ", "\n  ", "\n\t", " ", "'", "\u2019", "\u00a0", "\f"]
SHELL_WORDS = [
    *(
        "git",
        "push",
        "echo",
        "sh -c ",
        "eval ",
        "env ",
        "xargs ",
        "timeout ",
        "sudo ",
        "find . -exec ",
        "x=",
        "-c ",
    ),
    *(
        "$(",
        "${",
        "$'",
        "<<E\n",
        "\nE\n",
        "<<<",
        "&&",
        "if ",
        "then ",
        "fi",
        "\\x",
        "\\U",
        "é",
        "alias.",
        "-S",
        "-",
    ),
    *"    ;|&()`'\"\\\n<>{}[]$#*!=/1\0",
]
RED_RUNS = {
    "pytest": "= test session starts =\n= short test summary info =\n"
    "FAILED a.py::t[x] - no\n= 1 failed, 2 passed in 0.1s =",
    "unittest": "=" * 70 + "\nFAIL: t (a.B.t)\nwhy\nRan 2 tests in 0.1s\n\nFAILED (failures=1)",
    "go": "=== RUN   TestA\n--- FAIL: TestA (0.00s)\nFAIL\nFAIL\tm/a\t0.1s\nok  \tm/b\t0.1s",
    "cargo": "  Running a.rs (t/a-0f)\nrunning 1 test\ntest a ... FAILED\n"
    "---- a stdout ----\ntest result: FAILED. 0 passed",
    "jest": "FAIL a.js (1 s)\n  ● a \u203a b\nTest Suites: 1 failed, 1 total\nTests: 1 failed, 1 total",
    "vitest": "⎯ Failed Tests\n FAIL  a.js > b [ a ]\n Test Files  1 failed\n  Tests  1 failed | 1 passed",
    "node": "not ok 1 - a\n# pass 1\n# fail 1\n✖ failing tests:\n✖ a (1ms)",
    "maven": "Tests run: 2\n[ERROR]   A.b:1 no\n[ERROR] Tests run: 2, Failures: 1, Errors: 0, Skipped: 0",
    "gradle": "> Task :test FAILED\nA > b FAILED\n2 tests completed, 1 failed",
}
REPORT_LINES = [line for run in RED_RUNS.values() for line in run.split("\n")]
REPORT_LINES += [
    "= 2 passed in 0.1s =",
    "OK",
    "test result: ok. 1 passed",
    '{"Action":"output","Output":"PASS\\n"}',
]
REPORT_WORDS = [
    *sorted({word for line in REPORT_LINES for word in line.split()}),
    *"      \t\r[(1",
    "\x1b[31m",
]
# Each of these runs the line that it is given.
_WRAPPINGS = [
    *(
        form.format
        for form in (
            "({}\n)",
            "{{ {}\n}}",
            "true && {}",
            "false || {}",
            "{}\ntrue",
            "# c\n{}",
            'echo "$( {}\n)"',
        )
    ),
    *(
        form.format
        for form in ("if true; then {}\nfi", "for x in 1; do {}\ndone", "cat <( {}\n)", "x=$( {}\n)")
    ),
    *(
        form.format
        for form in (
            "f() {{ {}\n}}; f",
            "case a in a) {}\n;; esac",
            "echo ${{x:-$( {}\n)}}",
            "cat <<E\na\nE\n{}",
        )
    ),
    *(
        lambda line, start=start: start + shlex.quote(line)
        for start in ("sh -c ", "bash -ec ", "eval ", "env A=1 bash -c ", "timeout 5 sh -c ", "bash <<< ")
    ),
]
_PUSHES = [
    "git push",
    "'git' pu\\sh",
    "/usr/bin/git -C . push -f",
    "A=1 git push >x",
    "git \\\n push",
    "nice git $'push'",
]
RULED = Permissions([], ["run_command(git push*)"], Path("/"))
UNRULED = Permissions(["run_command(echo *)"], [], Path("/"))


def edits(dice):
    """An edit touches only places that read as `old`, and leaves there what reads as `new`."""
    text, everywhere = soup(dice, EDIT_WORDS, 20), not dice.randrange(4)
    start = dice.randint(0, len(text))
    old = text[start : start + dice.randint(1, 20)] or "a"
    old = old.replace(dice.choice(EDIT_WORDS[5:]), dice.choice(EDIT_WORDS[5:]))
    new = dice.choice(("", old)) + soup(dice, EDIT_WORDS, 5)
    case = text, old, new, everywhere
    try:
        splices = plan_edit(*case).splices
    except FileError:
        assert old not in text or (not everywhere and text.find(old) != text.rfind(old)), case
        return
    assert splices and (everywhere or len(splices) == 1), case
    edited, done = "", 0
    for start, end, written in splices:
        assert done <= start <= end <= len(text), case
        assert (_gist(text[start:end]), _gist(written)) == (_gist(old), _gist(new)), case
        edited, done = edited + text[done:start] + written, end
    edited += text[done:]
    assert edited == text.replace(old, new) if old in text else new != old or edited == text, case


def reports(dice):
    """The reading does not depend on how output is split, and nothing printed later makes a red run green."""
    runner = dice.choice(list(RED_RUNS))
    noise = [
        dice.choice((dice.choice(REPORT_LINES), soup(dice, REPORT_WORDS))) for _ in range(dice.randrange(9))
    ]
    noise = [garble_json(line.encode(), dice).decode() if line[:1] == "{" else line for line in noise]
    data = "\n".join([RED_RUNS[runner], *noise]).encode()
    found = read_output([data])
    assert read_output(chunks(dice, data)) == found, data
    assert [report.ok for report in found if report.runner == runner] == [False], data
    _require_sound(found)


def hook_reports(dice):
    """Whatever else a hook's file holds, a failure in it stands."""
    failure = {"file": "a.py", "name": "t", "outcome": "failed", "message": "no"}
    records = [{"start": "pytest"}, failure, {**failure, "outcome": "passed"}, {"end": True}]
    lines = [json.dumps(record).encode() for record in records]
    lines += [garble_json(dice.choice(lines), dice) for _ in range(3)]
    put("hook.jsonl", b"\n".join(lines))
    [report] = read_reports(scratch(), scratch())
    assert not report.ok and report.outcomes["a.py::t"] == "failed"
    _require_sound([report])


def shell_rules(dice):
    """Any line gets a decision, and no wrapping gets a push past a deny rule or the default refusal."""
    for rules in (RULED, UNRULED):
        rules.decide("run_command", {"command": soup(dice, SHELL_WORDS, 16)})
    line = dice.choice(_PUSHES)
    for _ in range(dice.randrange(4)):
        line = dice.choice(_WRAPPINGS)(line)
    for rules in (RULED, UNRULED):
        assert rules.decide("run_command", {"command": line}).kind == "deny", line


def read_output(pieces):
    stream = OutputReader()
    for piece in pieces:
        stream.feed(piece)
    return stream.finish()


def _require_sound(found):
    for report in found:
        assert report.passed >= 0 and not (report.ok and "failed" in report.outcomes.values())
        "".join(report.outcomes).encode()


def _gist(text):
    return "".join(text.replace("\u2019", "'").split())
