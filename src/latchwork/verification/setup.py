"""Run the project's set-up command, which installs what its check needs."""

from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import SetupEvent
from latchwork.utils.format import last_lines
from latchwork.workspace.shell.lines import require_every_line
from latchwork.workspace.shell.shell import Shell


async def run_setup(command: str, shell: Shell) -> SetupEvent:
    """Run the command, and raise if it fails. Only the turn's time cap bounds it."""
    result = await shell.run(require_every_line(command))
    if result.exit_code == 0:
        return SetupEvent(command, round(result.duration, 2))
    cause = f"the set-up `{command}` failed with exit status {result.exit_code}\n{last_lines(result.output)}"
    steps = ["correct --setup, and try it with: agent doctor --run-check"]
    raise AgentError(ExitReason.CHECK_UNAVAILABLE, cause.strip(), steps, {"setup": command})
