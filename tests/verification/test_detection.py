import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from latchwork.verification.detection import detect_suites

FUNCTION = "def test_a(): pass\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = '{"scripts": {"test": "jest"}}'
PLACEHOLDER = r'{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}'
JAVA = {"src/test/java/com/example/ATest.java": ""}
PYTEST = {"pytest.ini": "", "tests/test_a.py": FUNCTION}
GO = {"go.mod": "", "a/a_test.go": ""}
CRATE = {"Cargo.toml": "[package]", "src/lib.rs": "#[test]"}
CMAKE = {"CMakeLists.txt": "project(c)\ninclude(CTest)\n"}
CTEST = "cmake -S . -B build && cmake --build build && ctest --test-dir build --output-on-failure"
DJANGO_CASE = CASE.replace("import unittest", "from django.test import TestCase")


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return root


def suites_of(root):
    return asyncio.run(detect_suites(root, os.environ["PATH"]))


def commands_of(root):
    return [suite.command for suite in suites_of(root)]


def repository(root, files):
    subprocess.run(["git", "init", "-q", root], check=True)
    return write(root, files)


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def package(**fields):
    return json.dumps({"scripts": {"test": "jest"}, **fields})


@pytest.fixture(autouse=True)
def programs(tmp_path_factory, monkeypatch):
    folder = write(
        tmp_path_factory.mktemp("bin"), dict.fromkeys(("python3", "uv", "poetry", "pipenv", "npm"), "")
    )
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"tests/test_a.py": FUNCTION}, "python3 -m pytest"),
        ({"test_a.py": CASE, "setup.cfg": "[tool:pytest]"}, "python3 -m pytest"),
        ({"a_test.py": FUNCTION, ".venv/bin/python": ""}, ".venv/bin/python -m pytest"),
        ({"test_a.py": FUNCTION, "uv.lock": ""}, "uv run python -m pytest"),
        ({"test_a.py": CASE, "poetry.lock": ""}, "poetry run python -m unittest"),
        ({"app/tests.py": CASE, "manage.py": "import django"}, "python3 manage.py test"),
        ({"package.json": PACKAGE}, "npm test"),
        ({"package.json": PACKAGE, "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": PACKAGE, "bun.lock": ""}, "bun run test"),
        ({"package.json": '{"packageManager": "yarn@4", "scripts": {"test": "x"}}'}, "yarn test"),
        ({"Cargo.toml": "[package]", "src/lib.rs": "#[test]"}, "cargo test --no-fail-fast"),
        (
            {"Cargo.toml": "[package]\n[workspace]", "a/src/lib.rs": "#[test]"},
            "cargo test --no-fail-fast --workspace",
        ),
        ({"go.mod": "", "a/a_test.go": ""}, "go test ./..."),
        ({"pom.xml": "", **JAVA}, "mvn test --fail-at-end"),
        ({"build.gradle.kts": "", "gradlew": "", **JAVA}, "./gradlew test --continue"),
        ({"Makefile": "lint test: build\n\tx"}, "make test"),
        ({"Makefile": "check:\n\t./run", ".gitignore": "Makefile"}, "make check"),
        ({"test_a.py": FUNCTION, "Pipfile": ""}, "pipenv run python -m pytest"),
        ({"tests/test_a.py": DJANGO_CASE, "runtests.py": ""}, "python3 runtests.py"),
        (
            {"tests/test_a.py": DJANGO_CASE, "tests/settings.py": ""},
            "python3 -m django test --settings=tests.settings",
        ),
        (CMAKE, CTEST),
    ],
)
def test_the_check_follows_from_the_projects_files(tmp_path, files, command):
    [detected] = suites_of(write(tmp_path, files))
    assert detected.command == command
    assert detected.source in files


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"pyproject.toml": "[tool.pytest.ini_options]", "app.py": ""},
        {"testing.py": "x = 1"},
        {"node_modules/a/test_a.py": FUNCTION, "env/pyvenv.cfg": "", "env/lib/test_a.py": FUNCTION},
        *({"package.json": text} for text in (PLACEHOLDER, "{", "[]", '{"scripts": {"test": 1}}', "\0")),
        {"Cargo.toml": "[package]", "src/main.rs": "fn main() {}"},
        {"go.mod": "", "main.go": ""},
        {"pom.xml": ""},
        {"CMakeLists.txt": "project(c)"},
        *(
            under(folder, PYTEST | GO | {"package.json": PACKAGE})
            for folder in ("examples/a", "tests/fixtures/a")
        ),
        {"Makefile": ".PHONY: test\ntest := 1\npretest:\n"},
    ],
)
def test_no_check_is_invented(tmp_path, files):
    assert suites_of(write(tmp_path, files)) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, encoding):
    (tmp_path / "package.json").write_text(PACKAGE + "\r\n", encoding=encoding)
    assert commands_of(tmp_path) == ["npm test"]


