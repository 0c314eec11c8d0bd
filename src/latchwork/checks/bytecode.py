"""Python trusts a .pyc whose source has the same size and the same second: a quick edit fools it."""

import os
from contextlib import suppress
from pathlib import Path

_SKIPPED = {"node_modules", "site-packages", "target"}
_SAME_SECOND = 2.0


def drop_doubtful_bytecode(root: Path, now: float) -> None:
    """Delete each cached module whose source changed after it was compiled, or may yet this second."""
    for folder, folders, _ in os.walk(root):
        if "__pycache__" in folders:
            _sweep(Path(folder), now)
        folders[:] = [name for name in folders if name not in _SKIPPED and not name.startswith((".", "__py"))]


def _sweep(folder: Path, now: float) -> None:
    for cached in (folder / "__pycache__").glob("*.pyc"):
        with suppress(OSError):
            changed = (folder / f"{cached.name.partition('.')[0]}.py").stat().st_ctime
            if changed >= min(cached.stat().st_mtime, now - _SAME_SECOND):
                cached.unlink()
