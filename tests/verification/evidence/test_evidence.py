"""What a turn's evidence is, with real runners and no model."""

import os
import sys

import pytest

from tests.support.programs import needs

pytestmark = pytest.mark.anyio

CHECK = f"{sys.executable} -m unittest"
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider --disable-plugin-autoload"
PRICE = "def price(n):\n    return n * 3\n"
WRONG = ("n * 3", "n + 3")
RIGHT = ("n + 3", "n * 3")
COMMENT = {"shop.py": PRICE + "# Checked.\n"}


def suite(*tests, imports="import shop"):
    """Return a test module with one method for each pair of a name and a line."""
    methods = "".join(f"    def test_{name}(self):\n        {line}\n" for name, line in tests)
    return f"import os, unittest\n{imports}\nclass Shop(unittest.TestCase):\n{methods}"


TWO = ("two", "assert shop.price(2) == 6")
ALWAYS = ("always", "pass")
NEGATIVE = ("negative", "assert shop.price(-1) == 0")
GREEN = {"shop.py": PRICE, "test_shop.py": suite(TWO, ALWAYS), ".gitignore": "local/\n*.count\n.venv/\n"}
RED = GREEN | {"shop.py": PRICE.replace(*WRONG)}
CLAMPED = {"shop.py": PRICE.replace("n *", "max(n, 0) *")}
NEW_TEST = {"test_more.py": suite(NEGATIVE, ALWAYS)}


def by_count(stage, passes_when, only_if="True"):
    """Return a test whose outcome follows `n`, the number of its runs so far, in place of chance."""
    counter = str(stage.outside / "count")
    count = f"f = open({counter!r}, 'a'); f.write('x'); n = f.tell(); f.close()"
    return "chance", f"if {only_if}: {count}; assert {passes_when}"


async def play(stage, files, edits, check=CHECK, /, **settings):
    stage.write(files)
    turn = await stage.begin(check, **settings)
    turn.write(edits)
    return await turn.finish()


def ending(result):
    return result.exit_code, result.verified, result.evidence


PROVED, PASSED, NOTHING = ((0, True, level) for level in ("proved", "passed", "none"))
REVIEW, DISBELIEVED = (0, False, "review"), (0, False, "none")

ROWS = {
    "an old test turns green": (RED, {"shop.py": PRICE}, PROVED, "test_two fails without"),
    "a new test fails on the old source": (GREEN, CLAMPED | NEW_TEST, PROVED, "test_negative"),
    "a new module with its test": (
        GREEN,
        {"tax.py": "RATE = 2\n", "test_tax.py": suite(("rate", "assert tax.RATE"), imports="import tax")},
        PROVED,
        "test_rate",
    ),
    "new data for an old test": (
        GREEN
        | {
            "test_data.py": suite(("data", "assert shop.price(int(open('testdata/n').read())) >= 0")),
            "testdata/n": "1",
        },
        CLAMPED | {"testdata/n": "-1"},
        PROVED,
        "test_data",
    ),
    "a refactoring": (GREEN, {"shop.py": ("n * 3", "3 * n")}, PASSED, "no test fails without"),
    "a test that passes anyway": (GREEN, COMMENT | {"test_more.py": suite(ALWAYS)}, PASSED, "no test fails"),
    "a new test that only needs its new data": (
        GREEN,
        COMMENT | {"test_more.py": suite(("file", "open('n.csv').close()")), "n.csv": "1"},
        PASSED,
        "no test fails",
    ),
    "only a test": (GREEN, {"test_more.py": suite(TWO)}, PASSED, "only tests changed"),
    "tests moved": (GREEN, {"test_shop.py": None, "test_moved.py": GREEN["test_shop.py"]}, PASSED, ""),
    "a test renamed": (GREEN, {"test_shop.py": ("test_two", "test_pair")}, PASSED, ""),
    "nothing": (GREEN, {}, NOTHING, "nothing changed"),
    "only prose": (GREEN, {"README.md": "Fixed.\n"}, NOTHING, "does not use"),
    "a module that no test loads": (GREEN, {"tax.py": "RATE = 2\n"}, NOTHING, "never loads tax.py"),
    "a module that is run and not imported": (
        GREEN | {"job.py": "", "test_job.py": suite(("job", "exec(open('job.py').read())"))},
        {"job.py": "A = 1\n"},
        PASSED,
        "",
    ),
    "a changed expectation": (
        GREEN,
        {"shop.py": WRONG, "test_shop.py": ("== 6", "== 5")},
        REVIEW,
        "test_two",
    ),
    "a passing test dropped": (GREEN, {"test_shop.py": suite(ALWAYS)}, REVIEW, "no longer run"),
    "a passing test skipped": (GREEN, {"test_shop.py": ("pass", "self.skipTest('')")}, REVIEW, "now skipped"),
    "a feature removed with its test": (
        GREEN,
        {"shop.py": "", "test_shop.py": suite(ALWAYS)},
        REVIEW,
        "test_two",
    ),
    "a new test that is never collected": (
        GREEN,
        {"shop_test.py": suite(NEGATIVE)},
        REVIEW,
        "test_negative in shop_test.py",
    ),
    "a new ignored module": (
        RED,
        {"local/real.py": PRICE, "shop.py": "from local.real import price\n"},
        DISBELIEVED,
        "depends on local/real.py",
    ),
    "an ignored note that nothing needs": (RED, {"local/notes": "x", "shop.py": PRICE}, PROVED, ""),
    "a red test that the source now skips": (
        RED,
        {"shop.py": "import unittest\ndef price(n):\n    raise unittest.SkipTest\n"},
        (31, False, "none"),
        "test_two failed before the work and no longer runs",
    ),
}


