"""Find a project's Python suites, and the interpreter that each one runs on."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from latchwork.verification.detection.candidate import Candidate
from latchwork.verification.project import (
    MAX_READS,
    PYTEST_FILES,
    PYTHON_MANIFESTS,
    TEST_FOLDER,
    Project,
    ancestors,
    is_within,
)

_PYTEST_SECTIONS = {"pyproject.toml": "[tool.pytest", "tox.ini": "[pytest]", "setup.cfg": "[tool:pytest]"}
_TEST_PATHS = re.compile(r"^testpaths *= *(\[[^\]]*\]|.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_HAS_TEST = re.compile(r"^[ \t]*(async )?def test", re.MULTILINE)
_NEEDS_PYTEST = re.compile(r"^(import pytest|from pytest|(async )?def test|class Test\w*:)", re.MULTILINE)
_USES_DJANGO = re.compile(r"^from django\.test\b", re.MULTILINE)
_MANAGERS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "Pipfile": "pipenv"}
_PYTHON = frozenset({"python"})


def find_python(project: Project) -> Iterator[Candidate]:
    """Yield a suite for each folder that has a Python manifest and tests of its own."""
    tests = [path for path in project.ending_with(".py") if "test" in path and _is_test_file(path)]
    roots = _suite_folders(project, tests)
    tests_by_root = project.files_by_owner(roots, tests)
    for folder in sorted(roots):
        nested = [other for other in tests_by_root if other != folder and is_within(other, folder)]
        candidate = _suite(project, folder, tests_by_root.get(folder, []), sorted(nested))
        if candidate:
            yield candidate


def interpreter(project: Project, folder: str) -> str:
    """Return the shell words that start the project's Python in a folder."""
    for above in project.upward(folder):
        python = project.first(".venv/bin/python", "venv/bin/python", folder=above)
        if python:
            return shlex.quote(project.relative(python, folder))
        managers = [manager for name, manager in _MANAGERS.items() if project.first(name, folder=above)]
        if "[tool.poetry" in project.read("pyproject.toml", above):
            managers.append("poetry")
        for manager in filter(project.which, managers):
            return f"{manager} run python"
    return "python" if project.which("python") and not project.which("python3") else "python3"


def _is_test_file(path: str) -> bool:
    return path.endswith("_test.py") or path.rpartition("/")[2].startswith("test")


def _suite_folders(project: Project, tests: Sequence[str]) -> set[str]:
    """Return the folders from which Python tests are run."""
    with_manifest = project.folders_with(*PYTHON_MANIFESTS)
    roots = {folder for folder in with_manifest if not _is_run_from_above(project, folder)}
    if "" in roots:
        return roots
    # Without a manifest, the code that a `tests` folder imports is beside that folder.
    for folder in {path.rpartition("/")[0] for path in tests}:
        test_folder = TEST_FOLDER.search(f"{folder}/")
        if test_folder and roots.isdisjoint([folder, *ancestors(folder)]):
            roots.add(_import_root(project, folder[: test_folder.start()]))
    return roots | {""}


def _is_run_from_above(project: Project, folder: str) -> bool:
    """Return whether the folder has no pytest configuration, and that of an outer folder includes it."""
    if _pytest_config(project, folder):
        return False
    for above in ancestors(folder):
        config = _pytest_config(project, above)
        if config:
            paths = [posixpath.join(above, path) for path in _test_paths(project.read(config))]
            return not paths or any(is_within(path, folder) or is_within(folder, path) for path in paths)
    return False


def _test_paths(config: str) -> list[str]:
    """Return pytest's `testpaths`, each up to its first wildcard."""
    setting = _TEST_PATHS.search(config)
    words = re.findall(r"[\w.*/-]+", setting[1]) if setting else []
    return [posixpath.normpath(word.partition("*")[0]).strip(".") for word in words]


def _pytest_config(project: Project, folder: str) -> str | None:
    """Return the path of the folder's file that configures pytest."""
    shared = [name for name, section in _PYTEST_SECTIONS.items() if section in project.read(name, folder)]
    return project.first(*PYTEST_FILES, *shared, folder=folder)


