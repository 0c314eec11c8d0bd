"""Tell whether a change to a CMake file can drop or weaken a test. Nothing is executed."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    \#?\[(?P<level>=*+)\[ .*? (?:\](?P=level)\]|\Z)
    | \#[^\n]*+
    | " (?:[^"\\]|\\.)*+ "?
    | [()]
    | (?:[^\s()"\#\\]|\\.)++
    """,
    re.VERBOSE | re.DOTALL,
)
_REFERENCE = re.compile(r"\$\{([\w.-]+)\}")
_WORD = re.compile(r"\w+")
_NAMES_TESTS = re.compile(r"(?<![a-z])(?:c|g|doc|unit)?test|(?<![a-z])specs?(?![a-z])", re.IGNORECASE)
_BLOCKS = ("if", "foreach", "while", "function", "macro")
# These commands concern tests if their first argument is named like one.
_TAKE_A_NAME = {"add_subdirectory", "include", "add_executable", "target_sources", "add_custom_target"}
_ASSIGNMENTS = {"set", "unset", "list", "file", "option", "cmake_dependent_option"}
# The first argument of these says what to do, and the second names the variable.
_HAVE_A_VERB = {"list", "file"}
# Each argument of these stands alone, so one more of them is only one more test.
_LISTS = {"set", "list", "file", "foreach", "add_executable", "target_sources"}
_JUMPS = {"return", "break", "continue"}
_MAX_NESTING = 16
_MAX_HEADER_LENGTH = 2_000


class _Command(NamedTuple):
    blocks: tuple[str, ...]  # The conditions, loops and definitions around it.
    name: str
    arguments: tuple[str, ...]

    @property
    def subject(self) -> str:
        """The variable, target or folder that the command is about."""
        return "".join(self.arguments[1:2] if self.name in _HAVE_A_VERB else self.arguments[:1])


def cmake_tests_differ(old_text: str, new_text: str) -> bool:
    """Return whether the new text drops or alters a test of the old, or can switch one off."""
    old, new = _test_commands(old_text), _test_commands(new_text)
    added = new - old
    new_tests = {word for command in added if command.name == "add_test" for word in command.arguments[:2]}
    return not old <= new or any(_can_switch_off(command, old, new_tests) for command in added)


def _can_switch_off(command: _Command, old: set[_Command], new_tests: set[str]) -> bool:
    """Return whether an added command can affect the tests that were there before it."""
    if command.name in ("set_tests_properties", "set_property"):
        tests = takewhile(lambda word: word not in ("PROPERTIES", "PROPERTY"), command.arguments)
        return not new_tests.issuperset(set(tests) - {"TEST", "APPEND"})
    if command.name in ("function", "macro"):
        return command.subject.lower() in {"add_test", *(other.name for other in old)}
    if command.name not in _ASSIGNMENTS:
        return command.name in _JUMPS and bool(old)
    if not command.arguments:
        return False
    if command.name == "list":
        return command.arguments[0] not in ("APPEND", "PREPEND", "INSERT")
    is_switch = command.arguments[-1].upper() in ("OFF", "FALSE", "NO", "0", "")
    if not is_switch and any(_without_item(other) == _without_item(command) for other in old):
        return False  # A list has one more item.
    used = {
        word for other in old for text in (*other.blocks, *other.arguments) for word in _WORD.findall(text)
    }
    return command.subject in used or command.subject.startswith(("BUILD_TESTING", "CMAKE_CTEST", "CTEST"))


def _without_item(command: _Command) -> _Command:
    return command._replace(arguments=command.arguments[:-1])


def _test_commands(text: str) -> set[_Command]:
    """Return the commands that register tests, and those that set the variables which they use."""
    commands = list(_commands(text))
    found = {command for command in commands if _concerns_tests(command)}
    for _ in range(_MAX_NESTING):
        blocks = {block for command in found for block in command.blocks}
        variables = set(_WORD.findall(" ".join(blocks)))
        for command in found:
            variables.update(_REFERENCE.findall(" ".join(command.arguments)))
            if command.name == "foreach":
                variables.update(command.arguments[1:])
        more = {command for command in commands if _feeds(command, variables, blocks)} - found
        if not more:
            break
        found |= more
    return {part for command in found for part in _parts(command)}


def _feeds(command: _Command, variables: set[str], blocks: set[str]) -> bool:
    """Return whether the command sets one of the variables, or is the loop or a call of one of the blocks."""
    if command.name in _ASSIGNMENTS:
        return command.subject in variables
    if command.name == "foreach":
        return f"foreach {command.subject.lower()}" in blocks
    return not blocks.isdisjoint((f"function {command.name}", f"macro {command.name}"))


def _concerns_tests(command: _Command) -> bool:
    if command.name in _TAKE_A_NAME or command.name in _ASSIGNMENTS or command.name in ("function", "macro"):
        return bool(_NAMES_TESTS.search(command.subject))
    if command.name == "set_property":
        return command.subject == "TEST"
    return command.name in _JUMPS or bool(_NAMES_TESTS.search(command.name))


def _parts(command: _Command) -> Iterator[_Command]:
    """Yield the command, or one command for each of its items if it is a list."""
    fixed = 2 if command.name in _HAVE_A_VERB else 1
    if command.name in _LISTS and command.arguments[fixed:]:
        for item in command.arguments[fixed:]:
            yield command._replace(arguments=(*command.arguments[:fixed], item))
    else:
        yield command


def _commands(text: str) -> Iterator[_Command]:
    blocks: list[str] = []
    for name, arguments in _calls(text):
        if name in ("else", "elseif") and blocks:
            blocks[-1] = f"{blocks[-1][:_MAX_HEADER_LENGTH]} {name} {' '.join(arguments)}"
        elif name.startswith("end") and name[3:] in _BLOCKS:
            del blocks[-1:]
        else:
            yield _Command(tuple(blocks[-_MAX_NESTING:]), name, arguments)
            if name in _BLOCKS:
                # A loop's items are left out, as they are compared one by one.
                header = " ".join(arguments) if name in ("if", "while") else "".join(arguments[:1]).lower()
                blocks.append(f"{name} {header}")


def _calls(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the name, in lower case, and the arguments of each command."""
    name = ""
    arguments: list[str] = []
    depth = 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token.startswith("#"):
            continue
        if not depth:
            if token == "(":
                depth, arguments = 1, []
            else:
                name = token.lower()
            continue
        depth += (token == "(") - (token == ")")
        if depth:
            arguments.append(token.strip('"'))
        else:
            yield name, tuple(arguments)
