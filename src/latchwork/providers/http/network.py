"""Build the HTTP client, its URLs and its headers, and explain a failed connection.

Proxies are chosen here because httpx sends loopback through them, and cannot read every NO_PROXY.
"""

import ipaddress
import itertools
import os
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import httpx

from latchwork import __version__
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.base import ProviderError
from latchwork.providers.formats import anthropic
from latchwork.providers.http.errors import TRY_LATER, redact
from latchwork.providers.resolve import ModelConfig

CONNECT_TIMEOUT = 10.0
MAX_ERROR_BODY_BYTES = 64 << 10
_TRUST_STEP = "to trust a private CA, add it to the system's store, or name its PEM file in SSL_CERT_FILE"
_ONLY_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
# These are set for other programs, often to a company's CA alone, so they add to the system's store.
_MORE_CERTIFICATES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def build_client(config: ModelConfig) -> httpx.AsyncClient:
    """Return a client with the proxy and the certificates that this model's endpoint needs."""
    variable, proxy_url = find_proxy(config, os.environ) or ("", "")
    uses_tls = config.base_url.startswith("https:") or proxy_url.startswith("https:")
    # Loading certificates is slow, and httpx does it unless it is given a context.
    # Plain HTTP gets an empty one.
    context = _load_certificates() if uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        proxy_context = context if proxy_url.startswith("https:") else None
        proxy = httpx.Proxy(proxy_url, ssl_context=proxy_context) if proxy_url else None
        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        transport = httpx.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
    except ImportError:
        cause = f"{variable} names a SOCKS proxy, which needs the socksio package"
        raise AgentError(ExitReason.CONFIG, cause, [f"install socksio, or unset {variable}"]) from None
    except (ValueError, httpx.InvalidURL):
        # The error's own text is left out, because it may contain the proxy's password.
        steps = [f"set {variable} to http://HOST:PORT, or unset it"]
        raise AgentError(ExitReason.CONFIG, f"{variable} is not a usable proxy address", steps) from None
    timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT)
    return httpx.AsyncClient(transport=transport, timeout=timeout, trust_env=False)


def find_proxy(config: ModelConfig, environ: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the variable that names the proxy for this endpoint and the proxy's URL, or None."""
    url = urlsplit(config.base_url)
    port = url.port or (443 if url.scheme == "https" else 80)
    no_proxy = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    exemptions = no_proxy.lower().replace(",", " ").split()
    if config.on_loopback or any(_no_proxy_matches(entry, url.hostname or "", port) for entry in exemptions):
        return None
    for variable in (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        value = environ.get(variable, "").strip()
        if value:
            proxy_url = value if "://" in value else f"http://{value}"
            return variable, proxy_url
    return None


def connection_error(error: Exception, config: ModelConfig) -> ProviderError:
    """Return the error to report for an exception from httpx."""
    chain = list(itertools.islice(_exception_chain(error), 20))
    meta = {"model": config.name}
    for exception in chain:
        if isinstance(exception, ssl.SSLCertVerificationError):
            cause = f"the certificate of {config.host} is not trusted: {exception.verify_message}"
            return ProviderError(ExitReason.UNREACHABLE, cause, [_TRUST_STEP], meta)
    if isinstance(error, httpx.LocalProtocolError | httpx.InvalidURL):
        # The error's own text is left out, because it may contain the key.
        steps = ["check --base-url, the key and model.api_version"]
        return ProviderError(
            ExitReason.CONFIG, "the address or a header cannot be sent as it is", steps, meta
        )
    detail = redact(_detail(error, chain), config.key)[:200]
    if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        cause = f"the connection to {config.host} broke before the reply was whole: {detail}"
        return ProviderError(ExitReason.PROVIDER, cause, [TRY_LATER], meta, retryable=True, lost=True)
    proxy = find_proxy(config, os.environ)
    route = f" through the proxy in {proxy[0]}" if proxy else ""
    check = "start the server, or correct" if config.on_loopback else "check the network, any proxy, and"
    cause = f"no connection to {config.host}{route}: {detail}"
    return ProviderError(
        ExitReason.UNREACHABLE, cause, [f"{check} --base-url", TRY_LATER], meta, retryable=True
    )


def _load_certificates() -> ssl.SSLContext:
    """Return a context that trusts the certificates that variables name, and by default the system's."""
    if any(map(os.environ.get, _ONLY_CERTIFICATES)):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        variables = _ONLY_CERTIFICATES
    else:
        context = _system_certificates()
        variables = _MORE_CERTIFICATES
    for variable in filter(os.environ.get, variables):
        location = os.environ[variable]
        try:
            if variable == "SSL_CERT_DIR" or Path(location).is_dir():
                context.load_verify_locations(capath=location)
            else:
                context.load_verify_locations(cafile=location)
        except OSError as error:
            cause = f"the certificates in {variable} cannot be loaded: {error.strerror or error}"
            raise AgentError(ExitReason.CONFIG, cause, [_TRUST_STEP]) from None
    return context


def _system_certificates() -> ssl.SSLContext:
    import certifi
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())  # A slim container has no store of its own.
    return context


def _no_proxy_matches(entry: str, host: str, port: int) -> bool:
    """Return whether one entry of NO_PROXY covers this host and port."""
    entry = entry.rpartition("://")[2].rstrip("/")
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))


def _exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def _detail(error: Exception, chain: list[BaseException]) -> str:
    """Return a few words on what went wrong, from the first exception in the chain that has any."""
    if isinstance(error, httpx.ConnectTimeout):
        return f"no answer in {CONNECT_TIMEOUT:g} s"
    if any(isinstance(exception, ConnectionRefusedError) for exception in chain):
        return "the connection was refused"
    for exception in chain:
        if str(exception):
            return str(exception)
    return type(error).__name__


def endpoint_url(config: ModelConfig, path: str) -> str:
    """Return the URL of `path` under the model's base URL."""
    url = urlsplit(config.base_url)
    query = url.query
    if config.provider == "azure" and config.api_version:
        version = urlencode({"api-version": config.api_version})
        query = f"{query}&{version}" if query else version
    return url._replace(path=url.path + path, query=query).geturl()


def request_headers(config: ModelConfig) -> dict[bytes, bytes]:
    """Return the headers for a streamed request, including the key."""
    headers = {
        "content-type": "application/json",
        "accept": "text/event-stream",
        "accept-encoding": "identity",  # Compression delays events, and defeats the size limits.
        "user-agent": f"latchwork/{__version__}",
    }
    if config.preset.api_format == "anthropic" and not config.path:  # Vertex takes the version in the body.
        headers["anthropic-version"] = config.api_version or anthropic.API_VERSION
    if config.key:
        for name in config.key_headers:
            headers[name] = f"Bearer {config.key}" if name == "authorization" else config.key
    headers |= config.headers
    return {name.encode(): value.encode(errors="replace") for name, value in headers.items()}


async def read_into(body: bytearray, response: httpx.Response, limit: int) -> None:
    """Read at most `limit` bytes of a response into `body`, which keeps what came if the read fails."""
    async for chunk in response.aiter_bytes():
        body += chunk[: limit - len(body)]
        if len(body) >= limit:
            return
