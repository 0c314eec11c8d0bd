"""The back ends that need nothing installed."""

import tempfile
from pathlib import Path

from latchwork.paths import cache_dir
from latchwork.workspace.sandbox import ruleset
from latchwork.workspace.sandbox.base import UnavailableError
from latchwork.workspace.sandbox.launcher import ThreadSandbox
from latchwork.workspace.sandbox.places import real
from latchwork.workspace.sandbox.policy import Access, Policy

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class NetworkFilter(ThreadSandbox):
    """For `--sandbox off --network off`."""

    name = "seccomp"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._start_thread(None, network=False, capabilities=True)


class Landlock(ThreadSandbox):
    name = "landlock"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._check_version()
        rules = self._enforceable_rules()
        allowed = ruleset.Ruleset(ruleset.EVERYTHING)
        # Naming a device makes /dev a split folder, which leaves out the disks.
        readable = {path: access >= Access.READ for path, access in rules.items()}
        allowed.allow(ruleset.READ, readable | {Path("/dev/mem"): False})
        writable = {path: access == Access.WRITE for path, access in rules.items()}
        self.fixed = allowed.allow(ruleset.WRITE, writable)
        allowed.allow(ruleset.WRITE, {Path("/dev", name): True for name in _DEVICES})
        sockets = dict.fromkeys([Path("/"), real(policy.root), *policy.opened], True)
        no_new_sockets = allowed.allow(ruleset.CONNECT, sockets | dict.fromkeys(policy.services, False))
        self._start_thread(allowed, network=policy.network, capabilities=False)
        if real(tempfile.gettempdir()) in (*self.fixed, *no_new_sockets) or policy.mode == "read-only":
            self._use_private_temp()

    def _check_version(self) -> None:
        version = ruleset.version()
        if version == 0:
            raise UnavailableError("the kernel lacks it, or a container blocks it")
        if version == 1:
            raise UnavailableError("before Linux 5.19 it forbids moving files between folders")
        if version == 2:
            self.warnings.append("before Linux 6.2, Landlock cannot stop a command from emptying a file")

    def _enforceable_rules(self) -> dict[Path, Access]:
        """A closed path in the workspace would cost the workspace its new files."""
        root, cache, rules = real(self.policy.root), cache_dir(), dict(self.policy.rules)
        if rules.get(root) != Access.WRITE:
            return rules
        for path, access in self.policy.rules.items():
            if access == Access.WRITE or not path.is_relative_to(root):
                continue
            if access == Access.NONE or not (path.is_file() or (cache and path == real(cache))):
                raise UnavailableError(f"it cannot protect {path}, which lies inside the workspace")
            self.warnings.append(f"commands can change {path}: in the workspace, only bubblewrap protects it")
            del rules[path]
        return rules
