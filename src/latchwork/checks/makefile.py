"""Enough of a Makefile to tell what its test targets run. Nothing is executed."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

_ASSIGNMENT = re.compile(r"(?:(?:export|override) +)*([^\s:=#+?!]+)\s*[:+?!]*=(.*)")
_RULE = re.compile(r"([^:=#]+)::?([^;]*)(?:;(.*))?")
_REFERENCE = re.compile(r"\$[({]([\w.-]+)[)}]")
_CONDITION = re.compile(r"(ifn?eq|ifn?def|else|endif)\b")
_INCLUDE = re.compile(r"[s-]?include [^$]*(?<!\.d)")  # but not of a compiler's dependency lists
# These reach a test run without being named in its recipe.
_AMBIENT = re.compile(r"SHELL|\.SHELLFLAGS|MAKEFLAGS|PATH|GOFLAGS|NODE_OPTIONS|PYTHON[A-Z]+|PYTEST_\w+")
_SPECIAL_TARGETS = {".IGNORE", ".ONESHELL"}
_MAX_EXPANSIONS = 8
_MAX_LINE = 20_000


@dataclass
class Rule:
    targets: list[str]
    prerequisites: list[str]
    conditions: tuple[str, ...]
    recipe: list[str] = field(default_factory=list)


class Makefile:
    def __init__(self, text: str) -> None:
        self.rules: list[Rule] = []
        self._values: defaultdict[str, list[str]] = defaultdict(lambda: [], MAKE=["make"])
        self._assignments: list[tuple[str, str, tuple[str, ...]]] = []
        self._includes: list[str] = []
        self._conditions: list[str] = []
        for line in text.replace("\\\n", " ").split("\n"):
            if line.startswith("\t") and self.rules:
                self._add_to_recipe(line)
            else:
                self._read(" ".join(line.partition("#")[0].split()))

    def expand(self, text: str) -> str:
        for _ in range(_MAX_EXPANSIONS):
            text = _REFERENCE.sub(lambda name: " ".join(self._values[name[1]])[:_MAX_LINE], text[:_MAX_LINE])
        return text

    def variables_in(self, text: str) -> set[str]:
        """Those that the text uses, directly or through others."""
        found: set[str] = set()
        waiting = _REFERENCE.findall(text)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += _REFERENCE.findall(" ".join(self._values[name]))
        return found

    def view(self, targets: Collection[str], variables: Collection[str]) -> list[object]:
        """All that bears on what these targets do."""
        wanted = {*targets, *_SPECIAL_TARGETS}
        phony = {name for rule in self.rules if ".PHONY" in rule.targets for name in rule.prerequisites}
        return [
            *(rule for rule in self.rules if wanted.intersection(rule.targets)),
            *(each for each in self._assignments if each[0] in variables or _AMBIENT.fullmatch(each[0])),
            *self._includes,
            *sorted(phony & wanted),
        ]

    def _read(self, line: str) -> None:
        if condition := _CONDITION.match(line):
            enclosing = self._conditions.pop() if condition[1][0] == "e" and self._conditions else ""
            if condition[1] != "endif":
                self._conditions.append(enclosing[:_MAX_LINE] + line)
        elif assignment := _ASSIGNMENT.fullmatch(line):
            self._values[assignment[1]].append(assignment[2].strip())
            self._assignments.append((assignment[1], line, self._context()))
        elif _INCLUDE.fullmatch(line):
            self._includes.append(line)
        elif rule := _RULE.fullmatch(line):
            self.rules.append(Rule(rule[1].split(), rule[2].split(), self._context()))
            self._add_to_recipe(rule[3] or "")

    def _add_to_recipe(self, line: str) -> None:
        if (command := line.strip()) and not command.startswith("#"):
            rule = self.rules[-1]
            rule.recipe.append(command)
            if self._context() != rule.conditions:
                rule.recipe.append(f"# {self._context()}")

    def _context(self) -> tuple[str, ...]:
        return tuple(self._conditions[-_MAX_EXPANSIONS:])
