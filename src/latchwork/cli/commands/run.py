"""`agent run` and `agent resume`: one turn, and at a terminal those that follow a decision on its plan."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from latchwork.api import open_runner
from latchwork.cli.output.display import Display, can_ask_user, open_progress_view
from latchwork.cli.output.printing import OutputOptions
from latchwork.cli.output.result import usage_lines
from latchwork.cli.process import CliContext, resume_gc, stdin_has_data
from latchwork.config.types import parse_duration
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import Event, ModelResponseEvent, NoticeEvent, TurnStartEvent
from latchwork.core.prompter import Prompter
from latchwork.core.result import Result, with_error
from latchwork.planning.approval import Decision
from latchwork.runtime.cancellation import CancelToken
from latchwork.runtime.inputs import STDIN
from latchwork.runtime.options import RunOptions
from latchwork.runtime.runner import SessionRunner
from latchwork.session.plan import Plan
from latchwork.utils.paths import user_name

_UNREAD_STDIN = NoticeEvent("there is data on stdin, which was not read; to include it, pass --attach -")


def run_turns(
    context: CliContext,
    reference: str | None,
    prompt: str | None,
    flags: Mapping[str, Any],
    output: OutputOptions,
) -> Result:
    """Run the command, and return its last turn's result."""
    # Even reading the config can get stuck. A wrong value is reported when it is read.
    with suppress(ValueError):
        timeout = parse_duration(flags["timeout"])
        context.tell_watchdog(deadline=context.started + timeout, timeout=timeout)
    terminal_user = user_name() if can_ask_user() else None
    options = RunOptions.from_keywords(prompt, flags, reads_stdin=True, terminal_user=terminal_user)
    token = CancelToken()
    with closing(open_runner(reference, options, token, context.started)) as runner:
        context.forward_stops(token.stop)
        runner.on_deadline = context.set_deadline
        return asyncio.run(_run(context, runner, options, token, output))


async def _run(
    context: CliContext, runner: SessionRunner, options: RunOptions, token: CancelToken, output: OutputOptions
) -> Result:
    request = await runner.prepare(options)
    if STDIN not in options.attachments and stdin_has_data():
        request = replace(request, initial_events=[*request.initial_events, _UNREAD_STDIN])
    # The view opens after the prompt is read, because the prompt may be typed at the same terminal.
    with open_progress_view(context, output) as view:
        display = Display(context, output.format, view)

        def show(event: Event) -> None:
            if isinstance(event, ModelResponseEvent):
                resume_gc()
            elif isinstance(event, TurnStartEvent):
                root, private = str(runner.store.root), str(runner.store.private or "")
                context.tell_watchdog(store=root, private=private, session=event.session, has_result=False)
            elif isinstance(event, Result):
                context.tell_watchdog(has_result=True)
            display.show(event)

        while True:
            result = await runner.run(request, show, display.prompter)
            if result.status != "pending" or not display.prompter:
                return result
            assert runner.session
            try:
                answer = await token.run(_ask_about_plan(display.prompter, runner.session.plan))
            except AgentError as stop:
                # If the time runs out while the owner thinks, the plan simply keeps waiting.
                return result if stop.reason is ExitReason.TIMEOUT else with_error(result, stop)
            if answer is None:
                return result
            for line in usage_lines(result):
                display.show(NoticeEvent(line))
            request = await runner.prepare(options.for_decision(answer.decision, answer.feedback))


class _PlanAnswer(NamedTuple):
    decision: Decision
    feedback: str | None = None


async def _ask_about_plan(prompter: Prompter, plan: Plan) -> _PlanAnswer | None:
    """Ask the owner to decide about the plan. Return None if it is to keep waiting."""
    heading, detail = "The plan:", plan.text
    if plan.review:
        from latchwork.planning.review.summary import summary

        if plan.review.open_phase:
            return None
        detail += f"\n\n--- Its review ---\n{summary(plan.review)}"
    while True:
        typed = await prompter.ask(heading, detail, "Approve? [y]es, [n]o, [l]ater, or type your feedback:")
        if typed is None:
            return None
        match typed.lower():
            case "y" | "yes" | "approve":
                accepted = await _ask_about_items(prompter, plan)
                if accepted is not None:
                    return _PlanAnswer(Decision(approve=True, accept=accepted))
                heading, detail = "Approval needs every item accepted. Feedback has the plan revised.", ""
            case "n" | "no":
                return _PlanAnswer(Decision(reject=True))
            case "l" | "later":
                return None
            case "" | "-":
                heading = detail = ""
            case _:
                return _PlanAnswer(Decision(reject=True), typed)


async def _ask_about_items(prompter: Prompter, plan: Plan) -> list[str] | None:
    """Return the ids of the review's items if the owner accepts every one, or else None."""
    items = plan.review.unaccepted if plan.review else []
    for item in items:
        typed = await prompter.ask(f"Item {item.id}:", item.text, "Accept it? [y]es, [n]o:")
        if (typed or "").lower() not in ("y", "yes"):
            return None
    return [item.id for item in items]
