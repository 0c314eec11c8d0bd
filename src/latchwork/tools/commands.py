"""The tools run_command and run_tests."""

from pydantic import Field

from latchwork.config.types import format_duration
from latchwork.core.errors import ExitReason
from latchwork.tools.apply_patch import ApplyPatch, typed_patch
from latchwork.tools.base import Params, Tool, ToolError, ToolOutput
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.execution.runners import runs_tests
from latchwork.workspace.shell.shell import CommandResult, Shell


class RunCommandParams(Params):
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, description="seconds")
    background: bool = Field(False, description="for a server; it lives until you finish")


class RunCommand(Tool[RunCommandParams]):
    """Runs a shell line. One that starts a test runner counts as a test run, as with `run_tests`."""

    name = "run_command"
    description = "Run a bash command in the workspace. No stdin; cd and variables do not carry over."
    params = RunCommandParams
    writes = True
    runs_commands = True

    def __init__(self, shell: Shell, check_runner: CheckRunner, max_timeout: float) -> None:
        self._shell = shell
        self._check_runner = check_runner
        self._max_timeout = max_timeout

    def redirect(self, params: RunCommandParams) -> tuple[str, str] | None:
        arguments = typed_patch(params.command)
        return (ApplyPatch.name, arguments) if arguments else None

    def limit_output(self, limit: int) -> None:
        self._shell.output_limit = limit

    async def run(self, params: RunCommandParams) -> ToolOutput:
        timeout = min(params.timeout or self._max_timeout, self._max_timeout)
        if runs_tests(params.command):
            return await self._run_as_tests(params, timeout)
        self._check_runner.note_command(params.command)
        result = await self._shell.run(params.command, timeout=timeout, background=params.background)
        parts = [result.output.rstrip("\n"), _status_line(result, timeout)]
        text = "\n".join(part for part in parts if part)
        return ToolOutput(text or "(no output)", is_error=result.timed_out or bool(result.exit_code))

    async def _run_as_tests(self, params: RunCommandParams, timeout: float) -> ToolOutput:
        if self._check_runner.breaker.latched:
            raise ToolError(self._check_runner.latch_message)
        if params.background:
            raise ToolError(
                "Tests cannot run in the background, where nobody sees how they end. Use run_tests."
            )
        run = await self._check_runner.run_test_command(params.command, timeout, self._shell)
        status = "[tests passed]" if run.state == "green" else f"[tests did not pass: {run.reason}]"
        return ToolOutput(f"{run.output.rstrip()}\n{status}".lstrip(), is_error=run.state != "green")


def _status_line(result: CommandResult, timeout: float) -> str | None:
    """Return how the command ended, or None if it simply succeeded."""
    if result.timed_out:
        return f"[timed out after {format_duration(timeout)} and was ended; for a server, pass background]"
    notes = []
    if result.exit_code:
        notes.append(f"exit status {result.exit_code}")
    if result.left_running and result.log:
        notes.append(f"still running in the background, output in {result.log}")
    elif result.left_running:
        notes.append("still running in the background")
    return f"[{'; '.join(notes)}]" if notes else None


class RunTestsParams(Params):
    command: str | None = Field(None, description="default: the check")


class RunTests(Tool[RunTestsParams]):
    """Runs the check or another test command, and reports the failures."""

    name = "run_tests"
    description = "Run tests and get the failures."
    params = RunTestsParams
    writes = True
    runs_commands = True

    def __init__(self, shell: Shell, check_runner: CheckRunner, timeout: float) -> None:
        self._shell = shell
        self._check_runner = check_runner
        self._timeout = timeout

    def on_turn_start(self) -> None:
        """Re-arm the breaker. Nothing else does."""
        self._check_runner.rearm_breaker()

    async def preview(self, params: RunTestsParams) -> str:
        return params.command or "\n".join(self._check_runner.checks)

    def limit_output(self, limit: int) -> None:
        self._shell.output_limit = limit

    async def run(self, params: RunTestsParams) -> ToolOutput:
        check_runner = self._check_runner
        command = (params.command or "").strip()
        if check_runner.breaker.latched:
            raise ToolError(check_runner.latch_message)
        if command and check_runner.checks != (command,):
            runs = [await check_runner.run_test_command(command, self._timeout, self._shell)]
        elif check_runner.checks:
            runs = await check_runner.run_checks(check_runner.checks, "model")
        else:
            raise ToolError(f"{ExitReason.CHECK_UNAVAILABLE.code}: this run has no check. Pass a command.")
        if not runs:
            raise ToolError(f"{ExitReason.CHECK_UNAVAILABLE.code}: the tools of the check are not installed.")
        text = runs[0].text
        if len(runs) > 1:
            text = "\n".join(f"$ {run.command}\n{run.text}" for run in runs)
        return ToolOutput(text, is_error=any(run.state != "green" for run in runs))
