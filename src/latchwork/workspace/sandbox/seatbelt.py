"""macOS's sandbox, in whose profiles the last rule that matches wins."""

from collections.abc import Callable, Sequence
from pathlib import Path

from latchwork.workspace.sandbox.base import Sandbox, T, try_out
from latchwork.workspace.sandbox.policy import Access, Policy

_RULES = {
    Access.NONE: "(deny file-read-data file-write* {0})",
    Access.READ: "(allow file-read-data {0}) (deny file-write* {0})",
    Access.WRITE: "(allow file-read-data file-write* {0})",
}
_DEVICES = r'(allow file-write* (regex #"^/dev/(null|zero|u?random|ptmx|tty.*|fd/.*|dtracehelper)$"))'
_STAY_INSIDE = "(deny signal) (allow signal (target same-sandbox)) (deny lsopen appleevent-send job-creation)"
_LOOPBACK_ONLY = (
    '(deny network-outbound (remote ip "*:*")) (allow network-outbound (remote ip "localhost:*"))'
)


class Seatbelt(Sandbox):
    name = "seatbelt"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.sealed = policy.git_controls if policy.mode == "workspace" else []
        self._options = options(policy)
        try_out(self)
        if policy.mode == "read-only":
            self._use_private_temp()

    def launch(self, argv: Sequence[str], spawn: Callable[[Sequence[str]], T]) -> T:
        return spawn(["/usr/bin/sandbox-exec", *self._options, "--", *argv])


def options(policy: Policy) -> list[str]:
    """Paths go in as parameters, so that no name can be read as part of the profile."""
    numbers: dict[Path, int] = {}

    def match(kind: str, path: Path) -> str:
        return f'({kind} (param "P{numbers.setdefault(path, len(numbers))}"))'

    profile = ["(version 1)", "(allow default)"]
    if policy.mode != "off":
        rules = policy.rules | dict.fromkeys(policy.git_controls, Access.READ)
        profile += [_RULES[access].format(match("subpath", path)) for path, access in rules.items()]
        # Or a protected path could be moved away with its parent.
        parents = {up for path, access in rules.items() if access != Access.WRITE for up in path.parents}
        profile += [f"(deny file-write-unlink {match('literal', up)})" for up in sorted(parents)]
        profile += [f"(deny network-outbound {match('subpath', path)})" for path in policy.services]
        profile += [_DEVICES, _STAY_INSIDE]
    if not policy.network:
        profile.append(_LOOPBACK_ONLY)
    return ["-p", "\n".join(profile), *(f"-DP{number}={path}" for path, number in numbers.items())]
