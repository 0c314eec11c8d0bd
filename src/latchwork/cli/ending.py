"""Writes how a command ended: the result on stdout; usage, error and the last line on stderr."""

import os

from latchwork.cli import safe
from latchwork.cli.invocation import Invocation
from latchwork.errors import AgentError, Ending
from latchwork.events import Result, UsageTotal
from latchwork.session.records import to_json
from latchwork.session.result import with_error
from latchwork.text import printable
from latchwork.wording import ends_of, format_cost

_CI_VARIABLES = ("GITHUB_ACTIONS", "TF_BUILD", "TEAMCITY_VERSION")
_ANNOTATION_CHARACTERS = 3000  # GitHub cuts one at 4,096


def report(result: Result, invocation: Invocation) -> int:
    invocation.stdout.write(_stdout(result, invocation.format))
    if invocation.stdout.lost and result.exit_code == 0:
        result = with_error(
            result, AgentError(Ending.BROKEN_PIPE, "the work is done, but its result was not delivered")
        )
    lines = [] if invocation.quiet else usage_lines(result)
    if invocation.stdout.lost and result.exit_code != Ending.BROKEN_PIPE.exit_code:
        lines.append("note: stdout is incomplete, as its reader did not take it all")
    lines += error_lines(result, colour=uses_colour(invocation))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        lines += _annotation(result)
    invocation.stderr.write("\n".join([*lines, result_line(result), ""]))
    return result.exit_code


def uses_colour(invocation: Invocation) -> bool:
    return invocation.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def usage_lines(result: Result) -> list[str]:
    return [
        f"usage: {safe.one_line(model)}: {_usage(usage)}" for model, usage in result.usage_by_model.items()
    ]


def error_lines(result: Result, *, colour: bool = False) -> list[str]:
    if result.error is None:
        return []
    heading = f"\x1b[1;31merror[{result.code}]\x1b[0m" if colour else f"error[{result.code}]"
    first, _, more = result.error.cause.strip().partition("\n")
    return [
        f"{heading}: {safe.one_line(result.error.title)}",
        f"  cause: {safe.one_line(first)}",
        *([safe.behind_gutter(more)] if more else []),
        *(f"  next: {safe.one_line(step)}" for step in result.error.next_steps),
    ]


def result_line(result: Result) -> str:
    cost = result.usage.cost_usd
    fields = {
        "status": result.status,
        "code": result.code,
        "exit": result.exit_code,
        "session": result.session,
        "iterations": result.iterations,
        "tokens": result.usage.total_tokens,
        "cost": None if cost is None else format_cost(cost),
        "verified": "yes" if result.verified else "no",
        "changed": len(result.changed_files),
    }
    return " ".join(
        ["AGENT_RESULT", *(f"{key}={'-' if value is None else value}" for key, value in fields.items())]
    )


def _annotation(result: Result) -> list[str]:
    """The error as a command to GitHub's runner, which shows it on the run's page."""
    if result.error is None:
        return []
    # The runner prints the decoded lines in the log, where they too must not pass for ours.
    cause = safe.behind_gutter(ends_of(result.error.cause.strip(), _ANNOTATION_CHARACTERS))
    message = f"{safe.one_line(result.error.title)}\n{cause}".replace("%", "%25").replace("\n", "%0A")
    return [f"::error title={result.code}::{message}"]


def _stdout(result: Result, output_format: str) -> str:
    if output_format != "text":
        return safe.inert_json(to_json(result)) + "\n"
    in_ci = any(os.environ.get(variable) for variable in _CI_VARIABLES)
    answer = safe.inert_in_ci(result.answer) if in_ci else printable(result.answer)
    return answer + "\n" if answer else ""


def _usage(usage: UsageTotal) -> str:
    parts = {
        "in": usage.input_tokens,
        "out": usage.output_tokens,
        "cache read": usage.cache_read_tokens,
        "cache write": usage.cache_write_tokens,
    }
    detail = ", ".join(f"{count:,} {name}" for name, count in parts.items() if count or name in ("in", "out"))
    text = f"{usage.total_tokens:,} tokens ({detail}{'; estimated' if usage.estimated else ''})"
    return text if usage.cost_usd is None else f"{text}, ${format_cost(usage.cost_usd)}"
