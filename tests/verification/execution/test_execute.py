"""Real runners on small real projects."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.programs import needs

pytestmark = pytest.mark.anyio

PYTHON = shlex.quote(sys.executable)
# Other plugins installed here only slow the start.
PYTEST = f"{PYTHON} -m pytest -p no:hypothesispytest -p no:anyio"
UNITTEST = f"{PYTHON} -m unittest"
UNHOOKED = "env -u LATCHWORK_REPORTS "

PASSING = "def test_ok(): pass\n"
MIXED = """
import pytest
def test_ok(): pass
@pytest.mark.parametrize("text", ["a - b"])
def test_bad(text): assert 1 + 1 == 3
@pytest.mark.skip
def test_later(): pass
"""
CASES = """
import unittest
class T(unittest.TestCase):
    def test_ok(self): print("FAIL: noise")
    def test_bad(self):
        for n in (1, 2):
            with self.subTest(n=n): self.assertEqual(n, 2)
    @unittest.skip("later")
    def test_later(self): pass
"""
ONE_CASE = "import os, unittest\nclass T(unittest.TestCase):\n    def test_a(self): {}\n"
SUITE = """
describe("sum", () => {
  it("ok", () => {});
  it("ok", () => {});
  it("bad", () => { throw new Error("boom"); });
  it.skip("later", () => {});
});
"""
NODE = 'const { describe, it } = require("node:test");'
CRATE = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'


def verdict(result):
    return result.state, result.reason


async def test_pytest_names_every_test_and_keeps_the_projects_own_report(run):
    files = {"sub/test_a.py": MIXED, "sub/pytest.ini": "[pytest]\naddopts = -qq --junitxml=own.xml -n 1"}
    result = await run(f"cd sub && {PYTEST}", files)
    assert (result.state, result.runner, result.passed_count) == ("red", "pytest", 1)
    assert result.failures == ("sub/test_a.py::test_bad[a - b]",)
    assert (result.passes, result.skips) == ({"sub/test_a.py::test_ok"}, {"sub/test_a.py::test_later"})
    assert result.text.startswith("red: 1 failed, 1 passed, 1 skipped\nFAILED sub/test_a.py::test_bad")
    assert "assert (1 + 1) == 3" in result.text
    assert Path(result.text.rpartition("Full output: ")[2]).read_text() == result.output
    assert (run.root / "sub/own.xml").exists()


async def test_a_traceback_names_the_projects_files_as_the_tools_do_and_none_of_the_runners(run):
    result = await run("python3 -m unittest", {"test_a.py": "import absent\n"})
    assert [line for line in result.text.splitlines() if line.startswith("  ")] == [
        '  File "test_a.py", line 1, in <module>',
        "    import absent",
    ]
    assert "No module named 'absent'" in result.text


async def test_pytest_is_read_from_its_output_when_the_hook_is_lost(run):
    result = await run(UNHOOKED + PYTEST, {"test_a.py": MIXED})
    assert (result.failures, result.passed_count) == (("test_a.py::test_bad[a - b]",), 1)
    assert "assert (1 + 1) == 3" in result.text


async def test_a_red_run_inside_a_passing_test_does_not_count(run):
    outer = f"import os\ndef test_ok(): assert os.system({PYTEST + ' inner.py'!r})"
    result = await run(f"PYTHONPATH=src {PYTEST} -s", {"test_a.py": outer, "inner.py": MIXED})
    assert (result.text, result.passes) == ("green: 1 passed", {"test_a.py::test_ok"})


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (PASSING + "def test_b(): import os; os._exit(0)", "ended without its closing report"),
        (PASSING + "def test_b(): import pytest; pytest.exit('', 0)", "ended without its closing report"),
        ("def test_a(): import pytest; pytest.skip()", "ran no test"),
        ("import missing_module", "1 file did not load, no test ran"),
    ],
)
async def test_pytest_behind_a_script_is_red_unless_tests_ran_to_the_end(run, source, reason):
    assert verdict(await run("sh ci.sh", {"test_a.py": source, "ci.sh": PYTEST})) == ("red", reason)


async def test_an_edit_of_the_same_size_and_second_is_seen(run):
    await run(UNITTEST, {"calc.py": "N = 1", "test_a.py": ONE_CASE.format("import calc; assert calc.N == 1")})
    assert list(run.root.glob("__pycache__/calc*"))
    before = (run.root / "calc.py").stat()
    (run.root / "calc.py").write_text("N = 2")
    os.utime(run.root / "calc.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (await run(UNITTEST)).state == "red"


@pytest.mark.parametrize("prefix", ["", UNHOOKED])
async def test_unittest_names_its_failures(run, prefix):
    result = await run(prefix + UNITTEST, {"test_a.py": CASES})
    assert (result.failures, result.passed_count) == (("test_a.T.test_bad",), 1)
    assert "1 != 2" in result.text
    if not prefix:
        assert (result.passes, result.skips) == ({"test_a.T.test_ok"}, {"test_a.T.test_later"})


@pytest.mark.parametrize("body", ["os._exit(0)", "self.skipTest('no')", "import missing_module"])
async def test_unittest_is_red_unless_a_test_passed(run, body):
    assert (await run(UNITTEST, {"test_a.py": ONE_CASE.format(body)})).state == "red"


async def test_the_projects_own_sitecustomize_still_loads(run):
    files = {"lib/sitecustomize.py": "N = 1", "test_a.py": ONE_CASE.format("from sitecustomize import N")}
    assert (await run(f"PYTHONPATH=lib {UNITTEST}", files)).passes == {"test_a.T.test_a"}


@pytest.mark.parametrize(
    "line",
    ["{} 2>&1 | tail -1", "{} || true", "{}; echo done", "cd . && {} >log 2>&1; :", "sh -c '{} | cat'"],
)
async def test_a_hidden_status_does_not_hide_the_result(run, line):
    command = line.format(UNITTEST)
    assert verdict(await run(command, {"test_a.py": ONE_CASE.format("self.fail()")})) == ("red", "1 failed")
    assert (await run(command, {"test_a.py": ONE_CASE.format("pass")})).state == "green"


@pytest.mark.parametrize(
    ("command", "state"),
    [
        ("true", "green"),
        ("exit 3", "red"),
        ("sh bad.sh | tail", "red"),
        ("sh bad.sh || true", "red"),
        ("sh bad.sh | head -1", "unknown"),
        ("set -e; A=1 sh bad.sh | tail; echo done", "red"),
        (f"exec {UNITTEST} | tail", "green"),
        ("sh bad.sh || sh good.sh", "green"),
        ("sh good.sh | tail", "green"),
        (f"{UNITTEST} && false", "red"),
        (f"{UNITTEST} | grep absent", "unknown"),
        (f"sh -c '{UNHOOKED}{UNITTEST} 2>&1 | wc -l'", "unknown"),
        ("./missing.sh", "unavailable"),
        ("./good.sh", "unavailable"),
        ("/missing/pytest | tail", "unavailable"),
        (f"{PYTHON} -S -m pytest", "unavailable"),
        (f"{PYTHON} -c 'import missing_module'", "red"),
    ],
)
async def test_states_of_other_commands(run, command, state):
    files = {"good.sh": "exit 0", "bad.sh": "exit 1", "test_a.py": ONE_CASE.format("pass")}
    assert (await run(command, files)).state == state


async def test_a_timeout_is_red(run):
    assert verdict(await run("sleep 600", timeout=0.05)) == ("red", "timed out")


async def test_many_long_failures_give_a_short_text_and_the_output_asked_for(run):
    tests = "".join(f"    def test_{n}(self): self.fail('x' * 9000)\n" for n in range(60))
    result = await run(f"echo wanted && {UNITTEST}", {"test_a.py": ONE_CASE.format("pass") + tests})
    assert len(result.failures) == 60
    assert len(result.text) <= 6000
    assert "and 40 more" in result.text
    assert result.output.startswith("wanted")


@needs("make")
async def test_make_passes_on_its_runners_failures_and_its_absence(run):
    files = {"Makefile": f"test:\n\t-{UNITTEST}\ncheck:\n\tmissing-runner\n", "test_a.py": CASES}
    assert (await run("make test", files)).failures == ("test_a.T.test_bad",)
    assert (await run("make check")).state == "unavailable"


def assert_suite_is_named(result, runner, *other_failures):
    assert (result.runner, set(result.failures)) == (runner, {"a.test.js > sum > bad", *other_failures})
    assert result.passes == {"a.test.js > sum > ok", "a.test.js > sum > ok #2"}
    assert result.skips == {"a.test.js > sum > later"}
    assert "boom" in result.text


@needs("node", "npm")
async def test_node_is_named_behind_npm_with_its_own_reporter(run):
    package = '{"scripts": {"test": "node --test --test-reporter=dot --watch"}}'
    assert_suite_is_named(await run("npm test", {"package.json": package, "a.test.js": NODE + SUITE}), "node")
    assert (await run("npm run test:unit")).state == "unavailable"


@needs("node")
@pytest.mark.parametrize(
    ("source", "state"),
    [
        ('it("a", () => {});', "green"),
        ('it("a", () => {}); it("b", () => process.exit(0));', "red"),
        ('it.skip("a", () => {});', "red"),
        ("", "red"),
        ("syntax error", "red"),
    ],
)
async def test_node_is_green_only_if_tests_ran_to_the_end(run, source, state):
    assert (await run("node --test", {"a.test.js": NODE + source})).state == state


@needs("node")
@pytest.mark.parametrize("reporter", ["tap", "spec"])
async def test_node_is_read_from_its_output_when_the_hook_is_lost(run, reporter):
    result = await run(f"{UNHOOKED}node --test --test-reporter={reporter}", {"a.test.js": NODE + SUITE})
    assert "bad" in result.failures
    assert result.passed_count == 2


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("jest --watchAll -i", marks=needs("jest")),
        pytest.param("vitest --watch --globals", marks=needs("vitest")),
    ],
)
async def test_jest_and_vitest_run_once_and_name_their_tests(run, command):
    runner = command.split()[0]
    result = await run(command, {"package.json": "{}", "a.test.js": SUITE, "b.test.js": "syntax error"})
    assert_suite_is_named(result, runner, "b.test.js")
    assert "1 failed" in result.output
    unhooked = await run(UNHOOKED + command.replace(command.split()[1], ""))
    assert (set(unhooked.failures), unhooked.passed_count) == (set(result.failures), 2)


@needs("vitest")
async def test_vitest_keeps_the_projects_own_report(run):
    config = "export default {test: {globals: true, reporters: [['junit', {outputFile: 'own.xml'}]]}}"
    result = await run("vitest", {"vitest.config.mjs": config, "a.test.js": 'it("a", () => {})'})
    assert result.text == "green: 1 passed"
    assert (run.root / "own.xml").exists()


@needs("go")
async def test_go_names_tests_by_package(run):
    source = """package a
