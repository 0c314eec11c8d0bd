"""The Linux back ends: bubblewrap, Landlock and a filter that only cuts the network.

All three start commands from one restricted thread, so a command is confined from its first instruction.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from latchwork.utils.paths import cache_dir
from latchwork.workspace.sandbox import kernel
from latchwork.workspace.sandbox.base import Process, Sandbox, UnavailableError, spawn_unconfined
from latchwork.workspace.sandbox.launcher import Launcher
from latchwork.workspace.sandbox.locations import resolve_links
from latchwork.workspace.sandbox.policy import Access, Policy, access_under

_WRITABLE_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class ThreadSandbox(Sandbox):
    """Starts processes from a dedicated thread, whose restrictions they inherit."""

    def spawn(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> Process:
        return self._thread.submit(spawn_unconfined, argv, cwd, env, output).result()

    def close(self) -> None:
        self._thread.shutdown()
        super().close()

    def _start_thread(
        self, ruleset: kernel.Ruleset | None, *, network: bool, keep_capabilities: bool
    ) -> None:
        def confine() -> None:
            # Landlock puts this thread in the commands' domain, so they could otherwise read our memory.
            kernel.forbid_inspection()
            kernel.forbid_new_privileges()
            if not keep_capabilities:
                kernel.keep_only_build_capabilities()
            kernel.install_seccomp_filter(network)
            if ruleset:
                ruleset.restrict_thread()

        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="sandbox")
        try:
            self._thread.submit(confine).result()
        except OSError as error:
            self.close()
            raise UnavailableError(f"the kernel refused ({error.strerror})") from None
        finally:
            if ruleset:
                ruleset.close()


class NetworkFilter(ThreadSandbox):
    """Cuts the network and leaves files alone, for `--sandbox off --network off`."""

    name = "seccomp"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._start_thread(None, network=False, keep_capabilities=True)


class Landlock(ThreadSandbox):
    """Confines commands with the kernel's Landlock, which needs nothing installed."""

    name = "landlock"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._check_version()
        rules = self._enforceable_rules()
        ruleset = kernel.Ruleset(kernel.ALL_RIGHTS)

        readable = {path: access >= Access.READ for path, access in rules.items()}
        # Denying one device makes the ruleset grant /dev entry by entry, which leaves out the disks.
        readable[Path("/dev/mem")] = False
        ruleset.allow(kernel.READ, readable)

        writable = {path: access == Access.WRITE for path, access in rules.items()}
        self.frozen_folders = ruleset.allow(kernel.WRITE, writable)
        ruleset.allow(kernel.WRITE, {Path("/dev", name): True for name in _WRITABLE_DEVICES})

        sockets = dict.fromkeys([Path("/"), resolve_links(policy.root), *policy.writable_paths], True)
        sockets |= dict.fromkeys(policy.blocked_sockets, False)
        no_new_sockets = ruleset.allow(kernel.CONNECT, sockets)

        self._start_thread(ruleset, network=policy.network, keep_capabilities=False)
        temp = resolve_links(tempfile.gettempdir())
        if temp in self.frozen_folders or temp in no_new_sockets or policy.mode == "read-only":
            self._use_private_temp()
        for shared in policy.shared_folders:
            if shared.path in self.frozen_folders and (stand_in := shared.make_stand_in()):
                self.environment[shared.variable] = str(stand_in)

    def _check_version(self) -> None:
        version = kernel.landlock_version()
        if version == 0:
            raise UnavailableError("the kernel lacks it, or a container blocks it")
        if version == 1:
            raise UnavailableError("before Linux 5.19 it forbids moving files between folders")
        if version == 2:
            self.warnings.append("before Linux 6.2, Landlock cannot stop a command from emptying a file")

    def _enforceable_rules(self) -> dict[Path, Access]:
        """Return the policy's rules without those that protect a path inside a writable workspace.

        Such a rule would stop commands from creating files in the workspace. A read-only file or our cache
        is given up with a warning. Any other protected path makes this back end unavailable.
        """
        root = resolve_links(self.policy.root)
        cache = cache_dir()
        rules = dict(self.policy.rules)
        if rules.get(root) != Access.WRITE:
            return rules
        for path, access in self.policy.rules.items():
            if access == Access.WRITE or not path.is_relative_to(root):
                continue
            is_cache = cache is not None and path == resolve_links(cache)
            if access == Access.NONE or not (path.is_file() or is_cache):
                raise UnavailableError(f"it cannot protect {path}, which lies inside the workspace")
            self.warnings.append(f"commands can change {path}: in the workspace, only bubblewrap protects it")
            del rules[path]
        return rules


