from pydantic import Field

from latchwork.checks.bench import Bench
from latchwork.errors import Ending
from latchwork.tools.base import Output, Params, Tool, ToolError
from latchwork.workspace.shell import Shell


class RunTestsParams(Params):
    command: str | None = Field(None, description="default: the check")


class RunTests(Tool[RunTestsParams]):
    name = "run_tests"
    description = "Run tests and get the failures."
    params = RunTestsParams
    writes = True

    def __init__(self, shell: Shell, bench: Bench, timeout: float) -> None:
        self._shell = shell
        self._bench = bench
        self._timeout = timeout

    def on_turn_start(self) -> None:
        self._bench.breaker.rearm()

    async def preview(self, params: RunTestsParams) -> str:
        return params.command or "\n".join(self._bench.checks)

    async def run(self, params: RunTestsParams) -> Output:
        bench = self._bench
        command = (params.command or "").strip()
        if bench.breaker.latched:
            raise ToolError(bench.latch_message)
        if command and bench.checks != (command,):
            runs = [await bench.run(command, self._timeout, self._shell)]
        elif bench.checks:
            runs = await bench.check("model")
        else:
            raise ToolError(f"{Ending.CHECK_UNAVAILABLE.code}: this run has no check. Pass a command.")
        text = "\n".join(run.text if len(runs) == 1 else f"$ {run.command}\n{run.text}" for run in runs)
        return Output(text, is_error=any(run.state != "green" for run in runs))
