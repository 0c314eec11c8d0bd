"""Match the patterns of rules against text, addresses and paths."""

import os
import posixpath
import re
from functools import cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from latchwork.utils.paths import absolute_path, composed, real_path
from latchwork.workspace.files.globs import expand_braces, translate

_TOKEN = re.compile(r"\\[*\\]|.", re.DOTALL)
_GLOB_CHARACTER = re.compile(r"[*?\[\\{]")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def matches(pattern: str, text: str) -> bool:
    """Return whether the pattern, in which `*` is any text, matches all of `text`.

    Unlike a regular expression this never backtracks, however many stars there are.
    """
    first, *others = literal_parts(pattern)
    if not others:
        return text == first
    if not text.startswith(first):
        return False
    offset = len(first)
    for part in others[:-1]:
        offset = text.find(part, offset)
        if offset < 0:
            return False
        offset += len(part)
    return text.endswith(others[-1], offset)


def escape(text: str) -> str:
    """Return the pattern that matches only this text."""
    return re.sub(r"[*\\]", r"\\\g<0>", text)


@cache
def literal_parts(pattern: str) -> tuple[str, ...]:
    """Return the unescaped text before, between and after the pattern's wildcards."""
    parts: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token == "*":
            parts.append([])
        else:
            parts[-1].append(token[-1])
    return tuple(map("".join, parts))


def denies_url(pattern: str, url: str) -> bool:
    """Return whether a deny pattern matches the URL, with any scheme, and any port unless it names one."""
    return matches(pattern, url) or _matches_url(pattern, url, strict=False)


def allows_url(pattern: str, url: str) -> bool:
    """Return whether an allow pattern matches the URL's scheme, host, port and path."""
    return _matches_url(pattern, url, strict=True)


def _matches_url(pattern: str, url: str, *, strict: bool) -> bool:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
        host = (parts.hostname or "").rstrip(".")
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return not strict
    if ":" in host:
        host = f"[{host}]"
    hosts = [f"{host}:{port}"]
    if not strict or port == _DEFAULT_PORTS.get(parts.scheme):
        hosts.append(host)
    target = _normalized_url_path(parts.path)
    if parts.query:
        target += f"?{unquote(parts.query)}"

    scheme, rest = pattern.split("://", 1) if re.match(r"[\w*]+://", pattern) else ("*", pattern)
    site, slash, path = rest.partition("/")
    if strict and not matches(scheme.lower(), parts.scheme):
        return False
    if slash and not matches("/" + unquote(path), target):
        return False
    return any(matches(site.lower(), spelling) for spelling in hosts)


def _normalized_url_path(path: str) -> str:
    normalized = posixpath.normpath("/" + unquote(path).lstrip("/"))
    if path.endswith("/") and normalized != "/":
        return normalized + "/"
    return normalized


class PathRules:
    """Matches the glob patterns of rules against paths, for one workspace."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._compiled: dict[tuple[str, bool], re.Pattern[str]] = {}

    def spellings(self, name: str) -> list[str]:
        """Return the absolute path as written, with its folder's links resolved, and fully resolved."""
        path = self._absolute(name)
        return [os.path.normpath(path), str(real_path(path.parent) / path.name), str(real_path(path))]

    def denies(self, pattern: str, spellings: list[str]) -> bool:
        """Return whether a deny pattern matches any spelling of a path.

        Letter case is ignored, as some file systems ignore it. A bare name matches outside the workspace too.
        """
        regex = self._regex(pattern, denying=True)
        return any(regex.match(composed(spelling)) for spelling in spellings)

    def allows(self, pattern: str, spellings: list[str]) -> bool:
        """Return whether an allow pattern matches the fully resolved path."""
        return bool(self._regex(pattern, denying=False).match(composed(spellings[-1])))

    def exact_pattern(self, name: str) -> str:
        """Return the pattern that matches only this path and what lies below it."""
        real = real_path(self._absolute(name))
        text = f"./{real.relative_to(self._root)}" if real.is_relative_to(self._root) else str(real)
        return _GLOB_CHARACTER.sub(r"\\\g<0>", text).replace(",", "[,]")

    def _absolute(self, name: str) -> Path:
        valid_name = name.replace("\0", "").encode(errors="replace").decode()
        return absolute_path(valid_name, self._root)

    def _regex(self, pattern: str, *, denying: bool) -> re.Pattern[str]:
        if (pattern, denying) not in self._compiled:
            self._compiled[pattern, denying] = self._compile(pattern, denying)
        return self._compiled[pattern, denying]

    def _compile(self, pattern: str, denying: bool) -> re.Pattern[str]:
        """Return a regular expression for the absolute paths that the pattern names, and all below them."""
        globs = [pattern] if "\\{" in pattern else expand_braces(pattern)
        if denying:
            # Brackets are also tried literally, for names such as app/[id]/page.tsx.
            globs += [re.sub(r"(?<!\\)\[", r"\\[", glob) for glob in globs if "[" in glob]
        alternatives = []
        for glob in globs:
            alternatives += self._alternatives(glob, denying)
        source = rf"(?:{'|'.join(alternatives)})(?:/|\Z)"
        return re.compile(composed(source), re.IGNORECASE if denying else 0)

    def _alternatives(self, glob: str, denying: bool) -> list[str]:
        """Return a regular expression for each way to read the glob."""
        glob = glob.rstrip("/") or "/"
        alternatives = self._anchored(glob, denying)
        if glob.startswith("/") and denying:  # In .gitignore, a leading slash means the top of the project.
            alternatives += self._anchored("." + glob, denying)
        is_bare_name = "/" not in glob and glob not in ("~", ".", "..")
        if is_bare_name or glob.startswith("**/"):
            root = _folder_regex(str(self._root))
            at_any_depth = translate(f"**/{glob.removeprefix('**/')}")
            alternatives.append(f"{root}/{at_any_depth}")
            if denying:
                alternatives.append(rf"(?!{root}(?:/|\Z))/{at_any_depth}")
        return alternatives

    def _anchored(self, glob: str, denying: bool) -> list[str]:
        """Return regular expressions for the glob read as a path, absolute or from the workspace's root.

        The part before the first wildcard may be a link or lead through one, so it is also tried resolved.
        """
        parts = glob.split("/")
        literal = list(takewhile(lambda part: not _GLOB_CHARACTER.search(part), parts))
        remainder = parts[len(literal) :]
        default_prefix = "/" if glob.startswith("/") else "."
        prefix = self._absolute("/".join(literal) or default_prefix)
        suffix = "/" + translate("/".join(remainder)) if remainder else ""
        prefixes = {os.path.normpath(prefix)}
        # A link that the model makes in the workspace must not widen an allow rule.
        if denying or not prefix.is_relative_to(self._root):
            prefixes.add(str(real_path(prefix)))
        return [_folder_regex(folder) + suffix for folder in prefixes]


def _folder_regex(path: str) -> str:
    return re.escape(path.rstrip("/"))
