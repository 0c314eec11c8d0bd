"""A shell line as rules see it: each command in it, in every spelling that means the same."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from latchwork.permissions.wildcards import fits, pieces
from latchwork.workspace.shell_syntax import SHELLS, SimpleCommand, simple_commands, skip_options, unreadable

Argv = tuple[str, ...]

_GIT_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
_RUNNER_VALUED = "-p -w --package --with --from --spec --python --project --directory --group --extra"
# Programs that start another one by name, with the word that makes them do so.
_RUNNERS = {"npx": "", "bunx": "", "uvx": "", "bundle": "exec", "npm": "exec", "pnpm": "exec"}
_RUNNERS |= dict.fromkeys(("uv", "poetry", "pipx", "pdm", "hatch", "pipenv"), "run")
# Wrappers that add no power to what they run, so that they need no allow rule of their own.
_HARMLESS = {*SHELLS, "command", "env", "exec", "nice", "nohup", "stdbuf", "time", "timeout"}
_MAX_STEPS = 8  # aliases of aliases, runners in runners
_GUESSED_WORDS = 12
_EXPANDS = re.compile(r"[$`*?\[{]")


@dataclass(frozen=True)
class Command:
    source: SimpleCommand
    forms: tuple[Argv, ...]  # as written; then without the program's folder, git's options, a runner
    gets_more_words: bool  # from xargs

    @property
    def program_unknown(self) -> bool:
        source = self.source
        return source.parsed and not source.literal[0] and bool(_EXPANDS.search(source.program))

    @property
    def git_verb_unknown(self) -> bool:
        if self.source.program != "git":
            return False
        verb = skip_options(self.source.argv[1:], _GIT_VALUED)
        return not self.source.literal[-len(verb)] if verb else self.gets_more_words

    @property
    def hides_code(self) -> bool:
        """It runs text that could not be read as commands, such as a pipe into a shell."""
        source = self.source
        operands = skip_options(source.argv[1:])
        reads_stdin = source.program in SHELLS and (not operands or "-s" in source.argv)
        return not source.parsed or self.program_unknown or (reads_stdin and not source.wraps)

    def fits(self, pattern: str) -> bool:
        return any(spelt_like(pattern, form) for form in self.forms)

    def is_denied_by(self, pattern: str) -> bool:
        return any(denies(pattern, form) for form in self.forms)

    def is_allowed_by(self, patterns: list[str]) -> bool:
        """Stricter than denying: `./x/git` is not git, and `git -c` can run anything."""
        source = self.source
        if not source.parsed or self.program_unknown:
            return False
        forms = [source.argv]
        if source.argv[0] in (source.program, *_installed(source)):
            if source.wraps and source.program in _HARMLESS:
                return True
            forms.append((source.program, *_without_harmless_options(source)))
        return any(spelt_like(pattern, form) for pattern in patterns for form in forms)


class Line:
    def __init__(self, text: str) -> None:
        self.text = text.strip()

    @cached_property
    def commands(self) -> list[Command]:
        return list(_read(self.text, _MAX_STEPS))

    @cached_property
    def guesses(self) -> list[Argv]:
        """Where some code is hidden, any word of the line may start a command."""
        if not any(command.hides_code for command in self.commands):
            return []
        found: dict[Argv, None] = {}
        for part in re.split(r"[;&|()`\n]|\\n", self.text.replace("\\\n", "")):
            words = re.sub(r"""\$?["']|\\|(?<!\S)\w+=""", "", part).split()
            found |= dict.fromkeys(tuple(words[at : at + _GUESSED_WORDS]) for at in range(len(words)))
        return [form for argv in found for form in _forms(argv)]

    def is_spelt_by(self, pattern: str) -> bool:
        return pieces(pattern) == (self.text,)


def denies(pattern: str, argv: Argv) -> bool:
    """Further arguments do not get a command past a deny rule."""
    return spelt_like(pattern + " *", argv)


def spelt_like(pattern: str, argv: Argv) -> bool:
    text = " ".join(argv)
    return any(fits(each, text) for each in _readings(pattern))


@cache
def _readings(pattern: str) -> frozenset[str]:
    # The command's words have lost their quotes and spacing, so the pattern's must not count either.
    patterns = {pattern, " ".join(pattern.replace('"', "").replace("'", "").split())}
    patterns |= {re.sub(r"(?: \*)+$", "", each) for each in patterns}  # `ls *` fits `ls` too
    return frozenset(patterns)


def _read(text: str, steps: int) -> Iterator[Command]:
    if not steps:
        yield Command(unreadable(text), (), False)
        return
    fed = False
    for source in simple_commands(text):
        forms = tuple(_forms(source.argv)) if source.parsed else ()
        yield Command(source, forms, fed)
        fed = source.wraps and (fed or source.program == "xargs")
        for script in dict.fromkeys(filter(None, map(_git_script, forms))):
            yield from _read(script, steps - 1)


def _forms(argv: Argv) -> Iterator[Argv]:
    for _ in range(_MAX_STEPS):
        yield argv
        if not (argv := _plainer(argv)):
            return


def _plainer(argv: Argv) -> Argv:
    """The same command, one step plainer. Empty if there is none."""
    program, rest = argv[0].rpartition("/")[2], argv[1:]
    if program != argv[0]:
        return (program, *rest)
    if program.startswith("git-"):
        return ("git", program.removeprefix("git-"), *rest)
    if program == "git" and rest[:1] and rest[0].startswith("-"):
        return ("git", *_git_words(rest))
    if program.startswith("python") and rest[:1] == ("-m",):
        return rest[1:]
    if (verb := _RUNNERS.get(program)) is not None and (not verb or rest[:1] == (verb,)):
        return skip_options(rest[bool(verb) :], _RUNNER_VALUED)
    return ()


def _git_words(arguments: Argv) -> Argv:
    """From the subcommand on, with the aliases that `-c` defines written out."""
    words = skip_options(arguments, _GIT_VALUED)
    options = (option.partition("=") for option in arguments[: len(arguments) - len(words)])
    aliases = {key.lower(): value for key, _, value in options}
    while words and (alias := aliases.pop(f"alias.{words[0].lower()}", "")):
        if alias.startswith("!"):
            return (alias, *words[1:])
        words = skip_options((*re.sub("[\"']", "", alias).split(), *words[1:]), _GIT_VALUED)
    return words


def _git_script(argv: Argv) -> str:
    """The shell source that a git command runs."""
    match argv:
        case ("git", alias, *rest) if alias.startswith("!"):
            return " ".join([alias[1:], *rest])
        case ("git", "submodule", *rest) if "foreach" in rest:
            return " ".join(skip_options(tuple(rest[rest.index("foreach") + 1 :])))
        case ("git", "bisect", "run", *rest):
            return " ".join(rest)
        case ("git", "rebase", *rest):
            return "\n".join(rest[at + 1] for at, word in enumerate(rest[:-1]) if word in ("-x", "--exec"))
    return ""


def _installed(source: SimpleCommand) -> tuple[str | None, ...]:
    if not source.argv[0].startswith("/"):
        return ()
    return (f"/bin/{source.program}", f"/usr/bin/{source.program}", shutil.which(source.program))


def _without_harmless_options(source: SimpleCommand) -> Argv:
    rest = source.argv[1:]
    while source.program == "git" and rest[:1] in (("-C",), ("-P",), ("--no-pager",)):
        rest = rest[2:] if rest[0] == "-C" else rest[1:]
    return rest
