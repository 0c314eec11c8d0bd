"""The environment that commands run in: the user's own, unattended and without their secrets."""

import contextlib
import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from latchwork.paths import project_folders
from latchwork.workspace.processes import MARKS_VARIABLE, stat_fields

UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    # An editor that fails makes git say "supply the message using either -m or -F".
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false",
    "GIT_MERGE_AUTOEDIT": "no",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "NO_COLOR": "1",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",  # or a timeout would lose what was printed
}
_DROPPED = ("FORCE_COLOR", "CLICOLOR_FORCE", "PY_COLORS", "COLORTERM", "BASH_ENV")
_PYTHON_RUNNERS = ("pytest", "tox", "nox")

_SECRET_NAME = re.compile(
    r"(TOKENS?|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEYS?)(?![A-Z])"
    r"|(API|ACCESS|PRIVATE|SIGNING|ENCRYPTION|MASTER|LICENSE)_KEY"
    r"|_(KEY|PASS|PWD|PAT|AUTH)$"
)
_HARMLESS_NAME = re.compile(r"_(LIMIT|COUNT|LENGTH|TTL|TIMEOUT|BACKEND|DIR)$|(MAX|MIN|NUM)_(\w+_)?TOKENS$")


def withheld(
    environ: Mapping[str, str], pass_env: Collection[str] = (), also_secret: Collection[str] = ()
) -> dict[str, str]:
    """The variables that commands do not get. `pass_env` holds names, or patterns such as `AWS_*`."""
    return {
        name: value
        for name, value in environ.items()
        if value
        and (name in also_secret or _looks_secret(name))
        and not any(fnmatchcase(name, passed) for passed in pass_env)
    }


def user_environment(
    root: Path,
    environ: Mapping[str, str] = os.environ,
    pass_env: Collection[str] = (),
    also_secret: Collection[str] = (),
) -> dict[str, str]:
    left_out = {*withheld(environ, pass_env, also_secret), *_DROPPED}
    environment = {name: value for name, value in environ.items() if name not in left_out}
    environment.setdefault("PATH", f"/usr/local/bin:{os.defpath}")
    project = project_folders(root)
    ours = Path(sys.prefix).resolve()
    if sys.prefix != sys.base_prefix and not _belongs_to(project[-1], ours):
        _leave(ours, environment)
    if theirs := _virtualenv_in(project):
        environment["PATH"] = f"{theirs / 'bin'}{os.pathsep}{environment['PATH']}"
        environment["VIRTUAL_ENV"] = str(theirs)
        environment.pop("PYTHONHOME", None)
    return environment | UNATTENDED | {"PWD": str(root)}


def hide_secrets_from_proc() -> None:
    """Keep our environment and memory from our children. Call it before any thread is started."""
    if sys.platform != "linux":
        return
    from latchwork.workspace.sandbox import kernel

    # Each needs something that may be missing: /proc, or the right to change capabilities.
    for step in (_blank_first_environment, kernel.forbid_inspection, kernel.give_up_tracing):
        with contextlib.suppress(OSError):
            step()


def _blank_first_environment() -> None:
    """/proc shows the block that we were started with, whatever is unset later."""
    import ctypes

    start, end = map(int, stat_fields("self")[47:49])
    for name, value in os.environb.items():
        if name:
            os.putenv(name, value)  # the C library now points to a copy
    for entry in ctypes.string_at(start, end - start).split(b"\0"):
        if not entry.startswith(f"{MARKS_VARIABLE}=".encode()):
            ctypes.memset(start, 0, len(entry))
        start += len(entry) + 1


def _looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper())) and not _HARMLESS_NAME.search(name.upper())


def _virtualenv_in(folders: list[Path]) -> Path | None:
    candidates = (folder / name for folder in folders for name in (".venv", "venv"))
    return next((venv for venv in candidates if os.access(venv / "bin/python", os.X_OK)), None)


def _belongs_to(project: Path, ours: Path) -> bool:
    """Whether our virtualenv lies in the project, or has the project installed in it."""
    if ours.is_relative_to(project):
        return True
    for record in Path(sysconfig.get_path("purelib")).glob("*.dist-info/direct_url.json"):
        try:
            url = json.loads(record.read_bytes())["url"]
        except (OSError, ValueError, LookupError):
            continue
        if f"{url}/".startswith(f"{project.as_uri()}/"):
            return True
    return False


def _leave(ours: Path, environment: dict[str, str]) -> None:
    """Deactivate our virtualenv. It stays last on PATH if it has the only interpreter or a test runner."""
    if (active := environment.get("VIRTUAL_ENV")) and os.path.realpath(active) == str(ours):
        del environment["VIRTUAL_ENV"]
        environment.pop("VIRTUAL_ENV_PROMPT", None)
    folders = environment["PATH"].split(os.pathsep)
    own = [folder for folder in folders if os.path.realpath(folder) == str(ours / "bin")]
    others = [folder for folder in folders if folder not in own]
    has_python = any(shutil.which(name, path=os.pathsep.join(others)) for name in ("python3", "python"))
    needed = not has_python or any((ours / "bin" / runner).exists() for runner in _PYTHON_RUNNERS)
    environment["PATH"] = os.pathsep.join(others + own[:1] if needed else others)
