"""Reach an MCP server over streamable HTTP."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from latchwork.config.variables import expand
from latchwork.extensions.mcp.definitions import ServerDefinition, expand_all

MAX_MESSAGE_BYTES = 32 * 2**20  # The library's own limit on an event is too low for one screenshot.
_LOOPBACK_HOST = r"localhost|127(\.\d+){3}|::1"
_VALID_HEADER = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+\n[\t -~]*"
_UNKNOWN_SESSION = re.compile(rb"\bsession\b|not initialized", re.IGNORECASE)


class HttpTransport:
    """Reaches a server over streamable HTTP, and keeps the status of a failed request."""

    # A failed request leaves the session usable, so this transport never ends by itself.
    has_ended = False
    violation = ""

    def __init__(self, definition: ServerDefinition) -> None:
        self._url = expand(definition.settings.url or "")
        url = urlsplit(self._url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("its url must be an http:// or https:// address")
        self._on_loopback = bool(re.fullmatch(_LOOPBACK_HOST, url.hostname))
        self._headers = {name: text.strip() for name, text in expand_all(definition.settings.headers).items()}
        for name, text in self._headers.items():
            # This is checked here because the library's error message would show the value.
            if not re.fullmatch(_VALID_HEADER, f"{name}\n{text}"):
                raise ValueError(f"its header {name} holds a character that cannot be sent")
        # Only the last word is masked, because a server may repeat a token without its "Bearer".
        self.secrets = {name: text.rpartition(" ")[2] for name, text in self._headers.items()}
        self._error_status = ""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        async with (
            _BoundedClient(
                headers=self._headers,
                timeout=None,  # The start and each call have their own timeouts.
                trust_env=not self._on_loopback,  # A proxy could not reach a local server.
                event_hooks={"response": [self._record_status]},
            ) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def error_details(self) -> str:
        """Return the status of the last request, if it failed."""
        return self._error_status

    async def terminate(self) -> None:
        """Do nothing, because a remote server is not ours to end."""

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._error_status = f"HTTP {response.status_code}" if response.is_error else ""


class _BoundedClient(httpx2.AsyncClient):
    """Reads each response that is no stream of events up to a limit, which the library does not do."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        if is_stream or response.status_code == HTTPStatus.ACCEPTED:
            return response
        body = bytearray()
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    problem = f"it sent a message over the limit of {MAX_MESSAGE_BYTES / 2**20:g} MiB"
                    raise httpx2.RequestError(problem, request=request)
        status = response.status_code
        # The protocol's status for an unknown session is 404, but many servers answer 400.
        is_refused = status == HTTPStatus.BAD_REQUEST and MCP_SESSION_ID in request.headers
        if is_refused and _UNKNOWN_SESSION.search(body):
            status = HTTPStatus.NOT_FOUND
        headers = response.headers.copy()
        headers.pop("content-encoding", None)  # The body has been decoded.
        whole = httpx2.Response(status, headers=headers, content=bytes(body), request=request)
        whole.next_request = response.next_request
        return whole
