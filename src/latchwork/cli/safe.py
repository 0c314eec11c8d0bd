"""Other people's text, made unable to pass for our own lines or for a CI runner's command."""

import re

from latchwork.text import printable

GUTTER = "│ "
# Azure, GitHub and TeamCity act on these wherever they stand in a line.
_RUNNER_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
_GITHUB_COMMAND = re.compile(r"^(?=[^\S\n]*::)", re.MULTILINE)


def inert(text: str) -> str:
    return _RUNNER_COMMAND.sub("# #", printable(text))


def one_line(text: str) -> str:
    return " ".join(inert(text).splitlines())


def behind_gutter(text: str, indent: str = "  ") -> str:
    return "\n".join(f"{indent}{GUTTER}{line}".rstrip() for line in inert(text).split("\n"))


def inert_in_ci(text: str) -> str:
    """For the answer on stdout, which has no gutter: only a line that is a command gets one."""
    return _GITHUB_COMMAND.sub(GUTTER, inert(text))


def inert_json(document: str) -> str:
    """The same JSON value, with no raw control character or runner's command in it."""
    document = _RUNNER_COMMAND.sub(r"#\\u0023", document)
    return re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", document)
