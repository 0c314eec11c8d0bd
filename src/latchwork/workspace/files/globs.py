"""Turn globs into regular expressions over paths with slashes, by way of wcmatch."""

import re
from collections.abc import Sequence
from functools import cache

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_WILDCARD = re.compile(r"[*?\[\\]")


def any_of(globs: Sequence[str]) -> str:
    """Return a regex for the paths that fit any glob. One without a slash fits a name at any depth.

    Raises ValueError if braces expand to too many globs.
    """
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.MATCHBASE | glob.CASE
    try:
        regexes, _ = glob.translate(globs, flags=flags)
    except Exception as error:  # The class of wcmatch's error for its limit is private.
        raise ValueError(str(error)) from error
    return "|".join(regexes)


def translate(glob: str) -> str:
    """Return a regex without anchors, in which `**` crosses folders and `*` does not.

    It is built one name at a time, because wcmatch's own `**` cannot be put inside a longer regex.
    """
    *folders, name = glob.split("/")
    regex = "".join("(?:[^/]++/)*" if folder == "**" else f"{_translate_name(folder)}/" for folder in folders)
    return regex + ("(?s:.+)" if name == "**" else _translate_name(name))


def expand_braces(glob: str) -> list[str]:
    """Return one glob for each choice in `{a,b}`."""
    braces = _BRACES.search(glob)
    if braces is None:
        return [glob]
    before, after = glob[: braces.start()], glob[braces.end() :]
    return [result for choice in braces[1].split(",") for result in expand_braces(before + choice + after)]


@cache
def _translate_name(name: str) -> str:
    if not _WILDCARD.search(name):
        return re.escape(name)
    from wcmatch import glob

    [regex], _ = glob.translate(name, flags=glob.DOTGLOB | glob.CASE)
    return str(regex).removeprefix("^").removesuffix("$").removesuffix(r"\Z")
