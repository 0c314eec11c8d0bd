"""Tell a refusal by the sandbox from an ordinary error, and say which setting lifts it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.sandbox.locations import is_within, resolve_links
from latchwork.workspace.sandbox.policy import Access, Policy

_DENIED = re.compile(
    r"permission denied|read-only file system|operation not permitted|resource busy|EACCES|EROFS"
    r"|not write?-?able|check your permissions"
    r"|ENOENT: no such file or directory, mkdir",  # Node.js says this of a read-only file system.
    re.I,
)
# Programs written in Rust, and npm, may give the path on a line near the one with the error's code.
_CODE_APART = re.compile(r"\(os error \d+\)|errno E[A-Z]+$")
_START_OF_ERROR = re.compile(r"error|failed", re.I)
_QUOTED = re.compile(r"""(['"`]).+?\1""")
_TEMPORARY_NAME = re.compile(r"^[._]tmp|\.tmp$")
_MISSING = "No such file"  # Bubblewrap shows a hidden folder as an empty one.
_OFFLINE = re.compile(
    r"network is unreachable|ENETUNREACH|EAI_AGAIN|failure in name resolution|could(n't| not) resolve"
    r"|(failed to|could(n't| not)) connect|nodename nor servname",
    re.I,
)
# A path is quoted, is absolute, or appears as in `sh: name: Permission denied` or `temporary file name: ...`.
# What follows the `://` of an address is no path.
_PATHS = re.compile(
    r"""['"`\u2018]([^'"`\u2019]+)['"`\u2019]|(?<![\w.:])(?<!:/)((?:~|\.\.?)?/[^\s:'"`,)]+)"""
    r"|(?<=[: ] )([^\s:]+)(?=: (?:Permission|Read-only|Operation|No such))"
    r"|(?<= file )([^\s:]+)(?=:)"
)
_UNQUOTED = 2  # This is the group of _PATHS for an absolute path without quotes.
_MAX_LINES = 20
_MAX_WRAPPED_LINES = 4
_MAX_LINE_LENGTH = 1000
_NO_NETWORK = "the sandbox has the network off; --network on opens it"
_NESTING_REFUSED = "sandbox_apply: Operation not permitted"
_NO_NESTING = (
    "macOS lets no command start a sandbox inside this one; turn the command's own off"
    " (swift takes --disable-sandbox), or pass --sandbox off"
)


class RefusalReporter:
    """Passes each distinct note about the sandbox to a listener, once."""

    def __init__(self, listener: Callable[[str], object] | None) -> None:
        self._listener = listener
        self._reported: set[str] = set()

    def report(self, note: str) -> None:
        if self._listener and note not in self._reported:
            self._reported.add(note)
            self._listener(note)


def explain(policy: Policy, path: Path) -> str:
    """Return why the policy denies access to `path`, and the setting that would allow it."""
    if is_within(path, policy.internal_paths):
        return f"the sandbox protects {path}, which is latchwork's own; only --sandbox off opens it"
    if policy.access(path) == Access.NONE:
        return f"the sandbox hides {path}, which may hold credentials; sandbox.writable opens it"
    if policy.read_only_mode:
        return f"{policy.read_only_mode} mode forbids changes: the sandbox is read-only, temp folders aside"
    if policy.mode == "read-only":
        return "the sandbox is read-only, temp folders aside; --sandbox workspace allows changes"
    return f"the sandbox allows no writing to {path}, outside the workspace; sandbox.writable opens it"


def diagnose(sandbox: Sandbox, output: str) -> str | None:
    """Return a note for a failed command if its output shows a refusal by the sandbox."""
    policy = sandbox.policy
    if sandbox.name == "seatbelt" and _NESTING_REFUSED in output:
        return _NO_NESTING if policy.network else f"{_NO_NESTING} --network on"
    if policy.mode != "off":
        note = _diagnose_paths(sandbox, output)
        if note:
            return note
    if not policy.network and _OFFLINE.search(output):
        return _NO_NETWORK
    return None


def _diagnose_paths(sandbox: Sandbox, output: str) -> str | None:
    """Return the note for the last error in the output that names a path which the sandbox denies."""
    policy = sandbox.policy
    lines = [line for line in output.splitlines() if line.strip()]
    errors = [index for index, line in enumerate(lines) if _MISSING in line or _DENIED.search(line)]
    for index in reversed(errors[-_MAX_LINES:]):
        is_denied = _DENIED.search(lines[index][:_MAX_LINE_LENGTH])
        for path in _paths_of_error(lines, index, policy.root):
            is_hidden = policy.access(path) == Access.NONE or is_within(path, policy.blocked_sockets)
            if is_hidden or (is_denied and _user_may_write(path)):
                note = _note_for_path(sandbox, path)
                if note:
                    return note
    return None


def _paths_of_error(lines: Sequence[str], index: int, root: Path) -> list[Path]:
    """Return the paths that the error on one line is about."""
    error = lines[index]
    if error.rstrip().endswith((":", "at path")):
        # The path follows, and it may be wrapped inside its quotes.
        following = [line.strip() for line in lines[index + 1 : index + 1 + _MAX_WRAPPED_LINES]]
        if quoted := _QUOTED.match("".join(following)):
            error += f" {quoted[0]}"
    paths = list(_paths_in(error[:_MAX_LINE_LENGTH], root))
    if paths or not _CODE_APART.search(error):
        return paths
    for line in reversed(lines[max(index - _MAX_WRAPPED_LINES, 0) : index]):
        paths += _paths_in(line[:_MAX_LINE_LENGTH], root)
        if paths and _START_OF_ERROR.search(line):
            break
    return paths


def _paths_in(line: str, root: Path) -> Iterator[Path]:
    position = 0
    while match := _PATHS.search(line, position):
        name, position = match[match.lastindex or 0], match.end()
        if "\0" in name:
            continue
        if match.lastindex == _UNQUOTED and (longer := _with_spaces(name, line[position:])):
            name, position = longer, match.start() + len(longer)
        # A line may start with the name of the program that reports the error.
        is_program = match.start() == 0 and not _DENIED.match(line[position + 2 :])
        if not is_program:
            yield resolve_links(root / name)


def _with_spaces(start: str, rest: str) -> str | None:
    """Return the whole of an unquoted path that runs on through a folder with a space in its name."""
    name = start + re.split(r"[:,\0]", rest)[0].rstrip()
    end_of_folder = name.find("/", len(start))
    return name if end_of_folder > 0 and os.path.lexists(name[:end_of_folder]) else None


def _note_for_path(sandbox: Sandbox, path: Path) -> str | None:
    policy = sandbox.policy
    for blocked in (*sandbox.read_only_paths, *policy.blocked_sockets):
        if path.is_relative_to(blocked):
            return f"the sandbox closes {blocked}, which could lead out of it; sandbox.writable opens it"
    if policy.access(path) != Access.WRITE:
        # A temporary file has another name each time, so only opening its folder helps.
        return explain(policy, path.parent if _TEMPORARY_NAME.search(path.name) else path)
    new_entry = next((each for each in (path, *path.parents) if each.parent in sandbox.frozen_folders), None)
    if new_entry and (new_entry == path or not os.path.lexists(new_entry)):
        return (
            f"the sandbox allows no new entry in {new_entry.parent}, which holds protected files; "
            f"name {new_entry} in sandbox.writable, use $TMPDIR, or set sandbox.backend to bubblewrap"
        )
    return None


def _user_may_write(path: Path) -> bool:
    """Return whether the user could write `path` without the sandbox."""
    nearest_existing = next(candidate for candidate in (path, *path.parents) if os.path.lexists(candidate))
    return os.access(nearest_existing, os.W_OK)
