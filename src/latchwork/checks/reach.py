"""Follows the check through the scripts, npm scripts and make targets that it starts."""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from latchwork.checks.makefile import Makefile
from latchwork.checks.runners import runs_tests
from latchwork.workspace.shell_syntax import simple_commands

Read = Callable[[str], Awaitable[str]]  # a file's text; empty if there is none

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|source|\.|python[\d.]*|node|tsx|ts-node|ruby|perl|php|run")
_TASK_RUNNERS = {"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"}
_CHECKING_NAME = re.compile(
    r"(?<![a-z])(run|py|unit|self)?(tests?|checks?|verify|spec|ci|smoke|e2e)(?![a-z])"
)
_CAN_FAIL = re.compile(r"\b(assert\w*|exit|exitCode|raise|throw|die|unittest|pytest|subprocess)\b")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z|k)?sh\b")
_CONFIG_OPTIONS = {"-c", "--config", "--config-file"}
_MAX_STEPS = 200


class Reach:
    """What does the checking. What only builds or is being checked is left out, as it is the work."""

    def __init__(self, root: Path, read: Read) -> None:
        self.files: set[str] = set()  # scripts, and configuration named by an option
        self.npm_scripts = {"test"}
        self.makefiles: set[str] = set()
        self.make_targets: set[str] = set()
        self.make_variables: set[str] = set()
        self._root = root
        self._read = read
        self._seen: set[tuple[str, str]] = set()

    async def follow(self, line: str, folder: str = "", *, is_check: bool = False) -> None:
        if (line, folder) in self._seen or len(self._seen) >= _MAX_STEPS:
            return
        self._seen.add((line, folder))
        # With no runner beside it, a script that the user named is all the check there is.
        stands_alone = is_check and not runs_tests(line)
        for command in simple_commands(line):
            argv = command.argv if command.parsed else ()
            if command.program == "cd" and argv[1:]:
                folder = self._path(folder, argv[-1])
            elif command.program in ("make", "gmake"):
                await self._make(argv[1:], folder)
            elif command.program in _TASK_RUNNERS:
                await self._npm(argv[1:], folder)
            for word in _scripts(argv):
                await self._script(self._path(folder, word), folder, stands_alone)
            if runs_tests(" ".join(argv)):
                self.files.update(self._path(folder, word) for word in _values(argv, _CONFIG_OPTIONS))

    async def _script(self, path: str, folder: str, stands_alone: bool) -> None:
        text = await self._read(path)
        is_shell = path.endswith((".sh", ".bash")) or bool(_SHELL_SCRIPT.match(text))
        can_judge = stands_alone and (is_shell or _CAN_FAIL.search(text))
        if text and (can_judge or _is_checking(posixpath.basename(path), [text] * is_shell)):
            self.files.add(path)
            if is_shell:
                await self.follow(text, folder)

    async def _npm(self, arguments: Sequence[str], folder: str) -> None:
        folder = self._path(folder, *_values(arguments, {"--prefix", "--cwd", "--dir", "-C"}))
        scripts = npm_scripts(await self._read(self._path(folder, "package.json")))
        for word in arguments:
            name = "test" if word == "t" else word
            for each in [key for key in scripts if key.startswith(name[:-1])] if "*" in name else [name]:
                if each in scripts and _is_checking(each, [scripts[each]]):
                    self.npm_scripts.add(each)
                    await self.follow(scripts[each], folder)

    async def _make(self, arguments: Sequence[str], folder: str) -> None:
        folder = self._path(folder, *_values(arguments, {"-C", "--directory"}))
        paths = [self._path(folder, name) for name in _values(arguments, {"-f", "--file"}) or MAKEFILES]
        self.makefiles.update(paths)
        makefile = Makefile("\n".join([await self._read(path) for path in paths]))
        rules = [rule for rule in makefile.rules if not "".join(rule.targets).startswith(".")]
        named = [name for rule in rules for name in rule.targets if name in arguments]
        waiting = named or [name for rule in rules[:1] for name in rule.targets]
        self.make_targets.update(word for word in arguments if _is_checking(word, []))
        visited: set[str] = set()
        while waiting and len(visited) < _MAX_STEPS:
            visited.add(target := waiting.pop())
            for rule in (rule for rule in rules if target in rule.targets):
                waiting += set(makefile.expand(" ".join(rule.prerequisites)).split()) - visited
                await self._recipe(makefile, target, rule.recipe, folder)

    async def _recipe(self, makefile: Makefile, target: str, recipe: Sequence[str], folder: str) -> None:
        lines = [makefile.expand(line).lstrip("@+- ") for line in recipe]
        # A target with a dot or a slash is a file that is built, even if it is a test program.
        if not _is_checking("" if re.search("[./]", target) else target, lines):
            return
        self.make_targets.add(target)
        for written, line in zip(recipe, lines, strict=True):
            used = makefile.variables_in(written)
            self.make_variables.update(name for name in used if runs_tests(line) or _is_checking(name, []))
            await self.follow(line, folder)

    def _path(self, folder: str, *words: str) -> str:
        path = posixpath.normpath(posixpath.join(folder, *words))
        return path.removeprefix(f"{self._root}/")


def npm_scripts(package: str) -> dict[str, str]:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {name: str(script) for name, script in json.loads(package)["scripts"].items()}
    return {}


def _is_checking(name: str, lines: Sequence[str]) -> bool:
    return bool(_CHECKING_NAME.search(name.lower())) or any(map(runs_tests, lines))


def _scripts(argv: Sequence[str]) -> Iterator[str]:
    """The words that may name a file which is run."""
    if argv and "/" in argv[0]:
        yield argv[0]
    for index, word in enumerate(argv[:4]):
        if _INTERPRETER.fullmatch(posixpath.basename(word)):
            rest = argv[index + 1 :]
            script = next((each for each in rest if not each.startswith("-")), "")
            yield f"{script.replace('.', '/')}.py" if rest[:1] == ("-m",) else script


def _values(arguments: Sequence[str], options: set[str]) -> list[str]:
    words = [part for word in arguments for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    return [value for option, value in pairwise(words) if option in options]
