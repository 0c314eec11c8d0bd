"""Give a short view of the workspace for the first prompt."""

import os
from collections.abc import Iterable
from pathlib import Path

from latchwork.core.errors import AgentError
from latchwork.utils.text import printable
from latchwork.workspace.files.git import GitError
from latchwork.workspace.files.listing import FileListing, folders_of, list_visible_files

_MAX_BYTES = 680
_MAX_TINY_PROJECT = 60  # This counts files and folders.
_MAX_ENTRIES = 2000
_TIMEOUT = 10


async def overview(root: Path, listing: FileListing | None = None) -> str:
    """Return every file of a tiny project, or else the top-level entries, one on each line."""
    root = root.resolve()
    try:
        files = (await list_visible_files(root, timeout=_TIMEOUT, listing=listing)).files
    except (AgentError, GitError, OSError):
        # The turn's first snapshot lists the same files, and reports the cause if it fails too.
        return "(they could not be listed)"
    if len(files) <= _MAX_TINY_PROJECT and len(files) + len(folders_of(files)) <= _MAX_TINY_PROJECT:
        names = sorted(_names_on_disk(root, files))
        if _fitting(names) == names:
            return "\n".join(names) or "(no files)"
    return _top_level(root, files)


def _top_level(root: Path, files: set[bytes]) -> str:
    entries = sorted({path.partition(b"/")[0] for path in files})[:_MAX_ENTRIES]
    names = _names_on_disk(root, entries)
    # If something has to go, folders say the most about a project and dotfiles the least.
    names.sort(key=lambda name: (name.startswith("."), not name.endswith("/"), name))
    shown = _fitting(names)
    left_out = len(names) - len(shown)
    if len(entries) == _MAX_ENTRIES:
        shown.append(f"({left_out}+ more)")
    elif left_out:
        shown.append(f"({left_out} more)")
    return "\n".join(shown)


def _names_on_disk(root: Path, paths: Iterable[bytes]) -> list[str]:
    """Return the printable names of the paths that exist, with a slash after each folder."""
    names = []
    for path in map(os.fsdecode, paths):
        name = printable(path).replace("\n", "\\n")
        location = f"{root}/{path}"
        if os.path.isdir(location) and not os.path.islink(location):  # noqa: PTH112, PTH114
            names.append(f"{name}/")
        elif os.path.lexists(location):
            names.append(name)
    return names


def _fitting(names: list[str]) -> list[str]:
    size = 0
    for count, name in enumerate(names):
        size += len(name.encode()) + 1
        if size > _MAX_BYTES:
            return names[:count]
    return names
