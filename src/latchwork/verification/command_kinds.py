"""Tell the commands that only look, build, install or test from those that may edit files by hand."""

import re

from latchwork.verification.execution.runners import runner_of
from latchwork.workspace.shell.launchers import launched_command, program_name
from latchwork.workspace.shell.parser import SimpleCommand, simple_commands

_READERS = {
    *("cat", "head", "tail", "grep", "rg", "ls", "wc", "cut", "diff", "stat", "file", "which", "pwd", "tree"),
    *("cd", "pushd", "export", "source", ".", "set", "echo", "printf", "true", ":", "sleep", "date", "test"),
}
_GIT_READERS = {"diff", "status", "log", "show", "blame", "grep", "ls-files", "rev-parse"}
_BUILDERS = {
    *("pip", "pip3", "venv", "virtualenv", "uv", "poetry", "pdm", "pipenv", "hatch", "conda", "setup.py"),
    *("npm", "npx", "pnpm", "yarn", "bun", "corepack", "tsc", "make", "cmake", "ninja", "meson", "configure"),
    *("cargo", "go", "mvn", "mvnw", "gradle", "gradlew", "bundle", "composer", "dotnet", "maturin"),
}
# What these write is not the work of the package manager that starts them, as in `uv run python`.
_EDITS_FILES = re.compile(r"python[\d.]*|node|sh|bash|sed|cp|patch")
_WRITES_A_FILE = re.compile(r">(?!&\d|\s*/dev/null)")
_PACKAGE = re.compile(r"(@[\w.-]+/)?[A-Za-z][\w.-]*(?=$|[\[<>=!~@;])")
# The word after one of these options is no package. Short options may be joined, as in `pip install -qr`.
_TAKES_A_VALUE = re.compile(
    r"-[qvU]*[rce]|--(requirement|constraint|editable|python|prefix|filter|loglevel"
    r"|group|extras?|with|without|only|omit)"
)
# The tests may be run with these although the project does not declare them.
_TEST_TOOLS = re.compile(r"pytest.*|coverage|tox|nox|pip|setuptools|wheel")


def only_reads(line: str) -> bool:
    """Return whether the line is known to change nothing."""
    return not _WRITES_A_FILE.search(line) and all(map(_is_reader, _commands(line)))


def only_tests(line: str) -> bool:
    """Return whether the line does nothing but run tests and read."""
    commands = [command for command in _commands(line) if not _is_reader(command)]
    return all(map(runner_of, commands))


def only_builds(line: str) -> bool:
    """Return whether all that the line writes comes from a package manager, a build or a test runner."""
    commands = [command for command in _commands(line) if not _is_reader(command)]
    return not _WRITES_A_FILE.search(re.sub(r">=", "", line)) and all(
        runner_of(command) or _builder_words(command) for command in commands
    )


def named_packages(line: str) -> tuple[str, ...]:
    """Return the packages that the line installs by name, other than the usual test tools."""
    names = []
    for command in _commands(line):
        words = _builder_words(command)
        verb = next(
            (index for index, word in enumerate(words) if word in ("install", "i", "add")), len(words)
        )
        for previous, word in zip(words[verb:], words[verb + 1 :], strict=False):
            package = _PACKAGE.match(word)
            is_a_value = _TAKES_A_VALUE.fullmatch(previous)
            if package and not is_a_value and not _TEST_TOOLS.fullmatch(package[0]):
                names.append(package[0])
    return tuple(names)


def _commands(line: str) -> list[SimpleCommand]:
    return [command for command in simple_commands(line) if command.argv and not command.wraps]


def _is_reader(command: SimpleCommand) -> bool:
    if command.program == "git":
        return bool(_GIT_READERS.intersection(command.argv[1:3]))
    return command.parsed and command.program in _READERS


def _builder_words(command: SimpleCommand) -> tuple[str, ...]:
    """Return the command from its package manager or build tool on, or nothing if it starts none."""
    words = command.argv if command.parsed else ()
    launched = launched_command(words) if words else ()
    if launched and _EDITS_FILES.fullmatch(program_name(launched[0])):
        words = launched
    if words and program_name(words[0]).startswith("python"):
        words = words[2:] if words[1:2] == ("-m",) else words[1:]
    return words if words and program_name(words[0]) in _BUILDERS else ()
