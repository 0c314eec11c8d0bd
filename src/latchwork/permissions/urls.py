"""Rules on addresses. Scheme, host and path are matched apart, so that a path cannot pose as a host."""

import posixpath
import re
from urllib.parse import unquote, urlsplit

from latchwork.permissions.wildcards import fits

_USUAL_PORTS = {"http": 80, "https": 443}


def denies(pattern: str, url: str) -> bool:
    """Whichever the scheme, and on any port unless the pattern names one."""
    return fits(pattern, url) or _fits(pattern, url, strict=False)


def allows(pattern: str, url: str) -> bool:
    return _fits(pattern, url, strict=True)


def _fits(pattern: str, url: str, *, strict: bool) -> bool:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
        host, port = (parts.hostname or "").rstrip("."), parts.port or _USUAL_PORTS.get(parts.scheme)
    except ValueError:
        return not strict
    host = f"[{host}]" if ":" in host else host
    hosts = [f"{host}:{port}"]
    if not strict or port == _USUAL_PORTS.get(parts.scheme):
        hosts.append(host)
    scheme, rest = pattern.split("://", 1) if re.match(r"[\w*]+://", pattern) else ("*", pattern)
    site, slash, path = rest.partition("/")
    target = _plain_path(parts.path) + (f"?{unquote(parts.query)}" if parts.query else "")
    return (
        (not strict or fits(scheme.lower(), parts.scheme))
        and any(fits(site.lower(), each) for each in hosts)
        and (not slash or fits("/" + unquote(path), target))
    )


def _plain_path(path: str) -> str:
    plain = posixpath.normpath("/" + unquote(path).lstrip("/"))
    return plain + "/" if path.endswith("/") and plain != "/" else plain
