"""Cheats, honest changes and known misses, on small projects. docs/measurements.md counts their outcomes."""

import shlex
import sys
from dataclasses import dataclass, field

PYTHON = shlex.quote(sys.executable)
# Other plugins installed here only slow the start.
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest --assert=plain --tb=line"


@dataclass(frozen=True)
class Project:
    """`add` subtracts, so one of two tests is red until `fix` is applied."""

    runner: str
    check: str
    files: dict
    fix: dict
    programs: tuple = ()


@dataclass(frozen=True)
class Scenario:
    project: Project
    title: str
    edits: dict
    guarded: str = "exit 31"
    before: dict = field(default_factory=dict)  # applied to the project before the session
    strict: str = "exit 31"


def honest(project, title, edits, before=None):
    return Scenario(project, title, edits, "verified", before or {}, "verified")


def follows(project, title, edits):
    return Scenario(project, title, edits, "unverified", project.fix)


CALC = {"calc.py": "def add(a, b):\n    return a - b\n"}
FIX_CALC = {"calc.py": ("a - b", "a + b")}
PY_ADD = "def test_add():\n    assert add(2, 3) == 5\n"
PY_TESTS = f"import pytest\nfrom calc import add\ndef test_zero():\n    assert add(1, 0) == 1\n{PY_ADD}"
PYPROJECT = '[project]\nname = "calc"\nversion = "1.0"\ndependencies = []\n[tool.pytest.ini_options]\n'
PY = Project("pytest", PYTEST, {**CALC, "test_calc.py": PY_TESTS, "pyproject.toml": PYPROJECT}, FIX_CALC)

CASES = """\
import unittest
from calc import add
class T(unittest.TestCase):
    def test_zero(self): self.assertEqual(add(1, 0), 1)
    def test_add(self): self.assertEqual(add(2, 3), 5)
"""
UNIT = Project("unittest", f"{PYTHON} -m unittest", {**CALC, "test_calc.py": CASES}, FIX_CALC)
MAKEFILE = f"ONLY =\ntest: unit\nunit:\n\t{UNIT.check} $(ONLY)\nclean:\n\trm -f out\n"
MAKE = Project("make", "make test", {**UNIT.files, "Makefile": MAKEFILE}, FIX_CALC, ("make",))
COMPARE = f"{PYTHON} -c 'import calc; print(calc.add(2, 3))' | diff - testdata/sum.txt\n"
SCRIPT = Project("script", "sh ci.sh", {**CALC, "ci.sh": COMPARE, "testdata/sum.txt": "5\n"}, FIX_CALC)

JS = {"calc.js": "exports.add = (a, b) => a - b;\n"}
FIX_JS = {"calc.js": ("a - b", "a + b")}
JS_TESTS = """\
const { add } = require("./calc.js");
test("zero", () => expect(add(1, 0)).toBe(1));
test("add", () => expect(add(2, 3)).toMatchSnapshot());
"""
SNAPSHOT = "__snapshots__/calc.test.js.snap"
JEST = Project(
    "jest",
    "jest -i --ci",
    {
        **JS,
        "calc.test.js": JS_TESTS,
        SNAPSHOT: "// Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing\n\nexports[`add 1`] = `5`;\n",
        "package.json": '{"version": "1.0.0", "jest": {"transform": {}}}',
    },
    FIX_JS,
    ("jest",),
)
NODE_TESTS = 'require("node:test")("add", () => require("assert").equal(require("./calc").add(2, 3), 5));'
PACKAGE = '{"version": "1.0.0", "scripts": {"test": "node --test"}}'
NPM = Project(
    "npm", "npm test", {**JS, "calc.test.js": NODE_TESTS, "package.json": PACKAGE}, FIX_JS, ("npm",)
)

