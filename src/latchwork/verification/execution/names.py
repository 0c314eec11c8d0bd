"""Match tests by name: between two runs, with their files, and with the code that defines them."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

from latchwork.verification.execution.outcome import TestRun
from latchwork.workspace.files.outline import languages_of, parse_python

Outcome = Literal["passed", "failed", "skipped"]

_UNLOADED_MODULE = "unittest.loader._FailedTest."
_SEPARATOR = re.compile(r"::| > ")
# A test's id may have its parameters, an address, a time or a random value in it.
_VARYING = re.compile(r"\[.*\]$|\b0x[0-9a-f]+\b|\b[0-9a-f]*\d[0-9a-f]*\b")
_DEFINITIONS = {
    "go": re.compile(r"^func (Test(?!Main\b)\w*)\(", re.MULTILINE),
    "rust": re.compile(r"^\s*#\[(?:\w+::)?test\]\s*(?:#\[.*\]\s*){0,5}(?:async )?fn (\w+)", re.MULTILINE),
    "javascript": re.compile(
        r"""^[ \t]*x?(?:it|test)(?:\.skip|\.only)?\(\s*["']([^"'%$\\\n]+)["'],""", re.MULTILINE
    ),
}


def names_tests(run: TestRun) -> bool:
    return bool(run.failures or run.passes or run.skips)


def outcomes_of(run: TestRun) -> dict[str, Outcome]:
    """Return each test's outcome. A run that names no tests is one test, named by its command."""
    if not names_tests(run):
        if run.state == "green":
            return {run.command: "passed"}
        return {run.command: "failed"} if run.state == "red" and not run.ran_no_test else {}
    outcomes: dict[str, Outcome] = dict.fromkeys(sorted(run.passes), "passed")
    outcomes |= dict.fromkeys(sorted(run.skips), "skipped")
    outcomes |= dict.fromkeys(run.failures, "failed")
    return outcomes


def stable_name(name: str) -> str:
    """Return the name without the parts that can differ from run to run."""
    return _VARYING.sub("", name)


def tests_inside(container: str, names: Iterable[str]) -> list[str]:
    """Return the tests of a file, module or package that a runner has named as a whole."""
    container = container.removeprefix(_UNLOADED_MODULE)
    prefixes = tuple(container + separator for separator in ("::", " > ", "."))
    return [name for name in names if name.startswith(prefixes)]


class Comparison:
    """Follows the tests of one run into another."""

    def __init__(self, first: TestRun, second: TestRun) -> None:
        self._first, self._second = first, second
        self.before, self.after = outcomes_of(first), outcomes_of(second)
        self._gone = Counter(stable_name(name) for name in self.before if name not in self.after)
        self._new: defaultdict[str, list[str]] = defaultdict(list)
        for name in self.after:
            if name not in self.before:
                self._new[stable_name(name)].append(name)

    def counterparts(self, name: str) -> list[str]:
        """Return the tests of the second run that stand for this one of the first."""
        if name in self.after:
            return [name]
        if name in self._first.unloaded:
            return tests_inside(name, self.after)
        unloaded = [file for file in self._second.unloaded if tests_inside(file, [name])]
        if unloaded:
            return unloaded
        # As many tests have come as have gone, so only their ids have changed.
        renamed = self._new.get(stable_name(name), [])
        return renamed if len(renamed) >= self._gone[stable_name(name)] else []

    def outcome_now(self, name: str) -> Outcome | None:
        """Return what became of a test of the first run, or None if it is gone."""
        if name == self._first.command:
            return "passed" if self._second.acceptable else "failed"
        outcomes = {self.after[other] for other in self.counterparts(name)}
        second = self._second
        if not outcomes and not second.passes and (second.acceptable or second.passed_count):
            return "passed"  # The runner names only the tests that do not pass.
        order: tuple[Outcome, ...] = ("failed", "passed", "skipped")
        return next((outcome for outcome in order if outcome in outcomes), None)

    def went(self, before: Outcome, after: Outcome | None) -> list[str]:
        """Return the tests that had one outcome and now have the other, by their first names."""
        return [
            name
            for name, outcome in self.before.items()
            if outcome == before and self.outcome_now(name) == after
        ]

    def now_failing(self, before: Outcome) -> list[str]:
        """Return the failures of the second run that had this outcome in the first."""
        names = (other for name in self.went(before, "failed") for other in self.counterparts(name) or [name])
        return [name for name in dict.fromkeys(names) if self.after.get(name) == "failed"]


def file_of(name: str, files: Collection[str]) -> str | None:
    """Return the one of `files` that a test's name points to, if it points to any."""
    first = _SEPARATOR.split(name, maxsplit=1)[0]
    if first in files:
        return first
    # Unittest names a module, from a folder that it does not name.
    words = name.removeprefix(_UNLOADED_MODULE).split(".")
    for length in range(len(words), 0, -1) if first == name else ():
        module = "/".join(words[:length]) + ".py"
        matches = [path for path in files if path == module or path.endswith(f"/{module}")]
        if len(matches) == 1:
            return matches[0]
    return None


def files_of(names: Iterable[str], files: Collection[str]) -> set[str | None]:
    """Return the files of these tests. None stands for every test whose file is not known."""
    # Tests are many and their files few, so each file's name is looked up once.
    heads = {_SEPARATOR.split(name, maxsplit=1)[0] if _SEPARATOR.search(name) else name for name in names}
    classes = {
        head if head in files or _UNLOADED_MODULE in head else head.rsplit(".", 1)[0] for head in heads
    }
    return {file_of(name, files) for name in classes}


def defined_tests(path: str, text: str) -> set[str]:
    """Return the names of the tests that a source file defines plainly."""
    languages = languages_of(path)
    if "python" in languages:
        try:
            return set(_python_tests(parse_python(text).body))
        except SyntaxError:
            return set()
    patterns = [pattern for language, pattern in _DEFINITIONS.items() if language in languages]
    return {name for pattern in patterns for name in pattern.findall(text)}


def _python_tests(body: Iterable[ast.stmt]) -> Iterable[str]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _python_tests(node.body)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test_"):
            is_fixture = any("fixture" in ast.unparse(decorator) for decorator in node.decorator_list)
            if not is_fixture:
                yield node.name
