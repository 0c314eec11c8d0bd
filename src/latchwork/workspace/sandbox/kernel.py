"""Wrap the Linux calls that Python lacks: capabilities, Landlock rulesets and seccomp filters."""

import contextlib
import ctypes
import errno
import os
import signal
import socket
import stat
import struct
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def _call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    c_arguments = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*c_arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


# Privileges and capabilities

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_CAP_SYS_PTRACE = 19
# Root needs these to build in a folder that another user owns. None of them reaches past the sandbox.
BUILD_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "SETGID": 6,
    "SETUID": 7,
    "NET_BIND_SERVICE": 10,
}


_vital_parents: list[int] = []  # This process dies with these, so commands must not signal them either.


def die_with_parent(parent: int) -> None:
    """Have the kernel kill this process when its parent, which has this id, ends."""
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)
    _vital_parents.append(parent)


def forbid_new_privileges() -> None:
    """Stop this thread and its children from gaining privileges, as through a setuid program."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def forbid_inspection() -> None:
    """Close this process's memory to every process that lacks CAP_SYS_PTRACE."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def keep_only_build_capabilities() -> None:
    """Drop every capability of this thread that is not in BUILD_CAPABILITIES."""
    _mask_capabilities(sum(1 << bit for bit in BUILD_CAPABILITIES.values()))


def drop_ptrace_capability() -> None:
    """Drop CAP_SYS_PTRACE for this thread and for everything that it starts."""
    _mask_capabilities(~(1 << _CAP_SYS_PTRACE))
    _call("prctl", _PR_CAPBSET_DROP, _CAP_SYS_PTRACE, 0, 0, 0)  # Root would otherwise regain it on exec.


