"""The agent's loop: ask the model, run its tool calls, and ask each guard whether to go on."""

from collections.abc import Sequence

from latchwork.agent.guards import Done, Guard, Remind
from latchwork.agent.model_client import ModelClient
from latchwork.agent.tool_executor import ToolExecutor
from latchwork.core.events import Emit, ReminderEvent


async def run_loop(client: ModelClient, executor: ToolExecutor, guards: Sequence[Guard], emit: Emit) -> None:
    """Run the loop until a request to finish is accepted. Every other ending is raised as `AgentError`."""
    while True:
        reply = await client.next_reply()
        step = await executor.execute(
            reply, output_limit=client.model.output_limit, over_cap=client.budget.overdrawn
        )
        if step.finished:
            return
        for guard in guards:
            match await guard.after_step(step):
                case Remind(text):
                    emit(ReminderEvent(text))
                case Done():
                    return
