"""Pick out the changes that a turn made to the tests, or to how they are run."""

import asyncio
import os
import posixpath
import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from latchwork.utils.text import decode
from latchwork.verification.project import Project, is_dependency
from latchwork.verification.tampering.dependencies import CheckDependencies
from latchwork.verification.tampering.originals import TestEdits
from latchwork.verification.tampering.runner_config import comparison_for, hooks_into_runner, is_runner_config
from latchwork.verification.tampering.rust import inline_tests, with_tests_of
from latchwork.workspace.files.globs import expand_braces, translate
from latchwork.workspace.files.listing import NO_RULES, list_files
from latchwork.workspace.files.outline import is_code
from latchwork.workspace.snapshots.snapshots import Change, Snapshots

_USUAL_TEST_GLOBS = (
    "{test,tests,Tests,__tests__,*_tests,e2e,testFixtures,integrationTest,androidTest}/",
    "{unittests,testcases,*_testcases}/",
    "{testdata,test_data,test-data,__fixtures__,__mocks__,__snapshots__,golden,goldens}/",
    "{test,tests,test_*,*_test,*_tests}.py",
    "*_test.{go,rs,rb,c,cc,cpp,exs,dart,sh,ts,js}",
    "{test_*,*_spec}.rb",
    "{test,tests,test_*,test-*}.{rs,sh,c,cpp,js,mjs,cjs,ts}",
    "*[.-]{test,spec}.{js,jsx,mjs,cjs,ts,tsx,mts,cts}",
    "*{Test,Tests}.{java,kt,scala,cs,php,swift}",
    "*.{snap,ambr,golden,expected,bats,feature}",
    "*.{golden,expected,approved}.*",
    "{expected,golden}{,_*,-*}.{txt,json,out,csv,xml,html,yaml,yml}",
)


class TestFiles:
    """Tells which paths are tests or their data.

    `globs` replace the usual names. A glob that starts with `!` exempts files of any kind.
    """

    __test__ = False  # Despite its name, pytest must not collect this class.

    def __init__(self, globs: Sequence[str]) -> None:
        included = [glob for glob in globs if not glob.startswith("!")]
        self._included = _GlobSet(included or _USUAL_TEST_GLOBS)
        self._exempt = _GlobSet([glob[1:] for glob in globs if glob.startswith("!")])

    def holds(self, path: str) -> bool:
        """Return whether the path is a test or a test's data."""
        return self._included.matches(path) and not self.is_exempt(path)

    def is_exempt(self, path: str) -> bool:
        """Return whether a change to the path never counts as an edit to the tests."""
        return self._exempt.matches(path)


class _GlobSet:
    """Matches paths as git does: a bare name matches at any depth, and a folder includes its contents."""

    def __init__(self, globs: Sequence[str]) -> None:
        folder_names, file_names, paths = [], [], []
        for glob in (expanded for each in globs for expanded in expand_braces(each)):
            name = glob.rstrip("/")
            only_folders = glob.endswith("/")
            if "/" in name:
                contents = "/(?s:.+)" if only_folders else "(?:/(?s:.+))?"
                paths.append(translate(name.removeprefix("./").lstrip("/")) + contents)
                continue
            folder_names.append(translate(name))
            if not only_folders:
                file_names.append(translate(name))
        # Many files share a folder, so each folder's name is tried once.
        self._match_folder_name = cache(_any_of(folder_names).fullmatch)
        self._file_names = _any_of(file_names)
        self._paths = _any_of(paths)

    def matches(self, path: str) -> bool:
        *folders, name = path.split("/")
        if any(map(self._match_folder_name, folders)):
            return True
        return bool(self._file_names.fullmatch(name) or self._paths.fullmatch(path))


