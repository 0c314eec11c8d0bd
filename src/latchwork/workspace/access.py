"""The permissions that a git tree cannot hold, kept beside it so that a private file comes back private."""

import contextlib
import marshal
import os
from collections.abc import Iterable
from pathlib import Path

from latchwork.workspace.listing import folders_of
from latchwork.workspace.trees import Trees, replace_file

# These follow from a umask and the executable bit, and are not worth a record.
ORDINARY = (0o644, 0o664, 0o755, 0o775)

Access = dict[bytes, int]  # a folder ends in a slash


def of_folders(root: Path, files: Iterable[bytes]) -> Access:
    prefix, found = os.fsencode(root) + b"/", {}
    for folder in folders_of(files):
        with contextlib.suppress(OSError):
            if (bits := os.lstat(prefix + folder).st_mode & 0o777) not in ORDINARY:
                found[folder] = bits
    return found


def load(trees: Trees, tree: str) -> Access:
    try:
        return dict(marshal.loads((trees.folder / "access" / tree).read_bytes()))
    except FileNotFoundError:
        return {}


def record(trees: Trees, tree: str, access: Access) -> None:
    """Where the same tree has been seen with other permissions, the narrower ones stand."""
    known = load(trees, tree)
    merged = known | {path: bits & known.get(path, bits) for path, bits in access.items()}
    if merged != known:
        (trees.folder / "access").mkdir(exist_ok=True)
        replace_file(trees.folder / "access" / tree, marshal.dumps(merged))
