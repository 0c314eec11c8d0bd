"""Runs shell commands in the workspace: unattended, bounded, and leaving nothing behind."""

import asyncio
import errno
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latchwork.workspace import processes
from latchwork.workspace.command import Command
from latchwork.workspace.environment import user_environment
from latchwork.workspace.output import Output
from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.sandbox.refusals import Announcer, diagnose

MAX_BACKGROUND = 32
_CANNOT_RUN = 126  # as shells have it
_LATE_OUTPUT = 0.05  # seconds for a child that still holds the pipe, such as `> >(tee log)`
_FIRST_OUTPUT = 1.0  # seconds for a background command to say something
_EARLY_EXIT = 0.2  # and then to fail, as a server does whose port is taken


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None  # None if it timed out, or still runs in the background
    output: str
    timed_out: bool = False
    duration: float = 0.0
    log: Path | None = None
    left_running: bool = False


class Shell:
    """`scratch` is a private folder for logs; `marker` lets a later run end what a crash left.

    `on_refusal` hears, once each, what the sandbox refused and where it falls short of its policy.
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
        self.environment |= sandbox.environment if sandbox else {}
        self.output_limit = output_limit
        self._sandbox = sandbox
        self._announcer = Announcer(on_refusal)
        self._marker = marker or os.urandom(8).hex()
        bash = shutil.which("bash", path=self.environment.get("PATH")) or shutil.which("bash", path="/bin")
        self._interpreter = [bash, "--norc", "-c"] if bash else ["/bin/sh", "-c"]
        self._marks: set[int] = set()  # of every command, as any may have left a daemon
        self._live: list[Command] = []

    @property
    def busy(self) -> bool:
        """Whether any process that a command started is alive."""
        return bool(self._marks and _find(self._marks, self._live))

    async def run(
        self,
        command: str,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        on_output: Callable[[bytes], object] | None = None,
        background: bool = False,
    ) -> CommandResult:
        """`env` adds to the environment. `on_output` gets each raw chunk, up to a cancellation too."""
        if background and sum(live.lingers for live in self._live) >= MAX_BACKGROUND:
            refusal = f"not run: {MAX_BACKGROUND} commands are running in the background; end one first"
            return CommandResult(_CANNOT_RUN, refusal)
        started = time.monotonic()
        try:
            running = self._start(command, env or {})
        except (OSError, ValueError) as error:
            return CommandResult(_CANNOT_RUN, f"not run: {_explain(error, command)}")
        running.listener = on_output
        try:
            await (_watch_start(running) if background else _watch(running, timeout))
            timed_out = not background and not running.exited.done()
            exit_code = running.exit_code if running.exited.done() else None
            if timed_out:
                await self._end({running.mark}, [running])
            else:
                await _collect(running)
            if running.listener_failed.done():
                raise running.listener_failed.result()
        except BaseException:
            await self._end({running.mark}, [running])
            raise
        finally:
            running.listener = None
        left_running = not timed_out and (exit_code is None or running.lingers)
        if not running.drained.done():
            running.output.start_log()
        # Forget process sessions once they are empty: their numbers will be given out again.
        self._live = [live for live in self._live if not live.exited.done() or live.lingers]
        output, duration = running.output, time.monotonic() - started
        text = self._with_note(output.text()) if exit_code or timed_out else output.text()
        return CommandResult(exit_code, text, timed_out, duration, output.log, left_running)

    async def stop_background(self) -> None:
        """End every process that a command started. The shell can still be used."""
        if marks := set(self._marks):
            await self._end(marks, list(self._live))

    async def aclose(self) -> None:
        await self.stop_background()

    def _with_note(self, output: str) -> str:
        if not self._sandbox or not (note := diagnose(self._sandbox, output)):
            return output
        self._announcer.tell(note)
        return f"{output.rstrip()}\n[{note}]"

    def _start(self, command: str, env: Mapping[str, str]) -> Command:
        for warning in self._sandbox.warnings if self._sandbox else ():
            self._announcer.tell(warning)
        mark = processes.new_mark(self._marker)
        output = Output(self.output_limit, self.scratch / f"{mark % 2**32:08x}.log")
        argv = [*self._interpreter, "--", command]
        running = Command(argv, self.root, {**self.environment, **env}, mark, output, self._sandbox)
        self._marks.add(mark)
        self._live.append(running)
        return running

    async def _end(self, marks: set[int], commands: Sequence[Command]) -> None:
        try:
            ended = await processes.end(lambda: _find(marks, commands))
            processes.reap(ended - {command.pid for command in commands})
            if commands:
                await asyncio.wait([command.exited for command in commands], timeout=processes.GRACE)
        finally:
            for command in commands:
                command.catch_up()
                command.close()
            self._marks -= marks
            self._live = [command for command in self._live if command not in commands]


def _find(marks: set[int], commands: Sequence[Command]) -> set[int]:
    return processes.find(marks, {command.pid for command in commands if command.owns_session})


async def _first(*events: asyncio.Future[Any], timeout: float | None) -> None:
    await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


async def _watch(running: Command, timeout: float | None) -> None:
    await _first(running.exited, running.listener_failed, timeout=timeout)


async def _watch_start(running: Command) -> None:
    running.output.start_log()
    await _first(running.exited, running.spoke, timeout=_FIRST_OUTPUT)
    await _first(running.exited, timeout=_EARLY_EXIT)


async def _collect(running: Command) -> None:
    running.catch_up()
    if running.exited.done() and not running.drained.done():
        await _first(running.drained, timeout=_LATE_OUTPUT)


def _explain(error: OSError | ValueError, command: str) -> str:
    if "\0" in command:
        return "a command cannot hold a NUL byte; write it as printf '\\0'"
    if isinstance(error, UnicodeError):
        return "the command is not valid Unicode text"
    if isinstance(error, OSError) and error.errno == errno.E2BIG:
        return f"the command is too long ({len(command):,} characters); write it to a file and run that"
    return str(error)
