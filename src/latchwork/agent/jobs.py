"""Subagents that run in the background while the main agent works on, and the tools that steer them."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Literal

from latchwork.agent.dispatcher import Step
from latchwork.agent.guards import Advice, Remind
from latchwork.events import ChildEnded, Emit, Notice
from latchwork.tools.base import Output, Params, Tool, ToolError
from latchwork.tools.spawn_subagent import Task, report

# Returns the job's id and its work, or raises ToolError for a task that cannot be given.
Prepare = Callable[[Task], tuple[str, Callable[[], Coroutine[Any, Any, ChildEnded]]]]


class Jobs:
    def __init__(self, prepare: Prepare, limit: int, emit: Emit) -> None:
        self._prepare = prepare
        self._limit = limit
        self._emit = emit
        self._tasks: dict[str, asyncio.Task[ChildEnded]] = {}
        self._told: set[str] = set()

    def start(self, task: Task) -> str:
        if len(running := self._running()) >= self._limit:
            raise ToolError(
                f"AGENT_E_JOB_LIMIT: the limit is {self._limit}. Wait for or cancel: {', '.join(running)}."
            )
        name, work = self._prepare(task)
        self._tasks[name] = asyncio.create_task(work())
        return name

    async def act(self, name: str, action: str) -> Output:
        if name not in self._tasks:
            raise ToolError(
                f"AGENT_E_JOB_UNKNOWN: no job {name!r}. There are: {', '.join(self._tasks) or 'none'}."
            )
        task = self._tasks[name]
        if action == "cancel":
            task.cancel()
        if action != "status":
            await asyncio.wait([task])
        return self._outcome(name) if task.done() else Output(f"{name} is still running.")

    async def review(self, step: Step) -> Advice:
        """As a guard: tells the parent of each job that has ended."""
        ended = [name for name, task in self._tasks.items() if task.done() and name not in self._told]
        return Remind("\n\n".join(self._outcome(name).text for name in ended)) if ended else None

    async def stop(self) -> None:
        if running := self._running():
            for name in running:
                self._tasks[name].cancel()
            await asyncio.wait([self._tasks[name] for name in running])
            self._emit(Notice(f"cancelled, as they were still running: {', '.join(running)}"))
        for task in self._tasks.values():
            if not task.cancelled():
                task.result()  # what must end the whole turn, such as a broken journal, is raised here

    def _running(self) -> list[str]:
        return [name for name, task in self._tasks.items() if not task.done()]

    def _outcome(self, name: str) -> Output:
        self._told.add(name)
        if self._tasks[name].cancelled():
            return Output(f"{name} was cancelled. What it had changed stays.")
        ending = self._tasks[name].result()
        return Output(f"{name} has ended. {report(ending)}", is_error=ending.code is not None)


class RunInBackground(Tool[Task]):
    name = "run_in_background"
    description = (
        "Start a fresh agent on a task, and get its id. You are told when it ends; finish cancels it."
    )
    params = Task
    delegates = True

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def run(self, params: Task) -> Output:
        return Output(f"Started {self._jobs.start(params)}.")


class JobParams(Params):
    id: str
    action: Literal["status", "wait", "cancel"]


class Job(Tool[JobParams]):
    name = "job"
    description = "Ask after, wait for or cancel a background job."
    params = JobParams
    delegates = True

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def run(self, params: JobParams) -> Output:
        return await self._jobs.act(params.id, params.action)
