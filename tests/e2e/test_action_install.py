import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.manual import REPOSITORY


def test_the_lock_has_every_dependency_at_a_version_that_is_allowed():
    lines = (REPOSITORY / "action/requirements.txt").read_text().splitlines()
    locked = [Requirement(line.rstrip(" \\")) for line in lines if line[:1].isalnum()]
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    for wanted in map(
        Requirement, declared["project"]["dependencies"] + declared["build-system"]["requires"]
    ):
        pins = [each.specifier for each in locked if each.name == canonicalize_name(wanted.name)]
        assert pins, f"{wanted.name} is not locked; run scripts/lock.sh"
        assert all(pin.version in wanted.specifier for [pin] in pins), f"{wanted}: run scripts/lock.sh"


@pytest.mark.tools
def test_the_action_installs_with_a_python_that_cannot_find_its_library(tmp_path):
    python = tmp_path / "tool cache/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(
        f'#!/bin/bash\n[[ $LD_LIBRARY_PATH == *"tool cache/lib" ]] && exec {sys.executable} "$@"'
    )
    python.chmod(0o755)
    step = {"LATCHWORK_PYTHON": python, "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "outputs"}
    environment = {**os.environ, **step, "GITHUB_ACTION_PATH": REPOSITORY}
    subprocess.run([REPOSITORY / "action/install.sh"], env=environment, check=True)

    installed = (tmp_path / "outputs").read_text().strip().removeprefix("folder=") + "/venv/bin/python"
    probe = "import os, latchwork.api; print(latchwork.__file__, os.environ['LD_LIBRARY_PATH'])"
    printed = subprocess.run(
        [installed, "-I", "-c", probe], capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith(str(tmp_path))
    assert printed.endswith("tool cache/lib\n")
