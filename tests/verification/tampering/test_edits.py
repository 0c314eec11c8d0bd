"""Which changes count as edits to the tests. No runner is started."""

from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.verification.tampering.dependencies import CheckDependencies, Makefile
from latchwork.verification.tampering.edits import EditFinder
from latchwork.verification.tampering.edits import TestFiles as Files
from latchwork.verification.tampering.runner_config import comparison_for
from latchwork.workspace.snapshots.snapshots import Change

pytestmark = pytest.mark.anyio

MAKEFILE = """\
CC = cc
FLAGS = -x
RUN = pytest $(FLAGS)
.PHONY: test
build:
\t$(CC) a.c
test: build unit
\t./scripts/smoke.sh
unit:
\t@$(RUN)
"""
PROJECT = {
    "Makefile": MAKEFILE,
    "package.json": '{"version": "1", "dependencies": {}, "jest": {"bail": 1}, "scripts":'
    ' {"test": "npm run build && npm run unit", "unit": "jest -c cfg.js", "build": "tsc"}}',
    "pyproject.toml": '[project]\nversion = "1"\ndependencies = []\n[tool.pytest.ini_options]\nx = 1\n',
    "Cargo.toml": '[package]\nversion = "1"\n[workspace]\nmembers = ["a"]\n[dev-dependencies]\n',
    "setup.cfg": "[metadata]\nversion = 1\n[tool:pytest]\naddopts = -q\n",
    "tox.ini": "[testenv]\ndeps =\n  six\ncommands = pytest\n[flake8]\nmax = 1\n",
    "agent.toml": '[tests]\nedits = "strict"\n[limits]\ntimeout = 9\n',
    "vite.config.ts": "export default {base: '/', test: {env: {}, include: ['a']}}",
    "pom.xml": "<version>1</version><plugin>maven-surefire-plugin<version>3</version><a/></plugin>",
    "build.gradle": "version = 1\ntest {\n  useJUnit()\n}\n",
    "ci.sh": "./scripts/build.sh\ncd scripts && sh all.sh\n",
    "scripts/build.sh": "cc a.c\n",
    "scripts/all.sh": "pytest\n",
    "scripts/smoke.sh": "true\n",
    "cfg.js": "1",
    "lib/Makefile": "DIR = mk\ninclude $(CURDIR)/$(DIR)/rules $(wildcard conf/*.inc)\n-include local/own\n",
    "lib/mk/rules": "CC = cc\ndefine RUN\n\t@pytest $(ONLY)\nendef\ntest:\n\t$(CC) a.c\n\t$(call RUN,a)\n",
    "lib/conf/a.inc": "ONLY = -q\n",
    "CMakePresets.json": '{"version": 3, "testPresets": []}',
    "src/lib.rs": "fn a() {}\n#[test] fn t() { a() }\n",
    "src/plain.rs": "fn b() {}\n",
    "app.py": "print(1)\n",
    "judge.py": "assert 1\n",
    "pkg/a_test.go": "package a\n",
    "tests/test_a.py": "",
}


@dataclass
class Stored:
    """The baseline, without the cost of git for each row."""

    files: dict

    async def read(self, tree, path):
        return self.files[path].encode() if path in self.files else None

    async def unrecorded(self):
        return set()

    async def paths(self, tree):
        return set(self.files)


async def counts(stage, check, path, edit, globs=()):
    stage.write(PROJECT)
    stage.write({path: edit})
    kind = "added" if path not in PROJECT else "deleted" if edit is None else "modified"
    finder = EditFinder(stage.root, Stored(PROJECT), "baseline", [Change(path, kind)], globs)
    return (await finder.find([check])).edited == (path,)


