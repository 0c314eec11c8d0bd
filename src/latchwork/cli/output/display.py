"""Show a turn as it happens, and put its questions to the person at the terminal."""

import asyncio
import os
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from latchwork.cli.output.events import EventFormatter
from latchwork.cli.output.printing import (
    OutputFormat,
    OutputOptions,
    indent_untrusted,
    print_line,
    sanitize_json,
)
from latchwork.cli.process import CliContext, OutputStream
from latchwork.core.events import Event, ProgressEvent
from latchwork.core.result import Result
from latchwork.session.journal import to_json


class ProgressView(Protocol):
    """A way of showing a turn's progress on stderr."""

    def show(self, event: Event) -> None: ...

    def paused(self) -> AbstractContextManager[object]:
        """Return a context in which the view leaves the terminal alone."""


class PlainView:
    """Prints whole lines as things happen, for a pipe or a CI log."""

    def __init__(self, stream: OutputStream, *, verbose: bool) -> None:
        self._stream = stream
        self._formatter = EventFormatter(verbose=verbose, diffs=False)
        self._last_progress: str | None = None

    def show(self, event: Event) -> None:
        if isinstance(event, ProgressEvent):
            self._show_progress(event)
        for line in self._formatter.lines(event):
            self._stream.write_line(line.text)

    def paused(self) -> AbstractContextManager[object]:
        return nullcontext()

    def _show_progress(self, event: ProgressEvent) -> None:
        text = event.label
        if event.total and event.done is not None:
            percent = event.done * 10 // event.total * 10  # Rounding to tens keeps the log short.
            text += f": {percent}% of {event.total / 1e6:,.0f} MB"
        if text != self._last_progress:
            self._last_progress = text
            print_line(self._stream, f"… {text}")


def open_progress_view(
    context: CliContext, output: OutputOptions
) -> AbstractContextManager[ProgressView | None]:
    """Return a context that gives the view that suits stderr, or None with --quiet."""
    if output.quiet:
        return nullcontext()
    if context.stderr.is_interactive:
        from latchwork.cli.output.live import LiveView  # This loads rich.

        return LiveView(context, verbose=output.verbose)
    return nullcontext(PlainView(context.stderr, verbose=output.verbose))


class Display:
    """Passes a turn's events to the progress view and, with --jsonl, prints them on stdout."""

    def __init__(self, context: CliContext, output_format: OutputFormat, view: ProgressView | None) -> None:
        self._stdout = context.stdout
        self._prints_events = output_format == "jsonl"
        self._view = view
        self._deferred: list[Event] | None = None
        self.prompter = TerminalPrompter(context.stderr, self._paused) if can_ask_user() else None

    def show(self, event: Event) -> None:
        # The result is left to `print_result`, which is called however the command ends.
        if self._prints_events and event.is_journalled and not isinstance(event, Result):
            self._stdout.write(sanitize_json(to_json(event, time=round(time.time(), 3))) + "\n")
        if self._deferred is not None:
            self._deferred.append(event)
        elif self._view:
            self._view.show(event)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Defer the progress while a question is open, so that other agents' lines do not seem part of it."""
        if self._view is None:
            yield
            return
        deferred: list[Event] = []
        self._deferred = deferred
        try:
            with self._view.paused():
                yield
        finally:
            self._deferred = None
            for event in deferred:
                self._view.show(event)


class TerminalPrompter:
    """Asks one question at a time. Signals and the time cap still work while it waits for the answer."""

    def __init__(
        self, stderr: OutputStream, pause_display: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._stderr = stderr
        self._pause_display = pause_display
        self._lock = asyncio.Lock()

    async def ask(self, heading: str, detail: str, question: str) -> str | None:
        async with self._lock:
            with self._pause_display():
                termios.tcflush(0, termios.TCIFLUSH)  # What was typed earlier is no answer to this.
                if heading:
                    print_line(self._stderr, heading)
                if detail:
                    self._stderr.write_line(indent_untrusted(detail.rstrip("\n")))
                self._stderr.write(f"{question} ")
                line = b""
                try:
                    line = await _read_line()
                finally:
                    if not line.endswith(b"\n"):
                        self._stderr.write("\n")
        return line.decode(errors="replace").strip() if line else None


def can_ask_user() -> bool:
    """Return whether someone can be asked. A background job would be stopped if it read the terminal."""
    try:
        return os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def _read_line() -> bytes:
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        await typed.wait()
        return os.read(0, 65536)
    except OSError:
        return b""
    finally:
        loop.remove_reader(0)
