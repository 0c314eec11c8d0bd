"""The progress view for an interactive terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Self, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from latchwork.cli.output.events import EventFormatter, OutputLine
from latchwork.cli.output.printing import (
    GUTTER,
    one_line,
    sanitize,
)
from latchwork.cli.process import CliContext
from latchwork.cli.wrapping import wrap
from latchwork.core import events
from latchwork.core.modes import mode_named
from latchwork.session.ledger import Ledger
from latchwork.utils.format import format_cost, truncate_line

_STYLES = {
    "quiet": "dim",
    "call": "cyan",
    "good": "green",
    "bad": "red",
    "warning": "yellow",
    "badge": "bold magenta",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_STREAMED_ROWS = 8
_STREAMED_CHARACTERS = 2000


class LiveView:
    """Shows coloured lines, the reply as it streams, and a status line that updates itself."""

    def __init__(self, context: CliContext, *, verbose: bool) -> None:
        self._started = context.started
        self._formatter = EventFormatter(verbose=verbose, diffs=True)
        self._ledger = Ledger()
        self._badge = ""
        self._subagents: list[str] = []
        self._replies = 0
        self._iteration = 1
        self._activity = "starting"
        self._streamed = ""
        self._thinking = False
        self._spinner = Spinner("dots", style="cyan")
        self._console = Console(
            file=cast(IO[str], context.stderr), markup=False, highlight=False, emoji=False
        )
        self._live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=10,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        try:
            yield
        finally:
            self._live.start()

    def show(self, event: events.Event) -> None:
        self._update_status(event)
        for line in self._formatter.lines(event):
            self._print(line)

    def _update_status(self, event: events.Event) -> None:
        self._ledger.apply(event)
        match event:
            # The list is replaced and never changed, because rich's own thread reads it.
            case events.SubagentStartEvent():
                self._subagents = [*self._subagents, event.agent]
            case events.SubagentEndEvent():
                self._subagents = [name for name in self._subagents if name != event.agent]
            case _ if event.agent:
                pass
            case events.TurnStartEvent():
                self._badge = "" if mode_named(event.mode).is_default else f"[{event.mode.upper()}] "
                if event.max_attempts > 1:
                    self._badge += f"attempt {event.attempt} of {event.max_attempts} · "
                self._replies, self._iteration = 0, 1
            case events.TextDeltaEvent():
                previous = self._streamed if event.reasoning == self._thinking else ""
                self._streamed = (previous + event.fragment)[-_STREAMED_CHARACTERS:]
                self._thinking = event.reasoning
                self._activity = "thinking" if event.reasoning else "replying"
            case events.BudgetReservedEvent():
                self._activity = "waiting for the model"
                self._iteration = self._replies + 1
            case events.UsageEvent():
                self._streamed = ""
            case events.ModelResponseEvent():
                self._replies = event.iteration
            case events.ToolCallEvent():
                self._activity = event.name
            case events.ProgressEvent(done=int(done), total=int(total)) if total:
                self._activity = f"{event.label}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
            case events.ProgressEvent():
                self._activity = event.label

    def _print(self, line: OutputLine) -> None:
        rows = []
        for row in line.text.split("\n"):
            head, gutter, body = row.partition(GUTTER.rstrip())
            if head.strip() or not gutter:
                rows.append(Text(wrap(row, self._console.width), _STYLES.get(line.style, "")))
                continue
            style = _DIFF_STYLES.get(body[1:2], "") if line.style == "diff" else _STYLES.get(line.style, "")
            rows += self._wrap(Text(body[1:], style), head)
        self._console.print(Text("\n").join(rows), soft_wrap=True)

    def _wrap(self, text: Text, indent: str = "  ") -> list[Text]:
        """Wrap the text to the terminal's width, with a gutter on every row."""
        width = max(10, self._console.width - len(indent + GUTTER))
        return [Text.assemble((indent + GUTTER, "dim"), row) for row in text.wrap(self._console, width)]

    def _render(self) -> RenderableType:
        total = self._ledger.turn.total()
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        parts = [f"{self._badge}iteration {self._iteration}", f"{total.total_tokens:,} tokens"]
        if total.cost_usd is not None:
            parts.append(f"${format_cost(total.cost_usd)}")
        parts += [f"{minutes}:{seconds:02}", one_line(self._activity), *self._subagents]
        self._spinner.text = Text(truncate_line(" · ".join(parts), max(10, self._console.width - 3)), "dim")
        streamed = Text(sanitize(self._streamed).strip(), "dim italic" if self._thinking else "")
        rows = self._wrap(streamed)[-_STREAMED_ROWS:] if streamed else []
        return Group(*rows, self._spinner)
