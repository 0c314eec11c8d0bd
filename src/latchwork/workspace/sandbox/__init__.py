"""Confine what commands and file tools can reach.

`open_sandbox` picks a back end that can enforce a `Policy` on this machine, or says why none can.
"""

import contextlib
import os
import sys
from pathlib import Path
from typing import Literal

from latchwork.core.errors import AgentError, ExitReason
from latchwork.workspace.sandbox.base import Sandbox, UnavailableError
from latchwork.workspace.sandbox.caches import make_caches
from latchwork.workspace.sandbox.locations import resolve_links
from latchwork.workspace.sandbox.outputs import Placeholders
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.sandbox.redirects import redirections

Backend = Literal["auto", "landlock", "bubblewrap", "seatbelt"]

_APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def open_sandbox(policy: Policy, backend: Backend = "auto") -> Sandbox:
    """Return the first back end that works here. Raise an AgentError with each one's reason if none does."""
    if policy.mode == "off" and policy.network:
        return Sandbox(policy)
    warnings = _create_writable_folders(policy)
    placeholders = Placeholders(policy.outputs)
    candidates = _preferred_backends(policy) if backend == "auto" else [backend]
    reasons: dict[str, str] = {}
    for name in candidates:
        try:
            sandbox = _open_backend(name, policy)
        except (UnavailableError, OSError) as error:
            reasons[name] = str(error)
        else:
            sandbox.warnings += warnings
            sandbox.environment |= redirections(policy)
            sandbox.resources.callback(placeholders.remove_unused)
            if sandbox.name == "landlock":
                sandbox.notice = _landlock_notice(backend, reasons.get("bubblewrap"))
            return sandbox
    placeholders.remove_unused()
    cause = "; ".join(f"{name}: {reason}" for name, reason in reasons.items())
    raise AgentError(ExitReason.SANDBOX, cause, _next_steps(policy, backend))


def _landlock_notice(backend: Backend, bubblewrap_problem: str | None) -> str:
    """Return the line that says that the weaker back end is in use, and why."""
    if bubblewrap_problem:
        reason = f"bubblewrap would, but cannot be used: {bubblewrap_problem.splitlines()[0]}"
        if "bwrap:" in bubblewrap_problem and _apparmor_restricts_namespaces():
            reason += "; AppArmor restricts user namespaces here, so bwrap needs a profile that allows them"
    elif backend == "auto":
        reason = "root gets it first; sandbox.backend chooses another"
    else:
        reason = "sandbox.backend chose it"
    return f"the sandbox is Landlock, which does not protect git hooks or file modes ({reason})"


def _apparmor_restricts_namespaces() -> bool:
    """Return whether the setting is on with which Ubuntu 24.04 and later block bubblewrap."""
    try:
        return _APPARMOR_SETTING.read_bytes().strip() == b"1"
    except OSError:
        return False


def _create_writable_folders(policy: Policy) -> list[str]:
    """Create the folders that should be writable, and return a warning for each path that is still missing.

    A back end can only grant access to a path that exists.
    """
    if policy.mode == "off":
        return []
    make_caches(outside=resolve_links(policy.root))
    for shared in policy.shared_folders:
        with contextlib.suppress(OSError):
            shared.own_folder.mkdir(parents=True)
    if policy.mode == "read-only":
        return []
    missing = [path for path in policy.writable_paths if not os.path.lexists(path)]
    for path in missing:
        if not path.suffix:  # A name with a suffix may be meant as a file.
            with contextlib.suppress(OSError):
                path.mkdir(parents=True)
    still_missing = [path for path in missing if not os.path.lexists(path)]
    return [f"sandbox.writable names {path}, which does not exist" for path in still_missing]


def _preferred_backends(policy: Policy) -> list[Backend]:
    """Return the back ends to try, best first."""
    if sys.platform == "darwin":
        return ["seatbelt"]
    if policy.mode == "off":
        return ["landlock"]
    # Bubblewrap protects more, but in it root can neither chown nor write the files of other users.
    root = resolve_links(policy.root)
    has_internal_path = any(path.is_relative_to(root) for path in policy.internal_paths)
    landlock_suffices = policy.mode == "workspace" and policy.network and not has_internal_path
    if os.geteuid() == 0 and landlock_suffices:
        return ["landlock", "bubblewrap"]
    return ["bubblewrap", "landlock"]


def _open_backend(name: Backend, policy: Policy) -> Sandbox:
    platform = "darwin" if name == "seatbelt" else "linux"
    if sys.platform != platform:
        raise UnavailableError("not made for this operating system")
    # Each operating system loads only its own back ends.
    if name == "seatbelt":
        from latchwork.workspace.sandbox.seatbelt import Seatbelt

        return Seatbelt(policy)
    from latchwork.workspace.sandbox.linux import Bubblewrap, Landlock, NetworkFilter

    if policy.mode == "off":
        return NetworkFilter(policy)
    if name == "bubblewrap":
        return Bubblewrap(policy)
    return Landlock(policy)


def _next_steps(policy: Policy, backend: Backend) -> list[str]:
    steps = []
    if backend != "auto":
        steps.append("set sandbox.backend to auto")
    elif sys.platform == "linux":
        steps.append("install bubblewrap, and allow it user namespaces")
    flags = "--sandbox off" if policy.network else "--sandbox off --network on"
    steps.append(f"if this already runs in a container, another sandbox or a throwaway machine, pass {flags}")
    return steps
