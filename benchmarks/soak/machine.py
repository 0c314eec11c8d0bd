"""What the soak needs of Linux: disks that fill, and every orphan handed to this process."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
_BUBBLEWRAP = ["bwrap", "--unshare-user", "--ro-bind", "/", "/"]
_SET_CHILD_SUBREAPER = 36
_READ_ONLY, _REMOUNT, _BIND, _DETACH = 1, 32, 4096, 2
_ROOMY = 64 << 20
_DYING_SECONDS = 1
_libc = ctypes.CDLL(None, use_errno=True)


class Abilities(NamedTuple):
    mounts: bool
    bubblewrap: bool


def can_have_private_mounts():
    return _can_run_under(PRIVATE_MOUNTS)


def has_bubblewrap():
    return _can_run_under(_BUBBLEWRAP)


@contextmanager
def own_disk(folder):
    _mount(folder, 0, _ROOMY)
    try:
        yield
    finally:
        _must(_libc.umount2(bytes(folder), _DETACH))


@contextmanager
def read_only(folder):
    """Makes a folder read-only even for root, whom its permissions would not stop."""
    _must(_libc.mount(bytes(folder), bytes(folder), None, ctypes.c_ulong(_BIND), None))
    try:
        # In a user namespace, a remount may not drop these.
        locked = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        flags = ctypes.c_ulong(_REMOUNT | _BIND | _READ_ONLY | locked)
        _must(_libc.mount(None, bytes(folder), None, flags, None))
        yield
    finally:
        _must(_libc.umount2(bytes(folder), _DETACH))


def fill(folder, spare_pages):
    for _ in range(100):
        disk = os.statvfs(folder)
        pages = max(1, disk.f_blocks - disk.f_bfree + spare_pages)
        with suppress(OSError):  # more was written meanwhile
            return _mount(folder, _REMOUNT, pages * disk.f_bsize)
    raise OSError(f"{folder} cannot be shrunk")


def make_room(folder):
    _mount(folder, _REMOUNT, _ROOMY)


def adopt_orphans():
    _must(_libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def children(parent="self"):
    with suppress(OSError):
        lists = [task / "children" for task in Path(f"/proc/{parent}/task").iterdir()]
        return {int(pid) for each in lists for pid in _read(each).split()}
    return set()


def descendants(parent):
    return [pid for child in children(parent) for pid in (*descendants(child), child)]


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def end_strays(own, patience=_DYING_SECONDS):
    """Kills the children of this process, other than `own`, that still run. Returns their command lines."""
    deadline, strays = time.monotonic() + patience, []
    while left := [pid for pid in children() - own if not os.waitpid(pid, os.WNOHANG)[0]]:
        time.sleep(0.01)
        for pid in left if time.monotonic() > deadline else ():
            strays.append(_read(Path(f"/proc/{pid}/cmdline")).replace("\0", " "))
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return strays


def minds_signals(pid):
    """Whether our code has begun: before that, a signal meets the interpreter's own handling."""
    fields = dict(line.partition(":")[::2] for line in _read(Path(f"/proc/{pid}/status")).splitlines())
    if not fields or "Z" in fields["State"]:
        return True
    return bool((int(fields["SigBlk"], 16) | int(fields["SigCgt"], 16)) >> (signal.SIGTERM - 1) & 1)


def _can_run_under(wrapper):
    with suppress(FileNotFoundError):
        return subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0
    return False


def _read(path):
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _mount(folder, flags, size):
    _must(_libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(flags), b"size=%d,mode=700" % size))


def _must(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
