"""Find every test suite of the project that a workspace is in, from the project's files alone.

To detect another kind, write a function that yields `Candidate`s, and add it to `_FINDERS`.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from latchwork.core.events import Suite
from latchwork.utils.paths import project_folders
from latchwork.verification.detection.candidate import Candidate
from latchwork.verification.detection.compiled import find_cargo, find_cmake, find_go, find_jvm
from latchwork.verification.detection.javascript import find_javascript
from latchwork.verification.detection.python import find_python
from latchwork.verification.detection.recipes import find_make
from latchwork.verification.project import MANIFESTS, Project, is_side_folder, is_within
from latchwork.workspace.files.listing import FileListing, try_list_files

_FINDERS = (find_python, find_javascript, find_cargo, find_go, find_jvm, find_cmake, find_make)
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")


async def detect_suites(
    workspace: Path, search_path: str | None, listing: FileListing | None = None
) -> list[Suite]:
    """Return the suites of the nearest project around the workspace that has any.

    `search_path` is the PATH that commands get, and `listing` is the workspace's, if one is at hand.
    """
    for root in _possible_roots(workspace):
        files = listing if root == workspace and listing else await try_list_files(root)
        project = Project(root, files.files if files else (), search_path)
        # A scratch folder that a repository ignores is no part of its project.
        inside = workspace.relative_to(root).as_posix()
        if root != workspace and not any(is_within(path, inside) for path in project.paths):
            continue
        candidates = _without_repeats(project, [found for find in _FINDERS for found in find(project)])
        if candidates:
            return [_as_suite(project, candidate, workspace) for candidate in candidates]
    return []


def _possible_roots(workspace: Path) -> Iterator[Path]:
    """Yield the folders with a manifest from the workspace upward, and then the workspace and the top."""
    folders = [
        folder
        for folder in project_folders(workspace)
        if folder == workspace or not is_side_folder(workspace.relative_to(folder).as_posix())
    ]
    # A project's own `docs` or `examples` folder belongs to it, unless that has tests of its own.
    outer = [folder for folder in project_folders(workspace) if folder not in folders]
    with_manifest = [folder for folder in folders if Project(folder).first(*MANIFESTS)]
    yield from dict.fromkeys([*with_manifest, workspace, folders[-1], *outer[-1:]])


def _without_repeats(project: Project, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Keep one way to run each suite: a runner's own command, or else the recipe that wraps it."""
    kept = [candidate for candidate in candidates if candidate.recipe is None]
    for wrapper in candidates:
        if wrapper.recipe is None:
            continue
        below = [candidate for candidate in kept if is_within(candidate.folder, wrapper.folder)]
        if _is_redundant(project, wrapper, below):
            continue
        wrapped = [candidate for candidate in below if _wraps(wrapper, candidate)]
        # The wrapper needs the same tools as the suite whose place it takes.
        probes = [candidate.probe for candidate in (wrapper, *wrapped) if candidate.folder == wrapper.folder]
        kept = [candidate for candidate in kept if candidate not in wrapped]
        kept.append(replace(wrapper, probe=next(filter(None, probes), None)))
    return sorted(kept, key=lambda candidate: candidate.folder)


def _is_redundant(project: Project, wrapper: Candidate, others: Sequence[Candidate]) -> bool:
    """Return whether the other suites run all that the wrapper does, as far as its recipe shows."""
    exact = [other for other in others if not other.is_inferred]
    if wrapper.languages:
        return wrapper.languages <= {language for other in exact for language in other.languages}
    # A `check` target that starts no known runner is often a linter, so it is only a last resort.
    if wrapper.command == "make check" and others:
        return True
    # A recipe that shows nothing most likely runs the suites beside it, unless there is C code to test.
    is_beside = any(other.folder == wrapper.folder or _wraps(wrapper, other) for other in exact)
    return is_beside and not any(path.endswith(_C_SUFFIXES) for path in project.paths)


def _wraps(wrapper: Candidate, other: Candidate) -> bool:
    """Return whether the wrapper's recipe runs the other suite."""
    if not is_within(other.folder, wrapper.folder):
        return False
    folder = other.folder.removeprefix(wrapper.folder).strip("/")
    if folder:
        is_named = folder in (wrapper.recipe or "")
        return is_named and (not wrapper.languages or other.languages <= wrapper.languages)
    if wrapper.languages:
        return other.languages <= wrapper.languages
    # A makefile beside a CMake project is often a second build, with other tests.
    return "cmake" in (wrapper.recipe or "") if "c" in other.languages else other.is_inferred


def _as_suite(project: Project, candidate: Candidate, workspace: Path) -> Suite:
    """Return the candidate with its paths and commands relative to the workspace."""
    folder = os.path.relpath(project.root / candidate.folder, workspace)
    # Without `./`, cd would take a name that starts with a dash for an option.
    spelling = f"./{folder}" if folder.startswith("-") else folder
    enter = "" if folder == "." else f"cd {shlex.quote(spelling)} && "
    program = next(word for word in shlex.split(candidate.command) if "=" not in word)
    tool, probe = candidate.probe or ("", "")
    if "/" not in program and not project.which(program):
        tool, probe = program, f"command -v {program}"
    return Suite(
        command=enter + candidate.command,
        source=os.path.relpath(project.root / candidate.source, workspace),
        folder=folder,
        languages=tuple(sorted(candidate.languages)),
        tool=tool,
        probe=f"{enter}{{ {probe}; }}" if probe else "",
    )
