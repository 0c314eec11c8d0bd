"""The Linux calls that Python does not wrap. Capabilities belong to the calling thread."""

import ctypes
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_SET_DUMPABLE, _CAPBSET_DROP, _SET_NO_NEW_PRIVS = 4, 24, 38
_CAPABILITY_VERSION = 0x20080522
_SYS_PTRACE = 19
# What root needs to build in a folder that another user owns. None reaches past the sandbox.
EVERYDAY_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "SETGID": 6,
    "SETUID": 7,
    "NET_BIND_SERVICE": 10,
}

Argument = int | bytes | ctypes.Array[ctypes.c_char]


def call(function: str, *arguments: Argument) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forbid_new_privileges() -> None:
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def forbid_inspection() -> None:
    """Close our memory to every process that lacks CAP_SYS_PTRACE."""
    call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def keep_everyday_capabilities() -> None:
    _mask_capabilities(sum(1 << bit for bit in EVERYDAY_CAPABILITIES.values()))


def give_up_tracing() -> None:
    _mask_capabilities(~(1 << _SYS_PTRACE))
    call("prctl", _CAPBSET_DROP, _SYS_PTRACE, 0, 0, 0)  # or root gets it back at the next exec


def _mask_capabilities(mask: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    sets = ctypes.create_string_buffer(24)  # three low words, then three high ones
    call("capget", header, sets)
    kept = [word & (mask >> 32 * (i // 3)) for i, word in enumerate(struct.unpack("6I", sets.raw))]
    call("capset", header, struct.pack("6I", *kept))
