"""Manage the command's process: its output streams, its signals and its start-up."""

import atexit
import fcntl
import gc
import json
import os
import select
import signal
import stat
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from latchwork.core.errors import AgentError, ExitReason

_CHUNK_BYTES = 4096
_UNBROKEN = ("  next: ", "AGENT_RESULT ", "AGENT_BATCH ")
_USUAL_GC_THRESHOLD = gc.get_threshold()
STOP_SIGNALS = {
    signal.SIGHUP: ExitReason.HANGUP,
    signal.SIGINT: ExitReason.INTERRUPTED,
    signal.SIGTERM: ExitReason.TERMINATED,
}
# Once the run must stop, a reader that has stopped reading is given this long.
_STUCK_WRITE_TIMEOUT = 1


def speed_up_start() -> None:
    """Avoid two costs of starting. Both affect the whole process, so only the command does this."""
    # Imports make many objects and no garbage.
    gc.set_threshold(150_000)
    # Wherever click is installed, httpx loads its own command line, and click and pygments with it.
    # This makes that import fail, which httpx expects and handles.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def resume_gc() -> None:
    """Collect garbage as usual again, because each request leaves its body in a reference cycle."""
    if gc.get_threshold() != _USUAL_GC_THRESHOLD:
        gc.freeze()
        gc.set_threshold(*_USUAL_GC_THRESHOLD)


class OutputStream:
    """Unbuffered output that survives a reader that goes away or stops reading."""

    def __init__(self, descriptor: int, on_lost: Callable[[OSError], None]) -> None:
        self.lost = False
        self._descriptor = descriptor
        self._on_lost = on_lost
        self._writing = False
        self._progressed = True

    def write(self, text: str) -> int:
        self.write_bytes(text.encode(errors="replace"))
        return len(text)

    def write_line(self, text: str, *, hang: str = "  ", is_command: bool = False) -> None:
        """Write lines whose untrusted parts are already sanitized. For a person, wrap them between words.

        A command, a next step and the last line each remain one line, so that they can be pasted or parsed.
        """
        if not self.lost and (width := self.columns):
            from latchwork.cli.wrapping import pad, wrap

            text = "\n".join(
                pad(line, width) if is_command or line.startswith(_UNBROKEN) else wrap(line, width, hang)
                for line in text.split("\n")
            )
        self.write(text + "\n")

    @property
    def is_interactive(self) -> bool:
        """Whether a person reads this at a terminal, as opposed to a log that only poses as one."""
        return self.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")

    @property
    def columns(self) -> int:
        """The width to wrap at, or 0 for none."""
        try:
            return os.get_terminal_size(self._descriptor).columns if self.is_interactive else 0
        except OSError:  # The terminal has hung up.
            return 0

    def write_bytes(self, content: bytes) -> None:
        data = memoryview(content)
        self._writing = self._progressed = True
        try:
            while data and not self.lost:
                try:
                    data = data[os.write(self._descriptor, data[:_CHUNK_BYTES]) :]
                    self._progressed = True
                except BlockingIOError:  # The parent left the pipe non-blocking.
                    select.select([], [self._descriptor], [], 1)
        except OSError as error:
            self.lost = True
            self._on_lost(error)
        finally:
            self._writing = False

    def flush(self) -> None:
        """Do nothing, because nothing is buffered."""

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def abandon_if_stuck(self) -> None:
        """Give up a write that has made no progress since the last call. A repeating alarm calls this."""
        if self._writing and not self._progressed:
            self.lost = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._descriptor)
        self._progressed = False


def fill_closed_descriptors() -> None:
    """Open /dev/null in place of a closed standard stream, or the journal could become stdout.

    Writing to a closed stdout still fails, because a result that went nowhere is no success.
    """
    for descriptor, access in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        opened = os.open(os.devnull, access)
        if opened == descriptor:
            os.set_inheritable(opened, True)
        else:
            os.close(opened)


def stdin_has_data() -> bool:
    """Return whether data is waiting on stdin, without reading it or waiting for it."""
    try:
        status = os.fstat(0)
        if stat.S_ISREG(status.st_mode):
            return status.st_size > os.lseek(0, 0, os.SEEK_CUR)
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


