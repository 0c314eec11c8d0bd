"""The engine's process, as seen from ours. Each side writes one JSON object a line."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
from typing import IO, Any

from latchwork.errors import Ending
from latchwork.providers.base import ProviderError
from latchwork.workspace.processes import cpu_seconds, kill_group

_LONGEST_LINE = 16 * 1024 * 1024
_LOG_TAIL_BYTES = 800
_BUSY = 0.03  # of one core; the engine's waiting threads use a little


class StalledError(ProviderError):
    def __init__(self, seconds: float) -> None:
        steps = ["try again", "if the download or the disk is only slow, raise model.idle_timeout"]
        super().__init__(Ending.PROVIDER, f"the local engine did nothing for {seconds:g} s", steps)


class EngineProcess:
    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes], lifeline: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._requests = process.stdin
        self._events = process.stdout
        self._log = log
        self._lifeline = lifeline

    @classmethod
    async def start(cls, source: str, *, keep: bool) -> "EngineProcess":
        """With `keep`, weights that it quantises are saved for the next run."""
        with contextlib.ExitStack() as unless_started:
            log = unless_started.enter_context(tempfile.TemporaryFile())
            # The engine ends itself when our end of this pipe closes, as it does however we die.
            watched, held = os.pipe()
            lifeline = unless_started.enter_context(os.fdopen(held, "wb"))
            try:
                process = await asyncio.create_subprocess_exec(
                    # -P keeps the workspace's own modules off the engine's import path.
                    *(sys.executable, "-P", "-m", "latchwork.providers.local.worker"),
                    *(str(watched), "keep" if keep else "discard", source),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log,
                    env={**os.environ, "NO_COLOR": "1", "RUST_BACKTRACE": "0"},
                    pass_fds=[watched],
                    start_new_session=True,
                    limit=_LONGEST_LINE,
                )
            finally:
                os.close(watched)
            unless_started.pop_all()
        return cls(process, log, lifeline)

    async def send(self, request: dict[str, Any]) -> None:
        self._requests.write(json.dumps(request).encode() + b"\n")
        with contextlib.suppress(ConnectionError):  # `receive` says why the engine is gone
            await self._requests.drain()

    async def receive(self, patience: float) -> dict[str, Any]:
        """The next event. The engine's errors, its death and its stalling are raised."""
        line = await self._next_line(patience)
        if not line.endswith(b"\n"):
            raise self._death(await self._process.wait())
        event: dict[str, Any] = json.loads(line)
        if event["type"] == "error":
            raise ProviderError(Ending[event["ending"]], event["cause"], event["next_steps"], event["meta"])
        return event

    async def kill(self) -> None:
        kill_group(self._process.pid)
        self._lifeline.close()
        self._log.close()
        await self._process.communicate()

    async def _next_line(self, patience: float) -> bytes:
        """A CPU may need any time to read a prompt, so silence counts only while the engine is idle too."""
        used, wait = None, min(1, patience)
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    return await self._events.readline()
            before, used, wait = used, cpu_seconds(self._process.pid), patience
            if before is not None and used - before < patience * _BUSY:
                raise StalledError(patience)

    def _death(self, status: int) -> ProviderError:
        how = f"was killed by signal {-status}" if status < 0 else f"stopped with exit status {status}"
        if status == -signal.SIGKILL:
            how += ", which usually means that memory ran out"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        tail = " | ".join(self._log.read().decode(errors="replace").strip().splitlines()[-3:])
        return ProviderError(
            Ending.PROVIDER,
            f"the local engine {how}" + (f"; its log ends: {tail}" if tail else ""),
            [
                "if memory is short, free some, or choose a smaller model or a quantised .gguf file",
                "or serve the model with llama.cpp or Ollama, and pass that provider to --model",
            ],
        )