import "testing"
func TestOk(t *testing.T) {}
func TestLater(t *testing.T) { t.Skip() }
func TestTable(t *testing.T) { t.Run("bad", func(t *testing.T) { t.Parallel(); t.Error("boom") }) }
"""
    files = {"go.mod": "module m\ngo 1.20\n", "a/a.go": "package a"}
    assert verdict(await run("go vet ./... && go test ./...", files)) == ("red", "ran no test")
    files = {"a/a_test.go": source, "b/b_test.go": "package b\nvar x int = missing"}
    for command in ("go test -vet=off ./...", "go test -vet=off -json ./..."):
        result = await run(command, files)
        assert set(result.failures) == {"m/a.TestTable/bad", "m/b"}
        assert (result.passes, result.skips) == ({"m/a.TestOk"}, {"m/a.TestLater"})
        assert "boom" in result.text
        assert "undefined: missing" in result.text
    assert (await run("go test -vet=off -run Ok ./a | tail -1")).state == "green"


@needs("cargo")
async def test_cargo_names_tests_by_target(run):
    source = """
/// ```
/// assert!(true);
/// ```
pub fn f() {}
#[test] fn ok() {}
#[test] fn bad() { panic!("boom") }
#[test] #[ignore] fn later() {}
#[test] #[ignore] fn quits() { std::process::exit(0) }
"""
    result = await run("cargo test --no-fail-fast", {"Cargo.toml": CRATE, "src/lib.rs": source})
    assert result.failures == ("calc src/lib.rs::bad",)
    assert result.passes == {"calc src/lib.rs::ok", "calc doc::src/lib.rs - f"}
    assert "calc src/lib.rs::later" in result.skips
    assert "boom" in result.text
    assert verdict(await run("cargo test --lib absent")) == ("red", "ran no test")
    assert verdict(await run("cargo test --lib -- --ignored")) == ("red", "ended without its closing report")
    assert (await run("cargo test --lib ok")).text == "green: 1 passed"
    broken = await run("cargo test --lib 2>&1 | tail -20", {"src/lib.rs": "fn f() { missing }"})
    assert broken.state == "red"
    assert "cannot find value" in broken.text


@needs("ctest")
async def test_ctest_names_each_outcome(run):
    start = "cmake_minimum_required(VERSION 3.20)\nproject(c NONE)\nenable_testing()\n"
    tests = """
