"""One run of the command: its streams, its clock, and whatever may stop it from outside."""

import atexit
import signal
import time
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Literal

from latchwork.cli.streams import Stream
from latchwork.errors import AgentError, Ending

if TYPE_CHECKING:
    from latchwork.stopping import Stopper

_SIGNALS = {
    signal.SIGHUP: Ending.HANGUP,
    signal.SIGINT: Ending.INTERRUPTED,
    signal.SIGTERM: Ending.TERMINATED,
}
_PATIENCE_SECONDS = 3  # with a reader that takes nothing, once we have been told to stop
_RESULT_SECONDS = 30


class Stopped(BaseException):
    """A stop that came while no turn was running. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, reason: AgentError) -> None:
        self.reason = reason


class Invocation:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.started = time.monotonic()
        self.stdout = Stream(1, self._reader_left)
        self.stderr = Stream(2, self._reader_left)
        # Read ahead of the parser, since its own errors are reported in this form too.
        options = arguments[: arguments.index("--")] if "--" in arguments else arguments
        self.format: Literal["text", "json", "jsonl"] = (
            "jsonl" if "--jsonl" in options else "json" if "--json" in options else "text"
        )
        self.quiet = False
        self.stopper: Stopper | None = None  # takes over from raising, once there is a session
        self._ended = False
        self._signalled = False
        self._deadline = 0.0
        self._stopping = False
        self._at_deadline: AgentError | None = None

    def listen_for_signals(self) -> None:
        signal.signal(signal.SIGALRM, self._on_alarm)
        for number in _SIGNALS:
            # nohup asks for SIGHUP to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        atexit.register(_ignore_signals)
        # Last, since a signal that was held back is raised from here.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {*_SIGNALS, signal.SIGALRM})

    def set_deadline(self, seconds: float, reason: AgentError) -> float:
        """Returns when the turn began. An alarm, unlike the event loop's timers, reaches a blocked write."""
        if self._deadline:  # a further turn of the same command
            self.started = time.monotonic()
        self._at_deadline = reason
        self._deadline = self.started + seconds
        left = max(0.001, self._deadline - time.monotonic())
        signal.setitimer(signal.ITIMER_REAL, left, _PATIENCE_SECONDS)
        return self.started

    def end(self) -> None:
        """Nothing stops the command now, and unless a signal came, its result's reader gets more time."""
        self._ended = True
        if self._deadline and not self._signalled:
            left = max(0, self._deadline - time.monotonic())
            signal.setitimer(signal.ITIMER_REAL, left + _RESULT_SECONDS, _RESULT_SECONDS)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        self._signalled = True
        received = signal.Signals(number)
        signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS, _PATIENCE_SECONDS)
        self._stop(AgentError(_SIGNALS[received], f"received {received.name}"))

    def _on_alarm(self, _number: int, _frame: FrameType | None) -> None:
        self.stdout.abandon_if_stuck()
        self.stderr.abandon_if_stuck()
        if self._at_deadline:
            self._stop(self._at_deadline)

    def _reader_left(self, error: OSError) -> None:
        self._stop(AgentError(Ending.BROKEN_PIPE, f"cannot write the output: {error.strerror}"))

    def _stop(self, reason: AgentError) -> None:
        if self._stopping or self._ended:
            return
        self._stopping = True
        if self.stopper is None:
            raise Stopped(reason)
        self.stopper.stop(reason)


def _ignore_signals() -> None:
    """The interpreter drops our handlers on its way out, and a kill then would belie the last line."""
    numbers = {*_SIGNALS, signal.SIGALRM}
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    for number in numbers:  # another thread may not block them
        signal.signal(number, signal.SIG_IGN)
