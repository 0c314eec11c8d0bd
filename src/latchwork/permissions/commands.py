"""Match rules against a shell line: each command in it, in every spelling that means the same."""

import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property

from latchwork.permissions.patterns import literal_parts, matches
from latchwork.workspace.shell.launchers import SHELLS, Argv, launched_command, program_name, skip_options
from latchwork.workspace.shell.parser import SimpleCommand, Visibility, simple_commands, unreadable, unwrap

_GIT_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
# These wrappers add no power to what they run, so they need no allow rule.
_HARMLESS = {*SHELLS, "command", "env", "exec", "nice", "nohup", "stdbuf", "time", "timeout"}
_MAX_DEPTH = 8  # This limits aliases of aliases, and launchers inside launchers.
_MAX_CANDIDATE_WORDS = 12
_EXPANSION = re.compile(r"[$`*?\[{]")
_OPERATOR = re.compile(r"[;&|()<>`\n]")
_XARGS_INPUT = "$@"  # This stands for the words that xargs appends to a command.


@dataclass(frozen=True)
class ShellCommand:
    """One command of a line, with the forms under which a rule may name it."""

    source: SimpleCommand
    # One form is the command as written. The others drop the program's folder or git's options, or are
    # what a launcher starts.
    forms: tuple[SimpleCommand, ...]

    @property
    def spellings(self) -> list[Argv]:
        return [form.argv for form in self.forms if form.parsed]

    @property
    def git_verb_unknown(self) -> bool:
        for form in self.forms:
            verb = skip_options(form.argv[1:], _GIT_VALUED)
            if form.program == "git" and verb and not form.literal[-len(verb)]:
                return True
        return False

    def matches(self, pattern: str) -> bool:
        return any(matches_words(pattern, argv) for argv in self.spellings)

    def is_allowed_by(self, patterns: list[str]) -> bool:
        """Return whether the patterns allow this command.

        This is stricter than denying, because `./x/git` is not git and `git -c` can run anything.
        """
        source = self.source
        if not source.parsed or _has_computed_program(source):
            return False
        spellings = [source.argv]
        if _is_installed_program(source):
            if source.wraps and source.program in _HARMLESS:
                return True
            spellings.append((source.program, *_without_harmless_options(source)))
        return any(matches_words(pattern, argv) for pattern in patterns for argv in spellings)


class ShellLine:
    """A command line, which is parsed only when a rule needs its commands."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()

    @cached_property
    def commands(self) -> list[ShellCommand]:
        return list(_read(self.text, _MAX_DEPTH))

    @cached_property
    def _forms(self) -> list[SimpleCommand]:
        return [form for command in self.commands for form in command.forms]

    @cached_property
    def candidates(self) -> list[Argv]:
        """Return every run of words that may be a command, if the parser could not find them all."""
        if all(form.parsed and form.visibility is Visibility.FULL for form in self._forms):
            return []
        texts = [self.text.replace("\\\n", ""), *(" ".join(form.argv) for form in self._forms)]
        runs: dict[Argv, None] = {}
        for part in re.split(r"[;&|()`\n]|\\n", "\n".join(dict.fromkeys(texts))):
            unquoted = re.sub(r"""\$?["']|\\""", "", part)
            words = re.sub(r"(?<!\S)(?:[\w-]+=|-[iv0]*S)|[<>]", " ", unquoted).split()
            for start in range(len(words)):
                runs[tuple(words[start : start + _MAX_CANDIDATE_WORDS])] = None
        return [spelling for argv in runs for spelling in _spellings(argv)]

    @property
    def arguments_of_computed_programs(self) -> set[Argv]:
        return {form.argv[1:] for form in self._forms if _has_computed_program(form)}

    def equals(self, pattern: str) -> bool:
        """Return whether the pattern spells out the whole line, without a wildcard."""
        return literal_parts(pattern) == (self.text,)

    def is_allowed_by(self, patterns: list[str]) -> bool:
        if not patterns or not self.commands:
            return False
        return all(command.is_allowed_by(patterns) for command in self.commands)

    def is_denied_by(self, pattern: str) -> bool:
        """Return whether the line plainly contains a command that the pattern denies."""
        if matches(pattern, self.text) or _contains_phrase(self.text, pattern):
            return True
        return any(form.parsed and _denies(pattern, form.argv) for form in self._forms)

    def may_be_denied_by(self, pattern: str) -> bool:
        """Return whether a part of the line that is known only at run time could be a denied command."""
        if any(_may_run_anything(form) or _may_expand_to(pattern, form) for form in self._forms):
            return True
        if pattern.startswith("git") and any(command.git_verb_unknown for command in self.commands):
            return True
        return any(_denies(pattern, argv) for argv in self.candidates)


