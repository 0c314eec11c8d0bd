"""What build tools write in the folders above a workspace that is a member of a larger project."""

import contextlib
import fcntl
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latchwork.utils.paths import entry_names, home_dir, project_folders
from latchwork.workspace.sandbox.locations import resolve_links


@dataclass(frozen=True)
class _Ecosystem:
    """The names that a family of tools writes beside its manifest. A folder's name ends in a slash."""

    manifests: str
    needed: str  # A test run fails without these, so they are made if they are missing.
    optional: str = ""


_ECOSYSTEMS = (
    _Ecosystem("Cargo.toml", "target/ Cargo.lock"),
    _Ecosystem("go.work", "go.work.sum"),
    _Ecosystem("package.json", "node_modules/", "package-lock.json yarn.lock .turbo/ .nx/ .nyc_output/"),
    _Ecosystem(".yarnrc.yml .pnp.cjs", ".yarn/install-state.gz", ".yarn/unplugged/ .pnp.cjs .pnp.loader.mjs"),
    _Ecosystem(
        "pyproject.toml setup.py setup.cfg tox.ini pytest.ini",
        ".pytest_cache/",
        ".venv/ venv/ .nox/ .hypothesis/ .mypy_cache/ .ruff_cache/",
    ),
    _Ecosystem("uv.lock", ".venv/"),
    _Ecosystem("tox.ini tox.toml", ".tox/"),
    _Ecosystem("pom.xml", "target/"),
    _Ecosystem("settings.gradle settings.gradle.kts", ".gradle/"),
)
# Pytest tells git to ignore its cache only if it makes the folder itself.
_IGNORES_ITSELF = ".pytest_cache"


@dataclass(frozen=True)
class Output:
    """A generated file or folder above the workspace."""

    path: Path
    is_folder: bool
    is_needed: bool


def outputs_above(root: Path) -> list[Output]:
    """Return the outputs in each folder above `root` in its repository, whether or not they exist yet."""
    home = resolve_links(home_dir() or "/")
    outputs = []
    for folder in project_folders(root)[1:]:
        if folder == home:  # A repository of dotfiles is no project.
            continue
        present = set(entry_names(folder))
        for ecosystem in _ECOSYSTEMS:
            if present.isdisjoint(ecosystem.manifests.split()):
                continue
            needed = ecosystem.needed.split()
            for name in (*needed, *ecosystem.optional.split()):
                path = folder / name
                # A repository can ship a link to any place, so none is followed.
                if resolve_links(path) == path and not root.is_relative_to(path):
                    outputs.append(Output(path, name.endswith("/"), name in needed))
    return outputs


class Placeholders:
    """Makes the needed outputs that are missing, since a back end can only open a path that exists."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._made: list[Output] = []
        self._lock: int | None = None
        if not outputs:
            return
        # Runs in other members use the same placeholders. Each holds this lock for as long as it does.
        with contextlib.suppress(OSError):
            self._lock = os.open(project_folders(outputs[0].path.parent)[-1], os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        for output in outputs:
            if output.is_needed:
                with contextlib.suppress(OSError):
                    _make(output)
                    self._made.append(output)

    def remove_unused(self) -> None:
        """Remove the placeholders that are still empty, unless another run may need them."""
        if self._lock is None:
            return
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for output in self._made:
                with contextlib.suppress(OSError):
                    _remove_if_empty(output)
        os.close(self._lock)
        self._lock = None


def _make(output: Output) -> None:
    if not output.is_folder:
        output.path.touch(exist_ok=False)
        return
    output.path.mkdir()
    if output.path.name == _IGNORES_ITSELF:
        (output.path / ".gitignore").write_text("*\n")


def _remove_if_empty(output: Output) -> None:
    path = output.path
    if output.is_folder:
        if path.name == _IGNORES_ITSELF and entry_names(path) == [".gitignore"]:
            (path / ".gitignore").unlink()
        path.rmdir()
    elif path.stat().st_size == 0:
        path.unlink()
