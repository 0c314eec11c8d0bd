"""The macOS back end, which runs each command under `sandbox-exec` with a generated profile."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from latchwork.workspace.sandbox.base import Process, Sandbox, UnavailableError
from latchwork.workspace.sandbox.policy import Access, Policy

_RULES = {
    Access.NONE: "(deny file-read-data file-write* {0})",
    Access.READ: "(allow file-read-data {0}) (deny file-write* {0})",
    Access.WRITE: "(allow file-read-data file-write* {0})",
}
_DEVICES = r'(allow file-write* (regex #"^/dev/(null|zero|u?random|ptmx|tty.*|fd/.*|dtracehelper)$"))'
_NO_ESCAPE = "(deny signal) (allow signal (target same-sandbox)) (deny lsopen appleevent-send job-creation)"
_LOOPBACK_ONLY = (
    '(deny network-outbound (remote ip "*:*")) (allow network-outbound (remote ip "localhost:*"))'
)


class Seatbelt(Sandbox):
    """Confines commands with the sandbox of macOS."""

    name = "seatbelt"

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        if policy.mode == "workspace":
            self.read_only_paths = policy.git_controls
        self._wrapper = ["/usr/bin/sandbox-exec", *options(policy), "--"]
        self._probe()
        if policy.mode == "read-only":
            self._use_private_temp()

    def spawn(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], output: int) -> Process:
        return super().spawn([*self._wrapper, *argv], cwd, env, output)

    def _probe(self) -> None:
        """Raise UnavailableError unless an empty command runs. Inside another sandbox, it does not."""
        empty = [*self._wrapper, "/bin/sh", "-c", ":"]
        try:
            probe = subprocess.run(empty, input=b"", capture_output=True, env={}, cwd="/", timeout=10)
        except subprocess.TimeoutExpired:
            raise UnavailableError("it hangs") from None
        if probe.returncode:
            raise UnavailableError(probe.stderr.decode(errors="replace").strip() or "it would not start")


def options(policy: Policy) -> list[str]:
    """Return the options of `sandbox-exec` that enforce the policy.

    In a profile the last rule that matches wins. Paths are passed as parameters, so that no file name
    can be read as part of the profile.
    """
    parameters: dict[Path, str] = {}

    def path_filter(kind: str, path: Path) -> str:
        name = parameters.setdefault(path, f"P{len(parameters)}")
        return f'({kind} (param "{name}"))'

    profile = ["(version 1)", "(allow default)"]
    if policy.mode != "off":
        rules = policy.rules | dict.fromkeys(policy.git_controls, Access.READ)
        protected_parents: set[Path] = set()
        for path, access in rules.items():
            profile.append(_RULES[access].format(path_filter("subpath", path)))
            if access != Access.WRITE:
                protected_parents.update(path.parents)
        # Without these rules, a protected path could be moved away with its parent.
        for parent in sorted(protected_parents):
            profile.append(f"(deny file-write-unlink {path_filter('literal', parent)})")
        for path in policy.blocked_sockets:
            profile.append(f"(deny network-outbound {path_filter('subpath', path)})")
        profile += [_DEVICES, _NO_ESCAPE]
    if not policy.network:
        profile.append(_LOOPBACK_ONLY)
    definitions = [f"-D{name}={path}" for path, name in parameters.items()]
    return ["-p", "\n".join(profile), *definitions]
