"""The one place where a command's ending becomes its output and its exit status."""

import signal
import time
from collections.abc import Sequence

import typer

from latchwork.cli.app import narrowed_to
from latchwork.cli.invocation import Invocation, Stopped
from latchwork.cli.streams import fill_closed_descriptors
from latchwork.errors import AgentError, Ending


def run_command_line(arguments: Sequence[str]) -> int:
    fill_closed_descriptors()
    invocation = Invocation(arguments)
    try:
        try:
            invocation.listen_for_signals()
            outcome = _dispatch(arguments, invocation)
        finally:
            invocation.end()
    except Stopped as stopped:
        outcome = stopped.reason
    except Exception as error:
        from latchwork.crash import as_agent_error

        outcome = as_agent_error(error)
    if outcome is None or isinstance(outcome, int):
        return outcome or 0

    from latchwork.cli.ending import report
    from latchwork.events import Result
    from latchwork.session.result import with_error

    if isinstance(outcome, AgentError):
        outcome = with_error(Result(duration_s=round(time.monotonic() - invocation.started, 2)), outcome)
    assert isinstance(outcome, Result)
    exit_code = report(outcome, invocation)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return exit_code


def _dispatch(arguments: Sequence[str], invocation: Invocation) -> object:
    """A turn's Result, an exit status, or None."""
    try:
        return narrowed_to(arguments)(
            list(arguments), prog_name="agent", standalone_mode=False, obj=invocation
        )
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "agent")
        cause = error.format_message() if hasattr(error, "format_message") else str(error)
        raise AgentError(Ending.USAGE, cause, [f"{command} --help"]) from error