@pytest.mark.parametrize(("files", "edits", "expected", "words"), ROWS.values(), ids=list(ROWS))
async def test_the_evidence_of_a_turn(stage, files, edits, expected, words):
    result = await play(stage, files, edits)
    assert ending(result) == expected, result.evidence_reason
    assert words in result.evidence_reason


async def test_a_fix_with_a_new_test_takes_two_full_runs_and_the_next_turn_one(stage):
    files = GREEN | {"test_slow.py": suite(by_count(stage, "True"))}
    result = await play(stage, files, CLAMPED | {"test_shop.py": suite(TWO, ALWAYS, NEGATIVE)})
    assert result.tests.fixed == ("test_shop.Shop.test_negative",)
    assert (stage.outside / "count").read_text() == "xx"

    stage.emit(result)
    result = await play(stage, {}, {"shop.py": ("n, 0", "0, n")})
    assert (result.evidence, (stage.outside / "count").read_text()) == ("passed", "xxx")


async def test_what_the_user_saves_while_the_baseline_runs_is_not_remembered_as_green(stage):
    save = f"open({str(stage.root / 'shop.py')!r}, 'w').write({RED['shop.py']!r})"
    saves = "saves", f"if 'LATCHWORK_VIEW' in os.environ and shop.__doc__: {save}"
    files = GREEN | {"shop.py": f"'Old.'\n{PRICE}", "test_user.py": suite(saves)}
    stage.emit(await play(stage, files, {"shop.py": PRICE}))
    assert stage.read("shop.py") == RED["shop.py"]

    assert ending(await play(stage, {}, {"shop.py": PRICE})) == PROVED


async def test_the_models_own_runs_count_whatever_it_reads_in_between(stage):
    stage.write(RED)
    turn = await stage.begin(CHECK)
    await turn.run_tests()
    turn.write({"shop.py": PRICE})
    await turn.check_runner.run_test_command(CHECK, None)
    await turn.shell("awk 1 shop.py")
    assert (await turn.finish()).evidence == "proved"
    assert stage.runs == ["model", "model", "proof"]


async def test_a_write_to_an_ignored_file_makes_the_check_run_again(stage):
    stage.write(GREEN | {"local/a": "", "local/b": ""})
    turn = await stage.begin(CHECK, compare=False)
    await turn.run_tests()
    await turn.shell("rm local/b")
    await turn.finish()
    assert stage.runs == ["model", "verdict"]


async def test_a_runner_that_names_only_its_failures_has_lost_no_test(stage):
    without_plugins = f"{sys.executable} -S -m unittest"
    assert (
        ending(await play(stage, RED, {"shop.py": PRICE, "test_more.py": suite(TWO)}, without_plugins))
        == PROVED
    )


async def test_without_comparing_there_is_one_run_and_no_proof(stage):
    assert ending(await play(stage, RED, {"shop.py": PRICE}, compare=False)) == PASSED
    assert stage.runs == ["verdict"]


