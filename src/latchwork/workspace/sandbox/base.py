"""What every back end offers. On its own, it is the sandbox switched off."""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from latchwork.workspace.sandbox.policy import Policy

T = TypeVar("T")


class UnavailableError(Exception):
    """This back end cannot enforce the policy here. The message says why."""


class Sandbox:
    name = "off"

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.environment: dict[str, str] = {}  # added to that of each command
        self.warnings: list[str] = []  # where it falls short of the policy
        self.sealed: list[Path] = []  # closed to commands, beyond the policy's rules
        self.fixed: list[Path] = []  # writable folders that can take no new entry

    def launch(self, argv: Sequence[str], spawn: Callable[[Sequence[str]], T]) -> T:
        """Call `spawn` so that the process that it makes is confined."""
        return spawn(argv)

    def close(self) -> None:
        pass

    def _use_private_temp(self) -> None:
        folder = self.policy.scratch / "tmp"
        folder.mkdir(exist_ok=True)
        self.environment["TMPDIR"] = str(folder)


def try_out(sandbox: Sandbox) -> None:
    """A wrapper that is installed may still be forbidden, as in most containers."""

    def run(argv: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env={}, cwd="/", timeout=10
        )

    try:
        done = sandbox.launch(["/bin/sh", "-c", ":"], run)
        if done.returncode:
            raise UnavailableError(done.stderr.decode(errors="replace").strip() or "it would not start")
    except (UnavailableError, OSError, subprocess.TimeoutExpired) as error:
        sandbox.close()
        raise UnavailableError(
            "it hangs" if isinstance(error, subprocess.TimeoutExpired) else error
        ) from None