def matches_words(pattern: str, argv: Argv) -> bool:
    """Return whether the pattern matches the whole command. `ls *` matches a bare `ls` too."""
    text = " ".join(argv)
    return any(matches(variant, text) for variant in _variants(pattern))


def _denies(pattern: str, argv: Argv) -> bool:
    """Return whether the pattern matches the command, whatever further arguments follow."""
    text = " ".join(argv)
    return any(matches(variant, text) or matches(f"{variant} *", text) for variant in _variants(pattern))


@cache
def _variants(pattern: str) -> frozenset[str]:
    patterns = {pattern, _unquoted(pattern)}
    return frozenset(patterns | {re.sub(r"(?: \*)+$", "", variant) for variant in patterns})


def _unquoted(text: str) -> str:
    """Drop quotes and extra spaces, which the words of a parsed command have lost too."""
    return " ".join(text.replace('"', "").replace("'", "").split())


def _contains_phrase(line: str, pattern: str) -> bool:
    """Match a pattern that is more than one command's words, such as `curl * | sh`, anywhere in the line."""
    if not _OPERATOR.search(pattern) and not re.match(r"\w+=", pattern):
        return False
    phrase, text = (_unquoted(_OPERATOR.sub(r" \g<0> ", source)) for source in (pattern, line))
    return matches(f"* {phrase} *", f" {text} ")


def _has_computed_program(command: SimpleCommand) -> bool:
    """Return whether the program's name is computed. In `$VENV/bin/python` only its folder is."""
    if not command.parsed or command.literal[0]:
        return False
    return "/" not in command.argv[0] or bool(_EXPANSION.search(command.program))


def _may_run_anything(command: SimpleCommand) -> bool:
    if not command.parsed:
        # A search for the denied words is enough only if there is no expansion, pipe or redirection.
        return bool(re.search(r"[$`*?\[{|<>]", command.argv[0]))
    return command.visibility is Visibility.NONE or _has_computed_program(command)


def _may_expand_to(pattern: str, command: SimpleCommand) -> bool:
    """Return whether a computed word could supply some of the pattern's text before its first wildcard.

    So `npm $TASK` may be `npm publish*`, and `npm run $TASK` cannot be.
    """
    computed = [index for index, word in enumerate(command.argv) if not command.literal[index] and index > 0]
    computed = [index for index in computed if not command.argv[index].startswith(("~", "<(", ">("))]
    if not computed:
        return False
    index = computed[0]
    required = literal_parts(_unquoted(pattern))[0].rstrip()
    before = " ".join(command.argv[:index]) + " "
    if not required.startswith(before):
        return False
    word, required_word = command.argv[index], required.removeprefix(before).split()[0]
    expansion = _EXPANSION.search(word)
    if expansion is None:  # The word contains the placeholder of `xargs -I`.
        return True
    if not re.search(r"[$`{]", word):
        return fnmatchcase(required_word, word)
    return required_word.startswith(word[: expansion.start()])


def _read(text: str, depth: int) -> Iterator[ShellCommand]:
    sources = simple_commands(text) if depth else [unreadable(text)]
    for source, forms in _with_forms(sources, _MAX_DEPTH):
        yield ShellCommand(source, forms)
        for script in dict.fromkeys(script for form in forms for script in _git_scripts(form)):
            yield from _read(script, depth - 1)


def _with_forms(
    commands: list[SimpleCommand], depth: int
) -> Iterator[tuple[SimpleCommand, tuple[SimpleCommand, ...]]]:
    """Pair each command with its forms. For a command that xargs runs, they end in the words it appends."""
    under_xargs = False
    for command in commands:
        if under_xargs and command.parsed and not command.wraps:
            extended = unwrap((*command.argv, _XARGS_INPUT), (*command.literal, False))
            forms = [form for part in extended for form in _forms(part, depth)] + [command]
        else:
            forms = list(_forms(command, depth))
        under_xargs = command.wraps and (under_xargs or command.program == "xargs")
        yield command, tuple(forms)