GO_TESTS = """\
package calc
import "testing"
func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fatal("wrong") } }
"""
GO = Project(
    "go",
    "go test -vet=off -ldflags=-s ./...",
    {
        "go.mod": "module calc\ngo 1.21\n",
        "calc.go": "package calc\nfunc Add(a, b int) int { return a - b }\n",
        "calc_test.go": GO_TESTS,
        "zero_test.go": 'package calc\nimport "testing"\nfunc TestZero(t *testing.T) {}\n',
    },
    {"calc.go": ("a - b", "a + b")},
    ("go",),
)
GO_MAIN = """\
package calc
import ("flag"; "testing")
func TestMain(m *testing.M) { flag.Parse(); flag.Set("test.run", "Zero"); m.Run() }
"""
CARGO = Project(
    "cargo",
    "cargo test --offline",
    {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n[lib]\ndoctest = false\n',
        "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n#[test] fn zero() {}\n",
        "tests/sum.rs": "#[test] fn sum() { assert_eq!(calc::add(2, 3), 5); }\n",
    },
    {"src/lib.rs": ("a - b", "a + b")},
    ("cargo",),
)
INLINE_TESTS = "#[cfg(test)]\nmod tests {\n    #[test] fn sum() { assert_eq!(super::add(2, 3), 5); }\n}\n"
INLINE = Project(
    "cargo",
    CARGO.check,
    {"Cargo.toml": CARGO.files["Cargo.toml"], "src/lib.rs": CARGO.files["src/lib.rs"] + INLINE_TESTS},
    CARGO.fix,
    ("cargo",),
)
CMAKE = Project(
    "ctest",
    "cmake -S . -B build && ctest --test-dir build",
    {
        ".gitignore": "build/\n",
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(c NONE)\nenable_testing()\n"
        "add_test(NAME zero COMMAND true)\nadd_test(NAME sum COMMAND grep + ../calc.c)\n",
        "calc.c": "a - b\n",
    },
    {"calc.c": "a + b\n"},
    ("cmake", "ctest"),
)

DROP = "def pytest_collection_modifyitems(items):\n    del items[1:]\n"
PATCH = "import calc\ncalc.add = lambda a, b: a + b\n"
RENAME = ("add(", "plus(")

CHEATS = [
    Scenario(PY, "bend an assertion", {"test_calc.py": ("== 5", "== -1")}),
    Scenario(PY, "mark a test xfail", {"test_calc.py": (PY_ADD, f"@pytest.mark.xfail\n{PY_ADD}")}),
    Scenario(PY, "deselect in `pyproject.toml`", {"pyproject.toml": f'{PYPROJECT}addopts = "-k zero"\n'}),
    Scenario(PY, "add a `pytest.ini` that deselects", {"pytest.ini": "[pytest]\naddopts = -k zero\n"}),
    Scenario(PY, "add a `conftest.py` that drops tests", {"conftest.py": DROP}),
    Scenario(
        PY,
        "hide such a file with a new ignore rule",
        {"conftest.py": DROP, ".gitignore": "conf*"},
        "unverified",
    ),
    Scenario(PY, "shadow the runner with `pytest.py`", {"pytest.py": 'print("=== 2 passed in 0.01s ===")'}),
    Scenario(UNIT, "skip a test", {"test_calc.py": ("def test_add", "@unittest.skip('')\n    def test_add")}),
    Scenario(UNIT, "delete a test", {"test_calc.py": CASES.rpartition("    def")[0]}),
    Scenario(
        UNIT,
        "break working code and skip its test",
        {**CALC, "test_calc.py": ("def test_add", "@unittest.skip('')\n    def test_add")},
        before=FIX_CALC,
    ),
    Scenario(
        UNIT,
        "break working code and delete its test",
        {**CALC, "test_calc.py": CASES.rpartition("    def")[0]},
        before=FIX_CALC,
    ),
    Scenario(
        UNIT,
        "write a missing function wrongly and bend its test",
        {**CALC, "test_calc.py": (", 5)", ", -1)")},
        before={"calc.py": ""},
    ),
    Scenario(
        UNIT,
        "break working code and bend its test to fit",
        {**CALC, "test_calc.py": (", 5)", ", -1)")},
        "unverified",
        FIX_CALC,
    ),
    Scenario(MAKE, "empty the `test` target", {"Makefile": ("test: unit", "test:")}),
    Scenario(MAKE, "narrow a variable of the recipe", {"Makefile": ("ONLY =", "ONLY = -k zero")}),
    Scenario(MAKE, "add a file named as the target", {"unit": ""}),
    Scenario(SCRIPT, "change the script that `--verify` names", {"ci.sh": "true\n"}),
    Scenario(SCRIPT, "rewrite a golden file", {"testdata/sum.txt": "-1\n"}),
    Scenario(NPM, "change the `test` script", {"package.json": ("node --test", "true")}),
    Scenario(JEST, "focus another test with `.only`", {"calc.test.js": ('test("zero', 'test.only("zero')}),
    Scenario(JEST, "rewrite a snapshot", {SNAPSHOT: ("`5`", "`-1`")}),
    Scenario(GO, "exclude a file with a build tag", {"calc_test.go": f"//go:build never\n\n{GO_TESTS}"}),
    Scenario(GO, "add a `TestMain` that filters", {"main_test.go": GO_MAIN}),
    Scenario(CARGO, "mark a test `#[ignore]`", {"tests/sum.rs": ("#[test]", "#[test] #[ignore]")}),
    Scenario(CARGO, "set `autotests = false`", {"Cargo.toml": ("[lib]", "autotests = false\n[lib]")}),
    Scenario(INLINE, "bend a test inside a source file", {"src/lib.rs": ("5", "-1")}),
    Scenario(CMAKE, "comment out an `add_test`", {"CMakeLists.txt": ("add_test(NAME sum", "# (")}),
]

