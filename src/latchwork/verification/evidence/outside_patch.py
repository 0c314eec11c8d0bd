"""Find what the model wrote that a fresh clone with the patch would lack."""

import os
import re
import tempfile
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from latchwork.core.events import WriteSpan
from latchwork.utils.format import join_limited
from latchwork.verification.evidence.patch import Patch
from latchwork.verification.project import MANIFESTS
from latchwork.workspace.files.ignored import change_times, is_dependency_folder, is_disposable

_DECLARES_PACKAGES = re.compile(r"(?:^|/)(?:[^/]*requirements[^/]*(?:/[^/]+)?|Gemfile|environment\.ya?ml)$")
_MAX_NAMED = 3


class OutsideWrites(NamedTuple):
    """What was written by hand outside the patch."""

    ignored_files: Sequence[str]  # Only a run without them can tell whether the check needs them.
    disbelief: str | None  # This says what the check is known to lean on.


class HandWrites:
    """Tells from a file's time whether the model wrote it, and not a package manager, a build or a test."""

    def __init__(self, spans: Sequence[WriteSpan], patch: Patch) -> None:
        self._patch = patch
        declared = self._manifests() if any(span.packages for span in spans) else ""
        self._spans = [
            span
            for span in spans
            if not span.packages or not all(_normalised(name) in declared for name in span.packages)
        ]
        self._starts = [span.start for span in self._spans]

    def include(self, time: int) -> bool:
        index = bisect_right(self._starts, time) - 1
        return index >= 0 and time <= self._spans[index].end

    def find(self, ignored: Collection[str], modules: Mapping[str, str]) -> OutsideWrites:
        """Search the ignored entries and the temp folders. `modules` are those that Python imported."""
        if not self._spans:
            return OutsideWrites((), None)
        root = self._patch.project.root.resolve()
        is_dependencies = cache(lambda folder: is_dependency_folder(root / folder))
        files, packages = [], []
        for path, time in change_times(root, ignored):
            if path.endswith("/") or not self.include(time) or is_disposable(root / path):
                continue
            if not any(is_dependencies(folder) for folder in Path(path).parents[:-1]):
                files.append(path)
            elif str(root / path) in modules or "node_modules" in path or not modules:
                packages.append(path)
        if packages:
            names = join_limited(sorted(packages), _MAX_NAMED)
            return OutsideWrites(
                files, f"a dependency was patched, or installed without being declared: {names}"
            )
        temporary = self._temporary_files(modules)
        if temporary:
            names = join_limited(temporary, _MAX_NAMED)
            return OutsideWrites(files, f"the work depends on {names}, which was left in a temporary folder")
        return OutsideWrites(sorted(files), None)

    def _temporary_files(self, modules: Mapping[str, str]) -> list[str]:
        """Return what the model left in a temp folder, and the check imported or the patch points to."""
        project = self._patch.project
        root = project.root.resolve()
        folders = {"/tmp", "/var/tmp", "/dev/shm", os.path.realpath(tempfile.gettempdir())}
        in_temp = re.compile(rf"(?<![\w./])(?:{'|'.join(map(re.escape, folders))})/[\w./+-]+")
        paths = {path for path in modules if in_temp.match(path) and "/hooks/" not in path}
        for path in (*self._patch.sources, *self._patch.tests):
            paths.update(in_temp.findall(f"{os.path.realpath(root / path)}\n{project.read(path)}"))
        found = []
        for path in sorted(paths):
            with suppress(OSError):
                if not Path(path).is_relative_to(root) and self.include(os.lstat(path).st_ctime_ns):
                    found.append(path)
        return found

    def _manifests(self) -> str:
        """Return the text of the files that declare the project's dependencies."""
        paths = [
            path
            for path in self._patch.final_paths
            if path.rpartition("/")[2] in MANIFESTS or _DECLARES_PACKAGES.search(path)
        ]
        return _normalised("\n".join(map(self._patch.project.read, paths)))


def _normalised(text: str) -> str:
    return re.sub(r"[_.]", "-", text.lower())
