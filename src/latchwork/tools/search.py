"""The search tool: find lines by regex, or files by glob."""

import asyncio
import json
import os
import re
import shutil
import signal
import sys
import warnings
from asyncio.subprocess import PIPE
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path

from pydantic import Field

import latchwork
from latchwork.tools.base import Params, ToolError, ToolOutput
from latchwork.tools.file_tool import FileTool, reporting
from latchwork.utils.format import join_limited, pluralize
from latchwork.utils.paths import composed
from latchwork.utils.text import clean
from latchwork.workspace.files.access import Files
from latchwork.workspace.files.globs import any_of
from latchwork.workspace.files.listing import FileListing, list_visible_files
from latchwork.workspace.shell.processes import kill_group

TIME_LIMIT = 60  # This is in seconds.
_MAX_RESULTS = 200
_MAX_CONTEXT = 50
_MAX_NAMES_IN_NOTE = 3
# The worker runs isolated, so that no module in the workspace is imported in place of the program's own.
_WORKER = "import sys; sys.path.append(sys.argv[1]); from latchwork.tools.search_worker import main; main()"
_COMMAND = (sys.executable, "-ISWignore", "-c", _WORKER, str(Path(latchwork.__file__).parent.parent))


class SearchParams(Params):
    pattern: str | None = Field(None, description="Python regex")
    glob: str | None = Field(None, description="File names, such as *.py")
    path: str | None = None
    context: int | None = Field(None, ge=0, description="Lines around each match")


class Search(FileTool[SearchParams]):
    name = "search"
    description = "Find lines matching `pattern`; without it, list files. Skips ignored files."
    params = SearchParams

    def __init__(self, files: Files, hides: Callable[[Path], bool]) -> None:
        """Set up the tool. `hides` says whether a deny rule keeps a path out of every result."""
        super().__init__(files)
        self._hides = hides

    async def run(self, params: SearchParams) -> ToolOutput:
        with reporting(params.path or "."):
            start = self.files.resolve_for_read(params.path or ".")
            pattern, problem = _as_regex(params.pattern) if params.pattern else (None, None)
            glob = _glob_regex(params.glob) if params.glob and start.is_dir() else None
            if start.is_dir():
                folder = start
                listing = await list_visible_files(self.files.root, folder, with_ignored=True)
            else:
                folder = start.parent
                listing = FileListing({os.fsencode(start.name)})
            query = {
                "root": str(self.files.root),
                "folder": str(folder),
                "names": [os.fsdecode(name) for name in listing.files],
                "pattern": pattern,
                "glob": glob,
                "inverts_glob": (params.glob or "").startswith("!"),
                "context": min(params.context or 0, _MAX_CONTEXT),
                "ripgrep": shutil.which("rg"),
            }
            lines, skipped = await self._run_worker(query)
        skipped["unreadable folder"] = self._labels(folder, listing.unreadable)
        notes = [
            f"[not searched ({reason}): {join_limited(names, _MAX_NAMES_IN_NOTE)}]"
            for reason, names in skipped.items()
            if names
        ]
        if not lines:
            lines = ["No matches." if pattern else "No files."]
            notes += self._describe_ignored(folder, listing.ignored)
        if problem:
            lines.insert(0, f"[not a valid regex ({problem}); searched as plain text]")
        return ToolOutput("\n".join([*lines, *notes]))

    async def _run_worker(self, query: Mapping[str, object]) -> tuple[list[str], dict[str, list[str]]]:
        """Return the lines of the result, and the names of the skipped files under each reason."""
        worker = await asyncio.create_subprocess_exec(
            *_COMMAND, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
        assert worker.stdin and worker.stdout
        lines: list[str] = []
        skipped: dict[str, list[str]] = defaultdict(list)
        room = self.files.output_limit
        may_show = cache(self._may_show)
        try:
            worker.stdin.write(json.dumps({"query": query, "seconds": TIME_LIMIT}).encode())
            worker.stdin.close()
            async for record in worker.stdout:
                if not record.endswith(b"\n"):
                    break  # The time limit has ended the worker in the middle of a record.
                path, text, skip_reason = json.loads(record)
                if not may_show(path):
                    continue
                if skip_reason:
                    skipped[skip_reason].append(text)
                    continue
                room -= len(text.encode()) + 1
                if room < 0 or len(lines) == _MAX_RESULTS:
                    return [*lines, f"[cut at {len(lines)} results; narrow pattern, glob or path]"], skipped
                lines.append(text)
            status = await worker.wait()
        finally:
            if worker.returncode is None:
                kill_group(worker.pid)
            _, errors = await worker.communicate()
        if status == -signal.SIGALRM:
            lines.append(f"[stopped after {TIME_LIMIT} s; simplify pattern, or narrow glob or path]")
        elif status:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise ToolError(f"The search failed: {last_line or f'status {status}'}")
        elif lines[-1:] == ["--"]:
            lines.pop()
        return lines, skipped

    def _describe_ignored(self, folder: Path, ignored: set[bytes]) -> list[str]:
        """Return a note on what the ignore rules left out. Files are only counted, as many are private."""
        folders = {path for path in ignored if path.endswith(b"/")}
        parts = []
        if labels := self._labels(folder, folders):
            parts.append(join_limited(labels, _MAX_NAMES_IN_NOTE))
        if files := ignored - folders:
            parts.append(pluralize(len(files), "file"))
        if not parts:
            return []
        return [f"[not searched (ignored): {'; '.join(parts)}. To search one, give it as `path`]"]

    def _labels(self, folder: Path, subfolders: Iterable[bytes]) -> list[str]:
        """Return the names of the subfolders that may be shown, with hidden and deep ones last."""
        names = sorted(subfolders, key=lambda name: (name.startswith((b".", b"_")), name.count(b"/"), name))
        paths = [folder / os.fsdecode(name) for name in names]
        return [f"{self.files.label(path)}/" for path in paths if self._may_show(path)]

    def _may_show(self, path: str | Path) -> bool:
        return self.files.may_read(Path(path)) and not self._hides(Path(path))


def _as_regex(pattern: str) -> tuple[str, str | None]:
    """Return the regex to search for. Code such as `total(` is escaped, and comes with the reason."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return re.escape(pattern), clean(str(error))
    if re.search(r"\[:[a-z]+:\].*\]", pattern[:1000]):
        raise ToolError(r"Python regexes have no [:classes:]. Use \s, \d, \w or a range.")
    return pattern, None


def _glob_regex(glob: str) -> str:
    glob = composed(glob.removeprefix("!").removeprefix("./"))
    if glob.endswith("/"):
        glob += "**"
    try:
        # Brackets are also tried literally, for names such as app/[id]/page.tsx.
        return any_of([glob, glob.replace("[", "\\[")])
    except ValueError as error:
        raise ToolError(f"This glob cannot be used: {error}.") from None
