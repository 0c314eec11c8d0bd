"""The tools that hand tasks to other agents: `spawn_subagent`, and those for background jobs."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Literal, NamedTuple

from pydantic import Field

from latchwork.core.events import Emit, NoticeEvent, SubagentEndEvent, SubagentKind
from latchwork.tools.base import Params, Tool, ToolError, ToolOutput
from latchwork.utils.concurrency import run_concurrently

MAX_TASKS = 32


class SubagentTask(Params):
    task: str = Field(min_length=1, description="all it is told")
    tools: list[str] | None = None
    root: str | None = Field(None, description="a folder to keep it in")
    max_iterations: int | None = Field(None, gt=0)
    max_tokens: int | None = Field(None, gt=0)


class PreparedSubagent(NamedTuple):
    """A subagent whose task has been accepted, but which has not started."""

    id: str
    run: Callable[[], Coroutine[Any, Any, SubagentEndEvent]]


# This raises ToolError for a task that asks for more than the parent has.
PrepareSubagent = Callable[[SubagentKind, SubagentTask], PreparedSubagent]


class SpawnParams(Params):
    tasks: list[SubagentTask] = Field(min_length=1, max_length=MAX_TASKS)


class SpawnSubagent(Tool[SpawnParams]):
    name = "spawn_subagent"
    description = "Have fresh agents do separate tasks side by side, and get their summaries."
    params = SpawnParams
    delegates = True

    def __init__(self, prepare: PrepareSubagent) -> None:
        self._prepare = prepare

    async def run(self, params: SpawnParams) -> ToolOutput:
        # Every task is prepared first, so that none starts unless all can.
        subagents = [self._prepare("subagent", task) for task in params.tasks]
        endings = await run_concurrently([subagent.run() for subagent in subagents])
        reports = [_report(ending) for ending in endings]
        if len(reports) > 1:
            reports = [f"Task {number}: {text}" for number, text in enumerate(reports, 1)]
        return ToolOutput("\n\n".join(reports), is_error=any(ending.code for ending in endings))


def _report(ending: SubagentEndEvent) -> str:
    """Return what the parent is told of how a subagent ended."""
    if ending.code is None:
        return ending.text or "(done, with no summary)"
    report = f"{ending.code}: {ending.cause}"
    if ending.text:
        report += f"\nIts last words: {ending.text}"
    return report


class JobManager:
    """Runs subagents in the background while the main agent goes on."""

    def __init__(self, prepare: PrepareSubagent, limit: int, emit: Emit) -> None:
        self._prepare = prepare
        self._limit = limit
        self._emit = emit
        self._tasks: dict[str, asyncio.Task[SubagentEndEvent]] = {}
        self._reported: set[str] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._running())

    def start(self, task: SubagentTask) -> str:
        """Start a job, and return its id."""
        running = self._running()
        if len(running) >= self._limit:
            raise ToolError(
                f"AGENT_E_JOB_LIMIT: the limit is {self._limit}. Wait for or cancel: {', '.join(running)}."
            )
        subagent = self._prepare("job", task)
        self._tasks[subagent.id] = asyncio.create_task(subagent.run())
        return subagent.id

    async def apply(self, job_id: str, action: Literal["status", "wait", "cancel"]) -> ToolOutput:
        """Wait for or cancel a job if the action says so, and return its state."""
        if job_id not in self._tasks:
            known = ", ".join(self._tasks) or "none"
            raise ToolError(f"AGENT_E_JOB_UNKNOWN: no job {job_id!r}. There are: {known}.")
        task = self._tasks[job_id]
        if action == "cancel":
            task.cancel()
        if action != "status":
            await asyncio.wait([task])
        if not task.done():
            return ToolOutput(f"{job_id} is still running.")
        return self._take_report(job_id)

    def take_new_reports(self) -> list[str]:
        """Return a report of each job that has ended without the model being told."""
        ended = [job_id for job_id, task in self._tasks.items() if task.done()]
        return [self._take_report(job_id).text for job_id in ended if job_id not in self._reported]

    async def stop(self) -> None:
        """Cancel the jobs that are still running, and wait until they have ended."""
        running = self._running()
        if running:
            for task in running.values():
                task.cancel()
            await asyncio.wait(running.values())
            self._emit(NoticeEvent(f"cancelled, as they were still running: {', '.join(running)}"))
        for task in self._tasks.values():
            if not task.cancelled():
                # This raises any error that must end the whole turn, such as a broken journal.
                task.result()

    def _running(self) -> dict[str, asyncio.Task[SubagentEndEvent]]:
        return {job_id: task for job_id, task in self._tasks.items() if not task.done()}

    def _take_report(self, job_id: str) -> ToolOutput:
        self._reported.add(job_id)
        task = self._tasks[job_id]
        if task.cancelled():
            return ToolOutput(f"{job_id} was cancelled. What it had changed stays.")
        ending = task.result()
        return ToolOutput(f"{job_id} has ended. {_report(ending)}", is_error=ending.code is not None)


class RunInBackground(Tool[SubagentTask]):
    name = "run_in_background"
    description = (
        "Start a fresh agent on a task, and get its id. You are told when it ends; finish cancels it."
    )
    params = SubagentTask
    delegates = True

    def __init__(self, jobs: JobManager) -> None:
        self._jobs = jobs

    async def run(self, params: SubagentTask) -> ToolOutput:
        return ToolOutput(f"Started {self._jobs.start(params)}.")


class JobParams(Params):
    id: str
    action: Literal["status", "wait", "cancel"]


class JobTool(Tool[JobParams]):
    name = "job"
    description = "Ask after, wait for or cancel a background job."
    params = JobParams
    delegates = True

    def __init__(self, jobs: JobManager) -> None:
        self._jobs = jobs

    async def run(self, params: JobParams) -> ToolOutput:
        return await self._jobs.apply(params.id, params.action)