def _suite(project: Project, folder: str, tests: list[str], nested: Sequence[str]) -> Candidate | None:
    config = _pytest_config(project, folder)
    if config and (tests or re.search("python_files|doctest", project.read(config))):
        return _pytest(project, folder, config, nested)

    # Shallow files come first, since they say the most about the project.
    tests = sorted(tests, key=lambda path: (path.count("/"), path))
    cases: list[str] = []
    uses_django = False
    for path in tests[:MAX_READS]:
        text = project.read(path)
        if not _HAS_TEST.search(text):
            continue
        if not _NEEDS_PYTEST.search(text):
            cases.append(path)
        elif _PYTEST_FILE.search(path):
            return _pytest(project, folder, path, nested)
        uses_django = uses_django or bool(_USES_DJANGO.search(text))
    if not cases:
        return None
    conftest = project.first("conftest.py", "tests/conftest.py", "test/conftest.py", folder=folder)
    if conftest:
        return _pytest(project, folder, conftest, nested)
    return _django(project, folder, uses_django) or _unittest(project, folder, cases)


def _pytest(project: Project, folder: str, source: str, nested: Sequence[str]) -> Candidate:
    python = interpreter(project, folder)
    config_file = _pytest_config(project, folder)
    config = project.read(config_file) if config_file else ""
    probe = None
    if python in ("python", "python3") and _pytest_stands_apart(project, python):
        command = "pytest" if "pythonpath" in config else "pytest -o pythonpath=."
    else:
        # As a module, pytest finds the project's code without an install.
        command = f"{python} -m pytest"
        probe = _module_probe(project, folder, python, "pytest", script="pytest")
    # Each nested suite runs from its own folder, and only there.
    collected = [posixpath.join(folder, path) for path in _test_paths(config)] or [folder]
    for other in nested:
        if any(is_within(other, path) for path in collected):
            command += f" --ignore={shlex.quote(project.relative(other, folder))}"
    return Candidate(folder, command, source, _PYTHON, is_inferred=config_file is None, probe=probe)


def _django(project: Project, folder: str, uses_django: bool) -> Candidate | None:
    """Return the suite of a Django site, or that of a reusable app, which has no manage.py."""
    script = project.first("runtests.py", "tests/runtests.py", folder=folder)
    settings = project.first("tests/settings.py", "tests/test_settings.py", folder=folder)
    if "django" in project.read("manage.py", folder):
        source, arguments = posixpath.join(folder, "manage.py"), "manage.py test"
    elif uses_django and script:
        source, arguments = script, project.relative(script, folder)
    elif uses_django and settings:
        source, arguments = settings, f"-m django test --settings=tests.{Path(settings).stem}"
    else:
        return None
    python = interpreter(project, folder)
    probe = _module_probe(project, folder, python, "django", script="django-admin")
    return Candidate(folder, f"{python} {arguments}", source, _PYTHON, is_inferred=True, probe=probe)


def _unittest(project: Project, folder: str, tests: Sequence[str]) -> Candidate:
    """Return the command with which unittest finds these tests. By itself it enters only packages."""
    starts = {_import_root(project, posixpath.dirname(path)) for path in tests}
    if len(starts) > 1:
        arguments = [project.relative(path, folder) for path in tests]
    else:
        start = starts.pop()
        arguments = [] if is_within(folder, start) else ["-s", project.relative(start, folder)]
        if not all(posixpath.basename(path).startswith("test") for path in tests):
            arguments += ["-p", "*test*.py"]
        if arguments:
            arguments.insert(0, "discover")
    command = f"{interpreter(project, folder)} {shlex.join(['-m', 'unittest', *arguments])}"
    return Candidate(folder, command, tests[0], _PYTHON, is_inferred=True)


def _import_root(project: Project, folder: str) -> str:
    """Return the nearest folder, from this one upward, that is not a package."""
    while folder and project.first("__init__.py", folder=folder):
        folder = posixpath.dirname(folder)
    return folder


def _pytest_stands_apart(project: Project, python: str) -> bool:
    """Return whether the pytest on PATH is in a virtualenv other than `python`'s, as pipx installs it."""
    script, python_path = project.which("pytest"), project.which(python)
    if not script or (python_path and Path(python_path).with_name("pytest").exists()):
        return False
    return (Path(script).resolve().parent.parent / "pyvenv.cfg").exists()


def _module_probe(
    project: Project, folder: str, python: str, module: str, script: str
) -> tuple[str, str] | None:
    """Return a probe for the module, unless its script beside the interpreter shows that it is installed."""
    program, *arguments = shlex.split(python)
    if arguments:
        return None  # Asking a package manager may start a whole installation.
    path = project.root / folder / program if "/" in program else project.which(program)
    if path and Path(path).with_name(script).exists():
        return None
    return module, f"{python} -c \"import importlib.util as u; exit(not u.find_spec('{module}'))\""
