"""Where the user's config, our state and our caches live. The XDG rules hold on macOS too."""

import fcntl
import os
import stat
import sys
from contextlib import suppress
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


def repository_top(folder: Path) -> Path | None:
    """Like git, this passes over a stray .git folder that holds no repository."""
    for each in (folder, *folder.parents):
        if os.path.isfile(each / ".git") or os.path.lexists(each / ".git/HEAD"):  # noqa: PTH113
            return each
    return None


def project_folders(workspace: Path) -> list[Path]:
    """From the workspace up to the repository's top. Outside a repository, the workspace alone."""
    start = workspace.resolve()
    folders = [start, *start.parents]
    return folders[: folders.index(repository_top(start) or start) + 1]


def output_files() -> list[Path]:
    """The files that our stdout and stderr are redirected to."""
    found = []
    for descriptor in (1, 2):
        with suppress(OSError):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                continue
            if sys.platform == "darwin":
                name = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
                found.append(Path(os.fsdecode(name)))
            else:
                found.append(Path(f"/proc/self/fd/{descriptor}").readlink())
    return found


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
