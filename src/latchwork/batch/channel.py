"""What the coordinator and a target's process tell each other.

Each message is a JSON object with a `type`. The coordinator sends `job`, `answer` and `stop`. The process
sends `start`, `deadline`, `lease`, `settle`, `rate_limit`, `activity` and, last, `result`.
"""

import asyncio
import json
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

Message = dict[str, Any]

STOP_TIMEOUT = 10  # A target has this many seconds to stop and export, and is then killed.
MAX_MESSAGE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Job:
    """All that a process needs to work on one target, on this machine or another."""

    prompt: str
    keywords: dict[str, Any]  # These are the flags of `agent run`.
    images: list[dict[str, Any]]
    timeout: float
    folder: str | None  # This is the batch's folder, which a cluster's worker cannot reach.
    is_capped: bool = False

    name: str = ""
    session_id: str = ""
    repo: str = ""
    location: str = field(default="", repr=False)  # A URL has its credential here.
    is_url: bool = False
    ref: str | None = None

    # On a cluster, these stand in for the coordinator's disk and environment.
    files: dict[str, tuple[str, str]] = field(default_factory=dict)  # By keyword, a file's name and text.
    variables: dict[str, str] = field(default_factory=dict)
    export: str | None = None  # This is the target's last export, packed.


class Channel(Protocol):
    """The coordinator's end of the connection to one target's process."""

    def send(self, message: Message) -> None: ...

    async def receive(self) -> Message | None:
        """Return the next message, or None once the process has gone."""

    async def aclose(self) -> None:
        """End the process, and all that it started, if they still run."""


class Executor(Protocol):
    """Starts the targets' processes."""

    usual_jobs: int  # This many run at once, unless the user says otherwise.

    async def start(self, job: Job) -> Channel: ...

    async def aclose(self) -> None: ...


class Connection:
    """A socket that carries one message on each line."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, end: socket.socket) -> "Connection":
        return cls(*await asyncio.open_connection(sock=end, limit=MAX_MESSAGE_BYTES))

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Message | None:
        try:
            line = await self._reader.readline()
        except ConnectionError:
            return None
        return json.loads(line) if line.endswith(b"\n") else None

    async def aclose(self) -> None:
        """Send what is left, and close the socket."""
        self._writer.close()
        with suppress(ConnectionError):
            await self._writer.wait_closed()