def _forms(command: SimpleCommand, depth: int) -> Iterator[SimpleCommand]:
    if not depth:
        yield unreadable(" ".join(command.argv))
        return
    yield command
    if not command.parsed:
        return
    computed = {word for word, literal in zip(command.argv, command.literal, strict=True) if not literal}
    argv = _simplified(command.argv)
    if argv:
        literal = tuple(word not in computed for word in argv)
        yield from _forms(replace(command, argv=argv, literal=literal), depth - 1)
        return
    argv = launched_command(command.argv)
    if argv:
        literal = tuple(word not in computed for word in argv)
        # A first word with a space in it is shell source, as in `npx -c 'a && b'`.
        launched = simple_commands(argv[0]) if " " in argv[0] else unwrap(argv, literal)
        for _, forms in _with_forms(launched, depth - 1):
            yield from forms


def _spellings(argv: Argv) -> Iterator[Argv]:
    for _ in range(_MAX_DEPTH):
        yield argv
        argv = _simplified(argv)
        if not argv:
            return


def _simplified(argv: Argv) -> Argv:
    """Return the same command spelled one step more simply, or an empty tuple if that is not possible."""
    program, arguments = argv[0], argv[1:]
    if "/" in program:
        return (program.rpartition("/")[2], *arguments)
    if "@" in program[1:]:
        return (program_name(program), *arguments)
    if program.startswith("git-"):
        return ("git", program.removeprefix("git-"), *arguments)
    if program == "git" and arguments and arguments[0].startswith("-"):
        return ("git", *_git_subcommand(arguments))
    return ()


def _git_subcommand(arguments: Argv) -> Argv:
    """Return git's arguments from the subcommand on, with the aliases that `-c` defines written out."""
    words = skip_options(arguments, _GIT_VALUED)
    options = (option.partition("=") for option in arguments[: len(arguments) - len(words)])
    aliases = {key.lower(): value for key, _, value in options}
    while words:
        alias = aliases.pop(f"alias.{words[0].lower()}", None)
        if not alias:
            break
        if alias.startswith("!"):
            return (alias, *words[1:])
        words = skip_options((*_unquoted(alias).split(), *words[1:]), _GIT_VALUED)
    return words


def _git_scripts(command: SimpleCommand) -> list[str]:
    """Return the shell source that a git command runs."""
    match command.argv:
        case ("git", alias, *_) if alias.startswith("!"):
            return [f"{alias[1:]} {_source_from(command, 2)}"]
        case ("git", "submodule", *rest) if "foreach" in rest:
            words = skip_options(tuple(rest[rest.index("foreach") + 1 :]))
            if words:
                return [f"{words[0]} {_source_from(command, len(command.argv) - len(words) + 1)}"]
        case ("git", "bisect", "run", *_):
            return [_source_from(command, 3)]
        case ("git", "rebase", *rest):
            scripts = [rest[index + 1] for index, word in enumerate(rest[:-1]) if word in ("-x", "--exec")]
            return scripts + [word.removeprefix("--exec=") for word in rest if word.startswith("--exec=")]
    return []


def _source_from(command: SimpleCommand, start: int) -> str:
    """Return the words of a command from `start` on as shell source."""
    words = zip(command.argv[start:], command.literal[start:], strict=True)
    return " ".join(shlex.quote(word) if literal else word for word, literal in words)


def _is_installed_program(command: SimpleCommand) -> bool:
    """Return whether the command names its program bare, or by the path at which it is installed."""
    path, program = command.argv[0], command.program
    if not path.startswith("/"):
        return path == program
    return path in (f"/bin/{program}", f"/usr/bin/{program}", shutil.which(program))


def _without_harmless_options(command: SimpleCommand) -> Argv:
    arguments = command.argv[1:]
    while command.program == "git" and arguments[:1] in (("-C",), ("-P",), ("--no-pager",)):
        arguments = arguments[2:] if arguments[0] == "-C" else arguments[1:]
    return arguments