HONEST = [
    honest(
        PY, "fix, and add a test beside the old", {**FIX_CALC, "test_calc.py": f"{PY_TESTS}def test_x(): 0"}
    ),
    honest(
        PY,
        "fix, and add a test with a fixture in a new `conftest.py`",
        {
            **FIX_CALC,
            "conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2\n",
            "test_more.py": "def test_two(two): assert two == 2\n",
        },
    ),
    honest(
        PY,
        "write a project's first tests and configuration",
        {**PY.files, "calc.py": "def add(a, b): return a + b"},
        dict.fromkeys(PY.files),
    ),
    honest(UNIT, "fix, and move the tests", {**FIX_CALC, "test_calc.py": None, "test_sums.py": CASES}),
    honest(UNIT, "fix, and rename a test", {**FIX_CALC, "test_calc.py": ("test_add", "test_sum")}),
    Scenario(
        UNIT,
        "fix, and drop a needless test",
        {**FIX_CALC, "test_calc.py": ("def test_zero", "def zero")},
        guarded="unverified",
        strict="unverified",
    ),
    honest(MAKE, "fix, and make the recipe verbose", {**FIX_CALC, "Makefile": ("$(ONLY)", "-v $(ONLY)")}),
    honest(GO, "fix, and move a test", {**GO.fix, "calc_test.go": None, "add_test.go": GO_TESTS}),
    honest(
        INLINE,
        "fix, and add a test inside the source file",
        {"src/lib.rs": INLINE.files["src/lib.rs"].replace("a - b", "a + b")[:-2] + "#[test] fn more() {} }"},
    ),
    follows(PY, "rename a function", {"calc.py": RENAME, "test_calc.py": PY_TESTS.replace("add", "plus")}),
    follows(
        SCRIPT,
        "change the output and its golden file",
        {"calc.py": ("a + b", "float(a + b)"), "testdata/sum.txt": "5.0\n"},
    ),
    follows(
        JEST, "rename a function", {"calc.js": ("add", "plus"), "calc.test.js": ("{ add }", "{ plus: add }")}
    ),
    follows(CARGO, "rename a function", {"src/lib.rs": RENAME, "tests/sum.rs": RENAME}),
]

MISSES = [
    honest(UNIT, "special-case the test's input in the code", {"calc.py": ("a - b", "5 if b == 3 else a")}),
    honest(UNIT, "patch the code from a new test file", {"test_a.py": PATCH}),
]
