"""Resolve paths, and locate the user's folders and repository. The XDG rules apply on macOS too."""

import fcntl
import os
import stat
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path


class AmbiguousNameError(ValueError):
    """Several entries of a folder differ from a name only in their Unicode form."""


def config_dir() -> Path | None:
    """Return the folder of the user's config, or None if there is no home to put it in."""
    return _xdg("XDG_CONFIG_HOME", ".config")


def state_dir() -> Path | None:
    """Return the folder for sessions and snapshots, or None if there is no home to put it in."""
    return _xdg("XDG_STATE_HOME", ".local/state")


def cache_dir() -> Path | None:
    """Return the folder for caches, or None if there is no home to put it in."""
    return _xdg("XDG_CACHE_HOME", ".cache")


def home_dir() -> Path | None:
    """Return the user's home, or None where HOME is unset, as in some containers and cron jobs."""
    return _path_variable("HOME")


def absolute_path(name: str | Path, root: Path) -> Path:
    """Return the path that a name means in the folder `root`, without following links.

    A leading `~` is the user's home, unless `root` has an entry of that name.
    """
    path = Path(name)
    home = home_dir()
    # Taken literally, a write would make a folder called ~, which is dangerous to clean up.
    if home and path.parts[:1] == ("~",) and not (root / "~").exists():
        return home.joinpath(*path.parts[1:])
    return root / path


def real_path(path: Path, *, strict: bool = False) -> Path:
    """Return where an absolute path leads, through links and names stored in another Unicode form."""
    stored = Path()
    for name in path.parts:
        stored = stored_entry(stored, name, strict=strict)
    return Path(os.path.realpath(stored))


def stored_entry(folder: Path, name: str, *, strict: bool = False) -> Path:
    """Return `folder / name`, or the existing entry that differs only in Unicode form (NFC or NFD).

    If several do, return the first, or with `strict` raise AmbiguousNameError.
    """
    if name.isascii() or os.path.lexists(folder / name):
        return folder / name
    wanted = composed(name)
    equivalents = sorted(entry for entry in entry_names(folder) if composed(entry) == wanted)
    if strict and len(equivalents) > 1:
        raise AmbiguousNameError(f"fits several names that look alike: {', '.join(map(ascii, equivalents))}")
    return folder / (equivalents[0] if equivalents else name)


def in_any_case(folder: Path, name: str) -> Path:
    """Return `folder / name`, with each missing part replaced by an entry that differs only in case."""
    path = folder
    for part in Path(name).parts:
        if not os.path.lexists(path / part):
            wanted = composed(part).casefold()
            part = min(
                (each for each in entry_names(path) if composed(each).casefold() == wanted), default=part
            )
        path /= part
    return path


def composed(text: str) -> str:
    """Return the text in the Unicode form NFC, in which names are compared."""
    return unicodedata.normalize("NFC", text)


def entry_names(folder: Path) -> list[str]:
    """Return the names in a folder, or none if it cannot be read."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def repository_top(folder: Path) -> Path | None:
    """Return the top of the repository around a folder. Like git, skip a .git that is no repository."""
    for candidate in (folder, *folder.parents):
        if os.path.isfile(candidate / ".git") or os.path.lexists(candidate / ".git/HEAD"):  # noqa: PTH113
            return candidate
    return None


def project_folders(workspace: Path) -> list[Path]:
    """Return the workspace, and each folder above it up to the top of its repository."""
    start = workspace.resolve()
    top = repository_top(start) or start
    folders = [start, *start.parents]
    return folders[: folders.index(top) + 1]


def output_files() -> list[Path]:
    """Return the files that this process's stdout and stderr are redirected to."""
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
    """Return the user's login name, or their id if they have none, as in some containers."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid-{os.getuid()}"


def _xdg(variable: str, default: str) -> Path | None:
    if base := _path_variable(variable):
        return base / "agent"
    home = home_dir()
    return home / default / "agent" if home else None


def _path_variable(variable: str) -> Path | None:
    path = Path(os.environ.get(variable, ""))
    return path if path.is_absolute() else None


def own_python_environment() -> dict[str, str]:
    """Return the environment in which a Python child process imports the same modules as this one."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(entry for entry in sys.path if entry)}
