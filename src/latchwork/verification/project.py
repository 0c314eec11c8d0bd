"""Read a project's files, and tell its own code from dependencies, data and examples."""

import os
import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from latchwork.utils.paths import project_folders
from latchwork.utils.text import read_text

MAX_READS = 300  # This many files are opened in search of one suite's tests.
_MAX_BYTES = 1_000_000

PYTEST_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
PYTHON_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "Pipfile", "requirements.txt", "manage.py"),
    *PYTEST_FILES,
)
GRADLE_SETTINGS = ("settings.gradle", "settings.gradle.kts")
GRADLE_MANIFESTS = ("build.gradle", "build.gradle.kts", *GRADLE_SETTINGS)
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
MANIFESTS = (
    *PYTHON_MANIFESTS,
    *GRADLE_MANIFESTS,
    *MAKEFILES,
    *("package.json", "Cargo.toml", "go.mod", "go.work", "pom.xml", "CMakeLists.txt"),
)

_DEPENDENCIES = (
    r"node_modules|site-packages|_?vendor(?:ed)?|third[_-]?party|3rdparty|extern(?:al)?|deps"
    r"|target|build|dist|venv|conda-meta|\.[^/]+"
)
_DATA = r"(?:__)?fixtures?(?:__)?|test[_-]?data|templates?|template-[^/]+|[^/]*\{\{[^/]*"
_ILLUSTRATIONS = r"examples?|samples?|demos?|docs?|docs_src|playgrounds?|bench(?:es|marks?)?|fuzz"
_DEPENDENCY_FOLDER = re.compile(rf"(?:^|/)(?:{_DEPENDENCIES})/")
_DATA_FOLDER = re.compile(rf"(?:^|/)(?:{_DATA})/")
_SIDE_FOLDER = re.compile(rf"(?:^|/)(?:{_DEPENDENCIES}|{_DATA}|{_ILLUSTRATIONS})/")
TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|__tests__)/")


def is_dependency(path: str) -> bool:
    """Return whether the path is in a folder of other people's code, or of build output."""
    return bool(_DEPENDENCY_FOLDER.search(path))


def is_data(path: str) -> bool:
    """Return whether the path is in a folder of fixtures or templates, whose code need not be valid."""
    return bool(_DATA_FOLDER.search(path))


def is_side_folder(folder: str) -> bool:
    """Return whether a folder's tests are not the project's own, as with examples and dependencies."""
    return bool(_SIDE_FOLDER.search(f"{folder}/"))


def ancestors(folder: str) -> Iterator[str]:
    """Yield the folders above this one, the nearest first. The last is the root, whose name is empty."""
    while folder:
        folder = folder.rpartition("/")[0]
        yield folder


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


class Project:
    """A folder, and the files that git lists in it. Paths are relative to it, with slashes."""

    def __init__(self, root: Path, paths: Collection[bytes] = (), search_path: str | None = None) -> None:
        self.root = root
        self.paths = os.fsdecode(b"\0".join(paths)).split("\0") if paths else []
        self._search_path = search_path

    def ending_with(self, *endings: str) -> list[str]:
        """Return the paths with one of these endings, each of which has at least three characters."""
        tails = {ending[-3:] for ending in endings}
        return [path for tail in tails for path in self._paths_by_tail[tail] if path.endswith(endings)]

    def first(self, *names: str, folder: str = "") -> str | None:
        """Return the path of the first of `names` that is a file in the folder."""
        paths = (posixpath.join(folder, name) for name in names)
        return next((path for path in paths if os.path.isfile(f"{self.root}/{path}")), None)  # noqa: PTH113

    def read(self, name: str, folder: str = "") -> str:
        """Return the file's text, which is empty if it is missing or unreadable."""
        path = self.first(name, folder=folder)
        try:
            return read_text(self.root / path, _MAX_BYTES) if path else ""
        except (OSError, ValueError):
            return ""

    def any_contains(self, paths: Iterable[str], pattern: re.Pattern[str]) -> bool:
        """Return whether one of the first few files has a match."""
        return any(pattern.search(self.read(path)) for path in islice(paths, MAX_READS))

    def which(self, program: str) -> str | None:
        """Return where the commands of a run would find the program."""
        return shutil.which(program, path=self._search_path)

    def upward(self, folder: str) -> list[str]:
        """Return the folder and those above it, as far as the top of the repository."""
        above_root = ["/".join([".."] * depth) for depth in range(1, self._depth_in_repository)]
        return [folder, *ancestors(folder), *above_root]

    def relative(self, path: str, folder: str) -> str:
        """Return the path as a command that runs in `folder` must spell it."""
        return os.path.relpath(self.root / path, self.root / folder)

    def folders_with(self, *names: str) -> list[str]:
        """Return the project's own folders that have one of these manifests, the outer ones first."""
        folders = {folder for name in names for folder in self._manifest_folders[name]}
        # The root's manifest counts even if git ignores it, as it does a generated Makefile.
        if self.first(*names):
            folders.add("")
        return sorted(folders)

    def files_by_owner(self, owners: Collection[str], paths: Iterable[str]) -> dict[str, list[str]]:
        """Group the paths by the nearest of the `owners` above each, leaving out those in side folders."""
        by_folder = defaultdict(list)
        for path in paths:
            by_folder[path.rpartition("/")[0]].append(path)
        groups: dict[str, list[str]] = defaultdict(list)
        for folder, files in by_folder.items():
            owner = next((above for above in (folder, *ancestors(folder)) if above in owners), None)
            if owner is not None and not is_side_folder(folder):
                groups[owner] += files
        return groups

    @cached_property
    def _paths_by_tail(self) -> defaultdict[str, list[str]]:
        """The paths by their last three characters, so that no finder has to go through all of them."""
        groups = defaultdict(list)
        for path in self.paths:
            groups[path[-3:]].append(path)
        return groups

    @cached_property
    def _depth_in_repository(self) -> int:
        return len(project_folders(self.root))

    @cached_property
    def _manifest_folders(self) -> defaultdict[str, list[str]]:
        folders = defaultdict(list)
        for path in self.ending_with(*MANIFESTS):
            folder, _, name = path.rpartition("/")
            if not is_side_folder(folder) and not TEST_FOLDER.search(path) and self.first(path):
                folders[name].append(folder)
        return folders


def outermost(folders: Iterable[str]) -> list[str]:
    """Return the folders that are not inside another of them."""
    candidates = set(folders)
    return sorted(folder for folder in candidates if candidates.isdisjoint(ancestors(folder)))
