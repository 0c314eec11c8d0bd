"""Run shell commands in the workspace, with limits on time and output, and end what they leave running."""

import asyncio
import errno
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.sandbox.refusals import RefusalReporter, diagnose
from latchwork.workspace.shell import processes
from latchwork.workspace.shell.command import OutputBuffer, RunningCommand
from latchwork.workspace.shell.environment import user_environment

MAX_BACKGROUND = 32
_CANNOT_RUN = 126  # Shells use this exit code for a command that cannot be executed.
# These are in seconds.
_LATE_OUTPUT_TIMEOUT = 0.05  # A child such as `> >(tee log)` may still write after the command exits.
_FIRST_OUTPUT_TIMEOUT = 1.0  # A background command has this long to print something.
_EARLY_EXIT_TIMEOUT = 0.2  # It then has this long to fail, as a server does whose port is taken.


@dataclass(frozen=True)
class CommandResult:
    """The outcome of one command."""

    exit_code: int | None  # This is None if the command timed out or still runs in the background.
    output: str
    timed_out: bool = False
    duration: float = 0.0
    log: Path | None = None
    left_running: bool = False
    refusal: str | None = None  # What the sandbox refused, if the output shows it. `output` ends with it too.


class Shell:
    """Runs commands in `root`, and tracks every process that they start.

    `scratch` is a private folder for logs. `marker` lets a later run end the processes that a crash left.
    `on_refusal` is called once for each thing that the sandbox refused, and for each of its warnings.
    """

    def __init__(
        self,
        root: Path,
        scratch: Path,
        *,
        environment: Mapping[str, str] | None = None,
        output_limit: int = 30_000,
        marker: str = "",
        sandbox: Sandbox | None = None,
        on_refusal: Callable[[str], object] | None = None,
    ) -> None:
        self.root = root
        self.scratch = scratch
        self.environment = user_environment(root) if environment is None else dict(environment)
        if sandbox:
            self.environment |= sandbox.environment
        self.output_limit = output_limit
        self._sandbox = sandbox
        self._refusals = RefusalReporter(on_refusal)
        self._marker = marker or os.urandom(8).hex()
        bash = shutil.which("bash", path=self.environment.get("PATH")) or shutil.which("bash", path="/bin")
        self._interpreter = [bash, "--norc", "-c"] if bash else ["/bin/sh", "-c"]
        self._marks: set[int] = set()  # Every command's mark is kept, as any may have left a daemon.
        self._live: list[RunningCommand] = []

    @property
    def busy(self) -> bool:
        """Return whether any process that a command started is alive."""
        return bool(self._marks and _find(self._marks, self._live))

    async def run(
        self,
        command: str,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        on_output: Callable[[bytes], object] | None = None,
        background: bool = False,
    ) -> CommandResult:
        """Run a command until it exits or times out. With `background`, wait only until it has started.

        `env` adds to the environment. `on_output` gets each raw chunk, even if the call is then cancelled.
        """
        if background and sum(live.has_processes for live in self._live) >= MAX_BACKGROUND:
            message = f"not run: {MAX_BACKGROUND} commands are running in the background; end one first"
            return CommandResult(_CANNOT_RUN, message)
        started = time.monotonic()
        try:
            running = self._start(command, env or {})
        except (OSError, ValueError) as error:
            return CommandResult(_CANNOT_RUN, f"not run: {_explain_start_error(error, command)}")
        running.listener = on_output
        try:
            if background:
                await _wait_for_start(running)
            else:
                await _wait_for_any(running.exited, running.listener_failed, timeout=timeout)
            timed_out = not background and not running.exited.done()
            exit_code = running.exit_code if running.exited.done() else None
            if timed_out:
                await self._terminate({running.mark}, [running])
            else:
                await _read_remaining_output(running)
            if running.listener_failed.done():
                raise running.listener_failed.result()
        except BaseException:
            await self._terminate({running.mark}, [running])
            raise
        finally:
            running.listener = None
        left_running = not timed_out and (exit_code is None or running.has_processes)
        if not running.output_ended.done():
            running.output.start_log()
        # Forget process sessions once they are empty, because their ids will be reused.
        self._live = [live for live in self._live if not live.exited.done() or live.has_processes]
        duration = time.monotonic() - started
        text = running.output.text()
        refusal = diagnose(self._sandbox, text) if self._sandbox and (exit_code or timed_out) else None
        if refusal:
            self._refusals.report(refusal)
            text = f"{text.rstrip()}\n[{refusal}]"
        return CommandResult(exit_code, text, timed_out, duration, running.output.log, left_running, refusal)

    async def stop_background(self) -> None:
        """End every process that a command started. The shell can still be used."""
        if self._marks:
            await self._terminate(set(self._marks), list(self._live))

    async def aclose(self) -> None:
        await self.stop_background()

    def _start(self, command: str, env: Mapping[str, str]) -> RunningCommand:
        if self._sandbox:
            for warning in self._sandbox.warnings:
                self._refusals.report(warning)
        mark = processes.new_mark(self._marker)
        output = OutputBuffer(self.output_limit, self.scratch / f"{mark % 2**32:08x}.log")
        argv = [*self._interpreter, "--", command]
        running = RunningCommand(argv, self.root, {**self.environment, **env}, mark, output, self._sandbox)
        self._marks.add(mark)
        self._live.append(running)
        return running

    async def _terminate(self, marks: set[int], commands: Sequence[RunningCommand]) -> None:
        try:
            ended = await processes.terminate(lambda: _find(marks, commands))
            processes.reap(ended - {command.pid for command in commands})
            if commands:
                await asyncio.wait([command.exited for command in commands], timeout=processes.GRACE)
        finally:
            for command in commands:
                command.read_available()
                command.close()
            self._marks -= marks
            self._live = [command for command in self._live if command not in commands]


def _find(marks: set[int], commands: Sequence[RunningCommand]) -> set[int]:
    return processes.find(marks, {command.pid for command in commands if command.owns_session})


async def _wait_for_any(*events: asyncio.Future[Any], timeout: float | None) -> None:
    await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


async def _wait_for_start(running: RunningCommand) -> None:
    running.output.start_log()
    await _wait_for_any(running.exited, running.output_started, timeout=_FIRST_OUTPUT_TIMEOUT)
    await _wait_for_any(running.exited, timeout=_EARLY_EXIT_TIMEOUT)


async def _read_remaining_output(running: RunningCommand) -> None:
    running.read_available()
    if running.exited.done() and not running.output_ended.done():
        await _wait_for_any(running.output_ended, timeout=_LATE_OUTPUT_TIMEOUT)


def _explain_start_error(error: OSError | ValueError, command: str) -> str:
    if "\0" in command:
        return "a command cannot hold a NUL byte; write it as printf '\\0'"
    if isinstance(error, UnicodeError):
        return "the command is not valid Unicode text"
    if isinstance(error, OSError) and error.errno == errno.E2BIG:
        return f"the command is too long ({len(command):,} characters); write it to a file and run that"
    return str(error)
