"""Find out whether the check loads the changed source files."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from latchwork.verification.evidence.patch import Patch
from latchwork.verification.execution.outcome import TestRun

_PYTHON_RUNNERS = ("pytest", "unittest", "django")


class Reach(NamedTuple):
    """What Python's own record says of the changed sources. Other languages keep none."""

    loaded: Sequence[str] = ()
    not_loaded: Sequence[str] = ()
    other_copy: str | None = None  # This says which changed module came from somewhere else.


def loaded_modules(runs: Sequence[TestRun]) -> dict[str, str]:
    """Return the name of each Python module that the runs imported, by the real path of its file."""
    return {path: name for run in runs for path, name in run.loaded.items()}


def recorded_reach(patch: Patch, final: Sequence[TestRun]) -> Reach:
    """Sort the changed Python files by whether the check imported them, or a copy that is the same."""
    modules = loaded_modules(final)
    if not modules:
        return Reach()
    root = patch.project.root.resolve()
    has_full_record = any(run.runner in _PYTHON_RUNNERS and run.loaded for run in final)
    loaded, not_loaded, other_copy = [], [], None
    for path in (path for path in patch.sources if path.endswith(".py")):
        if os.path.realpath(root / path) in modules:
            loaded.append(path)
            continue
        copies = _copies(path, modules, patch)
        if any(_have_same_content(root / path, Path(copy)) for copy in copies):
            loaded.append(path)
        elif copies or has_full_record:
            not_loaded.append(path)
            if copies and not other_copy:
                other_copy = f"the check loads another copy of {path}, from {copies[0]}"
    return Reach(loaded, not_loaded, other_copy)


def _copies(path: str, modules: Mapping[str, str], patch: Patch) -> list[str]:
    """Return the files outside the project that were imported under the name that this one would have."""
    root = patch.project.root.resolve()
    module = "/" + path.removesuffix(".py").removesuffix("/__init__")
    copies = []
    for file, name in modules.items():
        as_path = "/" + name.replace(".", "/")
        if not module.endswith(as_path):
            continue
        # A module inside a package is never imported by its last name alone.
        is_in_a_package = f"{module.removesuffix(as_path)}/__init__.py".lstrip("/") in patch.final_paths
        if not is_in_a_package and os.path.relpath(file, root) not in patch.final_paths:
            copies.append(file)
    return copies


def _have_same_content(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.read_bytes() == second.read_bytes()
    return False
