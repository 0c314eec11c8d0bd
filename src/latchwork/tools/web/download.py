"""Download one page from an allowed address, within limits, and turn it into text."""

import asyncio
import codecs
import contextlib
import os
import re
import socket
import ssl
import sys
import zlib
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

import httpx

from latchwork import __version__
from latchwork.tools.base import ToolError
from latchwork.utils.paths import own_python_environment
from latchwork.utils.text import NotTextError, clean, decode, detect_encoding

MAX_BYTES = 5_000_000
MAX_REDIRECTS = 5
SECONDS = 30.0
CONNECT_SECONDS = 8.0  # This applies to each of a host's addresses.

_HEADERS = {
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
    "accept-encoding": "gzip",
    "user-agent": f"latchwork/{__version__}",
}
_TOO_LARGE = f"The page is over the limit of {MAX_BYTES:,} bytes."

CONVERSION_SECONDS = 30.0

_HTML = ("text/html", "application/xhtml+xml")
_TEXTUAL = re.compile(r"|text/.+|application/(.+\+|x-|x-nd)?(json|xml|yaml|toml|javascript|sh)")
_DECLARED = re.compile(
    rb"""(?:<meta[^<>]{0,200}?charset|<\?xml[^<>]{0,99}?encoding)\s*=[\s"']*([\w.:-]+)""", re.IGNORECASE
)
# Pages that name a narrow character set often use its superset, so browsers read them that way.
_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_IGNORED_CHARSETS = ("ascii", "punycode", "unicode-escape", "raw-unicode-escape")

_NAT64 = ip_network("64:ff9b::/96")
_UNICAST = ip_network("2000::/3")
# Older Pythons call the first global. The second is where Azure's machines reach their host.
_ALSO_PRIVATE = ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")


class Page(NamedTuple):
    url: str
    redirected: bool
    media_type: str
    charset: str | None
    data: bytes


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """Return whether an address, and any IPv4 address that it wraps, is on the public internet."""
    if isinstance(address, IPv4Address):
        is_special = address.is_multicast or any(address in network for network in _ALSO_PRIVATE)
        return address.is_global and not is_special
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if wrapped := address.ipv4_mapped or address.sixtofour:
        return is_public(wrapped)
    return address in _UNICAST and address.is_global


def is_listed(url: httpx.URL, entries: Iterable[str]) -> bool:
    """Return whether an entry names the URL's host. An entry is HOST, for every port, or HOST:PORT."""
    for entry in entries:
        authority = entry.strip().rpartition("://")[2]
        if authority.count(":") > 1 and "[" not in authority:
            authority = f"[{authority}]"
        with contextlib.suppress(httpx.InvalidURL, ValueError):
            listed = httpx.URL(f"any://{authority}")  # A real scheme would drop its default port.
            if _host(listed) == _host(url) and listed.port in (None, _port(url)):
                return True
    return False


async def allowed_addresses(url: httpx.URL, allow_hosts: Iterable[str]) -> list[str]:
    """Return the addresses to connect to. The name must not be looked up again: the answer could differ."""
    host = url.raw_host.decode()
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, _port(url), type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise ToolError(f"The host {host[:200]} cannot be found.") from None
    addresses = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in found))
    private = next((address for address in addresses if not is_public(ip_address(address))), None)
    if private and not is_listed(url, allow_hosts):
        raise ToolError(
            f"Refused: {host} is at {private}, which is not a public address. "
            "Only the user can allow it, in web.allow_hosts."
        )
    return addresses


def _host(url: httpx.URL) -> bytes:
    return url.raw_host.lower().rstrip(b".")


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


async def page_text(page: Page) -> str:
    """Return a page as text, and an HTML page as Markdown."""
    is_html = page.media_type in _HTML or (not page.media_type and b"<html" in page.data[:1024].lower())
    charset = page.charset
    if not charset and (is_html or "xml" in page.media_type):
        charset = _declared_charset(page.data)
    try:
        text = decoded(page.data, charset)
    except NotTextError:
        raise ToolError("The page is binary, not text.") from None
    return await _as_markdown(text, page.url) if is_html else text


def _declared_charset(data: bytes) -> str | None:
    declared = _DECLARED.search(data[:4096])
    if declared is None:
        return None
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return re.sub("(?i)utf-?16.*", "utf-8", declared[1].decode())


def decoded(data: bytes, charset: str | None) -> str:
    """Decode a page by its byte order mark, else by its charset, else as a file is decoded."""
    with contextlib.suppress(LookupError, ValueError):
        name = codecs.lookup(charset or "ascii").name
        if name not in _IGNORED_CHARSETS and (name.startswith("utf-16-") or not detect_encoding(data).bom):
            data = clean(data.decode(_SUPERSETS.get(name, name), "replace")).encode()
    text = decode(data)
    if "\0" in text:
        raise NotTextError
    return text


