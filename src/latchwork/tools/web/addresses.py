"""Which addresses a page may come from."""

import asyncio
import contextlib
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from latchwork.tools.base import ToolError

_NAT64 = ip_network("64:ff9b::/96")
_UNICAST = ip_network("2000::/3")
# Older Pythons call the first global. The second is where Azure's machines reach their host.
_ALSO_PRIVATE = ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not (address.is_multicast or any(address in n for n in _ALSO_PRIVATE))
    inner = (
        IPv4Address(address.packed[-4:]) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
    )
    return is_public(inner) if inner else address in _UNICAST and address.is_global


def is_listed(url: httpx.URL, entries: Iterable[str]) -> bool:
    """An entry is a host, for every port, or HOST:PORT."""
    for entry in entries:
        authority = entry.strip().rpartition("://")[2]
        if authority.count(":") > 1 and "[" not in authority:
            authority = f"[{authority}]"
        with contextlib.suppress(httpx.InvalidURL, ValueError):
            listed = httpx.URL(f"any://{authority}")  # under a real scheme, its usual port would vanish
            if _host(listed) == _host(url) and listed.port in (None, _port(url)):
                return True
    return False


async def admitted(url: httpx.URL, allow_hosts: Iterable[str]) -> list[str]:
    """The addresses to connect to. The name must not be looked up again: the answer could differ."""
    host = url.raw_host.decode()
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, _port(url), type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise ToolError(f"The host {host[:200]} cannot be found.") from None
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    private = next((each for each in addresses if not is_public(ip_address(each))), None)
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
