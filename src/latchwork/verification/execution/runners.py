"""Recognise test runners in a shell line, and judge how far its exit status can be believed."""

import posixpath
import re
import shlex
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

from latchwork.workspace.shell.launchers import (
    NODE_MANAGERS,
    NODE_OPTIONS,
    Argv,
    launched_command,
    program_name,
    script_command,
    skip_options,
)
from latchwork.workspace.shell.parser import MAX_NESTING, SimpleCommand, simple_commands

# The name for anything that runs tests by means that the line does not show, such as `npm test` or `tox`.
OTHER = "other"

# Every line that starts a runner contains one of these, so most lines need no parsing.
_HINT = re.compile(r"test|jest|tox|nox|mocha|rspec|phpunit|mvn|gradle|check|\b(?:p?npm|cargo)\b.*\bt\b")
_PROGRAMS = {
    **{name: name for name in ("pytest", "unittest", "jest", "vitest", "mocha")},
    "_mocha": "mocha",
    "py.test": "pytest",
    **dict.fromkeys(("tox", "nox", "rspec", "phpunit", "gotestsum"), OTHER),
}
# With one of these options, a runner runs no test.
_RUNS_NOTHING = {
    *("--version", "--help", "-h", "--collect-only", "--collectonly", "--co", "--fixtures", "--markers"),
    *("--setup-plan", "--setup-only", "--listTests", "--showConfig", "--clearCache", "--init"),
    *("--no-run", "--list", "-list", "--dry-run", "--listenvs", "--notest"),
}
_RUNS_NOTHING_BY_PROGRAM = {
    "pytest": {"-V", "-VV"},
    "jest": {"-v"},
    "vitest": {"-v", "list", "init"},
    "mocha": {"-V", "init", "--list-reporters", "--list-interfaces"},
    "ctest": {"-N", "--show-only", "--show-only=json-v1", "--print-labels", "--list-presets"},
    "tox": {"-l", "-a", "list", "config"},
    "nox": {"-l"},
    "go": {"-c", "-n"},
    "make": {"-n", "--just-print"},
    "mvn": {"-DskipTests", "-DskipTests=true", "-Dmaven.test.skip", "-Dmaven.test.skip=true"},
}
_ALIASES = {"mvnw": "mvn", "gradlew": "gradle", "gmake": "make", "nodejs": "node"}
_TEST_TASK = re.compile(r"tests?([:_-].+)?|.+[:_-]tests?")
_TEST_SUBCOMMAND = {"deno", "dotnet", "mix", "swift", "rake", "just", "playwright"}
_DJANGO = {"manage.py", "django", "django-admin"}
# With one of these options ctest prints no results, or runs something other than a project's tests.
_CTEST_UNREAD = {"-Q", "--quiet", "-S", "-SP", "--script", "--build-and-test"}
_STOPS_EARLY = re.compile(r"-[qvsl]*[xf][qvsl]*|-b|--(exitfirst|failfast|maxfail|bail)(=.*)?")


def runs_tests(command: str) -> bool:
    """Return whether the shell line starts a test runner."""
    return bool(_HINT.search(command)) and any(map(runner_of, simple_commands(command)))


def runner_of(command: SimpleCommand) -> str | None:
    """Return the runner that the command starts: its name if its reports can be read, or else OTHER."""
    argv = command.argv if command.parsed else ()
    for _ in range(MAX_NESTING):
        if not argv:
            break
        program, arguments = _canonical_name(argv[0]), argv[1:]
        runner = _direct_runner(program, arguments)
        if runner:
            idle_options = _RUNS_NOTHING | _RUNS_NOTHING_BY_PROGRAM.get(program, set())
            return runner if idle_options.isdisjoint(arguments) else None
        argv = _inner_command(argv)
    return None


def _canonical_name(word: str) -> str:
    name = program_name(word)
    return _ALIASES.get(name, name)


def _inner_command(argv: Argv) -> Argv:
    """Return the command or script that `argv` starts, or an empty tuple."""
    if program_name(argv[0]) in ("sh", "bash"):
        # A build tool's wrapper script is run this way when it has lost its executable bit.
        is_wrapper = len(argv) > 1 and _canonical_name(argv[1]) in ("mvn", "gradle")
        return argv[1:] if is_wrapper else ()
    return launched_command(argv) or script_command(argv)


def _direct_runner(program: str, arguments: Argv) -> str | None:
    """Return the runner that this program is, without looking at what it launches."""
    if program in _PROGRAMS:
        return _PROGRAMS[program]
    if program in _DJANGO:
        return "django" if arguments[:1] == ("test",) else None
    if program == "ctest":
        return "ctest" if _CTEST_UNREAD.isdisjoint(arguments) else OTHER
    if program in ("node", "tsx"):
        return "node" if "--test" in arguments else None
    if program == "go":
        return "go" if skip_options(arguments, "-C")[:1] == ("test",) else None
    if program == "cargo":
        without_toolchain = tuple(word for word in arguments if not word.startswith("+"))
        words = skip_options(without_toolchain, "-C -Z --config --color")
        if words[:2] == ("nextest", "run"):
            return OTHER
        return "cargo" if words[:1] in (("test",), ("t",)) else None
    if program == "mvn":
        return "maven" if {"test", "verify", "package", "install"}.intersection(arguments) else None
    if program == "gradle":
        return "gradle" if _gradle_runs_tests(arguments) else None
    return OTHER if _runs_test_task(program, arguments) else None