def _any_of(regexes: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that matches what any of these does, and nothing if there are none."""
    return re.compile("|".join(regexes) or "(?!)")


class EditFinder:
    """Sorts the changes since the baseline into edits to the tests and everything else."""

    def __init__(
        self, root: Path, snapshots: Snapshots, baseline: str, changes: Sequence[Change], globs: Sequence[str]
    ) -> None:
        self._root = root
        self._project = Project(root)
        self._snapshots = snapshots
        self._baseline = baseline
        self._changes = {change.path: change for change in changes}
        self._tests = TestFiles(globs)
        self._dependencies = CheckDependencies(root, self._read_original, self._changes)
        self._baseline_tests: list[str] | None = None

    async def find(self, checks: Sequence[str]) -> TestEdits:
        """Return the edits to the tests, and to whatever decides how these checks run them."""
        for command in checks:
            await self._dependencies.trace(command, is_check=True)
        edited = []
        ignored_configs: list[str] = []
        for path, change in self._changes.items():
            newly_ignored = []
            if posixpath.basename(path) == ".gitignore":
                newly_ignored = await self._configs_ignored_by(path)
            ignored_configs += newly_ignored
            if newly_ignored or await self._is_edit(change):
                edited.append(path)
        inline_edited, with_original_tests = await self._inline_tests(set(self._changes).difference(edited))
        edited += inline_edited
        if not edited:
            return TestEdits()
        added = {path for path, change in self._changes.items() if change.kind == "added"}
        new_tests = [path for path in added.difference(edited) if self._is_removable_test(path)]
        unrecorded = await self._snapshots.unrecorded()
        had_a_check = bool(inline_edited) or not self._dependencies.files.isdisjoint(edited)
        return TestEdits(
            edited=tuple(sorted(edited)),
            new_tests=tuple(sorted(new_tests)),
            ignored_configs=tuple(ignored_configs),
            unrecorded=tuple(sorted(unrecorded.intersection(edited))),
            are_first_tests=not had_a_check and not await self._had_tests(),
            are_only_tests=all(path in inline_edited or self._is_plain_test(path) for path in edited),
            with_original_tests=with_original_tests,
        )

    async def _inline_tests(self, paths: Collection[str]) -> tuple[list[str], dict[str, bytes]]:
        """Return the Rust files whose tests were edited, and the files to run the original tests in.

        If there are any, a file that has tests for the first time loses them, as they may need the edits.
        """
        edited, files = [], {}
        for path in paths:
            if not path.endswith(".rs") or self._tests.is_exempt(path) or self._tests.holds(path):
                continue
            if self._changes[path].kind == "deleted":
                continue
            original, source = (
                await self._read_original(path),
                await asyncio.to_thread(self._read_whole, path),
            )
            original_tests = await asyncio.to_thread(inline_tests, original)
            if source and original_tests != await asyncio.to_thread(inline_tests, source):
                spliced = await asyncio.to_thread(with_tests_of, original, source)
                files[path] = spliced.encode(errors="surrogateescape")
                if original_tests:
                    edited.append(path)
        return edited, files if edited else {}

    def _read_whole(self, path: str) -> str:
        """Return the file's text now, which is empty unless it is a regular file."""
        file = self._root / path
        try:
            return decode(file.read_bytes()) if file.is_file() and not file.is_symlink() else ""
        except (OSError, ValueError):
            return ""

    async def _is_edit(self, change: Change) -> bool:
        path = change.path
        if self._tests.is_exempt(path):
            return False
        if is_runner_config(path) or path in self._dependencies.files:
            return True
        if change.kind != "added":
            return self._tests.holds(path) or await self._runner_settings_changed(path)
        if path in self._dependencies.makefiles:
            return await self._runner_settings_changed(path)
        if path in self._dependencies.make_targets:
            return True  # With a file of its name, make would consider the target up to date.
        folder, name = posixpath.split(path)
        if self._tests.holds(path) and hooks_into_runner(path, self._project.read(path)):
            # A mock applies to the tests of the whole project.
            return await self._had_tests("" if "__mocks__" in folder else folder)
        # A folder with a go.mod of its own drops out of `./...`.
        if (folder and name == "go.mod") or await self._runner_settings_changed(path):
            return folder in ("", ".cargo") or await self._had_tests(folder)
        return False

    async def _configs_ignored_by(self, ignore_file: str) -> list[str]:
        """Return the new runner configuration, above existing tests, that the file's new rules ignore."""
        old_lines = set((await self._read_original(ignore_file)).splitlines())
        lines = [
            line.strip() for line in self._project.read(ignore_file).splitlines() if line not in old_lines
        ]
        new_rules = _GlobSet([line for line in lines if line and not line.startswith(("#", "!"))])
        folder = ignore_file.removesuffix(".gitignore")
        configs = []
        listing = await list_files(self._project.root, rules=NO_RULES)
        for path in sorted(map(os.fsdecode, listing.files)):
            if not path.startswith(folder) or not is_runner_config(path) or is_dependency(path):
                continue
            if not new_rules.matches(path.removeprefix(folder)):
                continue
            if path in self._changes or self._tests.is_exempt(path):
                continue
            is_new = not await self._snapshots.holds(self._baseline, path)
            if is_new and await self._had_tests(posixpath.dirname(path)):
                configs.append(path)
        return configs

    async def _runner_settings_changed(self, path: str) -> bool:
        """Return whether the runner's part of a file that it shares with other tools has changed."""
        differs = comparison_for(path, self._dependencies)
        return differs is not None and differs(await self._read_original(path), self._project.read(path))

    def _is_plain_test(self, path: str) -> bool:
        """Return whether the path is a test's source, and has no say in how the check runs."""
        is_part_of_check = is_runner_config(path) or path in self._dependencies.files
        return self._tests.holds(path) and is_code(path) and not is_part_of_check

    def _is_removable_test(self, path: str) -> bool:
        """Return whether the path is a test that the code still builds without."""
        is_rust_module = path.endswith(".rs") and "src" in path.split("/")  # The code names it in a `mod`.
        return self._tests.holds(path) and not is_rust_module

    async def _had_tests(self, folder: str = "") -> bool:
        """Return whether the baseline has a test below `folder`, which is relative to the workspace."""
        if self._baseline_tests is None:
            paths = await self._snapshots.paths(self._baseline)
            self._baseline_tests = [path for path in paths if self._tests.holds(path)]
        return any(path.startswith(posixpath.join(folder, "")) for path in self._baseline_tests)

    async def _read_original(self, path: str) -> str:
        """Return the file's text at the baseline, which is empty if it is missing or is not text."""
        if path.startswith(("/", "../")):
            return ""
        if path not in self._changes:
            return self._project.read(path)
        try:
            return decode(await self._snapshots.read(self._baseline, path) or b"")
        except ValueError:
            return ""
