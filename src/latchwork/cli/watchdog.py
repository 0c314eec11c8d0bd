"""End a run that will not stop, with its result, within five seconds of its time cap or of a signal.

A timer or a thread could not do this, because code that holds the interpreter's lock blocks both. So the
command forks: the child does the run, and the parent only waits, forwards signals and keeps the time.
"""

import json
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from latchwork.cli.output.printing import OutputOptions
from latchwork.cli.process import STOP_SIGNALS, CliContext
from latchwork.core.errors import AgentError

if TYPE_CHECKING:
    from latchwork.core.result import Result

# These are in seconds. With the printing, they add up to less than five.
_POLL_INTERVAL = 0.1
_GRACE = 3.3  # The run has this long to stop by itself.
_RECOVERY_TIMEOUT = 1.2
_STUCK_WRITE_TIMEOUT = 0.1
_SHOW_CURSOR = "\x1b[?25h"


def start_watchdog(context: CliContext, output: OutputOptions) -> None:
    """Fork, and return only in the child. Call this before any thread is started."""
    watchdog_end, run_end = (end.detach() for end in socket.socketpair())
    watchdog_pid = os.getpid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, the exit status would be lost.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        run_pid = os.fork()
        if run_pid:
            os.close(run_end)
            watchdog = _Watchdog(context, output, run_pid, watchdog_end)
            context.forward_stops(watchdog.forward)
        else:
            os.close(watchdog_end)
            _die_with(watchdog_pid, run_end)
            context.watchdog = run_end
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    if run_pid:
        watchdog.watch()


def _die_with(parent: int, connection: int) -> None:
    """Make `kill -9` of the command end the run too."""

    def die_at_end_of_input() -> None:
        os.read(connection, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    if sys.platform == "linux":
        from latchwork.workspace.sandbox import kernel

        kernel.die_with_parent(parent)
    else:
        threading.Thread(target=die_at_end_of_input, daemon=True).start()


class _Watchdog:
    """The parent's side. `_facts` has what the run has said through `CliContext.tell_watchdog`."""

    def __init__(self, context: CliContext, output: OutputOptions, run_pid: int, connection: int) -> None:
        self._context = context
        self._output = output
        self._run_pid = run_pid
        self._connection = connection
        self._facts: dict[str, Any] = {}
        self._unparsed = b""
        self._signal: AgentError | None = None

    def forward(self, stop: AgentError) -> None:
        """Pass a signal on to the run."""
        self._signal = stop
        with suppress(ProcessLookupError):
            os.kill(self._run_pid, stop.exit_code - 128)

    def watch(self) -> NoReturn:
        """Exit as the run does, or end it once it is overdue."""
        while not self._signal and time.monotonic() < self._facts.get("deadline", float("inf")):
            self._wait_a_moment()
        stop = self._signal
        # The grace starts now and not at the deadline, because the command may have been suspended.
        overdue_at = time.monotonic() + _GRACE
        while time.monotonic() < overdue_at:
            self._wait_a_moment()
        self._context.end()
        os.kill(self._run_pid, signal.SIGKILL)
        self._read_facts(0)
        os._exit(self._facts["exit_code"] if "exit_code" in self._facts else self._report(stop))

    def _wait_a_moment(self) -> None:
        has_exited = not self._read_facts(_POLL_INTERVAL)
        # As a container's first process, this one must also reap the orphans of the run's commands.
        pid = -1
        while pid:
            pid, status = os.waitpid(-1, 0 if has_exited else os.WNOHANG)
            if pid == self._run_pid:
                _exit_as(os.waitstatus_to_exitcode(status))

    def _read_facts(self, timeout: float) -> bool:
        """Take in what the run has said, and return whether it may say more."""
        if not select.select([self._connection], [], [], timeout)[0]:
            return True
        received = os.read(self._connection, 65536)
        *lines, self._unparsed = (self._unparsed + received).split(b"\n")
        for line in lines:
            self._facts |= json.loads(line)
        return bool(received)

    def _report(self, signal_stop: AgentError | None) -> int:
        """Print the result in the killed run's place, and return the exit status."""
        gives_up_at = time.monotonic() + _RECOVERY_TIMEOUT
        from latchwork.cli.output.result import print_result
        from latchwork.core.result import Result, with_error
        from latchwork.runtime.cancellation import timeout_error

        context, facts = self._context, self._facts
        stop = signal_stop or timeout_error(facts["timeout"])
        cause = f"{stop.cause}; the run did not stop by itself, and was killed"
        stop = AgentError(stop.reason, cause, stop.next_steps, {**stop.meta, "killed": True})
        results = [with_error(Result(session=None if facts.get("private") else facts.get("session")), stop)]
        if "session" in facts:
            # Whatever held up the run, such as a disk that does not answer, may hold this up too.
            recovery = threading.Thread(target=self._recover, args=(stop, results), daemon=True)
            recovery.start()
            recovery.join(max(0, gives_up_at - time.monotonic()))
        context.abandon_stuck_writes(time.monotonic(), _STUCK_WRITE_TIMEOUT)
        context.stdout.lost = facts.get("has_printed", False)
        if context.stderr.isatty():
            context.stderr.write_line(_SHOW_CURSOR)  # The live view had hidden it.
        duration = round(time.monotonic() - context.started, 2)
        return print_result(context, replace(results[-1], duration_s=duration), self._output)

    def _recover(self, stop: AgentError, results: "list[Result]") -> None:
        from latchwork.runtime.killed_turn import close_killed_turn
        from latchwork.session.store import Store

        facts = self._facts
        os.waitpid(self._run_pid, 0)  # The session is locked until then.
        store = Store(Path(facts["store"]), private=Path(facts["private"]) if facts["private"] else None)
        close_killed_turn(store, facts["session"], stop, results.append, is_ended=facts["has_result"])


def _exit_as(exit_code: int) -> NoReturn:
    """Exit with the run's status, or die of the signal that it died of."""
    if exit_code < 0:
        if exit_code != -signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
        exit_code = 128 - exit_code  # A container's first process cannot kill itself.
    os._exit(exit_code)