class Bubblewrap(ThreadSandbox):
    """Gives commands a view of the file system in which only the policy's folders are writable.

    There is no process namespace, because one command must be able to stop a server that another started.
    """

    name = "bubblewrap"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._program = _find_bwrap(policy)
        if os.geteuid() == 0 and policy.root.stat().st_uid != 0:
            raise UnavailableError("in it, root has no rights in a workspace that another user owns")
        if policy.mode == "workspace":
            self.read_only_paths = policy.git_controls
        rules = policy.rules | dict.fromkeys(self.read_only_paths, Access.READ)
        self._mounts = _plan_mounts(rules | dict.fromkeys(policy.blocked_sockets, Access.NONE))
        # Landlock adds what mounts cannot do: it keeps signals and abstract sockets inside.
        scopes = None
        if kernel.landlock_version() >= kernel.SCOPES_SINCE:
            scopes = kernel.Ruleset(handled_rights=0)
        self._start_thread(scopes, network=True, keep_capabilities=True)
        try:
            self._start_launcher()
        except (UnavailableError, OSError):
            self.close()
            raise
        if policy.mode == "read-only":
            self._use_private_temp()

    def spawn(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> Process:
        # Only a path that exists can be mounted, so a new one needs a new sandbox.
        if not self._launcher.is_intact or self._existing != self._existing_paths():
            self._launcher.retire()
            try:
                self._start_launcher()
            except UnavailableError as error:
                raise OSError(f"the sandbox cannot be started again: {error}") from None
        return self._launcher.spawn(argv, cwd, env, output)

    def _start_launcher(self) -> None:
        existing = self._existing_paths()
        self._launcher = self._thread.submit(Launcher, [self._program, *self._options(), "--"]).result()
        self._existing = existing
        self.resources.callback(self._launcher.close)

    def _existing_paths(self) -> list[bool]:
        return [os.access(path, os.F_OK) for path in self._mounts]

    def _options(self) -> list[str]:
        # Without a user namespace, root could escape through /proc/PID/root of bwrap itself.
        options = ["--unshare-user", "--cap-drop", "ALL"]
        if os.geteuid() == 0:
            for capability in kernel.BUILD_CAPABILITIES:
                options += ["--cap-add", f"CAP_{capability}"]
        if not self.policy.network:
            options.append("--unshare-net")
        remounts = []  # These come last, because a hidden folder may need mount points made in it.
        for path, access in self._mounts.items():
            name = str(path)
            if access == Access.WRITE:
                bind = "--dev-bind-try" if name.startswith("/dev/") else "--bind-try"
                options += [bind, name, name]
            elif access == Access.READ:
                options += ["--ro-bind-try", name, name]
            elif path.is_dir():
                options += ["--tmpfs", name]
                remounts += ["--remount-ro", name]
            elif path.exists():
                options += ["--ro-bind", os.devnull, name]
            if name == "/":
                options += ["--dev", "/dev"]
        return options + remounts


def _find_bwrap(policy: Policy) -> str:
    """Return the path of bwrap. One in the workspace does not count, as a command could have put it there."""
    program = shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")
    if not program or resolve_links(program).is_relative_to(resolve_links(policy.root)):
        raise UnavailableError("bwrap is not installed")
    return str(resolve_links(program))


def _plan_mounts(rules: dict[Path, Access]) -> dict[Path, Access]:
    """Return the mounts that enforce the rules, parents first.

    There are no more than are needed, because a file cannot be renamed across a mount.
    """
    mounts = {Path("/"): rules[Path("/")]}
    for path, access in rules.items():
        parent_access = access_under(rules, path.parent)
        if access == parent_access:
            continue
        mounts[path] = access
        if parent_access != Access.WRITE:
            continue
        if not path.exists():
            path.mkdir(parents=True)  # Otherwise a command could create it.
        # A mount point cannot be renamed, so the protected path cannot be swapped for a copy.
        for parent in path.parents:
            if access_under(rules, parent) == Access.WRITE:
                mounts[parent] = Access.WRITE
    return {path: mounts[path] for path in sorted(mounts, key=lambda path: len(path.parts))}
