"""Single lines from the commands that run no turn."""

from latchwork.cli.invocation import Invocation
from latchwork.cli.safe import one_line


def say(invocation: Invocation, line: str) -> None:
    invocation.stdout.write(one_line(line) + "\n")


def note(invocation: Invocation, line: str) -> None:
    invocation.stderr.write(f"note: {one_line(line)}\n")
