import os
import sys
import tempfile
from pathlib import Path

import pytest

from latchwork.core.errors import AgentError
from latchwork.workspace.sandbox import open_sandbox
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.shell.environment import user_environment
from latchwork.workspace.shell.shell import Shell

# Variables that start like this would lead a tool out of the test's own home.
MOVING_PATHS = ("XDG_", "GIT_", "NPM_", "PIP_", "CARGO_", "GOCACHE", "GOPATH", "SSH_", "RUNNER_TEMP")
MOVING_PATHS += ("UV_TOOL", "UV_CACHE", "UV_PYTHON", "PNPM_", "HATCH_", "WORKON_", "YARN_", "COVERAGE_")


class Machine:
    """A home, a workspace and our state, all inside the temp folder: the hardest layout."""

    def __init__(self, folder):
        self.folder = folder
        self.home, self.root, self.scratch = folder / "home", folder / "project", folder / "scratch"
        self.state = folder / "state"
        self.notes = []
        self.opened = []
        self.scratch.mkdir()
        self.put({"home/.ssh/id": "KEY", "home/.netrc": "KEY", "home/notes": "old", "state/journal": "old"})
        self.put({"project/code": "old"})

    def put(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def policy(self, **changes):
        return Policy(**{"root": self.root, "scratch": self.scratch, "protected": [self.state], **changes})

    def shell(self, backend, **changes):
        policy = self.policy(**changes)
        sandbox = open_sandbox(policy, backend)
        environment = user_environment(policy.root) | {"PYTHON": sys.executable}
        shell = Shell(
            policy.root, self.scratch, environment=environment, sandbox=sandbox, on_refusal=self.notes.append
        )
        self.opened.append((shell, sandbox))
        return shell


@pytest.fixture
def layout(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")))
    for name in list(os.environ):
        if name.upper().startswith(MOVING_PATHS):
            monkeypatch.delenv(name)
    # Under CI, Yarn refuses to write a lock file, and these projects start without one.
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return Machine(tmp_path)


@pytest.fixture
async def machine(layout):
    yield layout
    for shell, sandbox in layout.opened:
        await shell.aclose()
        sandbox.close()


@pytest.fixture(scope="session", params=["landlock", "bubblewrap"])
def backend(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
            open_sandbox(Policy(folder, folder), request.param).close()
    except AgentError as error:
        pytest.skip(error.cause)
    return request.param