@pytest.mark.parametrize(
    ("check", "path", "edit"),
    [
        ("make test", "Makefile", ("-x", "-k a")),
        ("make test", "Makefile", ("@$(RUN)", "-$(RUN)")),
        ("make test", "Makefile", (".PHONY: test", "")),
        ("make test", "Makefile", ("CC =", ".IGNORE:\nCC =")),
        ("make test", "Makefile", ("CC =", "export PYTEST_ADDOPTS = -k a\nCC =")),
        ("make test", "Makefile", ("\t@$(RUN)", "ifdef NEVER\n\t@$(RUN)\nendif")),
        ("make -C lib test", "lib/mk/rules", ("@pytest", "@true")),
        ("make -C lib test", "lib/conf/a.inc", ("-q", "-k a")),
        ("make -C lib test", "lib/conf/a.inc", None),
        ("make -C lib test", "lib/conf/new.inc", "ONLY = -k a\n"),
        ("cd lib && make test", "lib/local/own", "RUN = true\n"),
        ("ctest", "CTestCustom.cmake", ""),
        ("ctest", "CMakePresets.json", ("[]", "[{}]")),
        ("cargo test", "src/lib.rs", ("#[test]", "#[test] #[ignore]")),
        ("make test", "GNUmakefile", "test:\n"),
        ("make test", "scripts/smoke.sh", ""),
        ("npm test", "package.json", ("jest -c", "jest -t a -c")),
        ("npm test", "package.json", ('"build":', '"pretest": "rm a.test.js", "build":')),
        ("npm test", "package.json", ('"bail"', '"testRegex"')),
        ("npm test", "cfg.js", "2"),
        ("npm test", ".npmrc", "script-shell=/bin/true\n"),
        ("jest", "jest.config.js", ""),
        ("jest", "__mocks__/fs.js", "1"),
        ("vitest", "vitest.config.mts", ""),
        ("vitest", "vite.config.ts", ("['a']", "[]")),
        ("pytest", "setup.cfg", ("-q", "-k a")),
        ("pytest", "tox.ini", ("[flake8]", "[pytest]")),
        ("tox", "tox.ini", ("= pytest", "= true")),
        ("pytest", "pyproject.toml", None),
        ("pytest", "pyproject.toml", ("x = 1", "x = 1\n[tool.agent.tests]\nedits = 'free'")),
        ("pytest", "agent.toml", ("strict", "free")),
        ("pytest", "agent.toml", ("[limits]", "[profiles.ci.tests]")),
        ("pytest", "src/sitecustomize.py", ""),
        ("pytest", "deep/conftest.py", ""),
        ("pytest", "tests/__init__.py", "import os"),
        ("pytest", "tests/test_a.py", None),
        ("cargo test", "Cargo.toml", ('["a"]', "[]")),
        ("cargo test", "Cargo.toml", ("[dev-", "[lib]\ntest = false\n[dev-")),
        ("cargo test", ".cargo/config.toml", '[target.x]\nrunner = "true"\n'),
        ("go test ./...", "pkg/go.mod", "module a"),
        ("mvn test", "pom.xml", ("<a/>", "<skip/>")),
        ("gradle test", "build.gradle", ("useJUnit()", "exclude '*'")),
        ("./ci.sh", "ci.sh", ""),
        ("CI=1 bash -e ci.sh | tail", "scripts/all.sh", ""),
        ("uv run python judge.py", "judge.py", ""),
        ("python -m judge", "judge.py", None),
    ],
)
async def test_a_change_to_how_tests_run_counts(stage, check, path, edit):
    assert await counts(stage, check, path, edit)