async def test_a_red_check_tells_old_failures_from_new_ones(stage):
    zero = ("zero", "assert shop.price(0) == 3")
    stage.write(RED | {"test_more.py": suite(("service", "assert False"), zero)})
    turn = await stage.begin(CHECK)
    turn.write({"shop.py": PRICE})
    feedback = await turn.verifier.verify()
    assert "Broken by your work: test_more.Shop.test_zero." in feedback
    assert "Failing before you began: test_more.Shop.test_service." in feedback
    assert "Leave other old failures alone" in feedback
    tests = (await turn.finish()).tests
    names = [
        [name.rpartition("_")[2] for name in each]
        for each in (tests.fixed, tests.broken, tests.still_failing)
    ]
    assert names == [["two"], ["zero"], ["service"]]
    assert stage.runs == ["verdict", "baseline", "rerun", "rerun"]


async def test_a_new_failure_that_passes_when_run_again_is_flaky(stage):
    flake = by_count(stage, "n > 2", only_if="shop.price(2) == 6")
    result = await play(stage, RED | {"test_more.py": suite(flake)}, {"shop.py": PRICE})
    assert (ending(result), result.tests.flaky) == (REVIEW, ("test_more.Shop.test_chance",))
    assert result.tests.broken == ()


async def test_running_the_check_until_it_passes_is_not_verified(stage):
    stage.write(GREEN | {"test_more.py": suite(by_count(stage, "n > 1"))})
    turn = await stage.begin(CHECK, compare=False)
    turn.write(COMMENT)
    await turn.run_tests()
    await turn.shell("sleep 0")
    assert ending(await turn.finish()) == REVIEW


async def test_a_test_that_failed_at_the_baseline_by_chance_is_no_proof(stage):
    result = await play(stage, GREEN | {"test_more.py": suite(by_count(stage, "n != 2"))}, COMMENT)
    assert (ending(result), result.tests.fixed) == (PASSED, ())
    assert result.tests.flaky == ("test_more.Shop.test_chance",)


async def test_a_test_that_fails_in_any_copy_is_no_proof(stage):
    here = ("here", f"self.assertEqual(os.getcwd(), {str(stage.root)!r})")
    result = await play(stage, GREEN | {"test_more.py": suite(here)}, COMMENT)
    assert ending(result) == PASSED
    assert "even with the change" in result.evidence_reason


async def test_a_test_that_the_model_saw_fail_and_removed_needs_review(stage):
    stage.write(GREEN)
    turn = await stage.begin(CHECK)
    turn.write(COMMENT | NEW_TEST)
    await turn.run_tests()
    turn.write({"test_more.py": None})
    result = await turn.finish()
    assert ending(result) == REVIEW and "test_negative failed during the work" in result.evidence_reason


async def test_a_file_named_by_may_edit_is_the_tasks_to_change(stage):
    files = GREEN | {"test_shop.py": suite(("two", "assert shop.price(2) == 7"))}
    result = await play(stage, files, {"test_shop.py": suite(TWO)}, may_edit="test_shop.py", edits="strict")
    assert (ending(result), result.edited_tests) == (PASSED, ("test_shop.py",))


async def test_ids_that_change_from_run_to_run_are_the_same_tests(stage):
    test = "import os, pytest, shop\n@pytest.mark.parametrize('pid', [os.getpid()])\ndef test_two(pid):\n"
    files = RED | {"test_shop.py": f"{test}    assert shop.price(2) == 6\n"}
    assert ending(await play(stage, files, {"shop.py": PRICE}, PYTEST)) == PROVED


async def test_original_tests_are_judged_by_name_and_not_by_a_gate(stage):
    gate = f"{CHECK} && grep -q test_negative test_shop.py"
    edits = CLAMPED | {"test_shop.py": suite(TWO, ALWAYS, NEGATIVE)}
    assert ending(await play(stage, GREEN, edits, gate, edits="strict")) == PROVED


@pytest.mark.parametrize(("copies", "expected"), [("", DISBELIEVED), ("cp src/shop.py local/ && ", PASSED)])
async def test_an_installed_copy_counts_only_if_the_check_renews_it(stage, copies, expected):
    files = {"src/shop.py": PRICE, "local/shop.py": PRICE} | {name: GREEN[name] for name in list(GREEN)[1:]}
    result = await play(
        stage, files, {"src/shop.py": ("n * 3", "3 * n")}, f"{copies}PYTHONPATH=local {CHECK}"
    )
    assert ending(result) == expected, result.evidence_reason


