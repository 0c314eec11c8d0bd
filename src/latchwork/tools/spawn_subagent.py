from collections.abc import Awaitable, Callable, Sequence

from pydantic import Field

from latchwork.events import ChildEnded
from latchwork.tools.base import Output, Params, Tool

MAX_TASKS = 32


class Task(Params):
    task: str = Field(min_length=1, description="all it is told")
    tools: list[str] | None = None
    root: str | None = Field(None, description="a folder to keep it in")
    max_iterations: int | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, gt=0)


class SpawnParams(Params):
    tasks: list[Task] = Field(min_length=1, max_length=MAX_TASKS)


class SpawnSubagent(Tool[SpawnParams]):
    name = "spawn_subagent"
    description = "Have fresh agents do separate tasks side by side, and get their summaries."
    params = SpawnParams
    delegates = True

    def __init__(self, run_all: Callable[[Sequence[Task]], Awaitable[list[ChildEnded]]]) -> None:
        self._run_all = run_all

    async def run(self, params: SpawnParams) -> Output:
        endings = await self._run_all(params.tasks)
        reports = [report(ending) for ending in endings]
        if len(reports) > 1:
            reports = [f"Task {number}: {text}" for number, text in enumerate(reports, 1)]
        return Output("\n\n".join(reports), is_error=any(ending.code for ending in endings))


def report(ending: ChildEnded) -> str:
    if ending.code is None:
        return ending.text or "(done, with no summary)"
    return f"{ending.code}: {ending.cause}" + (f"\nIts last words: {ending.text}" if ending.text else "")
