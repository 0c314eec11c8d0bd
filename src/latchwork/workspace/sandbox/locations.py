"""Turn the entries of the sandbox's lists, such as `$CARGO_HOME/registry`, into paths."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from latchwork.utils.paths import home_dir

# An entry that starts with an unset variable is skipped unless the variable has a value here.
_DEFAULTS = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_DATA_HOME": "~/.local/share",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GOCACHE": "{caches}/go-build",
    "PIP_CACHE_DIR": "{caches}/pip",
    "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
    "POETRY_CACHE_DIR": "{caches}/pypoetry",
    "PRE_COMMIT_HOME": "$XDG_CACHE_HOME/pre-commit",
    "YARN_CACHE_FOLDER": "{caches}/yarn",
    "npm_config_cache": "~/.npm",
    "PNPM_HOME": "~/Library/pnpm" if sys.platform == "darwin" else "$XDG_DATA_HOME/pnpm",
    "HATCH_DATA_DIR": "{data}/hatch",
    "UV_TOOL_DIR": "$XDG_DATA_HOME/uv/tools",
    "WORKON_HOME": "$XDG_DATA_HOME/virtualenvs",
}


def is_within(path: Path, folders: Sequence[Path]) -> bool:
    """Return whether `path` is one of the folders or lies below one."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def resolve_links(path: str | Path) -> Path:
    """Resolve symlinks. Unlike `Path.resolve`, this does not raise on a loop."""
    return Path(os.path.realpath(path))


def existing_paths(names: str) -> list[Path]:
    """Return the resolved paths of those entries of a list that exist."""
    return [resolve_links(path) for path in expand(names) if os.access(path, os.F_OK)]


def expand(names: str) -> list[str]:
    """Return the absolute path of each entry of a list, leaving out those whose start is not known."""
    home = home_dir()
    paths = [_expand(name, str(home) if home else None) for name in names.split()]
    return [path for path in paths if path]


def _expand(name: str, home: str | None) -> str | None:
    is_mac = sys.platform == "darwin"
    name = name.format(
        caches="~/Library/Caches" if is_mac else "$XDG_CACHE_HOME",
        data="~/Library/Application Support" if is_mac else "$XDG_DATA_HOME",
        config="~/Library/Application Support" if is_mac else "$XDG_CONFIG_HOME",
        uid=os.getuid(),
    )
    if name.startswith("/"):
        return name
    first, slash, rest = name.partition("/")
    base = home if first == "~" else _variable_path(first.removeprefix("$"), home)
    if base is None:
        return None
    return base + slash + rest


def _variable_path(variable: str, home: str | None) -> str | None:
    """Return the first path in an environment variable if it is absolute, or else the default."""
    path = os.environ.get(variable, "").partition(os.pathsep)[0]
    if path.startswith("/"):
        return path
    if variable in _DEFAULTS:
        return _expand(_DEFAULTS[variable], home)
    return None