def test_ignored_tests_give_no_check(tmp_path):
    write(tmp_path, {".gitignore": "scratch/", "scratch/test_a.py": FUNCTION})
    assert suites_of(tmp_path) == []


def test_a_fifo_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "package.json")
    assert suites_of(tmp_path) == []


def test_a_pytest_installed_as_a_tool_is_called_by_name(tmp_path, tmp_path_factory, programs, monkeypatch):
    tool = write(tmp_path_factory.mktemp("tool"), {"pyvenv.cfg": "", "bin/pytest": ""})
    monkeypatch.setenv("PATH", f"{programs}:{tool}/bin")
    assert commands_of(write(tmp_path, {"test_a.py": FUNCTION})) == ["pytest -o pythonpath=."]


@pytest.mark.parametrize(
    "tests",
    [
        ["test_a.py"],
        ["my tests/test_a.py"],
        ["tests/a_test.py"],
        ["tests/__init__.py", "tests/test_a.py"],
        ["src/app/__init__.py", "src/app/test_a.py"],
        ["tests/unit/test_a.py", "tests/slow/test_a.py"],
    ],
)
def test_the_unittest_command_finds_every_test_without_pytest(tmp_path, tests):
    cases = {name: "import calc\n" + CASE for name in tests if "__init__" not in name}
    write(tmp_path, {"calc.py": "", **dict.fromkeys(tests, ""), **cases})
    arguments = shlex.split(commands_of(tmp_path)[0])[1:]
    run = subprocess.run([sys.executable, "-S", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0
    assert f"Ran {len(cases)} test" in run.stderr


MONOREPOS = {
    "two languages in one folder": (
        {"package.json": PACKAGE, "test_a.py": CASE},
        ["python3 -m unittest", "npm test"],
    ),
    "a back end and a front end": (
        under("api", PYTEST | {"uv.lock": ""}) | under("my web", {"package.json": PACKAGE, "yarn.lock": ""}),
        ["cd api && uv run python -m pytest", "cd 'my web' && yarn test"],
    ),
    "a project without a manifest, one folder down": (
        {"api/tests/test_a.py": FUNCTION},
        ["cd api && python3 -m pytest"],
    ),
    "a package's own tests folder": (
        {"app/__init__.py": "", "app/tests/test_a.py": FUNCTION},
        ["python3 -m pytest"],
    ),
    "a nested pytest project": (
        PYTEST | under("plugin", PYTEST),
        ["python3 -m pytest --ignore=plugin", "cd plugin && python3 -m pytest"],
    ),
    "members that the root's pytest collects": (
        {
            "pytest.ini": "[pytest]\ntestpaths = libs/*/tests",
            "libs/a/setup.py": "",
            "libs/a/tests/test_a.py": FUNCTION,
        },
        ["python3 -m pytest"],
    ),
    "a member that the root's pytest leaves out": (
        PYTEST | {"pytest.ini": "[pytest]\ntestpaths = tests", "b/setup.py": "", "b/test_b.py": FUNCTION},
        ["python3 -m pytest", "cd b && python3 -m pytest"],
    ),
    "a workspace with a root script": (
        {
            "package.json": package(workspaces=["libs/*"]),
            "libs/a/package.json": PACKAGE,
            "site/package.json": PACKAGE,
        },
        ["npm test", "cd site && npm test"],
    ),
    "a workspace without one": (
        {
            "package.json": "{}",
            "pnpm-lock.yaml": "",
            "a/package.json": PACKAGE,
            "b/package.json": PLACEHOLDER,
        },
        ["cd a && pnpm test"],
    ),
    "a go workspace": (
        {"go.work": "use (\n\t./a\n)"} | under("a", GO) | under("b", GO),
        ["cd a && go test ./...", "cd b && GOWORK=off go test ./..."],
    ),
    "a cargo workspace": ({"Cargo.toml": "[workspace]"} | under("a", CRATE), ["cargo test --no-fail-fast"]),
    "maven modules": ({"pom.xml": "", "a/pom.xml": ""} | under("a", JAVA), ["mvn test --fail-at-end"]),
    "make around two runners": (
        GO | {"package.json": PACKAGE, "Makefile": "test: js\n\t$(GO) test ./...\njs:\n\tnpm test\nGO = go"},
        ["npm test", "go test ./..."],
    ),
    "make around bare tests": (
        {"package.json": PACKAGE, "test_a.py": CASE, "Makefile": "test:\n\tA=$${B:-b} python -m django test"},
        ["npm test", "make test"],
    ),
    "make around a script": (
        GO | {"Makefile": "test:\n\t./t.sh", "t.sh": "go test ./..."},
        ["go test ./..."],
    ),
    "make that shows nothing": (PYTEST | {"Makefile": "test:\n\t$(RUN)"}, ["python3 -m pytest"]),
    "make for C beside Python": (
        PYTEST | {"a.c": "", "Makefile": "test:\n\t./t"},
        ["python3 -m pytest", "make test"],
    ),
    "make beside CMake": (CMAKE | {"Makefile": "test:\n\t./t"}, [CTEST, "make test"]),
    "make around CMake": (CMAKE | {"Makefile": "test:\n\tcmake --build b -t test"}, ["make test"]),
    "a check target that lints": (
        {"test_a.py": CASE, "Makefile": "check:\n\truff check"},
        ["python3 -m unittest"],
    ),
    "npm around pytest": (
        PYTEST | {"package.json": '{"scripts": {"test": "pytest -q"}}'},
        ["python3 -m pytest"],
    ),
}


@pytest.mark.parametrize(("files", "commands"), MONOREPOS.values(), ids=MONOREPOS)
def test_every_suite_is_found_once(tmp_path, files, commands):
    assert commands_of(write(tmp_path, files)) == commands


@pytest.mark.parametrize(
    ("files", "folder", "command"),
    [
        (GO, "a", "cd .. && go test ./..."),
        (PYTEST | {"src/app/a.py": ""}, "src/app", "cd ../.. && python3 -m pytest"),
        (PYTEST | {"docs/index.md": ""}, "docs", "cd .. && python3 -m pytest"),
        (PYTEST | {"examples/a/test_a.py": CASE}, "examples/a", "python3 -m unittest"),
        ({"yarn.lock": "", "a/package.json": PACKAGE, "b/package.json": PACKAGE}, "a", "yarn test"),
        ({"package.json": PACKAGE, "a/package.json": "{}"}, "a", "cd .. && npm test"),
        ({".venv/bin/python": ""} | under("a", PYTEST), "a", "../.venv/bin/python -m pytest"),
    ],
)
def test_from_a_subfolder_the_nearest_project_with_tests_gives_the_check(tmp_path, files, folder, command):
    assert commands_of(repository(tmp_path, files) / folder) == [command]


def test_the_search_upward_ends_at_the_repository_and_skips_a_folder_that_it_ignores(tmp_path):
    write(tmp_path, GO)
    assert suites_of(repository(tmp_path / "inner", {"a.txt": ""})) == []
    assert suites_of(repository(tmp_path, {".gitignore": "scratch/", "scratch/a.txt": ""}) / "scratch") == []


@pytest.mark.parametrize(
    ("files", "tool"),
    [
        (GO, "go"),
        ({"test_a.py": FUNCTION, "package.json": '{"scripts": {"test": "pytest"}}'}, "pytest"),
        (PYTEST | {".venv/bin/python": ""}, "pytest"),
        (PYTEST | {".venv/bin/python": "", ".venv/bin/pytest": ""}, ""),
        ({"package.json": package(devDependencies={"jest": "*"})}, "node_modules"),
        ({"package.json": package(devDependencies={"jest": "*"}), "node_modules/a": ""}, ""),
        ({"package.json": PACKAGE}, ""),
    ],
)
def test_a_suite_gets_a_probe_only_if_the_files_leave_doubt_about_its_tools(tmp_path, files, tool):
    [suite] = suites_of(write(tmp_path, files))
    assert (suite.tool, bool(suite.probe)) == (tool, bool(tool))
