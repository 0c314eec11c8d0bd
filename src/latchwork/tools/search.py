"""search: find lines by regex, or files by glob."""

import asyncio
import json
import os
import re
import shutil
import signal
import sys
import warnings
from asyncio.subprocess import PIPE, STDOUT
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pydantic import Field

import latchwork
from latchwork.tools.base import Output, Params, ToolError
from latchwork.tools.file_tool import FileTool, reporting
from latchwork.workspace.files import Files
from latchwork.workspace.processes import kill_group

TIME_LIMIT = 60  # seconds
_MAX_RESULTS = 200
# Isolated, so that no module in the workspace can stand in for one of ours.
_WORKER = "import sys; sys.path.append(sys.argv[1]); from latchwork.workspace.grep import main; main()"
_COMMAND = (sys.executable, "-ISWignore", "-c", _WORKER, str(Path(latchwork.__file__).parent.parent))


class SearchParams(Params):
    pattern: str | None = Field(None, description="Python regex")
    glob: str | None = Field(None, description="File names, such as *.py")
    path: str | None = None


class Search(FileTool[SearchParams]):
    name = "search"
    description = "Find lines matching `pattern`; without it, list files. Skips ignored files."
    params = SearchParams

    def __init__(self, files: Files, hides: Callable[[Path], bool]) -> None:
        super().__init__(files)
        self._hides = hides

    async def run(self, params: SearchParams) -> Output:
        with reporting(params.path or "."):
            start = self.files.admit_read(params.path or ".")
            pattern, note = _as_regex(params.pattern or "")
            query = {
                "root": str(self.files.root),
                "start": str(start),
                "pattern": pattern,
                "glob": params.glob or "",
                "ripgrep": shutil.which("rg"),
            }
            request = {"query": query, "seconds": TIME_LIMIT}
            found = await _run_worker(request, self.files.output_limit, cache(self._may_show))
        return Output(note + (found or ("No matches." if pattern else "No files.")))

    def _may_show(self, hex_path: bytes) -> bool:
        path = Path(os.fsdecode(bytes.fromhex(hex_path.decode())))
        return self.files.may_read(path) and not self._hides(path)


def _as_regex(pattern: str) -> tuple[str, str]:
    """Code such as `total(` is no regex, but what is meant is plain."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return re.escape(pattern), f"[not a valid regex ({error}); searched as plain text]\n"
    if re.search(r"\[:[a-z]+:\].*\]", pattern[:1000]):
        raise ToolError(r"Python regexes have no [:classes:]. Use \s, \d, \w or a range.")
    return pattern, ""


async def _run_worker(request: dict[str, object], room: int, may_show: Callable[[bytes], bool]) -> str:
    worker = await asyncio.create_subprocess_exec(
        *_COMMAND, stdin=PIPE, stdout=PIPE, stderr=STDOUT, start_new_session=True
    )
    assert worker.stdin and worker.stdout
    lines: list[str] = []
    try:
        worker.stdin.write(json.dumps(request).encode())
        worker.stdin.close()
        async for record in worker.stdout:
            path, line = record.split(b"\0", 1) if b"\0" in record else (b"", record)  # or a crash's text
            if path and not may_show(path):
                continue
            if (room := room - len(line)) < 0 or len(lines) == _MAX_RESULTS:
                return "".join(lines) + f"[cut at {len(lines)} results; narrow pattern, glob or path]"
            lines.append(line.decode(errors="replace"))
        status = await worker.wait()
    finally:
        if worker.returncode is None:
            kill_group(worker.pid)
        await worker.communicate()
    if status == -signal.SIGALRM:
        return "".join(lines) + f"[stopped after {TIME_LIMIT} s; simplify pattern, or narrow glob or path]"
    if status:
        raise ToolError(f"The search failed: {lines[-1].strip() if lines else f'status {status}'}")
    return "".join(lines).removesuffix("\n")