class Stopped(BaseException):
    """A stop that came while no turn was running. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, error: AgentError) -> None:
        self.error = error


def _raise_stopped(error: AgentError) -> None:
    raise Stopped(error)


class CliContext:
    """The streams of one command, and the signals that can stop it."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.stdout = OutputStream(1, self._on_reader_lost)
        self.stderr = OutputStream(2, self._on_reader_lost)
        self._on_stop: Callable[[AgentError], None] = _raise_stopped
        self._can_stop = True
        self._signalled = False
        self._swallowed: AgentError | None = None
        self.watchdog: int | None = None  # In a run's process, this is the socket to its watchdog.

    def listen_for_signals(self) -> None:
        """Install the signal handlers, and unblock the signals."""
        signal.signal(signal.SIGALRM, self._on_alarm)
        for number in STOP_SIGNALS:
            # nohup asks for SIGHUP to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        sys.unraisablehook = self._on_unraisable
        atexit.register(_ignore_signals)
        # This comes last, because a signal that was blocked until now is raised from here.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {*STOP_SIGNALS, signal.SIGALRM})

    def forward_stops(self, on_stop: Callable[[AgentError], None]) -> None:
        """Pass a signal or a lost reader to `on_stop` instead of raising `Stopped`."""
        self._on_stop = on_stop

    @contextmanager
    def forwarding_stops(self, on_stop: Callable[[AgentError], None]) -> Iterator[None]:
        """Do as `forward_stops` does, but only within the block."""
        previous, self._on_stop = self._on_stop, on_stop
        try:
            yield
        finally:
            self._on_stop = previous

    def tell_watchdog(self, **facts: object) -> None:
        """Give the watchdog, if there is one, what it needs to end the command in the run's place."""
        if self.watchdog is not None:
            os.write(self.watchdog, json.dumps(facts).encode() + b"\n")

    def set_deadline(self, deadline: float, timeout: float) -> None:
        """Make sure that the command ends soon after its time cap, of `timeout` seconds, runs out."""
        self.tell_watchdog(deadline=deadline, timeout=timeout)
        if not self._signalled:
            self.abandon_stuck_writes(deadline)

    def abandon_stuck_writes(self, start: float, patience: float = _STUCK_WRITE_TIMEOUT) -> None:
        """From `start` on, give up any write that makes no progress for `patience` seconds."""
        signal.setitimer(signal.ITIMER_REAL, max(0.001, start - time.monotonic()), patience)

    def end(self) -> None:
        """Let nothing stop the command any more."""
        self._can_stop = False

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        self._signalled = True
        received = signal.Signals(number)
        self.abandon_stuck_writes(time.monotonic())
        self._stop(AgentError(STOP_SIGNALS[received], f"received {received.name}"))

    def _on_alarm(self, _number: int, _frame: FrameType | None) -> None:
        self.stdout.abandon_if_stuck()
        self.stderr.abandon_if_stuck()
        if self._swallowed:
            self._stop(self._swallowed)

    def _on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Have the alarm repeat a stop that was raised in a finalizer, from which Python lets nothing out."""
        if not isinstance(unraisable.exc_value, Stopped):
            sys.__unraisablehook__(unraisable)
            return
        self._swallowed, self._can_stop = unraisable.exc_value.error, True
        self.abandon_stuck_writes(time.monotonic())

    def _on_reader_lost(self, error: OSError) -> None:
        self._stop(AgentError(ExitReason.BROKEN_PIPE, f"cannot write the output: {error.strerror}"))

    def _stop(self, error: AgentError) -> None:
        if self._can_stop:
            self._can_stop = False
            self._on_stop(error)


def _ignore_signals() -> None:
    """Ignore signals during exit, when one would give a status that differs from the printed result."""
    numbers = {*STOP_SIGNALS, signal.SIGALRM}
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    for number in numbers:  # Another thread may not have blocked them.
        signal.signal(number, signal.SIG_IGN)