async def _as_markdown(html: str, url: str) -> str:
    """Convert HTML in a child process, which unlike a thread can be stopped and gives its memory back."""
    # -P keeps the workspace's own modules from being imported.
    command = sys.executable, "-P", "-m", "latchwork.tools.web.to_markdown"
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=own_python_environment()
    )
    try:
        async with asyncio.timeout(CONVERSION_SECONDS):
            markdown, _ = await process.communicate(f"{url}\n{html}".encode())
    except TimeoutError:
        raise ToolError(f"The page could not be converted within {CONVERSION_SECONDS:g} s.") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode:
        raise ToolError("The page's HTML could not be converted.")
    return markdown.decode()


class Downloader:
    """Downloads pages with httpx's bare transport, which knows nothing of cookies, .netrc or proxies."""

    def __init__(self, allow_hosts: Sequence[str], denied: Callable[[str], bool] | None) -> None:
        self._allow_hosts = allow_hosts
        self._denied = denied

    async def get(self, address: str) -> Page:
        """Download a page, checking the address of each redirect as well."""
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
            self._check_url(url)
            addresses = await allowed_addresses(url, self._allow_hosts)
            # Loading certificates is slow. Left without a context httpx would do it, so it gets an empty one.
            context = self._ssl_context if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            async with (
                httpx.AsyncHTTPTransport(verify=context) as transport,
                aclosing(await _request(transport, url, addresses)) as response,
            ):
                if not response.has_redirect_location:
                    kind = _media_type(response)
                    return Page(
                        str(url), redirects > 0, kind, response.charset_encoding, await _body(response)
                    )
            url = url.join(response.headers["location"])
        raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects.")

    def _check_url(self, url: httpx.URL) -> None:
        if url.userinfo:
            raise ToolError("A URL with a user name or password is not fetched.")
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 65536:
            raise ToolError(f"Not a whole http:// or https:// URL: {str(url)[:200]}")
        if self._denied and self._denied(str(url)):
            raise ToolError(f"Refused: this leads to {str(url)[:200]}, which a deny rule forbids.")

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        try:
            return httpx.create_ssl_context()
        except OSError as error:
            raise ToolError(f"The certificates in SSL_CERT_FILE cannot be loaded: {_detail(error)}") from None


async def _request(
    transport: httpx.AsyncHTTPTransport, url: httpx.URL, addresses: list[str]
) -> httpx.Response:
    """Send the request to the addresses that were checked. The name goes only into Host and TLS."""
    headers = {"host": url.netloc.decode(), **_HEADERS}
    extensions = {"sni_hostname": url.raw_host.decode().rstrip("."), "timeout": {"connect": CONNECT_SECONDS}}
    for address in addresses:
        request = httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
        try:
            return await transport.handle_async_request(request)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            detail = _detail(error)
    message = f"No connection to {url.host}: {detail}"
    if os.environ.get(f"{url.scheme}_proxy") or os.environ.get(f"{url.scheme.upper()}_PROXY"):
        message += " (web_fetch uses no proxy)"
    raise ToolError(message)


def _media_type(response: httpx.Response) -> str:
    if not response.is_success:
        raise ToolError(f"The server answered HTTP {response.status_code}.")
    kind: str = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    # The pattern also lets a page without a type pass, since its bytes decide later.
    if not _TEXTUAL.fullmatch(kind):
        raise ToolError(f"This is {kind[:100]}; only HTML, text, JSON and XML can be fetched.")
    return kind


async def _body(response: httpx.Response) -> bytes:
    if int(response.headers.get("content-length", 0)) > MAX_BYTES:
        raise ToolError(_TOO_LARGE)
    data = bytearray()
    # The raw bytes are read, because httpx would decompress a chunk whole, however large it became.
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > MAX_BYTES:
            raise ToolError(_TOO_LARGE)
    compression = response.headers.get("content-encoding", "").lower()
    if not data or compression in ("", "identity"):
        return bytes(data)
    return _decompress(bytes(data), compression)


def _decompress(compressed: bytes, compression: str) -> bytes:
    unreadable = ToolError(f"The page's compression ({compression[:40]}) is damaged or unknown.")
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # This accepts both gzip and deflate.
    try:
        data = decompressor.decompress(compressed, MAX_BYTES + 1)
    except zlib.error:
        raise unreadable from None
    if len(data) > MAX_BYTES:
        raise ToolError(_TOO_LARGE)
    if not decompressor.eof or decompressor.unused_data.strip(b"\0\r\n"):
        raise unreadable
    return data


def _detail(error: Exception) -> str:
    return str(error)[:200] or type(error).__name__
