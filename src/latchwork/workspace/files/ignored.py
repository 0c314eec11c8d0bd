"""Look at the files that git ignores, of which snapshots keep no copy."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from latchwork.workspace.files.listing import is_cache

_LINUX_COARSE_CLOCK = 5
_LONGEST_TICK = 20_000_000  # Nanoseconds.
_NODE_CACHES = (".cache", ".vite*", ".tmp")


def dividing_time() -> int:
    """Return a time that is after that of every file written so far, and before that of any written later."""
    now = time.time_ns()
    # Linux stamps files from a clock that lags by a few milliseconds, so that clock must first catch up.
    while sys.platform == "linux" and 0 <= now - time.clock_gettime_ns(_LINUX_COARSE_CLOCK) < _LONGEST_TICK:
        time.sleep(0.001)
    return now


def is_dependency_folder(path: Path) -> bool:
    """Return whether a package manager installs into this folder."""
    markers = ("pyvenv.cfg", "conda-meta")
    return path.name == "node_modules" or any(os.path.lexists(path / name) for name in markers)


def is_disposable(path: Path) -> bool:
    """Return whether the path is a cache, which no test can depend on."""
    if path.parent.name == "node_modules":
        return any(fnmatchcase(path.name, pattern) for pattern in _NODE_CACHES)
    is_needed = path.name in ("node_modules", ".venv") or path.suffix == ".egg-info"
    return not is_needed and is_cache(Path(path.name))


def change_times(
    root: Path, entries: Iterable[str], *, enter_dependencies: bool = True
) -> Iterator[tuple[str, int]]:
    """Yield each path at or below the entries, with the time of its last change. A folder's ends in a slash.

    Caches are left out, and links are not followed. A dependency folder that is not entered counts as a file.
    """
    pending = [entry.rstrip("/") for entry in entries if not is_disposable(root / entry)]
    while pending:
        path = pending.pop()
        with suppress(OSError):
            full_path = root / path
            changed = full_path.lstat().st_ctime_ns
            is_skipped = not enter_dependencies and is_dependency_folder(full_path)
            if full_path.is_symlink() or not full_path.is_dir() or is_skipped:
                yield path, changed
                continue
            yield f"{path}/", changed
            with os.scandir(full_path) as children:
                for child in children:
                    if not child.is_dir(follow_symlinks=False):
                        yield f"{path}/{child.name}", child.stat(follow_symlinks=False).st_ctime_ns
                    elif not is_disposable(Path(child.path)):
                        pending.append(f"{path}/{child.name}")
