"""Makes a test command of the model's own safe to run again as the check."""

import re
import shlex

from latchwork.checks.runners import runner_of
from latchwork.workspace.shell_syntax import SimpleCommand, simple_commands

_SETS_THE_SCENE = {"cd", "pushd", "export", "source", "."}
_HARMLESS = _SETS_THE_SCENE | {
    "tail",
    "head",
    "cat",
    "grep",
    "sort",
    "wc",
    "cut",
    "echo",
    "true",
    "set",
    "ls",
}
_ASSIGNMENTS = re.compile(r"""(?:\b\w+=(?:[^\s;&|"']|"[^"]*"|'[^']*')*[ \t]+)*$""")
_LOOK_BACK = 500


def repeatable(line: str) -> str:
    """Only the runners, where the line does more: `git checkout . && pytest` again would erase the fix."""
    parts = [part for part in simple_commands(line) if not part.wraps]
    runners = [part for part in parts if runner_of(part)]
    if not runners or all(part in runners or part.program in _HARMLESS for part in parts):
        return line
    kept = [
        part
        for part in parts[: parts.index(runners[-1]) + 1]
        if part in runners or part.program in _SETS_THE_SCENE
    ]
    return " && ".join(_written(part, line) for part in kept)


def _written(part: SimpleCommand, line: str) -> str:
    before = line.encode(errors="replace")[: part.position or 0].decode(errors="replace")[-_LOOK_BACK:]
    variables = _ASSIGNMENTS.search(before)
    words = (
        shlex.quote(word) if literal else word for word, literal in zip(part.argv, part.literal, strict=True)
    )
    return (variables[0] if variables else "") + " ".join(words)
