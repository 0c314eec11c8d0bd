"""The display for a person: coloured lines, the reply as it streams, and a live status line."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Self, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from latchwork import events
from latchwork.cli import safe
from latchwork.cli.invocation import Invocation
from latchwork.cli.narration import Line, Narrator
from latchwork.session.ledger import Ledger
from latchwork.wording import format_cost, shortened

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


class Terminal:
    def __init__(self, invocation: Invocation, *, verbose: bool) -> None:
        self._started = invocation.started
        self._narrator = Narrator(verbose=verbose, diffs=True)
        self._ledger = Ledger()
        self._badge = ""
        self._children: list[str] = []
        self._replies = 0
        self._iteration = 1
        self._activity = "starting"
        self._streamed = ""
        self._thinking = False
        self._spinner = Spinner("dots", style="cyan")
        self._console = Console(
            file=cast(IO[str], invocation.stderr), markup=False, highlight=False, emoji=False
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
        self._follow(event)
        for line in self._narrator.lines(event):
            self._print(line)

    def _follow(self, event: events.Event) -> None:
        self._ledger.apply(event)
        match event:
            case events.ChildStarted():
                self._children = [*self._children, event.agent]
            case events.ChildEnded():
                self._children = [name for name in self._children if name != event.agent]
            case _ if event.agent:
                pass
            case events.TurnStarted():
                self._badge = "" if event.mode == "act" else f"[{event.mode.upper()}] "
                self._replies = 0
            case events.Streamed():
                earlier = self._streamed if event.reasoning == self._thinking else ""
                self._streamed = (earlier + event.fragment)[-_STREAMED_CHARACTERS:]
                self._thinking = event.reasoning
                self._activity = "thinking" if event.reasoning else "replying"
            case events.Reserved():
                self._activity = "waiting for the model"
                self._iteration = self._replies + 1
            case events.Settled():
                self._streamed = ""
            case events.Replied():
                self._replies = event.iteration
            case events.CallStarted():
                self._activity = event.name
            case events.Progress(done=int(done), total=int(total)) if total:
                self._activity = f"{event.label}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
            case events.Progress():
                self._activity = event.label

    def _print(self, line: Line) -> None:
        rows = []
        for row in line.text.split("\n"):
            head, gutter, body = row.partition(safe.GUTTER.rstrip())
            if head.strip() or not gutter:
                rows.append(Text(row, _STYLES.get(line.style, "")))
                continue
            style = _DIFF_STYLES.get(body[1:2], "") if line.style == "diff" else _STYLES.get(line.style, "")
            rows += self._wrapped(Text(body[1:], style), head)
        self._console.print(Text("\n").join(rows), soft_wrap=True)

    def _wrapped(self, text: Text, indent: str = "  ") -> list[Text]:
        """Wrapped here, so that every row on the screen has its gutter."""
        width = max(10, self._console.width - len(indent + safe.GUTTER))
        return [Text.assemble((indent + safe.GUTTER, "dim"), row) for row in text.wrap(self._console, width)]

    def _render(self) -> RenderableType:
        total = self._ledger.turn.total()
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        parts = [f"{self._badge}iteration {self._iteration}", f"{total.total_tokens:,} tokens"]
        if total.cost_usd is not None:
            parts.append(f"${format_cost(total.cost_usd)}")
        parts += [f"{minutes}:{seconds:02}", safe.one_line(self._activity), *self._children]
        self._spinner.text = Text(shortened(" · ".join(parts), max(10, self._console.width - 3)), "dim")
        streamed = Text(safe.inert(self._streamed).strip(), "dim italic" if self._thinking else "")
        return Group(*(self._wrapped(streamed)[-_STREAMED_ROWS:] if streamed else []), self._spinner)
