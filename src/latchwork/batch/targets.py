"""Read a batch's list of repositories."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils.format import truncate_line
from latchwork.utils.text import parse_json

MAX_TARGETS = 100_000

_KEYS = ("repo", "name", "ref", "prompt", "verify")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_MAX_STEM = 60
_URL = re.compile(r"(?:https?|ssh|git|file)://", re.IGNORECASE)
_SCP_ADDRESS = re.compile(r"\w[\w.-]*@\w[\w.-]*:\S+")
_MAX_PROBLEMS = 10


@dataclass(frozen=True, slots=True)
class Target:
    """One repository of a batch, and what the list says about its job."""

    repo: str  # This is as it was written, less any credential.
    location: str = field(repr=False)  # This is the folder's real path, or the URL with its credential.
    is_url: bool
    line: int
    given_name: str | None = None
    ref: str | None = None
    prompt: str | None = None
    verify: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """What identifies the target, however the list is reordered and its credential renewed."""
        place = self.repo.rstrip("/").removesuffix(".git") if self.is_url else self.location
        return digest(place, self.ref, self.given_name)

    def names(self) -> Iterator[str]:
        """Yield the names that the target's folder could have, the best first."""
        if self.given_name:
            yield self.given_name
            return
        place = self.repo if self.is_url else self.location
        parts = re.split("[/:]", place.rstrip("/").removesuffix(".git").rstrip("/"))
        for words in ([parts[-1]], [*parts[-2:]], [parts[-1], self.key[:8]]):
            plain = (re.sub(r"[^A-Za-z0-9._-]+", "-", word).strip("._-")[:_MAX_STEM] for word in words)
            name = "-".join(filter(None, plain))
            if _NAME.fullmatch(name):
                yield name


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:20]


def parse_targets(text: str, label: str, base: Path) -> list[Target]:
    """Return the list's targets without duplicates, or raise with its bad lines. Folders are from `base`."""
    targets: dict[str, Target] = {}
    lines_by_name: dict[str, int] = {}
    problems: dict[int, str] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        # Lists that were joined with `cat` have a byte-order mark in the middle.
        line = line.lstrip("\ufeff").strip()
        if not line or line.startswith("#"):
            continue
        try:
            target = _parse_line(line, number, base)
            _require_no_clash(target, targets.setdefault(target.key, target), lines_by_name)
        except ValueError as problem:
            problems[number] = f"{label}, line {number}: {problem}"
        if len(problems) == _MAX_PROBLEMS:
            break
        if len(targets) > MAX_TARGETS:
            raise AgentError(ExitReason.USAGE, f"{label} has more than the limit of {MAX_TARGETS:,} targets")
    if problems:
        steps = ["give on each line a folder, a git URL, a # comment, or a JSON object with `repo`"]
        raise AgentError(ExitReason.USAGE, "\n".join(problems.values()), steps, {"lines": list(problems)})
    if not targets:
        raise AgentError(ExitReason.USAGE, f"{label} lists no target")
    return list(targets.values())


def _require_no_clash(target: Target, first: Target, lines_by_name: dict[str, int]) -> None:
    if (first.prompt, first.verify) != (target.prompt, target.verify):
        raise ValueError(f"line {first.line} has another job for this repository, so give each a `name`")
    if target.given_name and target is first:
        line = lines_by_name.setdefault(target.given_name.lower(), target.line)
        if line != target.line:
            raise ValueError(f"line {line} has the name {target.given_name} already")


def _parse_line(line: str, number: int, base: Path) -> Target:
    """Return the line's target. The text of a ValueError never has a URL, which may hold a credential."""
    if not line.startswith("{"):
        return _locate(line, number, base)
    try:
        fields = parse_json(line)
    except ValueError:
        raise ValueError("it is not valid JSON") from None
    for key, value in fields.items():
        if key not in _KEYS:
            raise ValueError(f"it has a key other than {', '.join(_KEYS)}")
        items = value if key == "verify" and isinstance(value, list) else [value]
        is_text = all(isinstance(item, str) and item.strip() and "\0" not in item for item in items)
        if value is not None and not is_text:
            raise ValueError(f"`{key}` must be text that is not empty")
    repo, name, ref, prompt, verify = map(fields.get, _KEYS)
    if repo is None:
        raise ValueError("it has no `repo`")
    if name and not _NAME.fullmatch(name):
        raise ValueError("`name` takes up to 100 letters, digits, dots, dashes and underscores")
    target = _locate(repo.strip(), number, base)
    if ref and not target.is_url:
        raise ValueError("`ref` is for a URL, since a folder is worked on as it is")
    if ref and (ref.startswith("-") or not ref.isprintable()):
        raise ValueError("`ref` must be a branch, a tag or a commit")
    commands = (verify,) if isinstance(verify, str) else tuple(verify or ())
    return replace(target, given_name=name, ref=ref, prompt=prompt, verify=commands)


def _locate(repo: str, number: int, base: Path) -> Target:
    if _URL.match(repo):
        return Target(_public_url(repo), repo, is_url=True, line=number)
    if "://" in repo:
        raise ValueError("a URL must start with https://, http://, ssh://, git:// or file://")
    folder = os.path.join(base, os.path.expanduser(repo))  # noqa: PTH111, PTH118 (These never raise.)
    if os.path.isdir(folder):  # noqa: PTH112
        folder = os.path.realpath(folder)
        is_bare = all(Path(folder, name).exists() for name in ("HEAD", "objects", "refs"))
        return Target(folder if is_bare else repo, folder, is_url=is_bare, line=number)
    if _SCP_ADDRESS.fullmatch(repo):
        return Target(repo, repo, is_url=True, line=number)
    shown = "it" if "@" in repo else repr(truncate_line(repo, 100))
    raise ValueError(f"{shown} is neither a folder nor a git URL")


def _public_url(url: str) -> str:
    """Return the URL without its password or token, or raise ValueError if that cannot be told apart."""
    try:
        parts = urlsplit(url)
        is_file = parts.scheme == "file"
        is_usable = url.isprintable() and (is_file or (parts.hostname and parts.port != 0 and " " not in url))
    except ValueError:
        is_usable = False
    if not is_usable or (not is_file and ("@" in parts.path or "?" in url or "#" in url)):
        raise ValueError("the URL is not valid; in a credential, write @ / ? and # as %40 %2F %3F and %23")
    user, _, host = parts.netloc.rpartition("@")
    if not user:
        return url
    # Over HTTP the user's name may itself be the token. Over SSH it is an account.
    account = "" if parts.scheme in ("http", "https") else user.partition(":")[0] + "@"
    return f"{parts.scheme}://{account}{host}{parts.path}"


def credentials_in(url: str) -> list[str]:
    """Return each form in which the URL's credential could be printed."""
    parts = urlsplit(url) if _URL.match(url) else None
    if parts is None:
        return []
    secret = parts.password or (parts.username if parts.scheme in ("http", "https") else None)
    return [secret, unquote(secret)] if secret else []
