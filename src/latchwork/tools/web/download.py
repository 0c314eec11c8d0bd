"""Gets one page, within limits, judging each redirect as if it had been asked for."""

import asyncio
import os
import ssl
import zlib
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import NamedTuple

import httpx

from latchwork import __version__
from latchwork.tools.base import ToolError
from latchwork.tools.web.addresses import admitted
from latchwork.tools.web.content import is_textual

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 5
SECONDS = 30.0
CONNECT_SECONDS = 8.0  # for each of a host's addresses

_HEADERS = {
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
    "accept-encoding": "gzip",
    "user-agent": f"latchwork/{__version__}",
}
_TOO_LARGE = f"The page is over the limit of {MAX_BYTES:,} bytes."


class Page(NamedTuple):
    url: str
    redirected: bool
    media_type: str
    charset: str | None
    data: bytes


class Downloader:
    """Works with httpx's bare transport, which knows nothing of cookies, .netrc or proxies."""

    def __init__(self, allow_hosts: Sequence[str], denied: Callable[[str], bool] | None) -> None:
        self._allow_hosts = allow_hosts
        self._denied = denied

    async def get(self, address: str) -> Page:
        try:
            async with asyncio.timeout(SECONDS):
                return await self._follow(httpx.URL(address.strip()))
        except TimeoutError:
            raise ToolError(f"The page did not arrive within {SECONDS:g} s.") from None
        except (httpx.InvalidURL, ValueError) as error:
            raise ToolError(f"Not a usable URL: {str(error)[:200]}") from None
        except (httpx.HTTPError, OSError) as error:
            raise ToolError(f"The connection broke: {_detail(error)}") from None

    async def _follow(self, url: httpx.URL) -> Page:
        for redirects in range(MAX_REDIRECTS + 1):
            self._vet(url)
            addresses = await admitted(url, self._allow_hosts)
            # Loading certificates is slow. Left without a context httpx would do it, so it gets an empty one.
            trust = self._trust if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            async with (
                httpx.AsyncHTTPTransport(verify=trust) as transport,
                aclosing(await _request(transport, url, addresses)) as response,
            ):
                if not response.has_redirect_location:
                    kind = _media_type(response)
                    return Page(
                        str(url), redirects > 0, kind, response.charset_encoding, await _body(response)
                    )
            url = url.join(response.headers["location"])
        raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects.")

    def _vet(self, url: httpx.URL) -> None:
        if url.userinfo:
            raise ToolError("A URL with a user name or password is not fetched.")
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 65536:
            raise ToolError(f"Not a whole http:// or https:// URL: {str(url)[:200]}")
        if self._denied and self._denied(str(url)):
            raise ToolError(f"Refused: this leads to {str(url)[:200]}, which a deny rule forbids.")

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        try:
            return httpx.create_ssl_context()
        except OSError as error:
            raise ToolError(f"The certificates in SSL_CERT_FILE cannot be loaded: {_detail(error)}") from None


async def _request(
    transport: httpx.AsyncHTTPTransport, url: httpx.URL, addresses: list[str]
) -> httpx.Response:
    """Connects to the very addresses that were judged; the name goes only into Host and TLS."""
    headers = {"host": url.netloc.decode(), **_HEADERS}
    extensions = {"sni_hostname": url.raw_host.decode().rstrip("."), "timeout": {"connect": CONNECT_SECONDS}}
    for address in addresses:
        request = httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
        try:
            return await transport.handle_async_request(request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            detail = _detail(error)
    proxied = any(os.environ.get(name) for name in (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY"))
    raise ToolError(
        f"No connection to {url.host}: {detail}" + (" (web_fetch uses no proxy)" if proxied else "")
    )


def _media_type(response: httpx.Response) -> str:
    if not response.is_success:
        raise ToolError(f"The server answered HTTP {response.status_code}.")
    kind: str = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not is_textual(kind):
        raise ToolError(f"This is {kind[:100]}; only HTML, text, JSON and XML can be fetched.")
    return kind


async def _body(response: httpx.Response) -> bytes:
    if int(response.headers.get("content-length", 0)) > MAX_BYTES:
        raise ToolError(_TOO_LARGE)
    data = bytearray()
    async for chunk in response.aiter_raw():  # httpx would unpack a chunk whole, however large it became
        data += chunk
        if len(data) > MAX_BYTES:
            raise ToolError(_TOO_LARGE)
    packing = response.headers.get("content-encoding", "").lower()
    return _unpacked(bytes(data), packing) if data and packing not in ("", "identity") else bytes(data)


def _unpacked(packed: bytes, packing: str) -> bytes:
    unreadable = ToolError(f"The page's compression ({packing[:40]}) is damaged or unknown.")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes both gzip and deflate
    try:
        data = unpacker.decompress(packed, MAX_BYTES + 1)
    except zlib.error:
        raise unreadable from None
    if len(data) > MAX_BYTES:
        raise ToolError(_TOO_LARGE)
    if not unpacker.eof or unpacker.unused_data.strip(b"\0\r\n"):
        raise unreadable
    return data


def _detail(error: Exception) -> str:
    return str(error)[:200] or type(error).__name__
