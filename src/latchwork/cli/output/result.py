"""Print how a command ended: the answer on stdout, and the usage, error and last line on stderr."""

import os

from latchwork.cli.output.printing import (
    OutputOptions,
    indent_untrusted,
    one_line,
    sanitize_for_ci,
    sanitize_json,
    table_lines,
)
from latchwork.cli.process import CliContext
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.result import Result, UsageTotal, with_error
from latchwork.session.journal import to_json
from latchwork.utils.format import format_cost, join_limited, truncate_middle
from latchwork.utils.text import printable

_CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION")
_ANNOTATION_CHARACTERS = 3000  # GitHub truncates an annotation at 4,096.
_CHECK_CODES = {
    reason.code
    for reason in (ExitReason.CHECK_FAILED, ExitReason.CHECK_UNAVAILABLE, ExitReason.TEST_ITERATION_LIMIT)
}
_MAX_EXPLAINED_CHECKS = 3
_MAX_LISTED_FAILURES = 20


def print_result(context: CliContext, result: Result, output: OutputOptions) -> int:
    """Print the result, and return the exit status. A success that cannot be delivered is not one."""
    if output.format != "text":
        context.stdout.write(sanitize_json(to_json(result)) + "\n")
    elif result.answer:
        context.stdout.write_line(_answer_text(result.answer), hang="")
    if context.stdout.lost and result.exit_code == 0:
        result = as_undelivered(result)
    lines = [] if output.quiet else [*attempt_lines(result), *evidence_lines(result), *usage_lines(result)]
    if context.stdout.lost and result.exit_code != ExitReason.BROKEN_PIPE.exit_code:
        lines.append("note: stdout is incomplete, as its reader did not take it all")
    lines += error_lines(result, colour=_uses_colour(context))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        lines += _github_annotation(result)
    lines.append(result_line(result))
    context.stderr.write_line("\n".join(lines))
    return exit_status(context, result, output)


def as_undelivered(result: Result) -> Result:
    """Return what a success becomes when it cannot be written to stdout."""
    error = AgentError(ExitReason.BROKEN_PIPE, "the work is done, but its result was not delivered")
    return with_error(result, error)


def exit_status(context: CliContext, result: Result, output: OutputOptions) -> int:
    """Return the status to exit with, once the last line has been printed."""
    if context.stderr.lost and output.format == "text":  # Nothing else has said how the run ended.
        return result.exit_code or ExitReason.BROKEN_PIPE.exit_code
    return result.exit_code


def _uses_colour(context: CliContext) -> bool:
    return context.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def attempt_lines(result: Result) -> list[str]:
    """Return a table with a row for each attempt. A star marks the one whose work is in place."""
    if not result.attempts:
        return []
    rows = [["attempt", "session", "model", "ending", "evidence", "cost"]]
    for number, attempt in enumerate(result.attempts, 1):
        is_in_place = attempt.session is not None and attempt.session == result.session
        rows.append(
            [
                f"{number} *" if is_in_place else str(number),
                attempt.session or "-",
                attempt.model or "-",
                (attempt.code or "completed").removeprefix("AGENT_E_").lower(),
                attempt.evidence,
                cost_or_tokens(attempt.usage.cost_usd, attempt.usage.total_tokens),
            ]
        )
    return table_lines(rows)


def cost_or_tokens(cost: float | None, tokens: int) -> str:
    """Return what was spent: in dollars or, where there is no price, in tokens."""
    return f"{tokens:,} tokens" if cost is None else f"${format_cost(cost)}"


def evidence_lines(result: Result) -> list[str]:
    """Say what a green check has shown. A doubt about it has been told in a note or an error already."""
    if result.error or not (result.verified or result.evidence in ("passed", "proved")):
        return []
    lines = [f"evidence: {result.evidence}: {one_line(result.evidence_reason)}"]
    if result.untested_files and result.evidence != "none":
        lines.append(f"  not loaded by the check: {one_line(join_limited(result.untested_files))}")
    return lines


def usage_lines(result: Result) -> list[str]:
    """Return a line of tokens and cost for each model."""
    return [
        f"usage: {one_line(model)}: {_format_usage(usage)}" for model, usage in result.usage_by_model.items()
    ]


def error_lines(result: Result, *, colour: bool = False) -> list[str]:
    """Return the error's heading, cause and next steps, or nothing on success."""
    if result.error is None:
        return []
    heading = f"\x1b[1;31merror[{result.code}]\x1b[0m" if colour else f"error[{result.code}]"
    first, _, rest = result.error.cause.strip().partition("\n")
    lines = [f"{heading}: {one_line(result.error.title)}", f"  cause: {one_line(first)}"]
    if rest:
        lines.append(indent_untrusted(rest))
    explanation = _explain_red_checks(result)
    if explanation:
        lines.append(indent_untrusted(explanation))
    lines += [f"  next: {one_line(step)}" for step in result.error.next_steps]
    return lines


def _explain_red_checks(result: Result) -> str:
    """Return the failing tests and the last output of each red command, if the check ended the turn."""
    if result.code not in _CHECK_CODES:
        return ""
    lines = []
    for check in [check for check in result.checks if not check.passed][:_MAX_EXPLAINED_CHECKS]:
        lines += [f"$ {check.command}", *check.output.splitlines()]
        # Most runners end by naming their failures, which need not be said twice.
        unnamed = [name for name in check.failures if name not in check.output]
        if unnamed:
            lines.append(f"failing: {join_limited(unnamed, _MAX_LISTED_FAILURES)}")
    return "\n".join(lines)


def result_line(result: Result) -> str:
    """Return the AGENT_RESULT line, which scripts read."""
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
        "evidence": result.evidence,
    }
    pairs = [f"{key}={'-' if value is None else value}" for key, value in fields.items()]
    return " ".join(["AGENT_RESULT", *pairs])


def _github_annotation(result: Result) -> list[str]:
    """Return the workflow command that makes GitHub show the error on the run's page."""
    if result.error is None:
        return []
    # The runner prints the decoded lines in the log, so they need the gutter too.
    details = f"{result.error.cause}\n{_explain_red_checks(result)}".strip()
    cause = indent_untrusted(truncate_middle(details, _ANNOTATION_CHARACTERS))
    message = f"{one_line(result.error.title)}\n{cause}".replace("%", "%25").replace("\n", "%0A")
    return [f"::error title={result.code}::{message}"]


def _answer_text(answer: str) -> str:
    in_ci = any(os.environ.get(variable) for variable in _CI_VARIABLES)
    return sanitize_for_ci(answer) if in_ci else printable(answer)


def _format_usage(usage: UsageTotal) -> str:
    detail = f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"
    if usage.cache_read_tokens:
        detail += f", {usage.cache_read_tokens:,} cache read"
    if usage.cache_write_tokens:
        detail += f", {usage.cache_write_tokens:,} cache write"
    if usage.estimated:
        detail += "; estimated"
    text = f"{usage.total_tokens:,} tokens ({detail})"
    return text if usage.cost_usd is None else f"{text}, ${format_cost(usage.cost_usd)}"
