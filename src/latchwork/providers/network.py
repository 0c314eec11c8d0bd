"""Building the HTTP client, and naming what went wrong with a connection.

Proxies are chosen here because httpx sends loopback through them, and cannot read every NO_PROXY.
"""

import ipaddress
import itertools
import os
import ssl
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

import httpx

from latchwork.errors import AgentError, Ending
from latchwork.providers.base import ProviderError
from latchwork.providers.choose import Choice
from latchwork.providers.failures import TRY_LATER, redact

CONNECT_TIMEOUT = 10.0
_TRUST_STEP = "to trust a private CA, set SSL_CERT_FILE to a PEM file that holds its certificate"


def build_client(choice: Choice) -> httpx.AsyncClient:
    variable, proxy_url = find_proxy(choice, os.environ) or ("", "")
    secure = choice.base_url.startswith("https:") or proxy_url.startswith("https:")
    # Loading certificates is slow. Left without a context httpx would do it, so it gets an empty one.
    context = _trust() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        proxy_context = context if proxy_url.startswith("https:") else None
        proxy = httpx.Proxy(proxy_url, ssl_context=proxy_context) if proxy_url else None
        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        transport = httpx.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
    except ImportError:
        cause = f"{variable} names a SOCKS proxy, which needs the socksio package"
        raise AgentError(Ending.CONFIG, cause, [f"install socksio, or unset {variable}"]) from None
    except (ValueError, httpx.InvalidURL):  # their text may hold the proxy's password
        steps = [f"set {variable} to http://HOST:PORT, or unset it"]
        raise AgentError(Ending.CONFIG, f"{variable} is not a usable proxy address", steps) from None
    timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT)
    return httpx.AsyncClient(transport=transport, timeout=timeout, trust_env=False)


def find_proxy(choice: Choice, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """The variable that names the proxy for this endpoint, and its URL."""
    url = urlsplit(choice.base_url)
    port = url.port or (443 if url.scheme == "https" else 80)
    exempt = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).lower().replace(",", " ").split()
    if choice.on_loopback or any(_covers(entry, url.hostname or "", port) for entry in exempt):
        return None
    for variable in (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if value := environ.get(variable, "").strip():
            return variable, value if "://" in value else f"http://{value}"
    return None


def connection_error(error: Exception, choice: Choice) -> ProviderError:
    chain = list(itertools.islice(_causes(error), 20))
    meta = {"model": choice.name}
    if bad := next((each for each in chain if isinstance(each, ssl.SSLCertVerificationError)), None):
        cause = f"the certificate of {choice.host} is not trusted: {bad.verify_message}"
        return ProviderError(Ending.UNREACHABLE, cause, [_TRUST_STEP], meta)
    if isinstance(error, httpx.LocalProtocolError | httpx.InvalidURL):  # its text may hold the key
        steps = ["check --base-url, the key and model.api_version"]
        return ProviderError(Ending.CONFIG, "the address or a header cannot be sent as it is", steps, meta)
    detail = redact(_detail(error, chain), choice.key)[:200]
    if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        cause = f"the connection to {choice.host} broke before the reply was whole: {detail}"
        return ProviderError(Ending.PROVIDER, cause, [TRY_LATER], meta, retryable=True, lost=True)
    proxy = find_proxy(choice, os.environ)
    route = f" through the proxy in {proxy[0]}" if proxy else ""
    check = "start the server, or correct" if choice.on_loopback else "check the network, any proxy, and"
    cause = f"no connection to {choice.host}{route}: {detail}"
    return ProviderError(Ending.UNREACHABLE, cause, [f"{check} --base-url", TRY_LATER], meta, retryable=True)


def _trust() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        cause = f"the certificates in SSL_CERT_FILE cannot be loaded: {error.strerror or error}"
        raise AgentError(Ending.CONFIG, cause, [_TRUST_STEP]) from None


def _covers(entry: str, host: str, port: int) -> bool:
    entry = entry.rpartition("://")[2].rstrip("/")
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def _detail(error: Exception, chain: list[BaseException]) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return f"no answer in {CONNECT_TIMEOUT:g} s"
    if any(isinstance(each, ConnectionRefusedError) for each in chain):
        return "the connection was refused"
    return next(filter(None, map(str, chain)), type(error).__name__)