def _gradle_runs_tests(arguments: Argv) -> bool:
    tasks = [word.rpartition(":")[2] for word in arguments if not word.startswith("-")]
    excluded = ("-x", "test") in pairwise(arguments)
    return not excluded and any(task in ("test", "check", "build") or task.endswith("Test") for task in tasks)


def _runs_test_task(program: str, arguments: Argv) -> bool:
    """Return whether a task runner is asked for a task that is named like a test."""
    if program == "make":
        return any(target == "check" or _TEST_TASK.fullmatch(target) for target in _make_targets(arguments))
    if program in NODE_MANAGERS:
        script = _package_script(program, arguments)
        return script is not None and (script == "t" or bool(_TEST_TASK.fullmatch(script)))
    return program in _TEST_SUBCOMMAND and arguments[:1] == ("test",)


def _make_targets(arguments: Argv) -> list[str]:
    pairs = pairwise(("make", *arguments))
    return [word for previous, word in pairs if previous not in ("-C", "-f") and "=" not in word]


def _package_script(manager: str, arguments: Argv) -> str | None:
    """Return the script or subcommand that npm, or one of its kind, is asked to run."""
    options_with_values = f"{NODE_OPTIONS} -w" if manager == "npm" else NODE_OPTIONS
    words = skip_options(arguments, options_with_values)
    if words[:1] == ("workspace",):
        words = words[2:]
    if words[:1] in (("run",), ("run-script",)):
        words = skip_options(words[1:], NODE_OPTIONS)
    return words[0] if words else None


_ALWAYS_SUCCEED = {"tail", "head", "cat", "tee", "true", ":", "echo", "printf", "sort", "wc", "sed", "cut"}
_NEVER_TESTS = _ALWAYS_SUCCEED | {"cd", "export", "set", "source", ".", "grep", "test", "rm", "mkdir"}

# This shell function runs a command unchanged and records its exit status. It also puts the plugins
# back on the import path, for a line that sets `PYTHONPATH=src`.
_OBSERVER = (
    '_observed() {{ PYTHONPATH="${{LATCHWORK_HOOKS:-}}${{PYTHONPATH:+${{LATCHWORK_HOOKS:+:}}$PYTHONPATH}}" '
    '"$@" && set -- 0 || set -- $?; echo "$1" >>{file} || :; return "$1"; }}; '
)


@dataclass(frozen=True)
class TestCommand:
    """A shell line that is run as a test, and what its form says about how to read its result."""

    command: str
    runners: frozenset[str]
    subjects: tuple[SimpleCommand, ...]  # The commands whose success is in question.
    stops_reading: bool  # The line uses `head`, whose early exit makes a runner fail.
    folders: tuple[str, ...]  # Where the line's `cd` commands lead, from the folder that it starts in.

    @property
    def hides_status(self) -> bool:
        """Whether a subject could fail without the line's exit status showing it."""
        return not all(subject.decides for subject in self.subjects)

    @property
    def hides_output(self) -> bool:
        """Whether a subject's output is piped or redirected."""
        return not all(subject.shown for subject in self.subjects)

    @property
    def is_observable(self) -> bool:
        """Whether `with_observer` can record the exit status of every subject."""
        return all(subject.position is not None for subject in self.subjects)

    @property
    def asks_to_stop_early(self) -> bool:
        """Whether the line itself tells a runner to stop at a failure."""
        return any(_STOPS_EARLY.fullmatch(word) for subject in self.subjects for word in subject.argv)

    def may_start(self, runner: str) -> bool:
        """Return whether the line itself, and not one of its tests, may have started `runner`."""
        # Django runs unittest, unless the project's settings name another runner.
        return not self.runners or not self.runners.isdisjoint((runner, OTHER, "django"))

    def with_observer(self, statuses_file: Path) -> str:
        """Return the line, changed to write each subject's exit status to the file if it would be lost."""
        positions = {subject.position for subject in self.subjects if subject.position is not None}
        if not positions or not (self.hides_status or "PYTHONPATH=" in self.command):
            return self.command
        source = self.command.encode(errors="surrogatepass")
        for position in sorted(positions, reverse=True):
            source = source[:position] + b"_observed " + source[position:]
        return _OBSERVER.format(file=shlex.quote(str(statuses_file))) + source.decode(errors="surrogatepass")


def parse_test_command(line: str) -> TestCommand:
    """Find the runners in a shell line, and the commands whose exit status matters."""
    commands = simple_commands(line)
    if not all(command.parsed for command in commands):
        # A line that is only partly understood is not safe to edit.
        commands = [replace(command, position=None) for command in commands if command.parsed]
    runners = {}
    for command in commands:
        runner = runner_of(command)
        if runner:
            runners[command] = runner
    subjects = tuple(runners) or _masked_script(commands)
    stops_reading = any(command.program == "head" for command in commands)
    return TestCommand(line, frozenset(runners.values()), subjects, stops_reading, _folders(commands))


def _folders(commands: list[SimpleCommand]) -> tuple[str, ...]:
    steps = [command.argv[-1] for command in commands if command.program == "cd" and command.argv[1:]]
    return tuple(map(posixpath.normpath, accumulate(steps, posixpath.join)))


def _masked_script(commands: list[SimpleCommand]) -> tuple[SimpleCommand, ...]:
    """Return the script of a line such as `./ci.sh | tail`, whose own exit status says nothing."""
    deciding = {command.program for command in commands if command.decides}
    always_succeeds = bool(deciding) and deciding <= _ALWAYS_SUCCEED
    if not always_succeeds or any(command.program == "exit" for command in commands):
        return ()
    candidates = [command for command in commands if command.program not in _NEVER_TESTS]
    return tuple(candidates[-1:])