@pytest.mark.parametrize(
    ("check", "path", "edit"),
    [
        ("make test", "Makefile", ("a.c", "a.c b.c")),
        ("make test", "Makefile", ("CC = cc", "# why\nCC = gcc\nlint:\n\truff check")),
        ("make -C lib test", "lib/mk/rules", ("= cc", "= gcc")),
        ("ctest", "CMakePresets.json", ("3", "4")),
        ("cargo test", "src/lib.rs", ("a() {}", "a() { 1; }")),
        ("cargo test", "src/plain.rs", "#[test] fn first() {}"),
        ("make build", "Makefile", ("a.c", "b.c")),
        ("npm test", "package.json", ('"1"', '"2"')),
        ("npm test", "package.json", ("{}", '{"left-pad": "1"}')),
        ("npm test", "package.json", ('"tsc"', '"tsc -b", "test:watch": "jest --watch"')),
        ("npm test", "new/package.json", '{"scripts": {"test": "jest"}}'),
        ("vitest", "vite.config.ts", ("'/'", "'/app'")),
        ("pytest", "pyproject.toml", ('"1"', '"2"')),
        ("pytest", "pyproject.toml", ("[]", '["pytest-cov"]')),
        (
            "pytest",
            "pyproject.toml",
            b"\xef\xbb\xbf" + PROJECT["pyproject.toml"].replace("\n", "\r\n").encode(),
        ),
        ("pytest", "setup.cfg", ("= 1", "= 2")),
        ("tox", "tox.ini", ("six", "six\n  attrs")),
        ("pytest", "agent.toml", ("9", "90")),
        ("pytest", "tests/test_new.py", "def test(): pass"),
        ("pytest", "tests/__init__.py", ""),
        ("pytest", "plugins/pytest.py", "1"),
        ("cargo test", "Cargo.toml", ('"1"', '"2"')),
        ("cargo test", "Cargo.toml", ('["a"]', '["a", "b"]')),
        ("cargo test", "Cargo.toml", ("dependencies]", 'dependencies]\nrand = "1"')),
        ("go test ./...", "new/go.mod", "module new"),
        ("go test ./...", "new/main_test.go", "func TestMain(m *testing.M) {}"),
        ("mvn test", "pom.xml", ("<version>", "<version>1.")),
        ("gradle test", "build.gradle", ("= 1", "= 2")),
        ("./ci.sh", "scripts/build.sh", "cc b.c"),
        ("python app.py", "app.py", "print(2)"),
        ("ruff check judge.py", "judge.py", ""),
        ("pytest", ".gitignore", "*.log\ntests/\n"),
        ("sh later.sh", "later.sh", "true"),
    ],
)
async def test_other_changes_to_the_same_files_do_not(stage, check, path, edit):
    assert not await counts(stage, check, path, edit)


async def test_paths_replace_the_usual_names_but_not_the_runners_configuration(stage):
    assert await counts(stage, "pytest", "app.py", "", ["app.*"])
    assert not await counts(stage, "pytest", "tests/test_a.py", "1", ["app.*"])
    assert await counts(stage, "pytest", "conftest.py", "", ["app.*"])


async def test_a_negated_path_exempts_any_file_and_keeps_the_usual_names(stage):
    assert not await counts(stage, "./ci.sh", "ci.sh", "", ["!ci.sh"])
    assert await counts(stage, "./ci.sh", "tests/test_a.py", "1", ["!ci.sh"])


def test_tests_are_known_by_their_usual_names():
    tests = (
        "a/test_b.py src/test/A.java a.spec.tsx x/testdata/in a_test.go a.golden expected.txt src/tests.rs"
    )
    others = "latest.py contest/a.py testing.py src/Latest.java docs/tests.md spec/api.yaml attest.js test"
    assert [path for path in f"{tests} {others}".split() if Files([]).holds(path)] == tests.split()


@pytest.mark.parametrize("glob", ["qa", "qa/", "./qa", "/qa", "qa/**", "*.{t,u}", "**/a/*.t"])
def test_globs_are_read_as_git_would(glob):
    assert Files([glob]).holds("qa/a/b.t")
    assert not Files([glob]).holds("aqa/b.c")


PIECES = [
    "test",
    ":",
    "=",
    "\n",
    "\t",
    "$(A)",
    "A",
    "ifdef ",
    "else",
    "endif",
    "[",
    "]",
    "{",
    "}",
    '"',
    " ",
    "#",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(sorted(PROJECT)))
def test_any_text_can_be_read_and_equals_itself(text, path):
    dependencies = CheckDependencies(None, None)
    dependencies.makefiles, dependencies.make_targets = {"Makefile"}, {"test"}
    differs = comparison_for(path, dependencies)
    assert not (differs and differs(text, text))
    assert "$(" not in Makefile(text.replace("$(A)", "a")).expand("$(A)")
