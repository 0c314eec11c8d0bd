"""Find a project's make targets for tests, and tell which languages a recipe tests."""

import posixpath
import re
from collections.abc import Iterator

from latchwork.verification.detection.candidate import Candidate
from latchwork.verification.project import MAKEFILES, Project, outermost

_TARGETS = ("test", "check")
_MAX_RULES = 200
_SCRIPT = re.compile(r"[\w./-]+\.sh\b")
_LANGUAGE_BY_PROGRAM = {
    **dict.fromkeys(("pytest", "py.test", "unittest", "tox", "nox", "django", "manage.py"), "python"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "node", "jest", "vitest", "mocha"), "javascript"),
    **dict.fromkeys(("go", "gotestsum"), "go"),
    **dict.fromkeys(("mvn", "mvnw", "gradle", "gradlew"), "jvm"),
    "cargo": "rust",
    "ctest": "c",
}
_OTHER_LANGUAGES = re.compile(r"py\.?test|unittest|tox|nox|django|manage\.py|\bgo\b|cargo|mvn|gradle|ctest")


def languages_run_by(recipe: str) -> frozenset[str]:
    """Return the languages of the test runners that some shell lines start."""
    # Most scripts of a JavaScript package name no other runner, and need no parser to be loaded.
    if "\n" not in recipe and not _OTHER_LANGUAGES.search(recipe):
        return frozenset()
    from latchwork.verification.execution.runners import runner_of
    from latchwork.workspace.shell.parser import simple_commands

    languages = set()
    for line in recipe.replace("\\\n", " ").splitlines():
        for command in filter(runner_of, simple_commands(line)):
            programs = [posixpath.basename(word) for word in command.argv]
            known = [_LANGUAGE_BY_PROGRAM[name] for name in programs if name in _LANGUAGE_BY_PROGRAM]
            languages.update(known[:1])
    return frozenset(languages)


def find_make(project: Project) -> Iterator[Candidate]:
    """Yield `make test`, or else `make check`, for each outermost makefile that has such a target."""
    candidates = {}
    for folder in project.folders_with(*MAKEFILES):
        makefile = project.first(*MAKEFILES, folder=folder) or ""
        text = project.read(makefile)
        target = next((target for target in _TARGETS if _defines(text, target)), None)
        if target:
            recipe = _recipe(project, folder, text, target)
            candidates[folder] = Candidate(
                folder, f"make {target}", makefile, languages_run_by(recipe), recipe=recipe
            )
    return (candidates[folder] for folder in outermost(candidates))


def _defines(makefile: str, target: str) -> bool:
    return bool(re.search(rf"^(?:[\w.-]+ +)*{target}(?: +[\w.-]+)* *::?(?![:=])", makefile, re.MULTILINE))


def _recipe(project: Project, folder: str, text: str, target: str) -> str:
    """Return the commands of a target and of those that it needs, and the shell scripts that they name."""
    from latchwork.verification.tampering.dependencies import Makefile

    makefile = Makefile(text)
    lines = []
    targets = [target]
    for name in targets:
        for rule in makefile.rules:
            if name not in rule.targets:
                continue
            recipe = [makefile.expand(line).lstrip("@+- ").replace("$$", "$") for line in rule.recipe]
            lines += recipe
            needed = makefile.expand(" ".join(rule.prerequisites)).split()
            needed += [word for line in recipe if line.startswith("make ") for word in line.split()]
            targets += [word for word in dict.fromkeys(needed) if word not in targets]
            del targets[_MAX_RULES:]
    scripts = [project.read(path, folder) for path in set(_SCRIPT.findall("\n".join(lines)))]
    return "\n".join([*lines, *scripts, ""])
