"""Sort a turn's changes into tests and source, and build the trees that mix the old with the new."""

import asyncio
import posixpath
import re
from collections.abc import Collection, Sequence
from functools import cached_property

from latchwork.verification.execution.names import defined_tests
from latchwork.verification.project import Project, is_data
from latchwork.verification.tampering.edits import TestFiles
from latchwork.verification.tampering.originals import TestEdits
from latchwork.verification.tampering.runner_config import is_runner_config
from latchwork.verification.tampering.rust import inline_tests, with_tests_of
from latchwork.workspace.files.outline import is_code
from latchwork.workspace.snapshots.snapshots import Change, Snapshots, Versions
from latchwork.workspace.snapshots.trees import PLAIN

_UNPARSABLE = b')]} "latchwork has broken this copy of the file, to see whether the check loads it\n'
# No test loads these, so they need no run to find that out.
_FOR_PEOPLE = re.compile(
    r"(?:^|/)(?:\.[^/]+|LICENSE[^/]*|README[^/]*|CHANGE[^/]*|NEWS|AUTHORS)$|^\.github/|\.(?:md|rst|adoc|png|jpg|svg)$"
)
_MAX_SEARCHED_TESTS = 2000


class Patch:
    """The difference between the baseline and the final files."""

    def __init__(
        self,
        project: Project,
        snapshots: Snapshots,
        trees: tuple[str, str],
        changes: Sequence[Change],
        test_files: TestFiles,
        edits: TestEdits,
    ) -> None:
        self.project = project
        self.baseline, self.final = trees
        self.changes = changes
        self.edits = edits
        self._snapshots = snapshots
        self._test_files = test_files
        self._rust_tests: dict[str, bytes] = {}  # Each file's old code with its final tests.
        self._rust_tests_only: set[str] = set()
        self.all_tests: set[str] = set()  # The test files of both trees.
        self.final_paths: set[str] = set()
        self.defined: dict[str, set[str]] = {}  # The tests that each changed file now defines.
        self.added: dict[str, set[str]] = {}  # Those of them that no changed file defined before.

    async def load(self) -> None:
        """Read what the changed files say about their tests."""
        self.final_paths = await self._snapshots.paths(self.final)
        paths = self.final_paths.union(change.path for change in self.changes)
        self.all_tests = {path for path in paths if is_code(path) and self._test_files.holds(path)}
        old_names: set[str] = set()
        for path in (change.path for change in self.changes):
            if not (path in self.all_tests or path.endswith(".rs")) or is_data(path):
                continue
            old, new = [await self._text(tree, path) for tree in (self.baseline, self.final)]
            old_names |= defined_tests(path, old)
            self.defined[path] = defined_tests(path, new)
            if path not in self.all_tests and old and new:
                await asyncio.to_thread(self._compare_inline_tests, path, old, new)
        self.added = {path: names - old_names for path, names in self.defined.items()}

    @cached_property
    def tests(self) -> list[str]:
        """The changed tests, with their data and the runner's configuration."""
        inline = self.edits.with_original_tests
        return [
            path
            for path in (change.path for change in self.changes)
            if self._test_files.holds(path)
            or is_runner_config(path)
            or (is_data(path) and not is_code(path) and "template" not in path)
            or (path in self.edits.edited and path not in inline)
        ]

    @cached_property
    def sources(self) -> list[str]:
        """The changed code that the check could load. If there is none, the changed data."""
        excluded = {*self.tests, *self._rust_tests_only}
        paths = [change.path for change in self.changes if change.kind != "deleted"]
        paths = [path for path in paths if path not in excluded and not _FOR_PEOPLE.search(path)]
        return [path for path in paths if is_code(path)] or paths

    @property
    def changes_tests(self) -> bool:
        return bool(self.tests or self._rust_tests or any(self.added.values()))

    async def old_source_tree(self) -> str:
        """Return the baseline's source with the final tests. A new data file may be theirs, so it stays."""
        kept = set(self.tests)
        if self.changes_tests and any(map(is_code, self.sources)):
            kept |= {
                change.path for change in self.changes if change.kind == "added" and not is_code(change.path)
            }
        reverted = [change.path for change in self.changes if change.path not in kept]
        return await self._revert(reverted, self._rust_tests)

    async def original_tests_tree(self, edits: TestEdits) -> str:
        """Return the final source with the baseline's tests."""
        paths = [*edits.edited, *edits.new_tests]
        return await self._revert(paths, dict(edits.with_original_tests))

    async def broken_source_tree(self) -> str:
        """Return the final files, with every changed source file made unparsable."""
        return await self._revert([], dict.fromkeys(self.sources, _UNPARSABLE))

    def tests_that_import(self, paths: Collection[str]) -> set[str] | None:
        """Return the test files that mention one of these by name, or None if there are too many."""
        if len(self.all_tests) > _MAX_SEARCHED_TESTS:
            return None
        stems = [re.escape(posixpath.splitext(posixpath.basename(path))[0]) for path in paths]
        pattern = re.compile(rf"\b(?:{'|'.join(stems)})\b")
        return {path for path in self.all_tests if pattern.search(self.project.read(path))}

    async def _revert(self, paths: Collection[str], contents: dict[str, bytes]) -> str:
        old = await self._snapshots.versions(self.baseline, self.final) if paths else {}
        versions: Versions = {path: old[path] for path in paths if path in old}
        versions |= {path: (PLAIN, content) for path, content in contents.items()}
        return await self._snapshots.with_versions(self.final, versions)

    async def _text(self, tree: str, path: str) -> str:
        return (await self._snapshots.read(tree, path) or b"").decode(errors="surrogateescape")

    def _compare_inline_tests(self, path: str, old: str, new: str) -> None:
        if inline_tests(old) == inline_tests(new):
            return
        self._rust_tests[path] = with_tests_of(new, old).encode(errors="surrogateescape")
        if with_tests_of("", old).split() == with_tests_of("", new).split():
            self._rust_tests_only.add(path)
