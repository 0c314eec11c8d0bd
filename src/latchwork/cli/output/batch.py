"""Show a batch: a line for each target that ends, a live table in a terminal, and the last line."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import IO, TYPE_CHECKING, cast

from latchwork.batch.pool import Record
from latchwork.batch.state import Tally
from latchwork.cli.output.printing import OutputOptions, one_line, print_json
from latchwork.cli.output.result import as_undelivered, cost_or_tokens, error_lines, exit_status
from latchwork.cli.process import CliContext
from latchwork.core.errors import AgentError
from latchwork.core.result import Result, with_error
from latchwork.utils.format import format_cost, format_elapsed, format_usd, pluralize, truncate_line

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from latchwork.batch.coordinator import Batch

_MAX_RUNNING_ROWS = 12


class BatchView:
    """Prints each ending on stderr and, with --jsonl, on stdout."""

    def __init__(self, context: CliContext, output: OutputOptions) -> None:
        self._context = context
        self._output = output
        self._console: Console | None = None

    def ended(self, row: Record) -> None:
        if self._output.format == "jsonl":
            print_json(self._context.stdout, row, ensure_ascii=True)
        cost = cost_or_tokens(row["usage"]["cost_usd"], row["usage"]["total_tokens"])
        figures = (
            f"{pluralize(len(row['changed_files']), 'file')}, {cost}, {format_elapsed(row['duration_s'])}"
        )
        if row["code"]:
            cause = truncate_line(row["error"]["cause"], 2000 if self._output.verbose else 160)
            self._print(f"✗ {row['name']}: {row['code']} ({figures}): {cause}", "red")
        else:
            self._print(f"✓ {row['name']}: completed, evidence {row['evidence']} ({figures})", "green")

    def notice(self, text: str) -> None:
        self._print(f"note: {text}", "yellow")

    @contextmanager
    def showing(self, batch: "Batch") -> Iterator[None]:
        """In a terminal, keep a table of the batch below the lines."""
        stderr = self._context.stderr
        if self._output.quiet or not stderr.is_interactive:
            yield
            return
        from rich.console import Console
        from rich.live import Live

        self._console = Console(file=cast(IO[str], stderr), markup=False, highlight=False, emoji=False)
        try:
            with Live(
                console=self._console,
                get_renderable=lambda: _table(batch),
                refresh_per_second=4,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            ):
                yield
        finally:
            self._console = None

    def _print(self, text: str, style: str) -> None:
        if self._console:
            from latchwork.cli.wrapping import wrap

            self._console.print(wrap(one_line(text), self._console.width), style=style, soft_wrap=True)
        elif not self._output.quiet:
            self._context.stderr.write_line(one_line(text))


def _table(batch: "Batch") -> "RenderableType":
    from rich.console import Group
    from rich.table import Column, Table

    # This runs in rich's own thread, so it works on a copy.
    running, now = dict(batch.running), time.monotonic()
    tally, cap = batch.state.tally(), batch.state.pool.cap
    spent = cost_or_tokens(tally.cost_usd, tally.tokens)
    left = "-"
    if batch.durations and running:
        usual = sum(batch.durations) / len(batch.durations)
        in_progress = sum(max(usual - (now - target.started), 0) for target in running.values())
        left = format_elapsed((in_progress + usual * len(batch.queue)) / len(running))
    totals = Table("done", "running", "failed", "waiting", "spent", "time left", box=None, pad_edge=False)
    counts = (tally.completed, len(running), tally.failed, len(batch.queue))
    totals.add_row(*map("{:,}".format, counts), f"{spent} of {format_usd(cap)}" if cap else spent, left)

    columns = (
        Column(no_wrap=True, max_width=30),
        Column(justify="right"),
        Column(no_wrap=True, ratio=1, style="dim"),
    )
    rows = Table(*columns, box=None, show_header=False, pad_edge=False, expand=True)
    for name, target in list(running.items())[:_MAX_RUNNING_ROWS]:
        rows.add_row(name, format_elapsed(now - target.started), one_line(target.activity))
    return Group("", totals, rows)


def print_batch_ending(
    context: CliContext, output: OutputOptions, tally: Tally | None, error: AgentError | None
) -> int:
    """Print how the batch ended, and return its exit status. Without an error, only a dry run is pending."""
    tally = tally or Tally()
    result = with_error(Result(), error) if error else Result()
    status = "pending" if not error and tally.completed < tally.targets else result.status
    if output.format != "text":
        ending = {"status": status, "code": result.code, "exit_code": result.exit_code}
        details = asdict(result.error) if result.error else None
        print_json(
            context.stdout, {"version": 1, "type": "batch", **ending, **asdict(tally), "error": details}
        )
    if context.stdout.lost and not error:
        result = as_undelivered(result)
        status = result.status
    cost = "-" if tally.cost_usd is None else format_cost(tally.cost_usd)
    last_line = (
        f"AGENT_BATCH status={status} exit={result.exit_code} targets={tally.targets}"
        f" completed={tally.completed} failed={tally.failed} pending={tally.pending}"
        f" tokens={tally.tokens} cost={cost}"
    )
    context.stderr.write_line("\n".join([*error_lines(result), last_line]))
    return exit_status(context, result, output)
