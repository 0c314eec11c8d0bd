"""Shows a turn as it happens: progress on stderr, and with --jsonl the events on stdout."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from latchwork.cli import safe
from latchwork.cli.invocation import Invocation
from latchwork.cli.narration import Narrator
from latchwork.cli.streams import Stream
from latchwork.events import Emit, Event, Progress, Result
from latchwork.session.records import to_json


@contextmanager
def display(invocation: Invocation, *, verbose: bool) -> Iterator[Emit]:
    with ExitStack() as stack:
        if invocation.quiet:
            progress = None
        elif invocation.stderr.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI"):
            from latchwork.cli.terminal import Terminal

            progress = stack.enter_context(Terminal(invocation, verbose=verbose)).show
        else:
            progress = Plain(invocation.stderr, verbose=verbose).show

        def show(event: Event) -> None:
            # The result is left to the boundary, which prints it on every ending.
            if invocation.format == "jsonl" and event.type and not isinstance(event, Result):
                invocation.stdout.write(safe.inert_json(to_json(event, time=round(time.time(), 3))) + "\n")
            if progress:
                progress(event)

        yield show


class Plain:
    """Whole lines, as they happen, for a pipe or a CI log."""

    def __init__(self, stream: Stream, *, verbose: bool) -> None:
        self._stream = stream
        self._narrator = Narrator(verbose=verbose, diffs=False)
        self._last_progress = ""

    def show(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._progress(event)
        for line in self._narrator.lines(event):
            self._stream.write(line.text + "\n")

    def _progress(self, event: Progress) -> None:
        text = event.label
        if event.total and event.done is not None:
            text += f": {event.done * 10 // event.total * 10}% of {event.total / 1e6:,.0f} MB"
        if text != self._last_progress:
            self._last_progress = text
            self._stream.write(f"… {safe.one_line(text)}\n")
