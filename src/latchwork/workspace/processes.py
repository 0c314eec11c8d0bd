"""Finds and ends the processes that commands started, wherever they went, and no others.

Each command gets a number, its mark, which all of its descendants inherit in two ways: in an
environment variable and, on Linux, as their limit on file locks. The kernel has long ignored that
limit, and unlike the variable it outlasts `env -i` and servers that overwrite their process title.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from pathlib import Path

GRACE = 0.5  # seconds from TERM to KILL
_KILL_PATIENCE = 2.0  # a process stuck in the kernel must not hang us
MARKS_VARIABLE = "LATCHWORK_MARKS"
_MARKS_IN_ENVIRONMENT = re.compile(MARKS_VARIABLE.encode() + rb"=([0-9:]+)")
_RLIMIT_LOCKS = 10
_MARKS_PER_MARKER = 2**28

Finder = Callable[[], set[int]]


def new_mark(marker: str) -> int:
    return _marks_of(marker)[int.from_bytes(os.urandom(4)) % _MARKS_PER_MARKER]


def marked(environment: Mapping[str, str], mark: int) -> dict[str, str]:
    """Marks add up, so a command that runs this program still owns all that follows."""
    inherited = environment.get(MARKS_VARIABLE)
    return {**environment, MARKS_VARIABLE: f"{inherited}:{mark}" if inherited else str(mark)}


def mark_process(pid: int, mark: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def find(marks: Container[int], sessions: Collection[int] = ()) -> set[int]:
    """The live processes that carry one of the marks or are in one of the process sessions."""
    listing = _list_from_proc() if sys.platform == "linux" else _list_from_ps()
    return {
        pid
        for pid, carried in listing
        if (any(mark in marks for mark in carried) or _session_of(pid) in sessions)
        and pid != os.getpid()
        and not _is_zombie(pid)
    }


async def end(finder: Finder) -> set[int]:
    """TERM, a moment to tidy up, then KILL, which cancellation only brings forward. Gives the pids."""
    found = left = finder()
    try:
        _send(found, signal.SIGTERM)
        _send(found, signal.SIGCONT)  # a stopped process cannot act on TERM
        deadline = time.monotonic() + GRACE
        while left and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
            left = finder()
    finally:
        if left:
            found |= _kill(finder)
    return found


def end_survivors(marker: str) -> int:
    """Kill what the commands of an earlier run with this marker left behind, and say how many."""
    marks = _marks_of(marker)
    return len(_kill(lambda: find(marks))) if marker else 0


def exists(pid: int) -> bool:
    """Whether there is such a process or, for a negative number, such a process group."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def stat_fields(process: int | str) -> list[bytes]:
    """Linux's /proc/PID/stat from its third field on: the second, the name, may hold anything."""
    return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()


def cpu_seconds(pid: int) -> float:
    """What a process has used so far; 0 if it is gone."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fields = stat_fields(pid)
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return 0.0
    minutes, _, seconds = _ps("-o", "time=", "-p", str(pid)).strip().rpartition(b":")
    return float(minutes or 0) * 60 + float(seconds or 0)


def reap(pids: Collection[int]) -> None:
    """Orphans fall to us when we are a container's first process; otherwise init reaps them."""
    for pid in pids:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def _kill(finder: Finder) -> set[int]:
    killed: set[int] = set()
    deadline = time.monotonic() + _KILL_PATIENCE
    # Again and again, as they may fork between our look and our signal.
    while time.monotonic() < deadline and (hit := _send(finder(), signal.SIGKILL)):
        killed |= hit
        time.sleep(0.002)
    return killed


def _send(pids: set[int], number: signal.Signals) -> set[int]:
    hit = set()
    for pid in sorted(pids):  # parents first as a rule, so that none goes on to its next command
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            hit.add(pid)
    return hit


def _marks_of(marker: str) -> range:
    digest = int.from_bytes(hashlib.sha256(os.fsencode(marker)).digest()[:5]) >> 6
    first = 2**62 + digest * _MARKS_PER_MARKER  # far above any limit that a person would set
    return range(first, first + _MARKS_PER_MARKER)


def _marks_in(environment: bytes) -> list[int]:
    match = _MARKS_IN_ENVIRONMENT.search(environment)
    return [int(mark) for mark in match[1].split(b":") if 0 < len(mark) < 20] if match else []


def _list_from_proc() -> Iterator[tuple[int, list[int]]]:
    for folder in Path("/proc").glob("[0-9]*"):
        pid, marks = int(folder.name), []
        with contextlib.suppress(OSError):
            marks += _marks_in((folder / "environ").read_bytes())
        if sys.platform == "linux":
            with contextlib.suppress(OSError, ValueError):
                marks.append(resource.prlimit(pid, _RLIMIT_LOCKS)[0])
        yield pid, marks


def _list_from_ps() -> Iterator[tuple[int, list[int]]]:
    listing = _ps("-axEww", "-o", "pid=,stat=,command=")
    for match in re.finditer(rb"(?m)^ *(\d+) +[^Z ](.*)", listing):
        yield int(match[1]), _marks_in(match[2])


def _ps(*options: str) -> bytes:
    return subprocess.run(["/bin/ps", *options], stdin=subprocess.DEVNULL, capture_output=True, env={}).stdout


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _is_zombie(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return not exists(pid)
    # A process whose main thread has ended reads as a zombie while its other threads run on.
    return b"\nState:\tZ" in status and not re.search(rb"\nThreads:\t(?![01]\n)", status)


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives EPERM for a dead group
        os.killpg(pid, signal.SIGKILL)
