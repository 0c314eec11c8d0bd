"""Find the files that a turn left broken in ways that a green check can miss."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence

from latchwork.utils.text import decode
from latchwork.verification.detection.python import interpreter
from latchwork.verification.project import Project, is_data, is_dependency
from latchwork.workspace.files.inspection import MAX_CHECKED_CHARACTERS, syntax_error
from latchwork.workspace.files.listing import unmerged_files
from latchwork.workspace.shell.shell import Shell
from latchwork.workspace.snapshots.snapshots import Change, Snapshots

MAX_PARSED_FILES = 200  # This limits the files of other languages than Python, which take a process each.
_PARSE_TIMEOUT = 60
_JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs")
_OTHER_SUFFIXES = (*_JAVASCRIPT_SUFFIXES, ".go", ".sh", ".bash", ".rb", ".php")
_CONFLICT_MARKERS = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)
# With one of these, a `.js` file may have syntax that node itself does not know, such as JSX.
_TRANSPILER = re.compile(r"babel|react|jsx|flow-bin|solid-js|swc")
_NAMED_PYTHON = re.compile(r"^\s*((?:[\w./-]+ run )?[\w./-]*python[\d.]*) ")
_ERROR_LINE = re.compile(r"^latchwork-syntax (\d+) (.*)$", re.MULTILINE)
# This runs on the project's interpreter, which may be old. It reads its paths from a JSON file.
_COMPILE = """\
import json, sys
for number, path in enumerate(json.load(open(sys.argv[1]))):
    try:
        compile(open(path, "rb").read(), path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        print("latchwork-syntax %d %s (line %s)" % (number, error.args[0], getattr(error, "lineno", 1)))
"""


class BrokenFileFinder:
    """Looks for unmerged conflicts, and for sources that parsed at the baseline, or are new, and do not."""

    def __init__(self, shell: Shell, snapshots: Snapshots, baseline: str, checks: Sequence[str]) -> None:
        self._shell = shell
        self._snapshots = snapshots
        self._baseline = baseline
        self._checks = checks
        self._project = Project(shell.root, search_path=shell.environment.get("PATH"))

    async def find(self, changes: Sequence[Change]) -> dict[str, str]:
        """Return what is wrong with each broken file, by its path."""
        current = {}
        for change in changes:
            content = self._read_source(change.path)
            if content is not None:
                current[change.path] = content
        problems = await self._problems(current)
        originals = {path: await self._snapshots.read(self._baseline, path) for path in problems}
        old_problems = await self._problems({path: old for path, old in originals.items() if old is not None})
        broken = {path: problem for path, problem in problems.items() if path not in old_problems}
        for path in await unmerged_files(self._shell.root):
            broken[path] = "has an unmerged conflict; resolve it and git add it"
        return broken

    def _read_source(self, path: str) -> bytes | None:
        """Return a changed file's content, or None if it is gone, too large, or not the project's code."""
        file = self._shell.root / path
        if is_data(path) or is_dependency(path) or file.is_symlink() or not file.is_file():
            return None
        try:
            return file.read_bytes() if file.stat().st_size <= MAX_CHECKED_CHARACTERS else None
        except OSError:
            return None

    async def _problems(self, files: Mapping[str, bytes]) -> dict[str, str]:
        errors = await self._python_errors({path: files[path] for path in files if path.endswith(".py")})
        others = [path for path in files if path.endswith(_OTHER_SUFFIXES) and not self._is_transpiled(path)]
        for path in others[:MAX_PARSED_FILES]:
            try:
                error = await syntax_error(path, decode(files[path]), self._shell)
            except ValueError:
                continue  # A file in a legacy encoding cannot be handed to its parser as text.
            if error:
                errors[path] = error
        problems = {path: f"does not parse: {error}" for path, error in errors.items()}
        for path, content in files.items():
            if len(set(_CONFLICT_MARKERS.findall(content))) == 2:
                problems[path] = "has conflict markers"
        return problems

    async def _python_errors(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Compile the files with the project's interpreters, since ours may know more syntax, or less."""
        python_by_folder = {folder: self._python_in(folder) for folder in set(map(posixpath.dirname, files))}
        errors = {}
        for python in sorted(set(python_by_folder.values())):
            paths = [path for path in files if python_by_folder[posixpath.dirname(path)] == python]
            for number, error in await self._compile(python, [files[path] for path in paths]):
                errors[paths[number]] = error
        return errors

    async def _compile(self, python: str, contents: Sequence[bytes]) -> list[tuple[int, str]]:
        """Return the position and the error of each content that does not compile."""
        folder = self._shell.scratch / f"syntax-{os.urandom(6).hex()}"
        folder.mkdir(parents=True)
        copies = [folder / f"{number}.py" for number in range(len(contents))]
        for copy, content in zip(copies, contents, strict=True):
            copy.write_bytes(content)
        index = folder / "paths.json"
        index.write_text(json.dumps(list(map(str, copies))))
        # The options keep the project's modules and start-up hooks out of it.
        arguments = shlex.join(["-I", "-S", "-W", "ignore", "-c", _COMPILE, str(index)])
        result = await self._shell.run(f"{python} {arguments}", timeout=_PARSE_TIMEOUT)
        return [(int(number), error) for number, error in _ERROR_LINE.findall(result.output)]

    def _python_in(self, folder: str) -> str:
        """Return the shell line that starts the Python of the suite nearest to the folder."""
        for above in self._project.upward(folder):
            enter = f"cd {shlex.quote(above)} && " if above else ""
            for check in self._checks:
                named = _NAMED_PYTHON.match(check.removeprefix(enter)) if check.startswith(enter) else None
                if named:
                    return enter + named[1]
        return interpreter(self._project, "")

    def _is_transpiled(self, path: str) -> bool:
        if not path.endswith(_JAVASCRIPT_SUFFIXES):
            return False
        folders = self._project.upward(posixpath.dirname(path))
        return any(_TRANSPILER.search(self._project.read("package.json", folder)) for folder in folders)
