"""The permissions that a git tree cannot hold, kept beside it so that a private file comes back private."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from latchwork.workspace.trees import SUFFIX, Trees, git_name, replace_file

# These follow from a umask and the executable bit, and are not worth a record.
ORDINARY = (0o644, 0o664, 0o755, 0o775)

Access = dict[bytes, int]  # a folder ends in a slash


def look_up(root: Path, paths: Iterable[bytes]) -> Access:
    prefix, found = os.fsencode(root) + b"/", {}
    for path in paths:
        with contextlib.suppress(OSError):
            mode = os.lstat(prefix + path).st_mode
            if mode & 0o777 not in ORDINARY and not stat.S_ISLNK(mode):
                found[path] = mode & 0o777
    return found


def load(trees: Trees, tree: str) -> Access:
    if not (digest := tree.partition(SUFFIX)[2]):
        return {}
    records = (trees.folder / "access" / digest).read_bytes().split(b"\0")
    return {record[3:]: int(record[:3], 8) for record in records}


def attach(trees: Trees, tree: str, access: Access) -> str:
    """The name of `tree` with these permissions."""
    if not access:
        return git_name(tree)
    records = b"\0".join(b"%03o%s" % (bits, path) for path, bits in sorted(access.items()))
    file = trees.folder / "access" / hashlib.sha256(records).hexdigest()[:20]
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        replace_file(file, records)
    return git_name(tree) + SUFFIX + file.name


def differences(trees: Trees, old: str, new: str) -> set[bytes]:
    """The files that have other permissions in the two trees, or unusual ones in just one."""
    if old.partition(SUFFIX)[2] == new.partition(SUFFIX)[2]:
        return set()
    return {
        path for path, _ in load(trees, old).items() ^ load(trees, new).items() if not path.endswith(b"/")
    }
