"""Picks a back end that can enforce the policy here, or says why none can."""

import contextlib
import os
import sys
from typing import Literal

from latchwork.errors import AgentError, Ending
from latchwork.workspace.sandbox import places
from latchwork.workspace.sandbox.base import Sandbox, UnavailableError
from latchwork.workspace.sandbox.policy import Policy

Backend = Literal["auto", "landlock", "bubblewrap", "seatbelt"]


def open_sandbox(policy: Policy, backend: Backend = "auto") -> Sandbox:
    if policy.mode == "off" and policy.network:
        return Sandbox(policy)
    warnings = _prepare(policy) if policy.mode != "off" else []
    reasons = []
    for name in _preferred(policy) if backend == "auto" else [backend]:
        try:
            sandbox = _open(name, policy)
        except (UnavailableError, OSError) as error:
            reasons.append(f"{name}: {error}")
        else:
            sandbox.warnings += warnings
            return sandbox
    raise AgentError(Ending.SANDBOX, "; ".join(reasons), _ways_on(policy, backend))


def _prepare(policy: Policy) -> list[str]:
    """Only what exists can be opened for writing. Gives a warning for each entry that cannot be."""
    places.make_caches(outside=places.real(policy.root))
    if policy.mode == "read-only":
        return []
    missing = [path for path in policy.opened if not os.path.lexists(path)]
    for path in missing:
        if not path.suffix:  # one that has a suffix may be meant as a file
            with contextlib.suppress(OSError):
                path.mkdir(parents=True)
    return [
        f"sandbox.writable names {path}, which does not exist"
        for path in missing
        if not os.path.lexists(path)
    ]


def _preferred(policy: Policy) -> list[Backend]:
    """Bubblewrap protects more, but takes from root the files of other users, and chown."""
    if sys.platform == "darwin":
        return ["seatbelt"]
    if policy.mode == "off":
        return ["landlock"]
    ours_inside = any(path.is_relative_to(places.real(policy.root)) for path in policy.ours)
    if os.geteuid() == 0 and policy.mode == "workspace" and policy.network and not ours_inside:
        return ["landlock", "bubblewrap"]
    return ["bubblewrap", "landlock"]


def _open(name: Backend, policy: Policy) -> Sandbox:
    if sys.platform != ("darwin" if name == "seatbelt" else "linux"):
        raise UnavailableError("not made for this operating system")
    if name == "seatbelt":
        from latchwork.workspace.sandbox.seatbelt import Seatbelt

        return Seatbelt(policy)
    if name == "bubblewrap" and policy.mode != "off":
        from latchwork.workspace.sandbox.bubblewrap import Bubblewrap

        return Bubblewrap(policy)
    from latchwork.workspace.sandbox.landlock import Landlock, NetworkFilter

    return NetworkFilter(policy) if policy.mode == "off" else Landlock(policy)


def _ways_on(policy: Policy, backend: Backend) -> list[str]:
    steps = []
    if backend != "auto":
        steps.append("set sandbox.backend to auto")
    elif sys.platform == "linux":
        steps.append("install bubblewrap, and allow it user namespaces")
    flags = "--sandbox off" if policy.network else "--sandbox off --network on"
    return [*steps, f"if this already runs in a container or a throwaway machine, pass {flags}"]
