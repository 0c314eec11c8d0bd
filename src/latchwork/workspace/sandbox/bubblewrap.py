"""Gives each command a view of the file system in which only the policy's folders are writable.

There is no process namespace, as one command must be able to stop the server that another started.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from latchwork.workspace.sandbox import kernel, ruleset
from latchwork.workspace.sandbox.base import T, UnavailableError, try_out
from latchwork.workspace.sandbox.launcher import ThreadSandbox
from latchwork.workspace.sandbox.places import real
from latchwork.workspace.sandbox.policy import Access, Policy, nearest


class Bubblewrap(ThreadSandbox):
    name = "bubblewrap"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._program = _find_program(policy)
        if os.geteuid() == 0 and policy.root.stat().st_uid != 0:
            raise UnavailableError("in it, root has no rights in a workspace that another user owns")
        self.sealed = policy.git_controls if policy.mode == "workspace" else []
        rules = policy.rules | dict.fromkeys(self.sealed, Access.READ)
        self._mounts = _mounts(rules | dict.fromkeys(policy.services, Access.NONE))
        # Landlock adds what mounts cannot do: it keeps signals and abstract sockets inside.
        scopes = ruleset.Ruleset(0) if ruleset.version() >= ruleset.SCOPES_SINCE else None
        self._start_thread(scopes, network=True, capabilities=True)
        try_out(self)
        if policy.mode == "read-only":
            self._use_private_temp()

    def launch(self, argv: Sequence[str], spawn: Callable[[Sequence[str]], T]) -> T:
        return super().launch([self._program, *self._options(), "--", *argv], spawn)

    def _options(self) -> list[str]:
        # Without a user namespace, root could step out through /proc/PID/root of bwrap itself.
        options = ["--unshare-user", "--cap-drop", "ALL"]
        if os.geteuid() == 0:
            options += [
                word for name in kernel.EVERYDAY_CAPABILITIES for word in ("--cap-add", f"CAP_{name}")
            ]
        if not self.policy.network:
            options.append("--unshare-net")
        last = []
        for path, access in self._mounts.items():
            name = str(path)
            if access == Access.WRITE:
                options += ["--dev-bind-try" if name.startswith("/dev/") else "--bind-try", name, name]
            elif access == Access.READ:
                options += ["--ro-bind-try", name, name]
            elif path.is_dir():
                options += ["--tmpfs", name]
                last += ["--remount-ro", name]
            elif path.exists():
                options += ["--ro-bind", os.devnull, name]
            if name == "/":
                options += ["--dev", "/dev"]
        return options + last


def _find_program(policy: Policy) -> str:
    """Never one that a command could have put in the workspace."""
    found = shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")
    if not found or real(found).is_relative_to(real(policy.root)):
        raise UnavailableError("bwrap is not installed")
    return str(real(found))


def _mounts(rules: dict[Path, Access]) -> dict[Path, Access]:
    """Parents first, and no more than are needed, as a file cannot be renamed across a mount."""
    mounts = {Path("/"): rules[Path("/")]}
    for path, access in rules.items():
        around = nearest(rules, path.parent)
        if access == around:
            continue
        mounts[path] = access
        if around == Access.WRITE:
            if not path.exists():
                path.mkdir(parents=True)  # or a command could make it
            # A mount point cannot be renamed, so what it holds cannot be swapped for a copy.
            mounts |= {up: Access.WRITE for up in path.parents if nearest(rules, up) == Access.WRITE}
    return dict(sorted(mounts.items(), key=lambda mount: len(mount[0].parts)))
