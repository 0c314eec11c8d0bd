"""A private copy of the workspace, in which tests can run on other files than the user's.

The project's files come from a snapshot. What they need around them comes from the disk: ignored files,
installed dependencies, and the rest of the repository if the workspace is only a part of it.
"""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from latchwork.utils.concurrency import run_to_completion
from latchwork.utils.paths import project_folders
from latchwork.workspace.files.ignored import is_dependency_folder, is_disposable
from latchwork.workspace.sandbox import open_sandbox
from latchwork.workspace.sandbox.policy import Access, Policy
from latchwork.workspace.shell.shell import Shell
from latchwork.workspace.snapshots.trees import EMPTY_TREE
from latchwork.workspace.workspace import Workspace

# Past these, a folder that is not the project's own is linked instead of copied.
MAX_COPIED_BYTES = 512 * 2**20
MAX_COPIED_FILES = 20_000


class View:
    """Holds one tree at a time. In the sandbox, its commands cannot write in the real workspace."""

    shell: Shell

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._workspace = workspace
        self._folder = folder
        self._real_root = workspace.root.resolve()
        self._real_top = project_folders(self._real_root)[-1]
        self._top = folder / (self._real_top.name or "root")
        self.root = self._top / self._real_root.relative_to(self._real_top)
        self._tree = EMPTY_TREE

    @classmethod
    async def open(
        cls, workspace: Workspace, resources: AsyncExitStack, without: Collection[str] = ()
    ) -> "View":
        """Return an empty view, which lacks the ignored files `without`. Closing `resources` deletes it."""
        folder = Path(tempfile.mkdtemp(prefix="view-", dir=workspace.policy.scratch)).resolve()
        resources.push_async_callback(_in_thread, shutil.rmtree, folder, True)
        view = cls(workspace, folder)
        snapshots = workspace.snapshots
        entries = {*snapshots.last_ignored, *await snapshots.unrecorded()}
        await _in_thread(view._add_surroundings, entries, without)
        view._open_shell(resources)
        return view

    async def show(self, tree: str) -> None:
        """Make the project's files those of the tree. Each that differs gets a new time, so builds see it."""
        snapshots, policy = self._workspace.snapshots, self._workspace.policy
        paths = [change.path for change in await snapshots.changes(self._tree, tree)]
        hidden = [path for path, access in policy.rules.items() if access == Access.NONE]
        if any(path.is_relative_to(self._real_root) for path in hidden):
            paths = [path for path in paths if policy.access(self._real_root / path) != Access.NONE]
        await snapshots.restore(tree, paths, into=self.root)
        self._tree = tree

    def translate(self, text: str) -> str:
        """Return the text with each absolute path in the repository leading to the view instead."""
        pattern = rf"(?<![\w./-]){re.escape(str(self._real_top))}(?![\w.-])"
        return re.sub(pattern, lambda _: str(self._top), text)

    def is_mentioned_in(self, text: str) -> bool:
        """Return whether the text has the path of the view or of the workspace in it."""
        return self._folder.name in text or str(self._real_top) in text

    def _add_surroundings(self, entries: Collection[str], without: Collection[str]) -> None:
        self.root.mkdir(parents=True)
        left_out = {self._real_root / path for path in without}
        copier = _Copier(self._workspace.policy, self._real_top, self._top, left_out)
        for entry in sorted(entries):
            copier.add(self._real_root / entry)
        folders = project_folders(self._real_root)
        for inner, folder in pairwise(folders):
            for source in sorted(folder.iterdir()):
                if source != inner and source.name != ".git":
                    copier.add(source)
        git = self._real_top / ".git"
        if git.is_dir():
            (self._top / ".git").write_bytes(b"gitdir: %s\n" % os.fsencode(git))
        elif git.is_file():
            pointer = git.read_bytes().removeprefix(b"gitdir: ").strip()
            target = (self._real_top / os.fsdecode(pointer)).resolve()
            (self._top / ".git").write_bytes(b"gitdir: %s\n" % os.fsencode(target))

    def _open_shell(self, resources: AsyncExitStack) -> None:
        real, settings = self._workspace.policy, self._workspace.settings
        outside = [str(path) for path in real.writable_paths if not path.is_relative_to(self._real_top)]
        policy = replace(real, root=self._top, workspace=self._real_top, writable=outside)
        sandbox = open_sandbox(policy, settings.backend)
        resources.callback(sandbox.close)
        environment = {
            name: value if name in ("HOME", "TMPDIR") else self.translate(value)
            for name, value in settings.environment.items()
        }
        environment |= {
            "PWD": str(self.root),
            # With these, our hook for Python leads an editable install to the view.
            "LATCHWORK_REAL": str(self._real_top),
            "LATCHWORK_VIEW": str(self._top),
            "UV_NO_SYNC": "1",  # Otherwise uv would point the user's virtualenv to the view.
            "GIT_OPTIONAL_LOCKS": "0",
        }
        if "CARGO_TARGET_DIR" in environment:
            # Cargo would later take what is built here for a fresh build of the user's files.
            environment["CARGO_TARGET_DIR"] = str(self._folder / "cargo-target")
        self.shell = Shell(
            self.root,
            real.scratch,
            environment=environment,
            output_limit=settings.output_limit,
            marker=settings.marker,
            sandbox=sandbox,
        )
        resources.push_async_callback(self.shell.aclose)


