"""Find and end the processes that commands started, including daemons, and no others.

Each command gets a number, its mark, which all of its descendants inherit in two ways: in an
environment variable and, on Linux, as their limit on file locks. The kernel has long ignored that
limit, and unlike the variable it outlasts `env -i` and servers that overwrite their process title.

Marks are drawn from a range that is derived from a marker, such as a session's id. A later run that
knows the marker can therefore find what a crashed run left behind.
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

from latchwork.utils.concurrency import run_to_completion

GRACE = 0.5  # A process has this many seconds between TERM and KILL.
_KILL_TIMEOUT = 2.0  # A process that is stuck in the kernel must not hang the run.
MARKS_VARIABLE = "LATCHWORK_MARKS"
_MARKS_IN_ENVIRONMENT = re.compile(MARKS_VARIABLE.encode() + rb"=([0-9:]+)")
_RLIMIT_LOCKS = 10
_MAX_LISTINGS = 10  # A busy machine always has newcomers.
_MARKS_PER_MARKER = 2**28

Finder = Callable[[], set[int]]


def new_mark(marker: str) -> int:
    """Return a random mark from the marker's range."""
    return _marks_of(marker)[int.from_bytes(os.urandom(4)) % _MARKS_PER_MARKER]


def marked(environment: Mapping[str, str], mark: int) -> dict[str, str]:
    """Return the environment with the mark added.

    Inherited marks are kept, so that an outer run still finds the commands of a run nested in it.
    """
    inherited = environment.get(MARKS_VARIABLE)
    return {**environment, MARKS_VARIABLE: f"{inherited}:{mark}" if inherited else str(mark)}


def mark_process(pid: int, mark: int) -> None:
    """Store the mark in a process's limit on file locks, where the system allows it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def find(marks: Container[int], sessions: Collection[int] = ()) -> set[int]:
    """Return the live processes that carry one of the marks or are in one of the process sessions."""
    pids: set[int] = set()
    seen: set[int] = set()
    # A process may fork and exit after it was listed, so a search that finds none looks at the newcomers.
    for _ in range(_MAX_LISTINGS):
        listing = dict(_list_from_proc(seen) if sys.platform == "linux" else _list_from_ps(seen))
        for pid, process_marks in listing.items():
            is_match = any(mark in marks for mark in process_marks) or _session_of(pid) in sessions
            if is_match and pid != os.getpid() and not _is_zombie(pid):
                pids.add(pid)
        if pids or not listing:
            break
        seen.update(listing)
    return pids


async def terminate(finder: Finder) -> set[int]:
    """Send TERM to the processes that `finder` returns, and KILL after GRACE. Return their pids.

    Cancelling this only cuts the grace period short.
    """
    pids = finder()
    remaining = pids
    try:
        _send(pids, signal.SIGTERM)
        _send(pids, signal.SIGCONT)  # A stopped process cannot act on TERM.
        deadline = time.monotonic() + GRACE
        while remaining and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
            remaining = finder()
    finally:
        if remaining:
            pids |= await run_to_completion(_kill(finder))
    return pids


async def end_survivors(marker: str) -> int:
    """Kill what the commands of an earlier run with this marker left behind, and return how many."""
    if not marker:
        return 0
    marks = _marks_of(marker)
    killed = await run_to_completion(_kill(lambda: find(marks)))
    return len(killed)


def kill_group(pid: int) -> None:
    """Send KILL to a process group, which may have ended already."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # On macOS, a dead group gives EPERM.
        os.killpg(pid, signal.SIGKILL)


def exists(pid: int) -> bool:
    """Return whether there is such a process or, for a negative number, such a process group."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def stat_fields(process: int | str) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the third on. The second is a name, which may have spaces."""
    return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()


def cpu_seconds(pid: int) -> float:
    """Return the CPU time that a process has used so far, or 0 if it is gone."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fields = stat_fields(pid)
            user_ticks, system_ticks = int(fields[11]), int(fields[12])
            return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
        return 0.0
    minutes, _, seconds = _ps("-o", "time=", "-p", str(pid)).strip().rpartition(b":")
    return float(minutes or 0) * 60 + float(seconds or 0)


def reap(pids: Collection[int]) -> None:
    """Reap these processes if they are our children, as orphans are when we are a container's init."""
    for pid in pids:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


async def _kill(finder: Finder) -> set[int]:
    killed: set[int] = set()
    deadline = time.monotonic() + _KILL_TIMEOUT
    # This repeats because a process may fork between the search and the signal.
    while time.monotonic() < deadline:
        signalled = _send(finder(), signal.SIGKILL)
        if not signalled:
            break
        killed |= signalled
        await asyncio.sleep(0.002)
    return killed


def _send(pids: set[int], signal_number: signal.Signals) -> set[int]:
    """Signal each process, and return those that the signal reached."""
    signalled = set()
    # A parent usually has the lower pid. Signalling it first stops it from starting its next command.
    for pid in sorted(pids):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal_number)
            signalled.add(pid)
    return signalled


def _marks_of(marker: str) -> range:
    digest = int.from_bytes(hashlib.sha256(os.fsencode(marker)).digest()[:5]) >> 6
    first = 2**62 + digest * _MARKS_PER_MARKER  # This is far above any limit that a person would set.
    return range(first, first + _MARKS_PER_MARKER)


def _marks_in(environment: bytes) -> list[int]:
    match = _MARKS_IN_ENVIRONMENT.search(environment)
    if not match:
        return []
    return [int(mark) for mark in match[1].split(b":") if 0 < len(mark) < 20]


def _list_from_proc(seen: Container[int]) -> Iterator[tuple[int, list[int]]]:
    for folder in Path("/proc").glob("[0-9]*"):
        pid = int(folder.name)
        if pid in seen:
            continue
        marks = []
        with contextlib.suppress(OSError):
            marks += _marks_in((folder / "environ").read_bytes())
        if sys.platform == "linux":
            with contextlib.suppress(OSError, ValueError):
                marks.append(resource.prlimit(pid, _RLIMIT_LOCKS)[0])
        yield pid, marks


def _list_from_ps(seen: Container[int]) -> Iterator[tuple[int, list[int]]]:
    listing = _ps("-axEww", "-o", "pid=,stat=,command=")
    for match in re.finditer(rb"(?m)^ *(\d+) +[^Z ](.*)", listing):
        if int(match[1]) not in seen:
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
