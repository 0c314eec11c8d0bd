"""Choose a turn's check, and find out whether it can run."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from latchwork.core.errors import AgentError
from latchwork.core.events import Emit, NoticeEvent, ReminderEvent, Requirements
from latchwork.utils.format import join_limited
from latchwork.verification.execution.runners import runner_of
from latchwork.verification.suites import describe_missing_tool, lacks_tool
from latchwork.verification.verdict import check_unavailable
from latchwork.workspace.files.listing import FileListing
from latchwork.workspace.shell.parser import SimpleCommand, simple_commands
from latchwork.workspace.shell.shell import Shell

# The first word of a line, after any plain assignments other than to PATH.
_FIRST_PROGRAM = re.compile(r"\s*(?:(?!PATH=)\w+=[\w./:,-]*\s+)*([\w./+-]+)(?:\s|$)")
# With one of these, a line can pass although its first program is missing.
_ALTERNATIVES = re.compile(r"[|;\n(]")

_SETUP_PROGRAMS = {"cd", "pushd", "export", "source", "."}
_READ_ONLY_PROGRAMS = {"tail", "head", "cat", "grep", "sort", "wc", "cut", "echo", "true", "set", "ls"}
_TRAILING_ASSIGNMENTS = re.compile(r"""(?:\b\w+=(?:[^\s;&|"']|"[^"]*"|'[^']*')*[ \t]+)*$""")
_MAX_ASSIGNMENTS_LENGTH = 500

_MAX_WARNINGS_TO_MODEL = 5


async def resolve_requirements(
    root: Path,
    requested: Requirements,
    previous: Requirements | None,
    search_path: str | None,
    listing: FileListing | None = None,
) -> Requirements:
    """Return the turn's requirements: those requested, else the previous turn's, else a detected check."""
    if previous:
        schema = previous.output_schema if requested.output_schema is None else requested.output_schema
        requested = replace(
            requested,
            require_changes=requested.require_changes or previous.require_changes,
            expected_files=requested.expected_files or previous.expected_files,
            output_schema=schema,
        )
    if requested.checks:
        return requested
    if previous and previous.check_detected:
        checks, source, suites = previous.checks, previous.check_source, previous.suites
    else:
        from latchwork.verification.detection import detect_suites

        suites = tuple(await detect_suites(root, search_path, listing))
        checks = tuple(suite.command for suite in suites)
        source = join_limited([suite.source for suite in suites])
    if not checks:
        return requested
    return replace(requested, checks=checks, check_source=source, check_detected=True, suites=suites)


async def require_programs(requirements: Requirements, shell: Shell, emit: Emit) -> None:
    """Refuse a named check whose program is not installed, before any request is paid for.

    A detected suite only gets a warning, because the turn may never need it.
    """
    if requirements.no_verify:
        return
    if not requirements.check_detected:
        for command in requirements.checks:
            program = await missing_program(command, shell)
            if program:
                raise not_installed(command, program)
    warnings = [
        describe_missing_tool(suite, requirements.suites)
        for suite in requirements.suites
        if await lacks_tool(suite, shell)
    ]
    for warning in warnings:
        emit(NoticeEvent(warning))
    if warnings:
        emit(ReminderEvent("\n".join(warnings[:_MAX_WARNINGS_TO_MODEL]), topic="missing tools"))


def first_program(command: str) -> str | None:
    """Return the name or path that a shell line starts with, if it is written out plainly."""
    match = _FIRST_PROGRAM.match(command)
    return match[1] if match else None


async def missing_program(command: str, shell: Shell) -> str | None:
    """Return the program that the command cannot pass without, if the shell does not find it.

    A script that is named by its path never counts, because writing it may be the task.
    """
    program = first_program(command)
    if program is None or "/" in program or _ALTERNATIVES.search(command.strip()):
        return None
    if shutil.which(program, path=shell.environment.get("PATH")):
        return None
    # Only the shell knows its keywords, builtins and functions.
    lookup = await shell.run(f"command -v {shlex.quote(program)}")
    return program if lookup.exit_code else None


def not_installed(command: str, program: str) -> AgentError:
    """Return the error for a check whose program is missing."""
    return check_unavailable(command, f"{program} is not on PATH").as_error()


def fallback_check_command(line: str) -> str:
    """Return the part of the model's test command that is safe to repeat as the check.

    A line can do more than run tests. Repeating `git checkout . && pytest` would erase the fix.
    """
    commands = [command for command in simple_commands(line) if not command.wraps]
    runners = [command for command in commands if runner_of(command)]
    harmless = _SETUP_PROGRAMS | _READ_ONLY_PROGRAMS
    if not runners or all(command in runners or command.program in harmless for command in commands):
        return line
    up_to_last_runner = commands[: commands.index(runners[-1]) + 1]
    kept = [
        command for command in up_to_last_runner if command in runners or command.program in _SETUP_PROGRAMS
    ]
    return " && ".join(_source_of(command, line) for command in kept)


def _source_of(command: SimpleCommand, line: str) -> str:
    """Return one command of the line as shell text, with the variables that are set in front of it."""
    text_before = line.encode(errors="replace")[: command.position or 0].decode(errors="replace")
    assignments = _TRAILING_ASSIGNMENTS.search(text_before[-_MAX_ASSIGNMENTS_LENGTH:])
    words = []
    for word, is_literal in zip(command.argv, command.literal, strict=True):
        words.append(shlex.quote(word) if is_literal else word)
    return (assignments[0] if assignments else "") + " ".join(words)
