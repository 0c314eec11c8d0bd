"""The result object, which every ending has."""

from dataclasses import replace
from typing import Any, cast

from latchwork.errors import SESSION, AgentError
from latchwork.events import Failure, Result


def with_error(result: Result, error: AgentError) -> Result:
    """Steps that name the session are left out where there is none."""
    session = result.session or ""
    steps = [step.replace(SESSION, session) for step in error.next_steps if session or SESSION not in step]
    return replace(
        result,
        status=cast(Any, error.ending.status),
        code=error.ending.code,
        exit_code=error.ending.exit_code,
        verified=False,
        error=Failure(error.ending.title, error.cause, tuple(steps), error.meta),
    )
