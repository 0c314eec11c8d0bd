"""What a test command's text says about how far its exit status and output can be trusted."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from latchwork.checks.runners import OTHER, runner_of
from latchwork.workspace.shell_syntax import SimpleCommand, simple_commands

_ALWAYS_SUCCEED = {"tail", "head", "cat", "tee", "true", ":", "echo", "printf", "sort", "wc", "sed", "cut"}
_NEVER_TESTS = _ALWAYS_SUCCEED | {"cd", "export", "set", "source", ".", "grep", "test", "rm", "mkdir"}

# Runs a command unchanged and notes its status. It also restores our hooks after `PYTHONPATH=src`.
_OBSERVER = (
    '_observed() {{ PYTHONPATH="$LATCHWORK_HOOKS${{PYTHONPATH:+:$PYTHONPATH}}" "$@" '
    '&& set -- 0 || set -- $?; echo "$1" >>{file}; return "$1"; }}; '
)


@dataclass(frozen=True)
class Invocation:
    command: str
    runners: frozenset[str]
    subjects: tuple[SimpleCommand, ...]  # the commands whose success is in question
    stops_reading: bool  # it uses `head`, whose early exit makes a runner fail

    @property
    def hides_status(self) -> bool:
        return not all(subject.decides for subject in self.subjects)

    @property
    def hides_output(self) -> bool:
        return not all(subject.shown for subject in self.subjects)

    @property
    def observable(self) -> bool:
        return all(subject.position is not None for subject in self.subjects)

    def may_start(self, runner: str) -> bool:
        """False if only a test could have started `runner`: the line names others."""
        return not self.runners or not self.runners.isdisjoint({runner, OTHER})

    def observed(self, statuses: Path) -> str:
        """The command, made to note the status of each subject in `statuses` where it would be lost."""
        positions = {subject.position for subject in self.subjects if subject.position is not None}
        if not positions or not (self.hides_status or "PYTHONPATH=" in self.command):
            return self.command
        source = self.command.encode(errors="surrogatepass")
        for position in sorted(positions, reverse=True):
            source = source[:position] + b"_observed " + source[position:]
        return _OBSERVER.format(file=shlex.quote(str(statuses))) + source.decode(errors="surrogatepass")


def read_invocation(command: str) -> Invocation:
    parts = simple_commands(command)
    if not all(part.parsed for part in parts):  # so it is not safe to edit
        parts = [replace(part, position=None) for part in parts if part.parsed]
    runners = {part: runner for part in parts if (runner := runner_of(part))}
    subjects = tuple(runners) or _masked_script(parts)
    stops_reading = any(part.program == "head" for part in parts)
    return Invocation(command, frozenset(runners.values()), subjects, stops_reading)


def _masked_script(parts: list[SimpleCommand]) -> tuple[SimpleCommand, ...]:
    """The script in `./ci.sh | tail` or `./ci.sh || true`, lines whose own status says nothing."""
    deciding = {part.program for part in parts if part.decides}
    if not deciding or deciding - _ALWAYS_SUCCEED or any(part.program == "exit" for part in parts):
        return ()
    return tuple(part for part in parts if part.program not in _NEVER_TESTS)[-1:]
