"""Where the user's config, our state and our caches live. The XDG rules hold on macOS too."""

import os
from pathlib import Path


def config_dir() -> Path | None:
    return _xdg("XDG_CONFIG_HOME", ".config")


def state_dir() -> Path | None:
    return _xdg("XDG_STATE_HOME", ".local/state")


def cache_dir() -> Path | None:
    return _xdg("XDG_CACHE_HOME", ".cache")


def home_dir() -> Path | None:
    """None where HOME is unset, as it is in some containers and cron jobs."""
    return _absolute("HOME")


def user_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid-{os.getuid()}"


def _xdg(variable: str, default: str) -> Path | None:
    if base := _absolute(variable):
        return base / "agent"
    home = home_dir()
    return home / default / "agent" if home else None


def _absolute(variable: str) -> Path | None:
    path = Path(os.environ.get(variable, ""))
    return path if path.is_absolute() else None
