import os
import shlex
import subprocess
import sys

import pytest

from latchwork.checks.detect import Detected, detect_check

FUNCTION = "def test_a(): pass\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = '{"scripts": {"test": "jest"}}'
PLACEHOLDER = r'{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}'
JAVA = {"src/test/java/ATest.java": ""}


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return root


@pytest.fixture(autouse=True)
def programs(tmp_path_factory, monkeypatch):
    folder = write(tmp_path_factory.mktemp("bin"), dict.fromkeys(("python3", "uv", "poetry"), ""))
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
        ({"package.json": PACKAGE, "tools/test_a.py": CASE}, "npm test"),
        ({"package.json": PACKAGE, "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": PACKAGE, "bun.lock": ""}, "bun run test"),
        ({"package.json": '{"packageManager": "yarn@4", "scripts": {"test": "x"}}'}, "yarn test"),
        ({"Cargo.toml": "[package]", "src/lib.rs": "#[test]"}, "cargo test"),
        ({"Cargo.toml": "[package]\n[workspace]", "a/src/lib.rs": "#[test]"}, "cargo test --workspace"),
        ({"go.mod": "", "a/a_test.go": ""}, "go test ./..."),
        ({"pom.xml": "", **JAVA}, "mvn test"),
        ({"build.gradle.kts": "", "gradlew": "", **JAVA}, "./gradlew test"),
        ({"Makefile": "lint test: build\n\tx"}, "make test"),
    ],
)
def test_the_check_follows_from_the_projects_files(tmp_path, files, command):
    detected = detect_check(write(tmp_path, files))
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
        {"Makefile": ".PHONY: test\ntest := 1\npretest:\n"},
    ],
)
def test_no_check_is_invented(tmp_path, files):
    assert detect_check(write(tmp_path, files)) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, encoding):
    (tmp_path / "package.json").write_text(PACKAGE + "\r\n", encoding=encoding)
    assert detect_check(tmp_path) == Detected("npm test", "package.json")


def test_a_fifo_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "package.json")
    assert detect_check(tmp_path) is None


def test_a_pytest_installed_as_a_tool_is_called_by_name(tmp_path, tmp_path_factory, programs, monkeypatch):
    tool = write(tmp_path_factory.mktemp("tool"), {"pyvenv.cfg": "", "bin/pytest": ""})
    monkeypatch.setenv("PATH", f"{programs}:{tool}/bin")
    assert detect_check(write(tmp_path, {"test_a.py": FUNCTION})).command == "pytest -o pythonpath=."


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
    arguments = shlex.split(detect_check(tmp_path).command)[1:]
    run = subprocess.run([sys.executable, "-S", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0
    assert f"Ran {len(cases)} test" in run.stderr
