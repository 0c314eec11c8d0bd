"""Take snapshots of a workspace, keep them outside it, and compare them."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils import paths
from latchwork.utils.atomic import replace_file
from latchwork.utils.concurrency import run_both
from latchwork.utils.format import join_limited
from latchwork.workspace.files.git import GitError
from latchwork.workspace.files.listing import (
    MAX_LISTING_SECONDS,
    FileListing,
    folders_of,
    is_cache,
    list_files,
)
from latchwork.workspace.snapshots import restoring
from latchwork.workspace.snapshots.capture import (
    Capture,
    capture,
    last_capture,
    read_unchanged,
    renew_index,
    survey,
    too_large,
)
from latchwork.workspace.snapshots.fingerprints import Fingerprints, fingerprints, without_linked_folders
from latchwork.workspace.snapshots.tracked import TrackedPaths
from latchwork.workspace.snapshots.trees import (
    EMPTY_TREE,
    SYMLINK,
    Difference,
    PermissionBits,
    TreeEntry,
    Trees,
    put,
    remove,
)

MAX_FILES = 200_000
INDEX_ABOVE_FILES = 1_000  # Examining fewer files takes less time than starting git.

Versions = dict[str, tuple[bytes, bytes] | None]  # Each is a mode and content, or None for no file.


@dataclass(frozen=True)
class Snapshot:
    tree: str
    left_out: tuple[str, ...] = ()  # These files are too large, or unreadable.


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "modified", "deleted"]


class Snapshots:
    """One session's view of a store that all sessions of the workspace share."""

    def __init__(self, root: Path, store: Path, session: str) -> None:
        self._root = root.resolve()
        self.store = store.resolve()
        self._trees = Trees(self.store / folder_name(self._root), self._root)
        self.folder = self._trees.folder  # The part of the store that belongs to this workspace.
        # These entries were ignored, or too large to copy, at the latest snapshot.
        self.last_ignored: frozenset[str] = frozenset()
        self._session_file = self._trees.folder / "sessions" / folder_name(session)
        self._tracked: TrackedPaths | None = None
        self._taking = asyncio.Lock()

    async def take(self) -> Snapshot:
        """Record the workspace as it is."""
        with self._coded_errors("saved"):
            async with self._taking:
                started = time.time_ns()
                self._trees.create()
                tracked = await self._tracked_paths()
                # The files of the last capture are mostly those that are being listed.
                listing, (last, known, examined) = await run_both(
                    self._list(), survey(self._root, self._trees)
                )
                files = await asyncio.to_thread(self._select, tracked, listing, known, examined)
                new = await capture(self._root, self._trees, files, last, is_first=tracked.first_tree is None)
                if len(examined) > INDEX_ABOVE_FILES:
                    await asyncio.to_thread(renew_index, self._root, self._trees, new)
                tracked.record(new, listing.ignored, started)
                self.last_ignored = self._unwatched(listing.ignored | new.left_out.keys(), new)
        return Snapshot(new.tree, tuple(sorted(map(os.fsdecode, new.left_out))))

    async def changes(self, old_tree: str, new_tree: str) -> list[Change]:
        """Return the files that differ between two trees, in the order of their paths."""
        with self._coded_errors("read"):
            unrecorded = (await self._tracked_paths()).unrecorded
            differences = await self._trees.differences(old_tree, new_tree)
            other_permissions = self._trees.permission_differences(old_tree, new_tree)
        changes = {path: Change(os.fsdecode(path), "modified") for path in other_permissions}
        changes |= {difference.path: self._change(difference, unrecorded) for difference in differences}
        return [changes[path] for path in sorted(changes)]

    async def overlay(self, base: str, before: str, after: str) -> str:
        """Return `base`, with each file that differs between `before` and `after` as it is in `after`."""
        if before == base:
            return after
        if before == after:
            return base
        with self._coded_errors("saved"):
            differences = await self._trees.differences(before, after)
            base_files = await self._trees.paths(base)
            files: dict[bytes, tuple[bytes, bytes] | None] = {}
            for difference in differences:
                if difference.status != b"D":
                    files[difference.path] = difference.mode, difference.blob
                elif difference.path in base_files:  # A folder of the same name in `base` must stay.
                    files[difference.path] = None
            tree = await self._trees.link(base, files)
            changed = self._trees.permission_differences(before, after) & base_files
            changed.update(difference.path for difference in differences)
            kept = {path: bits for path, bits in self._trees.permissions(base).items() if path not in changed}
            return self._trees.with_permissions(tree, kept | self._permissions_of(after, changed))

    async def gather(self, sources: Mapping[str, str]) -> str:
        """Build a tree of just these paths, each as it is in the tree that it maps to."""
        by_tree: dict[str, list[bytes]] = {}
        for path, source in sources.items():
            by_tree.setdefault(source, []).append(os.fsencode(path))
        with self._coded_errors("saved"):
            found: dict[bytes, TreeEntry] = {}
            permissions: PermissionBits = {}
            for source, wanted in by_tree.items():
                entries = await self._trees.entries(source)
                found |= {path: entries[path] for path in wanted if path in entries}
                permissions |= self._permissions_of(source, wanted)
            files = {path: (entry.mode, entry.blob) for path, entry in sorted(found.items())}
            tree = await self._trees.link(EMPTY_TREE, files)
            return self._trees.with_permissions(tree, permissions)

    async def versions(self, old_tree: str, new_tree: str) -> Versions:
        """Return each file that differs between two trees, as it is in the old one."""
        changed = {change.path: change.kind for change in await self.changes(old_tree, new_tree)}
        found: Versions = {path: None for path, kind in changed.items() if kind == "added"}
        with self._coded_errors("read"):
            entries = await self._trees.entries(old_tree) if changed else {}
            wanted = {path: entry for path, entry in entries.items() if os.fsdecode(path) in changed}
            async for batch in self._trees.contents(wanted):
                found |= {os.fsdecode(path): (wanted[path].mode, data) for path, data in batch.items()}
        return found

    async def with_versions(self, tree: str, versions: Versions) -> str:
        """Return the tree with these versions of its files."""
        edits = [remove(os.fsencode(path)) for path, version in versions.items() if version is None]
        for path, version in versions.items():
            if version:
                edits += put(os.fsencode(path), *version)
        with self._coded_errors("saved"):
            edited = await self._trees.edit(tree, edits)
            return self._trees.with_permissions(edited, self._trees.permissions(tree))

    async def migrate_from(self, previous_root: Path) -> None:
        """Copy the snapshots of a workspace that has moved. Their names are hashes, and so stay valid."""
        with self._coded_errors("read"):
            self._trees.create()
            for part in ("objects", "access", "sessions"):
                source = self.store / folder_name(previous_root) / part
                if source.is_dir():
                    await asyncio.to_thread(
                        shutil.copytree,
                        source,
                        self._trees.folder / part,
                        copy_function=_copy_if_missing,
                        dirs_exist_ok=True,
                    )

    def read_from(self, other_store: Path) -> None:
        """Make this empty store show the snapshots in another, which is not written to."""
        source = other_store / self.folder.name
        with self._coded_errors("read"):
            self._trees.create()
            for part in ("objects/info", "access", "sessions"):
                for file in (source / part).glob("*"):
                    (self.folder / part).mkdir(exist_ok=True)
                    (self.folder / part / file.name).write_bytes(file.read_bytes())
            (self.folder / "objects/info/alternates").write_bytes(os.fsencode(source / "objects"))

    async def replay(self, path: str, onto: str, old: str, new: str) -> str | None:
        """Return a tree with `path` as in `onto` plus its change from `old` to `new`; None on a conflict."""
        with self._coded_errors("saved"):
            target, before, after = [await self._trees.entry(tree, path) for tree in (onto, old, new)]
            if not (target and before and after) or SYMLINK in (target.mode, before.mode, after.mode):
                return None
            merged = await self._trees.merge(target, before, after)
            if merged is None:
                return None
            mode = target.mode if before.mode == after.mode else after.mode
            name = os.fsencode(path)
            tree = await self._trees.edit(EMPTY_TREE, put(name, mode, merged))
            has_new_bits = before.mode != after.mode or name in self._trees.permission_differences(old, new)
            permissions = self._permissions_of(new if has_new_bits else onto, [name])
            return self._trees.with_permissions(tree, permissions)

    async def patch(self, old_tree: str, new_tree: str) -> bytes:
        """Return a patch whose paths start at the top of any repository, as `git apply` skips others."""
        below = self._root.relative_to(paths.repository_top(self._root) or self._root)
        with self._coded_errors("read"):
            return await self._trees.patch(old_tree, new_tree, "".join(f"{part}/" for part in below.parts))

    async def restore(self, tree: str, paths: Iterable[str], into: Path | None = None) -> None:
        """Make these paths as they are in `tree`. One that fails does not stop the others."""
        with self._coded_errors("read"):
            at_hand = await self._reader_from_disk(tree) if into else None
            wanted = map(os.fsencode, paths)
            failures = await restoring.restore(into or self._root, self._trees, tree, wanted, at_hand)
        if failures:
            reasons = {os.fsdecode(path): why for path, why in failures.items()}
            cause = f"could not restore {join_limited([f'{path} ({why})' for path, why in reasons.items()])}"
            raise AgentError(
                ExitReason.SESSION, cause, ["put that right, and try again"], {"paths": [*reasons]}
            )

    async def paths(self, tree: str) -> set[str]:
        """Return the paths of a tree's files."""
        with self._coded_errors("read"):
            return set(map(os.fsdecode, await self._trees.paths(tree)))

    async def entries(self, tree: str, paths: Collection[str]) -> dict[str, TreeEntry]:
        """Return the entries of those of the paths that a tree has."""
        with self._coded_errors("read"):
            entries = await self._trees.entries(tree) if paths else {}
        return {path: entries[name] for path in paths if (name := os.fsencode(path)) in entries}

    async def holds(self, tree: str, path: str) -> bool:
        """Return whether a tree has this file."""
        with self._coded_errors("read"):
            return await self._trees.entry(tree, path) is not None

    async def unrecorded(self) -> set[str]:
        """Return the files that the session has seen without keeping a copy."""
        with self._coded_errors("read"):
            return set(map(os.fsdecode, (await self._tracked_paths()).unrecorded))

    async def appeared(self) -> dict[str, float]:
        """Return when each unrecorded file was first left out, unless that was in the first snapshot."""
        with self._coded_errors("read"):
            appeared = (await self._tracked_paths()).appeared
        return {os.fsdecode(path): time_ns / 1e9 for path, time_ns in appeared.items()}

    async def read(self, tree: str, path: str) -> bytes | None:
        """Return a file's bytes or a link's target, or None if the tree has no such file."""
        if "\0" in path or {"", ".", ".."} & set(path.split("/")):
            return None
        with self._coded_errors("read"):
            return await self._trees.read(tree, path)

    async def ignored(self) -> set[str]:
        """Return the ignored files and folders that the session has seen, other than caches."""
        with self._coded_errors("read"):
            ignored = map(os.fsdecode, (await self._tracked_paths()).ignored_since)
        return {path for path in ignored if not is_cache(Path(path))}

    async def _reader_from_disk(self, tree: str) -> Callable[[bytes], bytes | None]:
        """Return a function that reads a file of `tree` from the workspace, if it is the same there."""
        latest = await asyncio.to_thread(last_capture, self._trees)
        differing = {each.path for each in await self._trees.differences(tree, latest.tree)}
        return lambda path: None if path in differing else read_unchanged(self._root, path, latest)

    def _permissions_of(self, tree: str, files: Collection[bytes]) -> PermissionBits:
        recorded = self._trees.permissions(tree)
        return {path: recorded[path] for path in (*files, *folders_of(files)) if path in recorded}

    async def _tracked_paths(self) -> TrackedPaths:
        if self._tracked is None:
            self._tracked = await TrackedPaths.load(self._session_file, self._trees)
        return self._tracked

    async def _list(self) -> FileListing:
        try:
            return await list_files(
                self._root, with_ignored=True, empty_git_dir=self._trees.folder, timeout=MAX_LISTING_SECONDS
            )
        except TimeoutError as error:
            raise too_large(self._root, str(error)) from None

    def _select(
        self, tracked: TrackedPaths, listing: FileListing, known: Fingerprints, examined: Iterable[bytes]
    ) -> Fingerprints:
        """Return the fingerprints of the files to snapshot, reusing those that are `known`."""
        selected = tracked.select(self._root, listing)
        if state_folders := self._state_folders():
            selected = {path for path in selected if not path.startswith(state_folders)}
        # A file that this program's output is redirected to is no work of the model's.
        logs = (log.relative_to(self._root) for log in paths.output_files() if self._root in log.parents)
        selected -= set(map(os.fsencode, logs))
        if len(selected) > MAX_FILES:
            raise too_large(self._root, f"{len(selected):,} files, over the limit of {MAX_FILES:,}")
        for path in [path for path in known if path not in selected]:
            del known[path]
        # The order is kept for later snapshots, and the kernel finds neighbours a fifth faster.
        fresh = sorted(selected.difference(known)) if len(selected) > len(known) else []
        known |= fingerprints(self._root, fresh)
        return without_linked_folders(self._root, known, folders_of([*examined, *fresh]))

    def _unwatched(self, ignored: set[bytes], capture: Capture) -> frozenset[str]:
        """Return these entries, less this program's own and those files that are watched anyway."""
        own = self._state_folders()
        entries = (path for path in ignored if path not in capture.files and not path.startswith(own))
        return frozenset(map(os.fsdecode, entries))

    def _state_folders(self) -> tuple[bytes, ...]:
        """Return this program's own folders that are inside the workspace."""
        folders = (
            folder.resolve() for folder in (self.store, paths.state_dir(), paths.cache_dir()) if folder
        )
        inside = (folder.relative_to(self._root) for folder in folders if self._root in folder.parents)
        return tuple(os.fsencode(folder) + b"/" for folder in inside)

    def _change(self, difference: Difference, unrecorded: set[bytes]) -> Change:
        path = os.fsdecode(difference.path)
        # A file that is missing from a tree only because no copy was kept did not come or go.
        was_there = difference.path in unrecorded
        if difference.status == b"A" and not was_there:
            return Change(path, "added")
        if difference.status == b"D" and not (was_there and os.path.lexists(self._root / path)):
            return Change(path, "deleted")
        return Change(path, "modified")

    @contextlib.contextmanager
    def _coded_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (GitError, OSError) as error:
            cause = f"a snapshot of {self._root} cannot be {verb}: {error}"
            step = f"check that {self.store} is intact, can be written and has free space"
            raise AgentError(ExitReason.SESSION, cause, [step]) from error


def _copy_if_missing(source: str, target: str) -> None:
    if not os.path.lexists(target):
        replace_file(Path(target), Path(source).read_bytes())


def folder_name(name: str | Path) -> str:
    """Return the name under which the store keeps a workspace or a session."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:20]
