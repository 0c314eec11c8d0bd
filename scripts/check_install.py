"""Installs latchwork in each supported way, outside the checkout, and runs a scripted job with each.

Run it from the checkout, with the `test` extra and a package index: python -m scripts.check_install
The git URL installs the last commit; the other ways install the files as they stand.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.support.command import Project
from tests.support.manual import REPOSITORY
from tests.support.projects import FIX, MENDED, RED, UNITTEST
from tests.support.server import finish


def from_wheel(folder: Path) -> Path:
    _run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, REPOSITORY)
    (wheel,) = folder.glob("*.whl")
    return _install(folder, str(wheel))


def from_git_url(folder: Path) -> Path:
    return _install(folder, f"git+{REPOSITORY.as_uri()}")


def as_the_action(folder: Path) -> Path:
    outputs = folder / "outputs"
    runner = {"RUNNER_TEMP": folder, "GITHUB_OUTPUT": outputs, "GITHUB_ACTION_PATH": REPOSITORY}
    _run(REPOSITORY / "action/install.sh", LATCHWORK_PYTHON=sys.executable, **runner)
    return Path(outputs.read_text().strip().removeprefix("folder=")) / "venv"


def _install(folder: Path, source: str) -> Path:
    _run(sys.executable, "-m", "venv", folder / "venv")
    _run(folder / "venv/bin/pip", "install", "--quiet", source)
    return folder / "venv"


def _run(*command: object, **variables: object) -> None:
    added = {name: str(value) for name, value in variables.items()}
    environment = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1", **added}
    subprocess.run(list(map(str, command)), env=environment, check=True)


def check(install: Callable[[Path], Path]) -> str:
    with tempfile.TemporaryDirectory() as name:
        program = [install(Path(name)) / "bin/agent"]
        project = Project(Path(name)).write(RED)
        ran = project.run([FIX, finish()], "--verify", UNITTEST, program=program).ended()
        assert (ran.line["verified"], project.read("calc.py")) == ("yes", MENDED), ran.stderr
        exported = project.agent("export", "last", project.outside, program=program)
        assert exported.exit_code == 0, exported.stderr
        return ran.stderr.splitlines()[-1]


if __name__ == "__main__":
    for way in (from_wheel, from_git_url, as_the_action):
        print(f"{way.__name__}: {check(way)}", flush=True)
