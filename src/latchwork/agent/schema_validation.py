"""Validate a value against a JSON Schema. One with patterns needs `main`, in a process of its own.

A pattern can backtrack for hours, and while it does, no other thread of its process runs.
"""

import json
import re
import signal
import sys
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, exceptions, validators
from referencing import Registry

from latchwork.agent.schema_patterns import compile_pattern, pattern_groups
from latchwork.utils.format import truncate_line


def check_schema(schema: Any) -> None:
    """Raise `SchemaError` if the schema breaks the rules of its draft."""
    draft: Any = validators.validator_for(schema, Draft202012Validator)
    draft.check_schema(schema, format_checker=_formats(draft))


def validator_for(schema: Any) -> Any:
    """Return a validator for the schema's draft, which checks formats and fetches nothing."""
    draft = validators.validator_for(schema, Draft202012Validator)
    # An empty registry has no way to retrieve anything.
    return draft(schema, registry=Registry(), format_checker=_formats(draft))


def _formats(draft: Any) -> FormatChecker:
    formats = FormatChecker(())
    formats.checkers = dict(draft.FORMAT_CHECKER.checkers)
    formats.checks("regex", raises=ValueError)(_is_regex)
    return formats


def _is_regex(value: object) -> bool:
    return not isinstance(value, str) or bool(compile_pattern(value))


def first_error(schema: Any, value: Any) -> str | None:
    """Return the most telling way in which the value does not fit the schema, or None if it fits."""
    try:
        error = exceptions.best_match(validator_for(schema).iter_errors(value))
    except (ValueError, RecursionError, OverflowError) as unusable:
        return str(unusable)
    if error is None:
        return None
    return f"at {truncate_line(error.json_path, 100)}: {truncate_line(error.message, 400)}"


def main() -> None:
    """Read a schema, a value and a time limit from stdin, and write `first_error` to stdout, all as JSON."""
    schema, value, seconds = json.load(sys.stdin)
    # The alarm ends this process even if its parent has been killed.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    signal.setitimer(signal.ITIMER_REAL, seconds)
    _search_in_schema_dialect(schema)
    json.dump(first_error(schema, value), sys.stdout)


def _search_in_schema_dialect(schema: Any) -> None:
    """Make `re.search` use ECMA-262 for the schema's patterns, in this whole process.

    jsonschema calls it for four keywords, and has no way to choose another engine.
    """
    alternatives: dict[str, list[str]] = {}
    for group in pattern_groups(schema):
        # For `additionalProperties`, jsonschema joins the patterns into one.
        alternatives.setdefault("|".join(group), group)
        alternatives |= {pattern: [pattern] for pattern in group}

    def search(pattern: str, string: str, flags: int = 0) -> object:
        if pattern not in alternatives:
            return re.compile(pattern, flags).search(string)
        return any(compile_pattern(each)(string) for each in alternatives[pattern])

    re.search = search  # type: ignore[assignment]
