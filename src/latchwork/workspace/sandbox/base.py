"""The interface that every sandbox back end implements."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from latchwork.workspace.sandbox.policy import Policy


class Process(Protocol):
    """A process that has been started."""

    pid: int

    @property
    def returncode(self) -> int | None: ...

    def wait(self) -> int: ...


def spawn_unconfined(argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> Process:
    """Start a process in a session of its own, with both of its output streams going to `output`."""
    return subprocess.Popen(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )


class UnavailableError(Exception):
    """A back end cannot enforce the policy on this machine. The message says why."""


class Sandbox:
    """Starts processes under a policy. This base class confines nothing, and serves for `--sandbox off`."""

    name = "off"

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.environment: dict[str, str] = {}  # These variables are added to each command's environment.
        self.warnings: list[str] = []  # Each says where the back end falls short of the policy.
        self.notice: str | None = None  # This names the back end if a stronger one exists.
        self.resources = ExitStack()  # These are released when the sandbox is closed.
        # Commands cannot write these, though the policy's rules allow it.
        self.read_only_paths: list[Path] = []
        self.frozen_folders: list[Path] = []  # The policy allows writes in these, but they take no new entry.

    def spawn(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> Process:
        """Start a confined process, as `spawn_unconfined` would."""
        return spawn_unconfined(argv, cwd, env, output)

    def close(self) -> None:
        """Release what the back end holds. Processes that it started stay confined."""
        self.resources.close()

    def _use_private_temp(self) -> None:
        folder = self.policy.scratch / "tmp"
        folder.mkdir(exist_ok=True)
        self.environment["TMPDIR"] = str(folder)
