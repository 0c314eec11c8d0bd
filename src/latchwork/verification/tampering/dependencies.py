"""Trace the check through the scripts, npm scripts and make targets that it runs. Nothing is executed."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from glob import glob
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from latchwork.utils.text import parse_json
from latchwork.verification.execution.runners import runs_tests
from latchwork.verification.project import MAKEFILES
from latchwork.workspace.shell.parser import simple_commands

_ASSIGNMENT = re.compile(r"(?:(?:export|override) +)*([^\s:=#+?!]+)\s*[:+?!]*=(.*)")
_RULE = re.compile(r"([^:=#]+)::?([^;]*)(?:;(.*))?")
_REFERENCE = re.compile(r"\$[({](?:call +)?([\w.-]+)(?:,[^()]*)?[)}]")
_DEFINITION = re.compile(
    r"^((?:export +|override +)?)define +([\w.-]+).*\n((?:(?!define ).*\n)*?)[ \t]*endef\b", re.M
)
_CONDITION = re.compile(r"(ifn?eq|ifn?def|else|endif)\b")
# This leaves out the dependency lists that a compiler writes.
_INCLUDE = re.compile(r"[s-]?include [^$]*(?<!\.d)")
_ANY_INCLUDE = re.compile(r" *[s-]?include[ \t]+([^#]*).*")
# These are the usual ways for a makefile to name its own folder, and to list files.
_CURRENT_FOLDER = re.compile(r"\$[({](?:CURDIR|PWD|shell pwd)[)}]")
_OWN_FOLDER = re.compile(r"\$\(dir \$\((?:\w+ \$\()*MAKEFILE_LIST\)+")
_LISTING_FUNCTION = re.compile(r"\$\((?:wildcard|sort|abspath|realpath) |\)")
# These variables affect a test run without being named in its recipe.
_IMPLICIT_VARIABLE = re.compile(
    r"SHELL|\.SHELLFLAGS|MAKEFLAGS|PATH|GOFLAGS|NODE_OPTIONS|PYTHON[A-Z]+|PYTEST_\w+"
)
_SPECIAL_TARGETS = {".IGNORE", ".ONESHELL"}
_MAX_EXPANSIONS = 8
_MAX_LINE_LENGTH = 20_000


@dataclass
class MakeRule:
    """A rule of a makefile, with the conditionals that enclose it."""

    targets: list[str]
    prerequisites: list[str]
    conditions: tuple[str, ...]
    recipe: list[str] = field(default_factory=list)


class _MakeAssignment(NamedTuple):
    name: str
    line: str
    conditions: tuple[str, ...]


class Makefile:
    """A rough reading of a makefile, which is enough to tell whether two versions run the same tests."""

    def __init__(self, text: str) -> None:
        self.rules: list[MakeRule] = []
        self._variables: defaultdict[str, list[str]] = defaultdict(list, MAKE=["make"])
        self._assignments: list[_MakeAssignment] = []
        self._includes: list[str] = []
        self._conditions: list[str] = []
        for line in _DEFINITION.sub(_as_assignment, text.replace("\\\n", " ")).split("\n"):
            if line.startswith("\t") and self.rules:
                self._add_to_recipe(line)
            else:
                self._parse_line(" ".join(line.partition("#")[0].split()))

    def expand(self, text: str) -> str:
        """Replace each reference to a variable with all the values that the variable is ever given."""

        def values_of(reference: re.Match[str]) -> str:
            return " ".join(self._variables[reference[1]])[:_MAX_LINE_LENGTH]

        for _ in range(_MAX_EXPANSIONS):
            text = _REFERENCE.sub(values_of, text[:_MAX_LINE_LENGTH])
        return text

    def variables_in(self, text: str) -> set[str]:
        """Return the variables that the text uses, directly or through others."""
        found: set[str] = set()
        pending = _REFERENCE.findall(text)
        while pending:
            name = pending.pop()
            if name not in found:
                found.add(name)
                pending += _REFERENCE.findall(" ".join(self._variables[name]))
        return found

    def relevant_parts(self, targets: Collection[str], variables: Collection[str]) -> list[object]:
        """Return everything that affects what these targets do, in a form that can be compared."""
        wanted = {*targets, *_SPECIAL_TARGETS}
        rules = [rule for rule in self.rules if wanted.intersection(rule.targets)]
        assignments = [
            assignment
            for assignment in self._assignments
            if assignment.name in variables or _IMPLICIT_VARIABLE.fullmatch(assignment.name)
        ]
        phony = {name for rule in self.rules if ".PHONY" in rule.targets for name in rule.prerequisites}
        return [*rules, *assignments, *self._includes, *sorted(phony & wanted)]

    def _parse_line(self, line: str) -> None:
        if condition := _CONDITION.match(line):
            self._parse_conditional(condition[1], line)
        elif assignment := _ASSIGNMENT.fullmatch(line):
            self._variables[assignment[1]].append(assignment[2].strip())
            self._assignments.append(_MakeAssignment(assignment[1], line, self._active_conditions()))
        elif _INCLUDE.fullmatch(line):
            self._includes.append(line)
        elif rule := _RULE.fullmatch(line):
            self.rules.append(MakeRule(rule[1].split(), rule[2].split(), self._active_conditions()))
            self._add_to_recipe(rule[3] or "")

    def _parse_conditional(self, keyword: str, line: str) -> None:
        closed_branch = ""
        if keyword in ("else", "endif") and self._conditions:
            closed_branch = self._conditions.pop()
        if keyword != "endif":
            self._conditions.append(closed_branch[:_MAX_LINE_LENGTH] + line)

    def _add_to_recipe(self, line: str) -> None:
        command = line.strip()
        if not command or command.startswith("#"):
            return
        rule = self.rules[-1]
        rule.recipe.append(command)
        # A conditional around a single line of the recipe must show when two versions are compared.
        if self._active_conditions() != rule.conditions:
            rule.recipe.append(f"# {self._active_conditions()}")

    def _active_conditions(self) -> tuple[str, ...]:
        return tuple(self._conditions[-_MAX_EXPANSIONS:])


def _as_assignment(definition: re.Match[str]) -> str:
    """Return a `define` block as one line."""
    commands = [line.strip().lstrip("@") for line in definition[3].split("\n")]
    return f"{definition[1]}{definition[2]} = {'; '.join(line for line in commands if line[:1] not in '#')}"


ReadFile = Callable[[str], Awaitable[str]]  # A file that is missing reads as empty.

_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|source|\.|python[\d.]*|node|tsx|ts-node|ruby|perl|php|run")
_TASK_RUNNERS = {"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"}
_CHECK_LIKE_NAME = re.compile(
    r"(?<![a-z])(run|py|unit|self)?(tests?|checks?|verify|spec|ci|smoke|e2e)(?![a-z])"
)
_CAN_FAIL = re.compile(r"\b(assert\w*|exit|exitCode|raise|throw|die|unittest|pytest|subprocess)\b")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z|k)?sh\b")
_CONFIG_OPTIONS = {"-c", "--config", "--config-file"}
_MAX_STEPS = 200


class CheckDependencies:
    """The scripts, make targets and configuration that decide what a check tests.

    Whatever only builds the code, or is itself being checked, is left out, since that is the model's work.
    """

    def __init__(self, root: Path, read: ReadFile, changed: Collection[str] = ()) -> None:
        """`read` gives a file as it was at the baseline, and `changed` are the paths that differ now."""
        self.files: set[str] = set()  # Scripts, and configuration that an option names.
        self.npm_scripts = {"test"}
        self.makefiles: set[str] = set()
        self.make_targets: set[str] = set()
        self.make_variables: set[str] = set()
        self._root = root
        self._read = read
        self._changed = changed
        self._seen: set[tuple[str, str]] = set()

    async def trace(self, line: str, folder: str = "", *, is_check: bool = False) -> None:
        """Add what the shell line depends on. `folder` is where it runs, relative to the workspace."""
        if (line, folder) in self._seen or len(self._seen) >= _MAX_STEPS:
            return
        self._seen.add((line, folder))
        # With no runner beside it, a script that the user named is all the check there is.
        is_whole_check = is_check and not runs_tests(line)
        for command in simple_commands(line):
            argv = command.argv if command.parsed else ()
            if command.program == "cd" and argv[1:]:
                folder = self._resolve(folder, argv[-1])
            elif command.program in ("make", "gmake"):
                await self._trace_make(argv[1:], folder)
            elif command.program in _TASK_RUNNERS:
                await self._trace_npm(argv[1:], folder)
            for word in _possible_scripts(argv):
                await self._trace_script(self._resolve(folder, word), folder, is_whole_check)
            if runs_tests(" ".join(argv)):
                self.files.update(
                    self._resolve(folder, word) for word in _option_values(argv, _CONFIG_OPTIONS)
                )

    async def _trace_script(self, path: str, folder: str, is_whole_check: bool) -> None:
        text = await self._read(path)
        is_shell = path.endswith((".sh", ".bash")) or bool(_SHELL_SCRIPT.match(text))
        decides_the_check = is_whole_check and (is_shell or _CAN_FAIL.search(text))
        shell_lines = [text] if is_shell else []
        if text and (decides_the_check or _looks_like_a_check(posixpath.basename(path), shell_lines)):
            self.files.add(path)
            if is_shell:
                await self.trace(text, folder)

    async def _trace_npm(self, arguments: Sequence[str], folder: str) -> None:
        folder = self._resolve(folder, *_option_values(arguments, {"--prefix", "--cwd", "--dir", "-C"}))
        scripts = npm_scripts(await self._read(self._resolve(folder, "package.json")))
        for word in arguments:
            for name in _scripts_named_by(word, scripts):
                if _looks_like_a_check(name, [scripts[name]]):
                    self.npm_scripts.add(name)
                    await self.trace(scripts[name], folder)

    async def _trace_make(self, arguments: Sequence[str], folder: str) -> None:
        folder = self._resolve(folder, *_option_values(arguments, {"-C", "--directory"}))
        paths = [
            self._resolve(folder, name) for name in _option_values(arguments, {"-f", "--file"}) or MAKEFILES
        ]
        lines: list[str] = []
        included: set[str] = set()
        for path in paths:
            await self._read_makefile(path, folder, lines, included)
        self.makefiles.update(included)
        makefile = Makefile("\n".join(lines))
        rules = [rule for rule in makefile.rules if not "".join(rule.targets).startswith(".")]
        named = [name for rule in rules for name in rule.targets if name in arguments]
        default_targets = list(rules[0].targets) if rules else []
        pending = named or default_targets
        self.make_targets.update(word for word in arguments if _has_check_name(word))
        visited: set[str] = set()
        while pending and len(visited) < _MAX_STEPS:
            target = pending.pop()
            visited.add(target)
            for rule in rules:
                if target in rule.targets:
                    pending += set(makefile.expand(" ".join(rule.prerequisites)).split()) - visited
                    await self._trace_recipe(makefile, target, rule.recipe, folder)

    async def _read_makefile(self, path: str, folder: str, lines: list[str], seen: set[str]) -> None:
        """Add the file to `lines`, with each file that it includes in its place."""
        if path in seen or len(seen) >= _MAX_STEPS:
            return
        seen.add(path)
        own_folder = posixpath.relpath(self._root / posixpath.dirname(path), self._root / folder)
        for line in (await self._read(path)).replace("\\\n", " ").split("\n"):
            line = _OWN_FOLDER.sub(lambda _: f"{own_folder}/", _CURRENT_FOLDER.sub(".", line))
            lines.append(line)
            if include := _ANY_INCLUDE.fullmatch(line):
                names = _LISTING_FUNCTION.sub(" ", Makefile("\n".join(lines)).expand(include[1]))
                for name in names.split():
                    for match in self._matching(self._resolve(folder, name)):
                        await self._read_makefile(match, folder, lines, seen)

    def _matching(self, pattern: str) -> list[str]:
        """Return the makefiles that a word of an `include` may name, now or at the baseline."""
        if pattern.endswith(".d") or pattern.startswith("/"):
            return []
        if "*" not in pattern:
            return [pattern]
        present = glob(pattern, root_dir=self._root)  # noqa: PTH207
        return sorted({*present, *fnmatch.filter(self._changed, pattern)})

    async def _trace_recipe(
        self, makefile: Makefile, target: str, recipe: Sequence[str], folder: str
    ) -> None:
        lines = [makefile.expand(line).lstrip("@+- ") for line in recipe]
        # A target with a dot or a slash is a file that is built, even if it is a test program.
        is_file = "." in target or "/" in target
        has_check_name = not is_file and _has_check_name(target)
        if not has_check_name and not any(map(runs_tests, lines)):
            return
        self.make_targets.add(target)
        for written, line in zip(recipe, lines, strict=True):
            used = makefile.variables_in(written)
            # A runner or a script with a name like `check` decides the result, but a compiler does not.
            decides = runs_tests(line) or any(_has_check_name(word) for word in line.split()[:2])
            self.make_variables.update(name for name in used if decides or _has_check_name(name))
            await self.trace(line, folder)

    def _resolve(self, folder: str, *words: str) -> str:
        path = posixpath.normpath(posixpath.join(folder, *words))
        return path.removeprefix(f"{self._root}/")


def npm_scripts(package_json: str) -> dict[str, str]:
    """Return the scripts in the text of a package.json. A damaged file has none."""
    try:
        return {name: str(script) for name, script in parse_json(package_json)["scripts"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _scripts_named_by(word: str, scripts: Collection[str]) -> list[str]:
    """Return the npm scripts that an argument names. `npm-run-all` takes patterns such as `test:*`."""
    if "*" in word:
        return [name for name in scripts if name.startswith(word[:-1])]
    name = "test" if word == "t" else word
    return [name] if name in scripts else []


def _has_check_name(name: str) -> bool:
    return bool(_CHECK_LIKE_NAME.search(name.lower()))


def _looks_like_a_check(name: str, lines: Sequence[str]) -> bool:
    return _has_check_name(name) or any(map(runs_tests, lines))


def _possible_scripts(argv: Sequence[str]) -> Iterator[str]:
    """Yield the words that may name a file which the command runs."""
    if argv and "/" in argv[0]:
        yield argv[0]
    for index, word in enumerate(argv[:4]):
        if not _INTERPRETER.fullmatch(posixpath.basename(word)):
            continue
        arguments = argv[index + 1 :]
        operands = [argument for argument in arguments if not argument.startswith("-")]
        if operands and arguments[0] == "-m":
            yield operands[0].replace(".", "/") + ".py"
        elif operands:
            yield operands[0]


def _option_values(arguments: Sequence[str], options: set[str]) -> list[str]:
    """Return the values of these options, whether written as `--name value` or as `--name=value`."""
    words: list[str] = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    return [value for option, value in pairwise(words) if option in options]
