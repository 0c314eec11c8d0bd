"""Turn snapshots into what the user's repository would store, in a temporary index.

A snapshot has a file's bytes on disk. Git may store others, as `eol`, `text`, `ident`,
`working-tree-encoding` and `core.autocrlf` say.
"""

import hashlib
import os
import tempfile
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from latchwork.workspace.files.git import GitError
from latchwork.workspace.repository import Entries, Entry, Repository
from latchwork.workspace.snapshots.snapshots import Snapshots, Versions
from latchwork.workspace.snapshots.trees import EXECUTABLE, PLAIN, TreeEntry

_SETTINGS = ("core.splitIndex=false", "core.sparseCheckout=false", "core.safecrlf=false")
_APPLY = ("apply", "--cached", "--whitespace=nowarn")


class MergeConflictError(Exception):
    """Two changes to a file overlap."""


@asynccontextmanager
async def open_staging(
    repository: Repository, snapshots: Snapshots, base: str | None, *, keep_objects: bool
) -> AsyncIterator["Staging"]:
    """Yield a `Staging` on top of the commit `base`. Only `keep_objects` lets it write to the repository."""
    with tempfile.TemporaryDirectory(dir=snapshots.folder) as name:
        folder = Path(name)
        env = {**repository.env, "GIT_INDEX_FILE": str(folder / "index")}
        if not keep_objects:
            (folder / "objects/info").mkdir(parents=True)
            (folder / "objects/info/alternates").write_bytes(
                os.fsencode(await repository.git_path("objects"))
            )
            env["GIT_OBJECT_DIRECTORY"] = str(folder / "objects")
        private = replace(repository, env=env, overrides=(*repository.overrides, *_SETTINGS))
        yield Staging(private, snapshots, folder, base, await repository.files(base))


class Staging:
    """A temporary index. Each method starts from the base commit, whose `files` are known."""

    def __init__(
        self,
        repository: Repository,
        snapshots: Snapshots,
        folder: Path,
        base: str | None,
        files: dict[str, Entry],
    ) -> None:
        self.files = files
        self._repository = repository
        self._snapshots = snapshots
        self._folder = folder
        self.base = base

    async def entries(self, tree: str, paths: Collection[str]) -> Entries:
        """Return these files of a snapshot as `git add` would store them, without any filter."""
        return (await self._add(tree, paths))[0]

    async def converted(self, tree: str, paths: Collection[str]) -> tuple[Entries, Versions]:
        """Return the `entries`, and the contents of those that git stores as other bytes than are on disk."""
        entries, converted = await self._add(tree, paths)
        versions: Versions = {}
        for path, entry in converted.items():
            versions[path] = entry.mode, await self._repository.read(entry)
        return entries, versions

    async def merge(self, onto: Entry | None, old: Entry | None, new: Entry | None) -> Entry | None:
        """Return `onto` with the change from `old` to `new`. Raise MergeConflictError if there is none."""
        if onto == old:
            return new
        if new in (old, onto):
            return onto
        if not (onto and old and new) or {onto.mode, old.mode, new.mode} - {PLAIN, EXECUTABLE}:
            raise MergeConflictError
        mode = onto.mode if old.mode == new.mode else new.mode
        if old.blob in (onto.blob, new.blob) or onto.blob == new.blob:
            return Entry(mode, new.blob if onto.blob == old.blob else onto.blob)
        files = [self._folder / name for name in ("onto", "old", "new")]
        for file, entry in zip(files, (onto, old, new), strict=True):
            file.write_bytes(await self._repository.read(entry))
        try:
            await self._repository.git("merge-file", "--quiet", *files)
        except GitError:
            raise MergeConflictError from None
        return Entry(
            mode, (await self._repository.git("hash-object", "-w", "--no-filters", files[0])).strip()
        )

    async def write_tree(self, entries: Entries) -> str:
        """Return the base commit's tree with these versions of its files."""
        await self._reset(entries)
        return await self._repository.line("write-tree")

    async def applies(self, patch: bytes) -> bool:
        """Return whether a patch applies to the base commit."""
        await self._reset({})
        try:
            await self._repository.git(*_APPLY, "--check", feed=patch)
        except GitError:
            return False
        return True

    async def patched_paths(self, patch: Path) -> set[str]:
        """Return the workspace's files that a patch changes. A damaged patch changes none."""
        try:
            listed = await self._repository.git(*_APPLY, "--numstat", "-z", patch)
        except GitError:
            return set()
        names = (line.split(b"\t", 2)[-1] for line in listed.split(b"\0"))
        return set(filter(None, map(self._repository.from_top, names)))

    async def unapply(self, entries: Entries, patches: Sequence[Path]) -> tuple[Entries, list[Path]]:
        """Return the files as they were before a series of patches, and the patches that they do not have."""
        await self._reset(entries)
        absent: list[Path] = []
        for patch in reversed(patches):
            try:
                await self._repository.git(*_APPLY, "--reverse", patch)
            except GitError:
                absent.insert(0, patch)
        staged = await self._repository.staged()
        return {path: staged[path].entry if path in staged else None for path in entries}, absent

    async def _reset(self, entries: Entries) -> None:
        (self._folder / "index").unlink(missing_ok=True)
        await self._repository.git("read-tree", self.base or "--empty")
        await self._repository.stage(entries)

    async def _add(self, tree: str, paths: Collection[str]) -> tuple[Entries, dict[str, Entry]]:
        """Return the entries of the files, and again those that git converted, with their modes on disk."""
        entries: dict[str, Entry | None] = dict.fromkeys(paths)
        converted = {}
        originals = await self._snapshots.entries(tree, paths)
        if not originals:
            return entries, {}
        await self._reset({})
        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            # Git reads the attributes from the index where this work tree has no file of them.
            repository = replace(self._repository, work_tree=Path(name))
            workspace = Path(name, repository.prefix)
            workspace.mkdir(parents=True, exist_ok=True)
            await self._snapshots.restore(tree, originals, into=workspace)
            await repository.git(
                "update-index", "--add", "--replace", "-z", "--stdin", feed=repository.names(originals)
            )
            staged = await repository.staged()
            for path, original in originals.items():
                if path not in staged:
                    raise GitError(f"git does not accept the name {path!r}")
                entry = entries[path] = staged[path].entry
                unconverted = self._blob_id(original, workspace / path)
                if path in self.files and self.files[path].blob == unconverted:
                    # The file was committed before the attribute that would convert it.
                    entries[path] = Entry(entry.mode, unconverted)
                elif entry.blob != unconverted:
                    converted[path] = Entry(original.mode, entry.blob)
        return entries, converted

    def _blob_id(self, original: TreeEntry, file: Path) -> bytes:
        """Return the id that a file's own bytes have in the repository. Snapshots always use SHA-1."""
        if self._repository.object_format != "sha256":
            return original.blob
        content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()  # noqa: PTH115
        return hashlib.sha256(b"blob %d\0%s" % (len(content), content)).hexdigest().encode()
