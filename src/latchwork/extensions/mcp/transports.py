"""The two ways to reach a server. Each knows what to say when it fails, and what to clear up."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from latchwork.extensions.mcp.definitions import Definition
from latchwork.extensions.mcp.variables import expand, expand_all
from latchwork.text import printable
from latchwork.workspace import processes
from latchwork.workspace.environment import withheld

_STDERR_KEPT = 16_384
_MAX_EVENT_BYTES = 32 * 2**20  # the library's own limit is below one screenshot
_LOOPBACK = r"localhost|127(\.\d+){3}|::1"
_HEADER = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+\n[\t -~]*"


class Stdio:
    def __init__(self, definition: Definition, environment: Mapping[str, str], marker: str) -> None:
        settings = definition.settings
        own = expand_all(settings.env)
        self.secrets = withheld(own)
        folder = definition.folder / os.path.expanduser(expand(settings.cwd or ""))  # noqa: PTH111
        self._mark = processes.new_mark(marker)
        self._parameters = StdioServerParameters(
            command=os.path.expanduser(expand(settings.command or "")),  # noqa: PTH111
            args=[expand(each) for each in settings.args],
            env=processes.marked({**environment, "PWD": str(folder), **own}, self._mark),
            cwd=folder,
        )
        self._stderr = b""
        self._pipe: int | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        loop = asyncio.get_running_loop()
        self._stderr = b""
        self._pipe, theirs = os.pipe()
        os.set_blocking(self._pipe, False)
        loop.add_reader(self._pipe, self._read_stderr)
        try:
            # Our copy of the writing end stays open, so the pipe never reads as ended.
            with os.fdopen(theirs, "w") as errlog:
                async with stdio_client(self._parameters, errlog) as streams:
                    self._mark_processes()
                    yield streams
        finally:
            self._read_stderr()
            loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def last_words(self) -> str:
        self._read_stderr()
        return printable(self._stderr.decode(errors="replace")).strip()

    async def end(self) -> None:
        await processes.end(lambda: processes.find({self._mark}))

    def _mark_processes(self) -> None:
        """The second kind of mark, for a server that drops its environment or overwrites its title."""
        started = processes.find({self._mark})
        for pid in processes.find({self._mark}, sessions=started):
            processes.mark_process(pid, self._mark)

    def _read_stderr(self) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(self._pipe, 2**16))[-_STDERR_KEPT:]


class Http:
    def __init__(self, definition: Definition) -> None:
        self._url = expand(definition.settings.url or "")
        url = urlsplit(self._url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("its url must be an http:// or https:// address")
        self._on_loopback = bool(re.fullmatch(_LOOPBACK, url.hostname))
        self._headers = {name: text.strip() for name, text in expand_all(definition.settings.headers).items()}
        for name, text in self._headers.items():
            if not re.fullmatch(_HEADER, f"{name}\n{text}"):  # the library's message would show the value
                raise ValueError(f"its header {name} holds a character that cannot be sent")
        # The last word, as a server may repeat a token without its "Bearer".
        self.secrets = {name: text.rpartition(" ")[2] for name, text in self._headers.items()}
        self._refusal = ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(
                headers=self._headers,
                timeout=None,  # the start and each call have their own
                trust_env=not self._on_loopback,  # or a proxy would be asked for it
                event_hooks={"response": [self._note_status]},
            ) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def last_words(self) -> str:
        return self._refusal

    async def end(self) -> None:
        """Its process is not ours."""

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._refusal = f"HTTP {response.status_code}" if response.is_error else ""
