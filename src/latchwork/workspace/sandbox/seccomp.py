"""A system call filter for what Landlock leaves open: the network, and signals to our own threads."""

import ctypes
import errno
import os
import socket
import struct
import threading
from typing import NamedTuple

from latchwork.workspace.sandbox import kernel


class _Machine(NamedTuple):
    architecture: int
    socket: int
    signalling: tuple[int, ...]  # kill, tkill, tgkill, rt_sigqueueinfo, rt_tgsigqueueinfo


_MACHINES = {
    "x86_64": _Machine(0xC000003E, 41, (62, 200, 234, 129, 297)),
    "aarch64": _Machine(0xC00000B7, 198, (129, 130, 131, 138, 240)),
}
_IO_URING_SETUP, _X32_CALLS = 425, 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x50000
_SET_SECCOMP, _FILTER_MODE = 22, 2
_AF_NETLINK = 16

_Program = list[tuple[int, int, int, int]]  # operation, skip if true, skip if false, value


def restrict_thread(network: bool) -> None:
    machine = _MACHINES.get(os.uname().machine) if struct.calcsize("P") == 8 else None
    if machine is None:
        if network:
            return
        raise OSError(errno.ENOSYS, "the network cannot be cut on this processor")
    steps = _program(machine, network)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(code))
    kernel.call("prctl", _SET_SECCOMP, _FILTER_MODE, header, 0, 0)


def _program(machine: _Machine, network: bool) -> _Program:
    # 32-bit calls have other numbers, and io_uring opens sockets without a call.
    unfiltered = (_RETURN, 0, 0, _ALLOW if network else _FAIL | errno.ENOSYS)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, machine.architecture), unfiltered]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), unfiltered]
    steps += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), unfiltered]
    us = (os.getpid(), threading.get_native_id())
    for number in machine.signalling:
        steps += _by_argument(number, us, _FAIL | errno.EPERM, _ALLOW)
    if not network:
        local = (socket.AF_UNIX, _AF_NETLINK)
        steps += _by_argument(machine.socket, local, _ALLOW, _FAIL | errno.ENETUNREACH)
    return [*steps, (_RETURN, 0, 0, _ALLOW)]


def _by_argument(number: int, values: tuple[int, int], matched: int, otherwise: int) -> _Program:
    return [
        (_IF_EQUAL, 0, 5, number),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_EQUAL, 1, 0, values[0]),
        (_IF_EQUAL, 0, 1, values[1]),
        (_RETURN, 0, 0, matched),
        (_RETURN, 0, 0, otherwise),
    ]
