"""Shows a turn as it happens: progress on stderr, and with --jsonl the events on stdout."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from latchwork.cli import safe
from latchwork.cli.invocation import Invocation
from latchwork.cli.narration import Narrator
from latchwork.cli.prompter import TerminalPrompter, person_is_there
from latchwork.cli.streams import Stream
from latchwork.events import Emit, Event, Progress, Result
from latchwork.session.records import to_json


class Display:
    def __init__(self, invocation: Invocation, stack: ExitStack, *, verbose: bool) -> None:
        self._invocation = invocation
        self._progress: Emit = lambda _event: None
        self._pause: Callable[[], AbstractContextManager[object]] = nullcontext
        self._held: list[Event] | None = None
        is_live = invocation.stderr.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        if is_live and not invocation.quiet:
            from latchwork.cli.terminal import Terminal

            terminal = stack.enter_context(Terminal(invocation, verbose=verbose))
            self._progress, self._pause = terminal.show, terminal.paused
        elif not invocation.quiet:
            self._progress = Plain(invocation.stderr, verbose=verbose).show
        self.prompter = TerminalPrompter(invocation.stderr, self._holding) if person_is_there() else None

    def show(self, event: Event) -> None:
        # The result is left to the boundary, which prints it on every ending.
        if self._invocation.format == "jsonl" and event.type and not isinstance(event, Result):
            self._invocation.stdout.write(safe.inert_json(to_json(event, time=round(time.time(), 3))) + "\n")
        if self._held is not None:
            self._held.append(event)
        else:
            self._progress(event)

    @contextmanager
    def _holding(self) -> Iterator[None]:
        """While a question is open, other agents' lines must not pass for a part of it."""
        held: list[Event] = []
        self._held = held
        try:
            with self._pause():
                yield
        finally:
            self._held = None
            for event in held:
                self._progress(event)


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