def _mask_capabilities(mask: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    sets = ctypes.create_string_buffer(24)
    _call("capget", header, sets)
    # There are three 64-bit sets. Their low halves come first, and then their high halves.
    halves = struct.unpack("6I", sets.raw)
    low = [half & mask for half in halves[:3]]
    high = [half & (mask >> 32) for half in halves[3:]]
    _call("capset", header, struct.pack("6I", *low, *high))


# Landlock

_SYS_CREATE_RULESET = 444
_SYS_ADD_RULE = 445
_SYS_RESTRICT_SELF = 446
_QUERY_VERSION = 1
_RULE_PATH_BENEATH = 1
_O_PATH = 0o10000000

_WRITE_FILE = 1 << 1
_MAKE_AND_REMOVE = 0x1FF0  # These rights create and remove every kind of entry.
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER = 1 << 13
_TRUNCATE = 1 << 14
READ = 1 << 2
CONNECT = 1 << 16  # This is the right to connect to a unix socket.
WRITE = (_WRITE_FILE | _MAKE_AND_REMOVE | _REFER | _TRUNCATE) & ~_MAKE_DEVICES
ALL_RIGHTS = READ | WRITE | CONNECT | _MAKE_DEVICES
_FILE_RIGHTS = READ | _WRITE_FILE | _TRUNCATE | CONNECT  # The others apply only to folders.
_RIGHTS_SINCE = {_REFER: 2, _TRUNCATE: 3, CONNECT: 9}  # Each right needs this version of Landlock.

_SCOPES = 0b11  # These keep abstract unix sockets and signals inside the sandbox.
SCOPES_SINCE = 6


def landlock_version() -> int:
    """Return the kernel's Landlock ABI version, or 0 if it has no Landlock."""
    try:
        return _call("syscall", _SYS_CREATE_RULESET, 0, 0, _QUERY_VERSION)
    except OSError:
        return 0


class Ruleset:
    """A Landlock ruleset, which denies each of the handled rights wherever `allow` has not granted it."""

    def __init__(self, handled_rights: int) -> None:
        version = landlock_version()
        unsupported = sum(right for right, since in _RIGHTS_SINCE.items() if version < since)
        self._handled_rights = handled_rights & ~unsupported
        scopes = _SCOPES if version >= SCOPES_SINCE else 0
        attributes = struct.pack("QQQ", self._handled_rights, 0, scopes)
        self._descriptor = _call("syscall", _SYS_CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, rights: int, rules: Mapping[Path, bool]) -> list[Path]:
        """Grant the rights below each path that maps to True, except below one that maps to False.

        Landlock has no deny rules. So a folder above a denied path gets no rights itself, and its present
        entries are granted one by one. Return the folders that were split in this way.
        """
        if not rights & self._handled_rights:
            return []
        above_denied: set[str] = set()
        pending = []
        for rule_path, allowed in rules.items():
            if allowed:
                pending.append(str(rule_path))
            else:
                above_denied.update(map(str, rule_path.parents))
        has_rule = set(map(str, rules))
        split_folders = []
        while pending:
            path = pending.pop()
            if path not in above_denied:
                self._add_rule(path, rights)
                continue
            split_folders.append(Path(path))
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                pending += [entry.path for entry in entries if entry.path not in has_rule]
        return split_folders

    def restrict_thread(self) -> None:
        """Enforce the ruleset on the calling thread and on everything that it starts."""
        _call("syscall", _SYS_RESTRICT_SELF, self._descriptor, 0)

    def close(self) -> None:
        os.close(self._descriptor)

    def _add_rule(self, path: str, rights: int) -> None:
        with contextlib.suppress(OSError):  # A path that cannot be granted stays denied.
            descriptor = os.open(path, _O_PATH | os.O_NOFOLLOW)
            try:
                mode = os.fstat(descriptor).st_mode
                if stat.S_ISLNK(mode) or stat.S_ISBLK(mode):  # A block device would expose every file.
                    return
                rights &= self._handled_rights
                if not stat.S_ISDIR(mode):
                    rights &= _FILE_RIGHTS
                rule = struct.pack("=Qi", rights, descriptor)
                _call("syscall", _SYS_ADD_RULE, self._descriptor, _RULE_PATH_BENEATH, rule, 0)
            finally:
                os.close(descriptor)


# Seccomp


class _Machine(NamedTuple):
    """The numbers by which seccomp knows a processor and its system calls."""

    architecture: int
    socket_call: int
    signal_calls: tuple[int, ...]  # These are kill, tkill, tgkill, rt_sigqueueinfo and rt_tgsigqueueinfo.


class _Instruction(NamedTuple):
    """One instruction of a classic BPF program."""

    operation: int
    skip_if_true: int
    skip_if_false: int
    value: int


_MACHINES = {
    "x86_64": _Machine(0xC000003E, 41, (62, 200, 234, 129, 297)),
    "aarch64": _Machine(0xC00000B7, 198, (129, 130, 131, 138, 240)),
}
_SYS_IO_URING_SETUP = 425
_FIRST_X32_CALL = 0x40000000
_AF_NETLINK = 16
_SECCOMP_MODE_FILTER = 2
# These are the BPF operations, the offsets in `struct seccomp_data` and the filter's results.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x50000


def install_seccomp_filter(network: bool) -> None:
    """Stop what this thread starts from signalling us and, unless `network`, from opening network sockets."""
    is_64_bit = struct.calcsize("P") == 8
    machine = _MACHINES.get(os.uname().machine)
    if machine is None or not is_64_bit:
        if network:
            return
        raise OSError(errno.ENOSYS, "the network cannot be cut on this processor")
    program = _filter_program(machine, network)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def _filter_program(machine: _Machine, network: bool) -> list[_Instruction]:
    # 32-bit calls have other numbers, and io_uring opens sockets without a call, so neither can be filtered.
    unfilterable = _Instruction(_RETURN, 0, 0, _ALLOW if network else _FAIL | errno.ENOSYS)
    program = [
        _Instruction(_LOAD, 0, 0, _ARCHITECTURE),
        _Instruction(_IF_EQUAL, 1, 0, machine.architecture),
        unfilterable,
        _Instruction(_LOAD, 0, 0, _CALL_NUMBER),
        _Instruction(_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL),
        unfilterable,
        _Instruction(_IF_EQUAL, 0, 1, _SYS_IO_URING_SETUP),
        unfilterable,
    ]
    our_ids = (os.getpid(), threading.get_native_id(), *_vital_parents)
    for call in machine.signal_calls:
        program += _match_first_argument(call, our_ids, _FAIL | errno.EPERM, _ALLOW)
    if not network:
        local_families = (socket.AF_UNIX, _AF_NETLINK)
        program += _match_first_argument(
            machine.socket_call, local_families, _ALLOW, _FAIL | errno.ENETUNREACH
        )
    program.append(_Instruction(_RETURN, 0, 0, _ALLOW))
    return program


def _match_first_argument(
    call: int, values: tuple[int, ...], matched: int, otherwise: int
) -> list[_Instruction]:
    """Return the instructions that decide a system call by whether its first argument is in `values`."""
    return [
        _Instruction(_IF_EQUAL, 0, len(values) + 3, call),
        _Instruction(_LOAD, 0, 0, _FIRST_ARGUMENT),
        *(_Instruction(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)),
        _Instruction(_RETURN, 0, 0, otherwise),
        _Instruction(_RETURN, 0, 0, matched),
    ]
