"""Landlock's rulesets: lists of what is allowed, which cannot say "all of this folder but that"."""

import contextlib
import os
import stat
import struct
from collections.abc import Mapping
from pathlib import Path

from latchwork.workspace.sandbox import kernel

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446
_O_PATH = 0o10000000
_WRITE_FILE, _MAKE_DEVICES, _REFER, _TRUNCATE = 1 << 1, 1 << 6 | 1 << 11, 1 << 13, 1 << 14
READ = 1 << 2
CONNECT = 1 << 16  # to a unix socket
WRITE = (_WRITE_FILE | 0x1FF0 | _REFER | _TRUNCATE) & ~_MAKE_DEVICES
EVERYTHING = READ | WRITE | CONNECT | _MAKE_DEVICES
_FOR_FILES = READ | _WRITE_FILE | _TRUNCATE | CONNECT
_SCOPES = 0b11  # abstract unix sockets, signals
SCOPES_SINCE = 6
_RIGHTS_SINCE = {_REFER: 2, _TRUNCATE: 3, CONNECT: 9}


def version() -> int:
    """0 where there is no Landlock."""
    try:
        return kernel.call("syscall", _CREATE, 0, 0, 1)
    except OSError:
        return 0


class Ruleset:
    def __init__(self, handled: int) -> None:
        abi = version()
        self._handled = handled & ~sum(right for right, since in _RIGHTS_SINCE.items() if abi < since)
        attributes = struct.pack("QQQ", self._handled, 0, _SCOPES if abi >= SCOPES_SINCE else 0)
        self._descriptor = kernel.call("syscall", _CREATE, attributes, len(attributes), 0)

    def allow(self, rights: int, rules: Mapping[Path, bool]) -> list[Path]:
        """Grant below each true path, but not below a false one.

        A folder on the way to a false path gets nothing itself, only its present entries do.
        Gives those folders.
        """
        if not rights & self._handled:
            return []
        on_the_way = {str(up) for path, allowed in rules.items() if not allowed for up in path.parents}
        ruled = set(map(str, rules))
        pending, split = [str(path) for path, allowed in rules.items() if allowed], []
        while pending:
            path = pending.pop()
            if path not in on_the_way:
                self._add(path, rights)
                continue
            split.append(Path(path))
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                pending += [entry.path for entry in entries if entry.path not in ruled]
        return split

    def restrict_thread(self) -> None:
        kernel.call("syscall", _RESTRICT, self._descriptor, 0)

    def close(self) -> None:
        os.close(self._descriptor)

    def _add(self, path: str, rights: int) -> None:
        with contextlib.suppress(OSError):  # what cannot be granted stays closed
            descriptor = os.open(path, _O_PATH | os.O_NOFOLLOW)
            try:
                mode = os.fstat(descriptor).st_mode
                rights &= self._handled if stat.S_ISDIR(mode) else self._handled & _FOR_FILES
                if not stat.S_ISLNK(mode) and not stat.S_ISBLK(mode):  # a disk holds every file
                    rule = struct.pack("=Qi", rights, descriptor)
                    kernel.call("syscall", _ADD_RULE, self._descriptor, 1, rule, 0)
            finally:
                os.close(descriptor)