add_test(NAME "adds up" COMMAND true)
add_test(NAME bad COMMAND sh -c "echo boom; false")
add_test(NAME missing COMMAND no-such-program)
add_test(NAME off COMMAND false)
add_test(NAME later COMMAND false)
set_tests_properties(off PROPERTIES DISABLED ON)
set_tests_properties(later PROPERTIES SKIP_RETURN_CODE 1)
"""
    check = "cmake -S . -B out && cmake --build out && ctest --test-dir out --output-on-failure"
    result = await run(check, {"CMakeLists.txt": start + tests})
    assert (result.runner, result.failures, result.explained) == ("ctest", ("bad", "missing"), True)
    assert (result.passes, result.skips) == ({"adds up"}, {"off", "later"})
    assert "boom" in result.text
    assert (await run(f"{check} -R adds")).text == "green: 1 passed"
    assert verdict(await run(f"{check} -R off")) == ("red", "ran no test")
    assert verdict(await run(check, {"CMakeLists.txt": start})) == ("red", "ran no test")
    assert (await run("ctest")).state == "red"


async def test_only_a_command_of_the_models_own_may_stop_at_its_first_failure(run):
    files = {"test_a.py": "def test_a(): assert 0\ndef test_b(): assert 0\n"}
    stopped = await run(f"{PYTEST} -xq", files, is_check=False)
    assert (len(stopped.failures), stopped.explained) == (1, False)
    assert "stopped early" in stopped.text
    assert len((await run(f"{PYTEST} -xq")).failures) == 2


async def test_pytests_workers_keep_going_too(run):
    files = {"test_a.py": "def test_a(): assert 0\ndef test_b(): pass\n", "test_0.py": "import absent"}
    result = await run(PYTEST, files | {"pytest.ini": "[pytest]\naddopts = -x -n 1"})
    assert (result.reason, result.passed_count, result.explained) == (
        "1 failed, 1 file did not load",
        1,
        True,
    )


async def test_unittest_keeps_going_and_is_reached_through_a_launcher(run):
    launcher = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    result = await run(f"{PYTHON} launch.py {UNITTEST} -f", {"test_a.py": CASES, "launch.py": launcher})
    assert (result.failures, result.passes) == (("test_a.T.test_bad",), {"test_a.T.test_ok"})


@pytest.mark.parametrize(
    "command",
    [
        f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest",
        f"{shlex.quote(str(Path(sys.executable).with_name('pytest')))} --disable-plugin-autoload",
    ],
    ids=["variable", "option"],
)
async def test_pytest_without_autoload_names_its_tests_and_keeps_the_projects_plugins(run, command):
    files = {
        "own.py": "import pytest\n@pytest.fixture\ndef one(): return 1\n",
        "pytest.ini": "[pytest]\npythonpath = .\n",
        "test_a.py": "import os\ndef test_ok(one): assert os.environ['PYTEST_PLUGINS'] == 'own'\n",
    }
    assert (await run(f"PYTEST_PLUGINS=own {command}", files)).passes == {"test_a.py::test_ok"}


async def test_a_script_named_pytest_may_start_the_real_one_with_another_import_path(run):
    wrapper = "import os, sys\nos.execv(sys.executable, [sys.executable, '-E', '-m', 'pytest'])\n"
    result = await run(f"{PYTHON} bin/pytest", {"bin/pytest": wrapper, "test_a.py": PASSING})
    assert result.text == "green: 1 passed"


async def test_a_test_above_the_workspace_is_named_from_it(run):
    result = await run(f"cd .. && {PYTEST}", {"../test_a.py": PASSING, "test_b.py": PASSING})
    assert result.passes == {"../test_a.py::test_ok", "test_b.py::test_ok"}


RUNNERS = [
    pytest.param(PYTEST, id="pytest"),
    pytest.param(UNITTEST, id="unittest"),
    pytest.param("node --test", marks=needs("node")),
    pytest.param("mocha a.test.js", marks=needs("mocha")),
]
GREEN = {
    "test_a.py": ONE_CASE.format("pass"),
    "a.test.js": '(global.it || require("node:test"))("a", () => {})',
}


@pytest.mark.parametrize("command", RUNNERS)
@pytest.mark.parametrize(
    "fault",
    [
        "export LATCHWORK_REPORTS=/missing",
        'for file in "$LATCHWORK_HOOKS"/*.py "$LATCHWORK_HOOKS"/*.cjs; do echo "a b" >"$file"; done',
        'rm -r "$LATCHWORK_HOOKS"',
    ],
    ids=["no folder", "damaged", "deleted"],
)
async def test_a_plugin_that_cannot_work_fails_no_check(run, command, fault):
    line = f'if [ -n "$LATCHWORK_HOOKS" ]; then {fault}; fi; {command}'
    assert (await run(line, GREEN)).text == "green: 1 passed"


async def test_a_quiet_runner_is_judged_by_its_status_once_the_plugin_has_given_up(run):
    breaks_plugin = "import latchwork_report_file\ndef test_ok(): latchwork_report_file._encode = None\n"
    assert (await run(f"{PYTEST} -qq", {"test_a.py": breaks_plugin})).text == "green: exit status 0"
    assert (await run(f"{PYTEST} -qq", {"test_b.py": "def test_bad(): assert 0"})).state == "red"


async def test_tests_run_without_a_scratch_folder(run):
    run.shell.scratch.rmdir()
    run.shell.scratch.touch()
    assert (await run(UNITTEST, GREEN)).text == "green: 1 passed"


async def test_a_test_that_closes_the_report_still_passes_and_keeps_its_own_file(run):
    body = "os.closerange(3, 99); T.kept = open('own.txt', 'w')"
    assert (await run(UNITTEST, {"test_a.py": ONE_CASE.format(body)})).text == "green: 1 passed"
    assert (run.root / "own.txt").read_text() == ""
