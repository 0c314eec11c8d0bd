"""Choosing between pytest and unittest, and the interpreter to run them with."""

import os
import re
import shlex
import shutil
from pathlib import Path, PurePosixPath

from latchwork.checks.project_files import MAX_READS, Project
from latchwork.workspace.environment import user_environment

_PYTEST_SECTIONS = {
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}
_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_test)\.py$")
_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_HAS_TEST = re.compile(r"^[ \t]*(async )?def test", re.MULTILINE)
_NEEDS_PYTEST = re.compile(r"^(import pytest|from pytest|(async )?def test|class Test\w*:)", re.MULTILINE)


def pytest_config(project: Project) -> str | None:
    """The file that configures pytest."""
    sections = (name for name, section in _PYTEST_SECTIONS.items() if section in project.read(name))
    return project.first("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini") or next(sections, None)


def python_check(project: Project) -> tuple[str, str] | None:
    """The command, and the file that it follows from."""
    candidates = [name for name in project.files if _TEST_FILE.search(name)]
    config = pytest_config(project)
    if config and (candidates or re.search("python_files|doctest", project.read(config))):
        return _pytest(project), config
    texts = ((name, project.read(name)) for name in candidates[:MAX_READS])
    needs_pytest = {name: bool(_NEEDS_PYTEST.search(text)) for name, text in texts if _HAS_TEST.search(text)}
    if not needs_pytest:
        return None
    first = next(iter(needs_pytest))
    for name, needed in needs_pytest.items():
        if needed and _PYTEST_FILE.search(name):
            return _pytest(project), name
    if conftest := project.first("conftest.py", "tests/conftest.py", "test/conftest.py"):
        return _pytest(project), conftest
    if "django" in project.read("manage.py"):
        return f"{_interpreter(project)} manage.py test", "manage.py"
    cases = [name for name, needed in needs_pytest.items() if not needed]
    return (f"{_interpreter(project)} -m unittest{_discovery(project, cases)}", first) if cases else None


def _discovery(project: Project, tests: list[str]) -> str:
    """The arguments with which unittest finds `tests`: by itself it enters only packages."""
    paths = [PurePosixPath(name) for name in tests]
    starts = {_start_folder(project, path) for path in paths}
    if len(starts) > 1:
        return " " + shlex.join(tests)
    start = starts.pop()
    options = [] if start == "." else ["-s", start]
    if not all(path.name.startswith("test") for path in paths):
        options += ["-p", "*test*.py"]
    return f" discover {shlex.join(options)}" if options else ""


def _start_folder(project: Project, test: PurePosixPath) -> str:
    return next(
        str(folder)
        for folder in test.parents
        if not folder.name or not project.first(f"{folder}/__init__.py")
    )


def _pytest(project: Project) -> str:
    python = _interpreter(project)
    if python in ("python", "python3") and _pytest_stands_apart(project, python):
        config = project.read(pytest_config(project) or "")
        return "pytest" if "pythonpath" in config else "pytest -o pythonpath=."
    return f"{python} -m pytest"  # as a module it finds the project's code without an install


def _pytest_stands_apart(project: Project, python: str) -> bool:
    """Whether the pytest on PATH lives in a virtualenv that is not `python`'s, as pipx installs it."""
    script, interpreter = _which(project, "pytest"), _which(project, python)
    if not script or (interpreter and Path(interpreter).with_name("pytest").exists()):
        return False
    return (Path(script).resolve().parent.parent / "pyvenv.cfg").exists()


def _interpreter(project: Project) -> str:
    if python := project.first(".venv/bin/python", "venv/bin/python"):
        return python
    if project.first("uv.lock") and _which(project, "uv"):
        return "uv run python"
    uses_poetry = project.first("poetry.lock") or "[tool.poetry" in project.read("pyproject.toml")
    if uses_poetry and _which(project, "poetry"):
        return "poetry run python"
    return "python" if _which(project, "python") and not _which(project, "python3") else "python3"


def _which(project: Project, program: str) -> str | None:
    return shutil.which(program, path=user_environment(project.root).get("PATH", os.defpath))
