from pydantic import Field

from latchwork.checks.bench import Bench
from latchwork.checks.runners import runs_tests
from latchwork.config.values import format_duration
from latchwork.tools.base import Output, Params, Tool, ToolError
from latchwork.workspace.shell import CommandResult, Shell


class RunCommandParams(Params):
    command: str = Field(min_length=1)
    timeout: float | None = Field(None, gt=0, description="seconds")
    background: bool = Field(False, description="for a server; it lives until you finish")


class RunCommand(Tool[RunCommandParams]):
    name = "run_command"
    description = "Run a bash command in the workspace. No stdin; cd and variables do not carry over."
    params = RunCommandParams
    writes = True

    def __init__(self, shell: Shell, bench: Bench, max_timeout: float) -> None:
        self._shell = shell
        self._bench = bench
        self._max_timeout = max_timeout

    async def run(self, params: RunCommandParams) -> Output:
        timeout = min(params.timeout or self._max_timeout, self._max_timeout)
        if runs_tests(params.command):
            return await self._run_as_tests(params, timeout)
        result = await self._shell.run(params.command, timeout=timeout, background=params.background)
        text = "\n".join(filter(None, (result.output.rstrip("\n"), _status(result, timeout))))
        return Output(text or "(no output)", is_error=result.timed_out or bool(result.exit_code))

    async def _run_as_tests(self, params: RunCommandParams, timeout: float) -> Output:
        if self._bench.breaker.latched:
            raise ToolError(self._bench.latch_message)
        if params.background:
            raise ToolError(
                "Tests cannot run in the background, where nobody sees how they end. Use run_tests."
            )
        run = await self._bench.run(params.command, timeout, self._shell)
        status = "[tests passed]" if run.state == "green" else f"[tests did not pass: {run.reason}]"
        return Output(f"{run.output.rstrip()}\n{status}".lstrip(), is_error=run.state != "green")


def _status(result: CommandResult, timeout: float) -> str:
    if result.timed_out:
        return f"[timed out after {format_duration(timeout)} and was ended; for a server, pass background]"
    notes = [f"exit status {result.exit_code}"] if result.exit_code else []
    if result.left_running:
        notes.append("still running in the background" + (f", output in {result.log}" if result.log else ""))
    return f"[{'; '.join(notes)}]" if notes else ""