async def _in_thread(function: Callable[..., object], *arguments: object) -> None:
    """Run file work to its end, since a thread that is left writing would race with the clean-up."""
    await run_to_completion(asyncio.to_thread(function, *arguments))


class _Copier:
    """Gives the view a counterpart of paths on the disk: a copy if that is cheap, or else a link."""

    def __init__(self, policy: Policy, real_top: Path, top: Path, left_out: Collection[Path]) -> None:
        self._policy = policy
        self._real_top = real_top
        self._top = top
        self._left_out = left_out
        self._must_enter = {folder for path in left_out for folder in path.parents}
        self._bytes_left, self._files_left = MAX_COPIED_BYTES, MAX_COPIED_FILES

    def add(self, source: Path, *, is_paid_for: bool = False) -> None:
        """Add the path. A file that vanishes meanwhile, or that may not be read, is left out."""
        is_unwanted = source in self._left_out or is_disposable(source) or self._top.is_relative_to(source)
        if is_unwanted or self._policy.access(source) == Access.NONE:
            return
        target = self._top / source.relative_to(self._real_top)
        with suppress(FileNotFoundError, PermissionError, FileExistsError):
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink():
                self._copy_link(source, target)
            elif source.name == "node_modules" and source.is_dir():
                self._link_packages(source, target)
            elif is_dependency_folder(source) or source.name == ".git":
                target.symlink_to(source)
            elif os.path.lexists(source / "CMakeCache.txt"):
                return  # It names the real folder, so CMake must make it again.
            elif is_paid_for or self._pay_for(source):
                self._copy(source, target, is_paid_for=True)
            elif source in self._must_enter:
                self._copy(source, target, is_paid_for=False)
            elif not os.path.lexists(source / "CACHEDIR.TAG"):
                target.symlink_to(source)

    def _copy(self, source: Path, target: Path, *, is_paid_for: bool) -> None:
        if source.is_dir():
            target.mkdir(exist_ok=True)
            for child in sorted(source.iterdir()):
                self.add(child, is_paid_for=is_paid_for)
        elif source.is_file():
            shutil.copy2(source, target)

    def _copy_link(self, source: Path, target: Path) -> None:
        """Copy a link so that it leads into the view if it led into the repository."""
        destination = Path(os.path.normpath(source.parent / source.readlink()))
        if destination.is_relative_to(self._real_top):
            destination = self._top / destination.relative_to(self._real_top)
        target.symlink_to(destination)

    def _link_packages(self, source: Path, target: Path) -> None:
        """Link each package by itself, so that the links between a monorepo's members stay in the view."""
        target.mkdir()
        for child in source.iterdir():
            if child.is_symlink():
                self._copy_link(child, target / child.name)
            elif child.is_dir() and (child.name.startswith("@") or child.name == ".bin"):
                self._link_packages(child, target / child.name)
            elif not is_disposable(child):
                (target / child.name).symlink_to(child)

    def _pay_for(self, source: Path) -> bool:
        """Take the path's size from what may still be copied, and return whether there was enough."""
        size, files = source.lstat().st_size, 1
        for folder, subfolders, names in os.walk(source):
            children = {name: Path(folder, name) for name in subfolders}
            subfolders[:] = [
                name
                for name, path in children.items()
                if not (is_disposable(path) or is_dependency_folder(path) or name == ".git")
            ]
            files += len(names)
            size += sum(Path(folder, name).lstat().st_size for name in names)
            if size > self._bytes_left or files > self._files_left:
                break
        if size > self._bytes_left or files > self._files_left:
            return False
        self._bytes_left -= size
        self._files_left -= files
        return True
