"""Match the regular expressions of a JSON Schema, whose dialect is that of ECMA-262."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from latchwork.utils.text import clean

Matcher = Callable[[str], object]

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
# Without the flag `u`, ECMA-262 reads these as plain characters, which is never what their author meant.
_MISREAD_ESCAPES = frozenset("AaNpPUZz")


@cache
def compile_pattern(pattern: str) -> Matcher:
    """Return a function that searches a text. Raise `ValueError` if the pattern is valid in no dialect.

    A pattern that only Python can read, such as `(?i)a\\Z`, keeps Python's meaning.
    """
    import regress

    source = _ESCAPE.sub(_as_strict_escape, clean(pattern))
    is_misread = "{," in pattern or not _MISREAD_ESCAPES.isdisjoint(_ESCAPE.findall(pattern))
    for flags in ["u"] if is_misread else ["u", ""]:
        with suppress(regress.RegressError):
            regex = regress.Regex(source, flags)
            return lambda text: regex.find(clean(text))
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern).search
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _as_strict_escape(escape: re.Match[str]) -> str:
    """Spell an escape such as `\\-` by its code, because the flag `u` refuses needless escapes."""
    character = escape[1]
    if character.isascii():
        return escape[0] if character.isalnum() else f"\\x{ord(character):02x}"
    return character


def pattern_groups(schema: object) -> Iterator[list[str]]:
    """Yield each `pattern` as a list of one, and the keys of each `patternProperties` as a list."""
    if isinstance(schema, dict):
        if isinstance(schema.get("pattern"), str):
            yield [schema["pattern"]]
        if isinstance(schema.get("patternProperties"), dict):
            yield list(schema["patternProperties"])
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from pattern_groups(part)
