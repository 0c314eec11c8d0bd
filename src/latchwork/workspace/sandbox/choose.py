"""Picks a back end that can enforce the policy here, or says why none can."""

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
    if policy.mode != "off":
        places.make_caches(outside=places.real(policy.root))
    reasons = []
    for name in _preferred(policy) if backend == "auto" else [backend]:
        try:
            return _open(name, policy)
        except (UnavailableError, OSError) as error:
            reasons.append(f"{name}: {error}")
    raise AgentError(Ending.SANDBOX, "; ".join(reasons), _ways_on(policy, backend))


def _preferred(policy: Policy) -> list[Backend]:
    return ["seatbelt"] if sys.platform == "darwin" else ["landlock"]


def _open(name: Backend, policy: Policy) -> Sandbox:
    if sys.platform != "linux" or name != "landlock":
        raise UnavailableError("not on this system")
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
