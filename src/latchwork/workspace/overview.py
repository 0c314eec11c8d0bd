"""A short view of the workspace, for the first prompt."""

import asyncio
from itertools import islice
from pathlib import Path

from latchwork.text import printable
from latchwork.workspace.ignore import Rules, is_folder

_MAX_BYTES = 680
_TINY_PROJECT = 60  # files and folders
_MAX_ENTRIES = 2000


async def overview(root: Path) -> str:
    """Every file of a tiny project, else the top-level entries; one a line, ignored ones left out."""
    return await asyncio.to_thread(_overview, root.resolve())


def _overview(root: Path) -> str:
    rules = Rules.at(root, root)
    files = _all_files(root, rules)
    if files is not None and len(_fitting(files)) == len(files):
        return "\n".join(files) or "(no files)"
    entries = list(islice(rules.entries(root), _MAX_ENTRIES))
    # If something has to go, folders say the most about a project and dotfiles the least.
    entries.sort(key=lambda entry: (entry.name.startswith("."), not is_folder(entry), entry.name))
    shown = _fitting([_shown(entry.name) + "/" * is_folder(entry) for entry in entries])
    if left := len(entries) - len(shown):
        shown.append(f"({left}{'+' * (len(entries) == _MAX_ENTRIES)} more)")
    return "\n".join(shown)


def _all_files(root: Path, rules: Rules) -> list[str] | None:
    """None as soon as the project turns out not to be tiny."""
    files, pending, room = [], [(root, rules)], _TINY_PROJECT
    while pending:
        folder, rules = pending.pop()
        for entry in rules.entries(folder):
            if (room := room - 1) < 0:
                return None
            if is_folder(entry):
                pending.append((Path(entry), rules.enter(Path(entry))))
            else:
                files.append(_shown(str(Path(entry).relative_to(root))))
    return sorted(files)


def _fitting(names: list[str]) -> list[str]:
    size = 0
    return [name for name in names if (size := size + len(name.encode()) + 1) <= _MAX_BYTES]


def _shown(name: str) -> str:
    return printable(name).replace("\n", "\\n")
