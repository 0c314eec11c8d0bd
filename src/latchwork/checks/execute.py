"""Running a test command and saying what it showed."""

from latchwork.checks.testrun import TestRun
from latchwork.workspace.shell import Shell


async def run_tests(shell: Shell, command: str, *, timeout: float | None) -> TestRun:
    result = await shell.run(command, timeout=timeout)
    state = "green" if result.exit_code == 0 else "red"
    return TestRun(command, state, result.exit_code, result.output, output=result.output)
