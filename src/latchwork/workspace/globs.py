"""Globs in the dialect of .gitignore, as regular expressions over paths with slashes."""

import re

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|\*+|.", re.DOTALL)
_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def translate(glob: str) -> str:
    """A regex for `fullmatch`, in which `**` crosses folders and `*` does not."""
    *folders, name = glob.split("/")
    regex = "".join("(?:[^/]++/)*" if folder == "**" else _segment(folder) + "/" for folder in folders)
    return regex + ("(?s:.+)" if name == "**" else _segment(name))


def expand_braces(glob: str) -> list[str]:
    if not (found := _BRACES.search(glob)):
        return [glob]
    before, after = glob[: found.start()], glob[found.end() :]
    return [each for option in found[1].split(",") for each in expand_braces(before + option + after)]


def _segment(segment: str) -> str:
    runs = [""]  # what stands between the stars
    for token in _TOKEN.findall(segment):
        if token[0] == "*":
            runs.append("")
        else:
            runs[-1] += _one_character(token)
    if len(runs) == 1:
        return runs[0]
    # Atomic groups keep `*a*a*a*b` from backtracking.
    return runs[0] + "".join(f"(?>[^/]*?{run})" for run in runs[1:-1]) + f"[^/]*{runs[-1]}"


def _one_character(token: str) -> str:
    if token == "?":
        return "[^/]"
    if len(token) < 3:
        return re.escape(token[-1])
    negated = token[1] in "!^"
    members = "".join(_member(*parts) for parts in _MEMBER.findall(token[1 + negated : -1]))
    return f"(?!/)[{'^' * negated}{members}]" if members else "(?!)"


def _member(named: str, low: str, high: str) -> str:
    if named:
        return _CLASSES.get(named, "")
    return f"{re.escape(low)}-{re.escape(high)}" if high > low else re.escape(low)