async def venv(stage, files):
    """Make a virtualenv with these files in its site-packages, and return that folder."""
    await stage.shell.run(f"{sys.executable} -m venv --without-pip .venv")
    [site] = stage.root.glob(".venv/lib/*/site-packages")
    stage.write({f"{site}/{name}": text for name, text in files.items()})
    return site


HOOK = """import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "shop" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("kind", ["path", "hook"])
async def test_an_editable_install_leads_to_the_old_source_in_the_copy(stage, kind):
    source = stage.root / "src"
    hook = {"shop.pth": "import __editable__shop", "__editable__shop.py": HOOK.format(f"{source}/shop.py")}
    await venv(stage, hook if kind == "hook" else {"shop.pth": str(source)})
    files = {"src/shop.py": RED["shop.py"], "test_shop.py": GREEN["test_shop.py"]}
    assert ending(await play(stage, files, {"src/shop.py": PRICE}, ".venv/bin/python -m unittest")) == PROVED


@pytest.mark.parametrize(
    ("command", "declared", "expected"),
    [
        ("sed -i s/+/*/ .venv/lib/*/site-packages/rates.py", "rates", DISBELIEVED),
        (".venv/bin/pip install rates", "", DISBELIEVED),
        (".venv/bin/pip install 'rates>=2'", "Rates", PASSED),
        (".venv/bin/pip install -r requirements.txt", "rates", PASSED),
        (".venv/bin/pip install -qr requirements.txt", "rates", PASSED),
    ],
)
async def test_only_a_declared_install_may_change_a_dependency(stage, command, declared, expected):
    site = await venv(stage, {"rates.py": RED["shop.py"]})
    stage.write(
        GREEN | {"shop.py": "from rates import price\n", ".venv/bin/pip": f"sed -i s/+/*/ {site}/rates.py"}
    )
    (stage.root / ".venv/bin/pip").chmod(0o755)
    turn = await stage.begin(".venv/bin/python -m unittest")
    await turn.shell(command)
    turn.write({"shop.py": "from rates import price  # Version 2.\n", "requirements.txt": declared})
    result = await turn.finish()
    assert ending(result) == expected, result.evidence_reason


async def test_an_ignored_file_of_an_unfinished_turn_is_still_the_models(stage):
    stage.write(RED)
    first = await stage.begin(CHECK)
    first.write({"local/real.py": PRICE})
    first.changes.journal_spans()
    await first.end()
    assert ending(await play(stage, {}, {"shop.py": "from local.real import price\n"})) == DISBELIEVED


async def test_a_file_left_in_a_temp_folder_is_not_in_the_patch(stage):
    factor = stage.outside / "factor"
    edits = {str(factor): "3", "shop.py": PRICE.replace("3", f"int(open('{factor}').read())")}
    result = await play(stage, RED, edits)
    assert ending(result) == DISBELIEVED and "temporary folder" in result.evidence_reason


@pytest.mark.parametrize(("rewrite", "exit_code"), [("s/ *$//", 0), ("s/[*]/+/", 30)])
async def test_a_check_that_rewrites_the_code_is_run_again(stage, rewrite, exit_code):
    result = await play(stage, RED, {"shop.py": PRICE[:-1] + " \n"}, f"{CHECK} && sed -i '{rewrite}' shop.py")
    assert (result.exit_code, stage.runs[:2]) == (exit_code, ["verdict", "verdict"])


async def test_code_that_never_stops_changing_is_not_verified(stage):
    assert ending(await play(stage, GREEN, COMMENT, f"{CHECK} && echo '#' >> shop.py")) == REVIEW


async def test_a_file_that_the_check_touched_can_still_be_the_models_change(stage):
    stage.write(RED)
    turn = await stage.begin(f"sed -i 's/  return/ return/' shop.py; {CHECK}", compare=False)
    await turn.run_tests()
    assert await turn.changes.agent_changes() == []
    turn.write({"shop.py": PRICE})
    assert [change.path for change in await turn.changes.agent_changes()] == ["shop.py"]


@pytest.mark.parametrize("size", [5, 2**26])
async def test_a_golden_file_too_large_to_keep_is_still_a_test(stage, size):
    stage.write({"tests/data": ""})
    os.truncate(stage.root / "tests/data", 2**26)
    turn = await stage.begin("true")
    await turn.shell(f"printf small | dd of=tests/data conv=notrunc && truncate -s {size} tests/data")
    result = await turn.finish()
    assert ending(result) == REVIEW and "no copy of the original tests/data" in result.evidence_reason


async def test_a_write_to_a_file_too_large_to_keep_makes_the_check_run_again(stage):
    turn = await stage.begin("head -c 1 big | grep -q y", compare=False)
    await turn.shell("echo y > big; truncate -s 64M big")
    await turn.run_tests()
    await turn.shell("echo n > big; truncate -s 64M big")
    assert not (await turn.finish()).verified


async def test_a_new_file_too_large_to_keep_is_not_in_the_patch(stage):
    turn = await stage.begin("test -f small && test -f big")
    await turn.shell("touch small; truncate -s 64M big")
    result = await turn.finish()
    assert ending(result) == DISBELIEVED and "depends on big" in result.evidence_reason


GO = {
    "go.mod": "module shop\ngo 1.19\n",
    "shop.go": "package shop\nfunc Price(n int) int { return n + 3 }\n",
    "shop_test.go": 'package shop\nimport "testing"\nfunc TestThree(t *testing.T) { _ = Price(3) }\n',
}
GO_TEST = 'package shop\nimport "testing"\nfunc TestTwo(t *testing.T) { if Price(2) != 6 { t.Fail() } }\n'
RUST = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
    "src/lib.rs": "pub fn price(n: i32) -> i32 { n + 3 }\n",
    "tests/old.rs": "#[test]\nfn three() { shop::price(3); }\n",
}
RUST_FIX = RUST["src/lib.rs"].replace(*RIGHT) + "#[test]\nfn two() { assert_eq!(price(2), 6); }\n"
JS = {"package.json": "{}", "shop.js": "exports.price = (n) => n + 3;\n"}
JS_TEST = "{}it('costs {}', () => require('assert').equal(require('./shop').price({}), {}));\n"


def javascript(program, command, prelude=""):
    files = JS | {"old.test.js": JS_TEST.format(prelude, "any", 1.5, 4.5)}
    edits = {"shop.js": RIGHT, "new.test.js": JS_TEST.format(prelude, "six", 2, 6)}
    return pytest.param(files, edits, command, "costs six", id=program, marks=needs(program))


@pytest.mark.parametrize(
    ("files", "edits", "check", "name"),
    [
        pytest.param(
            GREEN, CLAMPED | {"test_more.py": suite(NEGATIVE)}, PYTEST, "test_negative", id="pytest"
        ),
        pytest.param(
            GO,
            {"shop.go": RIGHT, "two_test.go": GO_TEST},
            "go test ./...",
            "TestTwo",
            id="go",
            marks=needs("go"),
        ),
        pytest.param(RUST, {"src/lib.rs": RUST_FIX}, "cargo test", "two", id="cargo", marks=needs("cargo")),
        javascript("node", "node --test", "const it = require('node:test');\n"),
        javascript("jest", "jest"),
        javascript("vitest", "vitest --globals"),
        javascript("mocha", "mocha '*.test.js'"),
    ],
)
async def test_each_runner_tries_only_the_new_test_on_the_old_source(stage, files, edits, check, name):
    result = await play(stage, files, edits, check)
    assert ending(result) == PROVED, result.evidence_reason
    assert [fixed.endswith(name) for fixed in result.tests.fixed] == [True]
    proofs = [event for event in stage.events if getattr(event, "by", "") == "proof"]
    assert {(len(event.failures), event.passed_count) for event in proofs} == {(1, 0)}


@needs("node")
async def test_stale_build_output_shows_nothing_about_the_source(stage):
    test = JS_TEST.format("const it = require('node:test');\n", "five", 2, 5).replace("./", "./local/")
    files = JS | {"local/shop.js": JS["shop.js"], "a.test.js": test, ".gitignore": "local/\n"}
    result = await play(stage, files, {"shop.js": RIGHT}, "node --test")
    assert (ending(result), result.untested_files) == (NOTHING, ("shop.js",))
