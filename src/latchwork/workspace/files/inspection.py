"""Inspect a file's new text for lost content and for broken syntax."""

import json
import os
import re
import shlex
import shutil
import tomllib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

from latchwork.workspace.files.outline import languages_of, parse_python
from latchwork.workspace.shell.shell import Shell

_REMARK = re.compile(
    r"""(?:\#(?!!|\[|include|define|pragma|if|else|endif)"""
    r"""|//|\{?/\*|<!--|--|;|%|\(\*|\{-|::|rem\b|' |\"\"\").*"""
    r"""|\W*(?:\.\.\.|\u2026).*|[\[(<*_][^=,"]*\w \w[^=]*[\])>*_]""",
    re.IGNORECASE,
)
_TRAILING_REMARK = re.compile(r"\s(?:\#|//|/\*)\W*(?:\w+ \w|\.\.\.|\u2026)")
_ELLIPSIS = re.compile(r"\.\.\.(?!\w)|\u2026")
_DECLARED = re.compile(r"[^(=:{]*\w")
_MARKDOWN_SYNTAX = re.compile(r"#+ |---|\*\*|\[.*\]\(")
_MAX_REMARK = 160
_MIN_LOST_LINES = 4

MAX_CHECKED_CHARACTERS = 1_000_000
_TIMEOUT = 10
# A file parses if any of its commands accepts it. Each command comes with the suffix that it needs.
_COMMANDS = {
    ".js": (("node --check", ".mjs"), ("node --check", ".cjs")),
    ".mjs": (("node --check", ".mjs"),),
    ".cjs": (("node --check", ".cjs"),),
    ".go": (("gofmt -l", ".go"),),
    ".sh": (("bash -O extglob -n", ".sh"),),
    ".bash": (("bash -O extglob -n", ".sh"),),
    ".rb": (("ruby -c", ".rb"),),
    ".php": (("php -l", ".php"),),
}


def find_placeholder(path: str, before: str, after: str) -> tuple[str, int] | None:
    """Return the placeholder in `after`, if there is one, and the number of lines that it replaces."""
    old = [line.strip() for line in before.split("\n") if line.strip()]
    new = [line.strip() for line in after.split("\n")]
    known = set(old)
    is_markdown = "markdown" in languages_of(path)
    remarks = {
        number
        for number, line in enumerate(new)
        if line not in known and _is_remark(line) and not (is_markdown and _MARKDOWN_SYNTAX.match(line))
    }
    if not remarks:
        return None
    missing = Counter(old) - Counter(new)
    anchors = [(-1, -1), *_anchors(old, new, remarks), (len(new), len(old))]
    for (start, old_start), (end, old_end) in pairwise(anchors):
        between = range(start + 1, end)
        added = sum(1 for number in between if new[number] and number not in remarks)
        gap = old[old_start + 1 : old_end]
        # Lines that only moved elsewhere in the file are not lost.
        lost = min(len(gap) - added, sum(line in missing for line in gap))
        if lost < _MIN_LOST_LINES:
            continue
        for number in sorted(remarks.intersection(between)):
            if _ELLIPSIS.search(new[number]):
                return new[number], lost
            following = next((later for later in range(number + 1, end) if later not in remarks), None)
            describes_new_code = following is not None and new[following]
            # Without an ellipsis it takes more: a rewrite may well end in a comment of its own.
            if not describes_new_code and (not added or lost * 2 > len(old)):
                return new[number], lost
    return None


def _is_remark(line: str) -> bool:
    return 0 < len(line) <= _MAX_REMARK and bool(_REMARK.fullmatch(line) or _TRAILING_REMARK.search(line))


def _anchors(old: Sequence[str], new: Sequence[str], remarks: set[int]) -> list[tuple[int, int]]:
    """Pair lines of the new text, in order, with the old lines that they keep or declare again."""
    places: defaultdict[str, list[int]] = defaultdict(list)
    declarations: defaultdict[str, list[int]] = defaultdict(list)
    for number, line in enumerate(old):
        places[line].append(number)
        declarations[_declared(line)].append(number)
    anchors: list[tuple[int, int]] = []
    next_old = 0
    for number, line in enumerate(new):
        if not line or number in remarks:
            continue
        candidates = places.get(line) or declarations.get(_declared(line), [])
        index = bisect_left(candidates, next_old)
        # A line such as `}` fits many places, so it counts only directly after the last anchor.
        if index < len(candidates) and (len(candidates) == 1 or candidates[index] == next_old):
            anchors.append((number, candidates[index]))
            next_old = candidates[index] + 1
    return anchors


def _declared(line: str) -> str:
    """Return the start of a line up to its first bracket or value, such as `def total` or `limit`."""
    found = _DECLARED.match(line[:_MAX_REMARK])
    return found[0] if found else line


async def syntax_error(name: str, text: str, shell: Shell | None) -> str | None:
    """Return why the text does not parse as a file of this name; None if it does, or if that is unknown."""
    suffix = Path(name).suffix.lower()
    if len(text) > MAX_CHECKED_CHARACTERS:
        return None
    if parse := _PARSERS.get(suffix):
        return _parse_error(parse, text)
    if shell is None:
        return None
    errors = []
    for command, needed_suffix in _COMMANDS.get(suffix, ()):
        error = await _command_error(shell, command, needed_suffix, text)
        if error is None:
            return None
        errors.append(error)
    return errors[0] if errors else None


def _parse_error(parse: Callable[[str], object], text: str) -> str | None:
    try:
        parse(text)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})" if error.lineno else error.msg
    except ValueError as error:
        return " ".join(str(error).split())
    except RecursionError:
        return None
    return None


def _parse_yaml(text: str) -> None:
    import yaml

    try:
        for _event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass
    except yaml.YAMLError as error:
        raise ValueError(error) from None


async def _command_error(shell: Shell, command: str, suffix: str, text: str) -> str | None:
    if not shutil.which(command.split()[0], path=shell.environment.get("PATH")):
        return None
    copy = shell.scratch / f"syntax-{os.urandom(6).hex()}{suffix}"
    try:
        with copy.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
        result = await shell.run(f"{command} {shlex.quote(str(copy))}", timeout=_TIMEOUT)
    except OSError:
        return None
    finally:
        copy.unlink(missing_ok=True)
    # A failure that does not name the file is the program's own.
    if not result.exit_code or copy.name not in result.output:
        return None
    lines = result.output.replace(f"{copy}:", "line ").replace(str(copy), "the file").split("\n")
    messages = [
        line.strip() for line in lines if line.strip(" ^") and not line.startswith(("    at ", "Node.js"))
    ]
    return " | ".join(messages[:3])[:300]


_PARSERS: dict[str, Callable[[str], object]] = {
    ".py": parse_python,
    ".pyi": parse_python,
    ".json": json.loads,
    ".toml": tomllib.loads,
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
}
