"""Snapshots of a workspace, kept outside it, and the changes between them."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latchwork import paths
from latchwork.errors import AgentError, Ending
from latchwork.wording import listed
from latchwork.workspace import access, restoring
from latchwork.workspace.capture import (
    Capture,
    Fingerprints,
    capture,
    fingerprints,
    last_capture,
    too_large,
    without_linked_folders,
)
from latchwork.workspace.git import GitError
from latchwork.workspace.listing import Listing, folders_of, is_cache, list_files
from latchwork.workspace.trees import (
    EMPTY_TREE,
    SYMLINK,
    Difference,
    Entry,
    Trees,
    link,
    put,
    remove,
    replace_file,
)
from latchwork.workspace.watchlist import Watchlist

MAX_FILES = 200_000
MAX_LISTING_SECONDS = 30


Versions = dict[str, tuple[bytes, bytes] | None]  # a file's mode and content, or None for no file


@dataclass(frozen=True)
class Snapshot:
    tree: str
    left_out: tuple[str, ...] = ()  # too large, or unreadable


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "modified", "deleted"]


class Snapshots:
    """One session's view of a store that all sessions of the workspace share."""

    def __init__(self, root: Path, store: Path, session: str) -> None:
        self._root = root.resolve()
        self.store = store.resolve()
        self._trees = Trees(self.store / folder_name(self._root))
        self._session_file = self._trees.folder / "sessions" / folder_name(session)
        self._loaded: Watchlist | None = None
        self._taking = asyncio.Lock()

    async def take(self) -> Snapshot:
        with self._coded_errors("saved"):
            async with self._taking:
                started = time.time_ns()
                self._trees.create()
                watchlist = await self._watchlist()
                listing, (last, known) = await self._survey()
                files = await asyncio.to_thread(self._select, watchlist, listing, known, last.folders)
                new = await capture(self._root, self._trees, files, last)
                watchlist.record(new, listing.ignored, started)
        return Snapshot(new.tree, tuple(sorted(map(os.fsdecode, new.left_out))))

    async def changes(self, old_tree: str, new_tree: str) -> list[Change]:
        with self._coded_errors("read"):
            unrecorded = (await self._watchlist()).unrecorded
            differences = await self._trees.differences(old_tree, new_tree)
            changes = {
                path: Change(os.fsdecode(path), "modified")
                for path in access.differences(self._trees, old_tree, new_tree)
            }
        changes |= {difference.path: self._change(difference, unrecorded) for difference in differences}
        return [changes[path] for path in sorted(changes)]

    async def overlay(self, base: str, before: str, after: str) -> str:
        """`base`, with each file that differs between `before` and `after` as it is in `after`."""
        if before in (base, after):
            return after if before == base else base
        with self._coded_errors("saved"):
            differences = await self._trees.differences(before, after)
            files = await self._trees.paths(base)  # a folder there must outlive a file of the same name
            edits = [remove(d.path) for d in differences if d.status == b"D" and d.path in files]
            edits += [link(d.path, d.mode, d.blob) for d in differences if d.status != b"D"]
            tree = await self._trees.edit(base, edits)
            changed = access.differences(self._trees, before, after) & files | {d.path for d in differences}
            kept = {
                path: bits for path, bits in access.load(self._trees, base).items() if path not in changed
            }
            return access.attach(self._trees, tree, kept | self._access(after, changed))

    async def gather(self, sources: Mapping[str, str]) -> str:
        """A tree of just these paths, each as it is in the tree that is given for it."""
        by_tree: dict[str, list[bytes]] = {}
        for path, source in sources.items():
            by_tree.setdefault(source, []).append(os.fsencode(path))
        with self._coded_errors("saved"):
            found: dict[bytes, Entry] = {}
            unusual: access.Access = {}
            for source, wanted in by_tree.items():
                entries = await self._trees.entries(source)
                found |= {path: entries[path] for path in wanted if path in entries}
                unusual |= self._access(source, wanted)
            edits = [link(path, entry.mode, entry.blob) for path, entry in sorted(found.items())]
            tree = await self._trees.edit(EMPTY_TREE, edits) if edits else EMPTY_TREE
            return access.attach(self._trees, tree, unusual)

    async def versions(self, old_tree: str, new_tree: str) -> Versions:
        """Each file that differs between the two, as it is in the old one."""
        changed = {change.path: change.kind for change in await self.changes(old_tree, new_tree)}
        found: Versions = {path: None for path, kind in changed.items() if kind == "added"}
        with self._coded_errors("read"):
            entries = await self._trees.entries(old_tree) if changed else {}
            wanted = {path: entry for path, entry in entries.items() if os.fsdecode(path) in changed}
            async for batch in self._trees.contents(wanted):
                found |= {os.fsdecode(path): (wanted[path].mode, data) for path, data in batch.items()}
        return found

    async def with_versions(self, tree: str, versions: Versions) -> str:
        edits = [remove(os.fsencode(path)) for path, version in versions.items() if version is None]
        edits += [
            part for path, version in versions.items() if version for part in put(os.fsencode(path), *version)
        ]
        with self._coded_errors("saved"):
            return access.attach(
                self._trees, await self._trees.edit(tree, edits), access.load(self._trees, tree)
            )

    async def take_over(self, earlier_root: Path) -> None:
        """Bring the snapshots along from where the workspace used to be. Their names are their hashes."""
        with self._coded_errors("read"):
            self._trees.create()
            for part in ("objects", "access", "sessions"):
                if (source := self.store / folder_name(earlier_root) / part).is_dir():
                    await asyncio.to_thread(
                        shutil.copytree,
                        source,
                        self._trees.folder / part,
                        copy_function=_share,
                        dirs_exist_ok=True,
                    )

    async def replay(self, path: str, onto: str, old: str, new: str) -> str | None:
        """A tree with `path` as in `onto`, plus its change from `old` to `new`. None if they clash."""
        with self._coded_errors("saved"):
            ours, base, theirs = [await self._trees.entry(tree, path) for tree in (onto, old, new)]
            if not (ours and base and theirs) or SYMLINK in (ours.mode, base.mode, theirs.mode):
                return None
            if (merged := await self._trees.merge(ours, base, theirs)) is None:
                return None
            mode = ours.mode if base.mode == theirs.mode else theirs.mode
            return await self._trees.edit(EMPTY_TREE, put(os.fsencode(path), mode, merged))

    async def patch(self, old_tree: str, new_tree: str) -> bytes:
        """Paths start at the top of the repository, if there is one: `git apply` skips any others."""
        below = self._root.relative_to(paths.repository_top(self._root) or self._root)
        with self._coded_errors("read"):
            return await self._trees.patch(old_tree, new_tree, "".join(f"{part}/" for part in below.parts))

    async def restore(self, tree: str, paths: Iterable[str], into: Path | None = None) -> None:
        """Make these paths as they are in `tree`. One that fails does not stop the others."""
        with self._coded_errors("read"):
            failures = await restoring.restore(into or self._root, self._trees, tree, map(os.fsencode, paths))
        if failures:
            reasons = {os.fsdecode(path): why for path, why in failures.items()}
            cause = f"could not restore {listed([f'{path} ({why})' for path, why in reasons.items()])}"
            raise AgentError(Ending.SESSION, cause, ["put that right, and try again"], {"paths": [*reasons]})

    async def holds(self, tree: str, path: str) -> bool:
        with self._coded_errors("read"):
            return await self._trees.entry(tree, path) is not None

    async def unrecorded(self) -> set[str]:
        """The files that the session has met without keeping a copy."""
        with self._coded_errors("read"):
            return set(map(os.fsdecode, (await self._watchlist()).unrecorded))

    async def read(self, tree: str, path: str) -> bytes | None:
        """A file's bytes or a link's target; None if the tree has no such file."""
        if "\0" in path or {"", ".", ".."} & set(path.split("/")):
            return None
        with self._coded_errors("read"):
            return await self._trees.read(tree, path)

    async def ignored(self) -> set[str]:
        """The ignored files and folders that the session has met, caches aside."""
        with self._coded_errors("read"):
            met = map(os.fsdecode, (await self._watchlist()).ignored_since)
        return {path for path in met if not is_cache(Path(path))}

    def _access(self, tree: str, files: Collection[bytes]) -> access.Access:
        recorded = access.load(self._trees, tree)
        return {path: recorded[path] for path in (*files, *folders_of(files)) if path in recorded}

    async def _watchlist(self) -> Watchlist:
        if self._loaded is None:
            self._loaded = await Watchlist.load(self._session_file, self._trees)
        return self._loaded

    async def _survey(self) -> tuple[Listing, tuple[Capture, Fingerprints]]:
        """While git lists the files, look at those of last time: they are nearly always the same."""
        listing = asyncio.create_task(self._list())
        try:
            known = await asyncio.to_thread(self._look_again)
        except BaseException:
            listing.cancel()
            await asyncio.gather(listing, return_exceptions=True)
            raise
        return await listing, known

    async def _list(self) -> Listing:
        try:
            async with asyncio.timeout(MAX_LISTING_SECONDS):
                return await list_files(self._root, self._trees.folder)
        except TimeoutError:
            raise too_large(self._root, f"listing its files takes over {MAX_LISTING_SECONDS} s") from None

    def _look_again(self) -> tuple[Capture, Fingerprints]:
        last = last_capture(self._trees)
        return last, fingerprints(self._root, last.files)

    def _select(
        self, watchlist: Watchlist, listing: Listing, known: Fingerprints, known_folders: set[bytes]
    ) -> Fingerprints:
        selected = watchlist.select(self._root, listing)
        if ours := self._own_folders():
            selected = {path for path in selected if not path.startswith(ours)}
        logs = (log.relative_to(self._root) for log in paths.output_files() if self._root in log.parents)
        selected -= set(map(os.fsencode, logs))  # `2>agent.log` is no work of the model's
        if len(selected) > MAX_FILES:
            raise too_large(self._root, f"{len(selected):,} files, over the limit of {MAX_FILES:,}")
        for path in [path for path in known if path not in selected]:
            del known[path]
        # The order is kept for later snapshots, and the kernel finds neighbours a fifth faster.
        fresh = sorted(selected.difference(known)) if len(selected) > len(known) else []
        known |= fingerprints(self._root, fresh)
        return without_linked_folders(self._root, known, known_folders | folders_of(fresh))

    def _own_folders(self) -> tuple[bytes, ...]:
        folders = (
            folder.resolve() for folder in (self.store, paths.state_dir(), paths.cache_dir()) if folder
        )
        inside = (folder.relative_to(self._root) for folder in folders if self._root in folder.parents)
        return tuple(os.fsencode(folder) + b"/" for folder in inside)

    def _change(self, difference: Difference, unrecorded: set[bytes]) -> Change:
        """A file that is missing from a tree only because no copy was kept did not come or go."""
        path, was_there = os.fsdecode(difference.path), difference.path in unrecorded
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
            raise AgentError(Ending.SESSION, cause, [step]) from error


def _share(source: str, target: str) -> None:
    if not os.path.lexists(target):
        replace_file(Path(target), Path(source).read_bytes())


def folder_name(name: str | Path) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:20]
