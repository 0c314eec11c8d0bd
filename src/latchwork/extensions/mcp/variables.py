"""`${VAR}` and `${VAR:-default}` in a server's settings."""

import os
import re
from collections.abc import Mapping

from pydantic import SecretStr

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*+)(?::-((?:(?!\$\{)[^}])*+))?\}")


def expand(text: str, environ: Mapping[str, str] = os.environ) -> str:
    """One pass, so a value is never expanded in its turn. Raises ValueError for an unset variable."""

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is not None:
            return environ.get(name) or default
        if name not in environ:
            raise ValueError(f"the variable {name} is not set")
        return environ[name]

    return _REFERENCE.sub(value_of, text)


def expand_all(table: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: expand(value.get_secret_value()) for name, value in table.items()}
