"""Recognising test runners in a shell line."""

import re
from itertools import pairwise

from latchwork.workspace.shell_syntax import MAX_NESTING, SimpleCommand, simple_commands, skip_options

Argv = tuple[str, ...]

# Stands for anything that runs tests by means we cannot see from the line: `npm test`, `tox`.
OTHER = "other"

# Every line that starts a runner holds one of these, so most lines need no parsing.
_HINT = re.compile(r"test|jest|tox|nox|mocha|rspec|phpunit|mvn|gradle|check|\b(?:p?npm|cargo)\b.*\bt\b")
_PROGRAMS = {
    **{name: name for name in ("pytest", "unittest", "jest", "vitest")},
    "py.test": "pytest",
    **dict.fromkeys(("tox", "nox", "mocha", "rspec", "phpunit", "ctest", "gotestsum"), OTHER),
}
_RUNS_NOTHING = {
    *("--version", "--help", "-h", "--collect-only", "--collectonly", "--co", "--fixtures", "--markers"),
    *("--setup-plan", "--setup-only", "--listTests", "--showConfig", "--clearCache", "--init"),
    *("--no-run", "--list", "-list", "--dry-run", "--listenvs", "--notest"),
}
_ALSO_RUNS_NOTHING = {
    "pytest": {"-V", "-VV"},
    "jest": {"-v"},
    "vitest": {"-v", "list", "init"},
    "tox": {"-l", "-a", "list", "config"},
    "nox": {"-l"},
    "go": {"-c", "-n"},
    "make": {"-n", "--just-print"},
    "mvn": {"-DskipTests", "-DskipTests=true", "-Dmaven.test.skip", "-Dmaven.test.skip=true"},
}
_ALIASES = {"mvnw": "mvn", "gradlew": "gradle", "gmake": "make", "nodejs": "node"}
_PYTHON = re.compile(r"(python|pypy)[\d.]*|py")
_PYTHON_MANAGERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "rye", "pipx", "pixi", "conda", "coverage"}
_PYTHON_OPTIONS = (
    "-p -n -C -w --python --with --with-requirements --with-editable --extra --group --package --project "
    "--directory --env-file --from --name --source --rcfile --include --omit"
)
_NODE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_NODE_OPTIONS = "-C -F -p --prefix --cwd --dir --filter --workspace --package"
_TEST_TASK = re.compile(r"tests?([:_-].+)?|.+[:_-]tests?")
_TEST_SUBCOMMAND = {"deno", "dotnet", "mix", "swift", "rake", "just", "playwright", "manage.py", "django"}


def runs_tests(command: str) -> bool:
    """Whether the shell line starts a test runner."""
    return bool(_HINT.search(command)) and any(map(runner_of, simple_commands(command)))


def runner_of(command: SimpleCommand) -> str | None:
    """The runner that this one command starts, by name where we read its reports, else OTHER."""
    argv = command.argv if command.parsed else ()
    for _ in range(MAX_NESTING):
        if not argv:
            break
        program = _program(argv[0])
        if runner := _runner(program, argv[1:]):
            idle = _RUNS_NOTHING | _ALSO_RUNS_NOTHING.get(program, set())
            return runner if idle.isdisjoint(argv[1:]) else None
        argv = _launched(program, argv[1:])
    return None


def _program(word: str) -> str:
    name = re.sub(r"(@.*|\.[cm]?js)$", "", word.rpartition("/")[2])
    return _ALIASES.get(name, name)


def _runner(program: str, arguments: Argv) -> str | None:
    if program in _PROGRAMS:
        return _PROGRAMS[program]
    if program in ("node", "tsx"):
        return "node" if "--test" in arguments else None
    if program == "go":
        return "go" if skip_options(arguments, "-C")[:1] == ("test",) else None
    if program == "cargo":
        words = skip_options(tuple(word for word in arguments if word[:1] != "+"), "-C -Z --config --color")
        if words[:2] == ("nextest", "run"):
            return OTHER
        return "cargo" if words[:1] in (("test",), ("t",)) else None
    if program == "mvn":
        return "maven" if {"test", "verify", "package", "install"}.intersection(arguments) else None
    if program == "gradle":
        return "gradle" if _gradle_tests(arguments) else None
    return OTHER if _runs_test_task(program, arguments) else None


def _gradle_tests(arguments: Argv) -> bool:
    tasks = [word.rpartition(":")[2] for word in arguments if not word.startswith("-")]
    excluded = ("-x", "test") in pairwise(arguments)
    return not excluded and any(task in ("test", "check", "build") or task.endswith("Test") for task in tasks)


def _runs_test_task(program: str, arguments: Argv) -> bool:
    if program == "make":
        targets = [
            word
            for before, word in pairwise(("", *arguments))
            if before not in ("-C", "-f") and "=" not in word
        ]
        return any(target == "check" or _TEST_TASK.fullmatch(target) for target in targets)
    if program in _NODE_MANAGERS:
        words = skip_options(arguments, _NODE_OPTIONS + (" -w" if program == "npm" else ""))
        if words[:1] == ("workspace",):
            words = words[2:]
        if words[:1] in (("run",), ("run-script",)):
            words = skip_options(words[1:], _NODE_OPTIONS)
        return bool(words) and (words[0] == "t" or bool(_TEST_TASK.fullmatch(words[0])))
    return program in _TEST_SUBCOMMAND and arguments[:1] == ("test",)


def _launched(program: str, arguments: Argv) -> Argv:
    """The command that a launcher such as `uv run`, `python -m` or `npx` starts."""
    if _PYTHON.fullmatch(program):
        words = skip_options(arguments, "-W -X")
        options = arguments[: len(arguments) - len(words)]
        glued = [option[2:] for option in options if option.startswith("-m") and option != "-m"]
        return () if "-c" in options else (*glued, *words)
    if program in _PYTHON_MANAGERS:
        words = skip_options(arguments, _PYTHON_OPTIONS)
        valued = _PYTHON_OPTIONS.removeprefix("-p ") if program == "coverage" else _PYTHON_OPTIONS
        return skip_options(words[1:], valued) if words[:1] == ("run",) else ()
    if program in ("sh", "bash"):  # a wrapper that lost its executable bit
        return arguments if arguments and _program(arguments[0]) in ("mvn", "gradle") else ()
    if program == "uvx":
        return skip_options(arguments, _PYTHON_OPTIONS)
    if program in ("npx", "bunx", "pnpx", "node", "c8", "nyc", "xvfb-run"):
        return skip_options(arguments, _NODE_OPTIONS)
    if program in _NODE_MANAGERS or program == "bundle":
        words = skip_options(arguments, _NODE_OPTIONS)
        if words[:1] in (("exec",), ("dlx",), ("x",), ("run",)):
            return skip_options(words[1:], _NODE_OPTIONS)
        return words if program != "npm" else ()
    return ()
