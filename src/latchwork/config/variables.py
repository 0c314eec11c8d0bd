"""Expand the references to environment variables that some settings may contain."""

import os
import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*+)(?::-((?:(?!\$\{)[^}])*+))?\}")


def expand(text: str, environ: Mapping[str, str] = os.environ) -> str:
    """Replace `${VAR}` and `${VAR:-default}`. Raise ValueError for a variable that is not set.

    There is only one pass, so a variable's value is never expanded itself.
    """

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            raise ValueError(f"the variable {name} is not set")
        return environ[name]

    return _REFERENCE.sub(value_of, text)


def referenced_variables(text: str) -> list[str]:
    return [match[1] for match in _REFERENCE.finditer(text)]
