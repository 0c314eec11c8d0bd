"""The steps between the main agent's request to finish and the end of the turn."""

from collections.abc import Awaitable, Callable

from latchwork.agent.modes import ModeHandler
from latchwork.core.errors import AgentError, ExitReason, resume_step
from latchwork.core.events import FinishRequestEvent
from latchwork.runtime.context import TurnContext


class CompletionHandler:
    """Checks the answer against its schema, stops the jobs, asks the hooks, and then asks the mode."""

    def __init__(
        self, context: TurnContext, mode_handler: ModeHandler, stop_jobs: Callable[[], Awaitable[None]] | None
    ) -> None:
        self._context = context
        self._mode_handler = mode_handler
        self._stop_jobs = stop_jobs
        self._typed_answer = None
        if context.requirements.output_schema is not None and not context.mode.ends_with_plan:
            from latchwork.agent.output_schema import TypedAnswer

            self._typed_answer = TypedAnswer(context.requirements.output_schema)

    async def handle_finish(self, request: FinishRequestEvent) -> str | None:
        """Return None if the request ends the turn, or else what the model must do first."""
        is_done = request.status != "blocked" and not self._context.mode.ends_with_plan
        schema_error = None
        if is_done and self._typed_answer:
            request, schema_error = await self._typed_answer.examine(request)
        self._context.session.emit(request)
        if schema_error and self._typed_answer:
            return self._typed_answer.object_to(schema_error)
        return await self._decide(request, is_done)

    async def force_finish(self, request: FinishRequestEvent) -> str | None:
        """Verify the work of a model that has no replies left, even if its answer misses the schema."""
        schema_error = None
        if self._typed_answer:
            request, schema_error = await self._typed_answer.examine(request)
        self._context.session.emit(request)
        feedback = await self._decide(request, is_done=True)
        if schema_error and not feedback:
            raise AgentError(
                ExitReason.OUTPUT_SCHEMA, f"the work passed, but {schema_error}", [resume_step()]
            )
        return feedback

    async def _decide(self, request: FinishRequestEvent, is_done: bool) -> str | None:
        """Put the request to the user's hooks and then to the mode, with nothing else left running."""
        context = self._context
        if is_done and self._stop_jobs:
            await self._stop_jobs()
        if is_done and context.hooks:
            await context.workspace.shell.stop_background()
            details = {"status": request.status, "summary": request.summary}
            feedback = await context.hooks.fire("before_finish", details)
            if feedback:
                return f"Not done yet. The user's hook objects: {feedback}"
            await context.hooks.stop_background()
        return await self._mode_handler.handle_finish(context.verifier, request)
