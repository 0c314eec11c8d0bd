"""Tells a refusal by the sandbox from an ordinary error, and says which setting lifts it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.sandbox.places import real
from latchwork.workspace.sandbox.policy import Access, Policy, within

_DENIED = re.compile(
    r"permission denied|read-only file system|operation not permitted|resource busy|EACCES|EROFS", re.I
)
_MISSING = "No such file"  # bubblewrap shows a hidden folder as an empty one
_OFFLINE = re.compile(
    r"network is unreachable|ENETUNREACH|EAI_AGAIN|failure in name resolution|could(n't| not) resolve"
    r"|(failed to|could(n't| not)) connect|nodename nor servname",
    re.I,
)
# Quoted, absolute, or as in `sh: name: Permission denied` and `temporary file ./name: ...`.
_PATHS = re.compile(
    r"""['"`\u2018]([^'"`\u2019]+)['"\u2019]|(?<![\w.:])((?:~|\.\.?)?/[^\s:'"`,)]+)"""
    r"|(?<=[: ] )([^\s:]+)(?=: (?:Permission|Read-only|Operation|No such))"
    r"|(?<= file )([^\s:]+)(?=:)"
)
_LINES, _LINE_LENGTH = 20, 1000
NO_NETWORK = "the sandbox has the network off; --network on opens it"


class Announcer:
    """Passes each distinct note on once."""

    def __init__(self, listener: Callable[[str], object] | None) -> None:
        self._listener = listener
        self._told: set[str] = set()

    def tell(self, note: str) -> None:
        if self._listener and note not in self._told:
            self._told.add(note)
            self._listener(note)


def explain(policy: Policy, path: Path) -> str:
    """Why a path that the policy closes is closed."""
    if within(path, policy.ours):
        return f"the sandbox protects {path}, which is latchwork's own; only --sandbox off opens it"
    if policy.access(path) == Access.NONE:
        return f"the sandbox hides {path}, which may hold credentials; sandbox.writable opens it"
    if policy.read_only_mode:
        return f"{policy.read_only_mode} mode forbids changes: the sandbox is read-only, temp folders aside"
    if policy.mode == "read-only":
        return "the sandbox is read-only, temp folders aside; --sandbox workspace allows changes"
    return f"the sandbox allows no writing to {path}, outside the workspace; sandbox.writable opens it"


def diagnose(sandbox: Sandbox, output: str) -> str | None:
    """The note for a failed command, if its output points to the sandbox."""
    policy = sandbox.policy
    lines = output.splitlines() if policy.mode != "off" else []
    suspects = [line[:_LINE_LENGTH] for line in lines if _MISSING in line or _DENIED.search(line)]
    for line in reversed(suspects[-_LINES:]):
        for path in _paths_in(line, policy.root):
            hidden = policy.access(path) == Access.NONE or within(path, policy.services)
            if (hidden or (_DENIED.search(line) and _user_may_write(path))) and (
                note := _blame(sandbox, path)
            ):
                return note
    return NO_NETWORK if not policy.network and _OFFLINE.search(output) else None


def _paths_in(line: str, root: Path) -> Iterator[Path]:
    for match in _PATHS.finditer(line):
        name = match[match.lastindex or 0]
        # A line may start with the name of the program that complains.
        speaker = match.start() == 0 and not _DENIED.match(line[match.end() + 2 :])
        if not speaker and "\0" not in name:
            yield real(root / name)


def _blame(sandbox: Sandbox, path: Path) -> str | None:
    policy = sandbox.policy
    for closed in (*sandbox.sealed, *policy.services):
        if path.is_relative_to(closed):
            return f"the sandbox closes {closed}, which could lead out of it; sandbox.writable opens it"
    if policy.access(path) != Access.WRITE:
        return explain(policy, path)
    if path.parent in sandbox.fixed:
        return (
            f"the sandbox allows no new entry in {path.parent}, which holds protected files; "
            "use $TMPDIR, or set sandbox.backend to bubblewrap"
        )
    return None


def _user_may_write(path: Path) -> bool:
    """If not, the command would have failed without the sandbox too."""
    return os.access(next(each for each in (path, *path.parents) if os.path.lexists(each)), os.W_OK)
