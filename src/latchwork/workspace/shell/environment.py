"""Build the environment that commands run in: the user's own, non-interactive and without secrets."""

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

from latchwork.utils.paths import project_folders
from latchwork.workspace.shell.processes import MARKS_VARIABLE, stat_fields

# These stop programs from waiting for a person, and from colouring their output.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    # Git keeps the message that it proposes, as in `rebase --continue`, and refuses an empty one.
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "false",
    "GIT_MERGE_AUTOEDIT": "no",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "NO_COLOR": "1",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",  # A timeout would otherwise lose what was printed.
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
    """Return the variables that commands do not get. `pass_env` has names, or patterns such as `AWS_*`."""
    secrets = {}
    for name, value in environ.items():
        is_secret = name in also_secret or _looks_secret(name)
        if value and is_secret and not any(fnmatchcase(name, pattern) for pattern in pass_env):
            secrets[name] = value
    return secrets


def user_environment(
    root: Path,
    environ: Mapping[str, str] = os.environ,
    pass_env: Collection[str] = (),
    also_secret: Collection[str] = (),
) -> dict[str, str]:
    """Return the environment for commands in `root`, with the project's virtualenv active instead of ours."""
    left_out = {*withheld(environ, pass_env, also_secret), *_DROPPED}
    environment = {name: value for name, value in environ.items() if name not in left_out}
    environment.setdefault("PATH", f"/usr/local/bin:{os.defpath}")
    folders = project_folders(root)
    agent_venv = Path(sys.prefix).resolve()
    runs_in_venv = sys.prefix != sys.base_prefix
    if runs_in_venv and not _belongs_to_project(agent_venv, folders[-1]):
        _deactivate(agent_venv, environment)
    project_venv = _find_virtualenv(folders)
    if project_venv:
        environment["PATH"] = f"{project_venv / 'bin'}{os.pathsep}{environment['PATH']}"
        environment["VIRTUAL_ENV"] = str(project_venv)
        environment.pop("PYTHONHOME", None)
    return environment | UNATTENDED | {"PWD": str(root)}


def hide_secrets_from_proc() -> None:
    """Stop child processes from reading this process's environment and memory.

    Call this before any thread is started. It cannot be undone, so the Python API never calls it.
    """
    if sys.platform != "linux":
        return
    from latchwork.workspace.sandbox import kernel

    # Each step needs something that may be missing: /proc, or the right to change capabilities.
    for step in (_blank_initial_environment, kernel.forbid_inspection, kernel.drop_ptrace_capability):
        with contextlib.suppress(OSError):
            step()


def _blank_initial_environment() -> None:
    """Zero the environment block that the process started with, which /proc shows whatever is unset later."""
    import ctypes

    start, end = map(int, stat_fields("self")[47:49])  # These fields are env_start and env_end.
    for name, value in os.environb.items():
        if name:
            os.putenv(name, value)  # This makes the C library point to a copy.
    for entry in ctypes.string_at(start, end - start).split(b"\0"):
        if not entry.startswith(f"{MARKS_VARIABLE}=".encode()):
            ctypes.memset(start, 0, len(entry))
        start += len(entry) + 1


def _looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper())) and not _HARMLESS_NAME.search(name.upper())


def _find_virtualenv(folders: list[Path]) -> Path | None:
    for folder in folders:
        for name in (".venv", "venv"):
            if os.access(folder / name / "bin/python", os.X_OK):
                return folder / name
    return None


def _belongs_to_project(agent_venv: Path, project: Path) -> bool:
    """Return whether our virtualenv lies in the project, or has the project installed in it."""
    if agent_venv.is_relative_to(project):
        return True
    for record in Path(sysconfig.get_path("purelib")).glob("*.dist-info/direct_url.json"):
        try:
            url = json.loads(record.read_bytes())["url"]
        except (OSError, ValueError, LookupError):
            continue
        if f"{url}/".startswith(f"{project.as_uri()}/"):
            return True
    return False


def _deactivate(agent_venv: Path, environment: dict[str, str]) -> None:
    """Deactivate our virtualenv. It stays last on PATH if it has the only interpreter or a test runner."""
    active_venv = environment.get("VIRTUAL_ENV")
    if active_venv and os.path.realpath(active_venv) == str(agent_venv):
        del environment["VIRTUAL_ENV"]
        environment.pop("VIRTUAL_ENV_PROMPT", None)
    venv_bin = agent_venv / "bin"
    entries = environment["PATH"].split(os.pathsep)
    venv_entries = [entry for entry in entries if os.path.realpath(entry) == str(venv_bin)]
    kept = [entry for entry in entries if entry not in venv_entries]
    has_other_python = any(shutil.which(name, path=os.pathsep.join(kept)) for name in ("python3", "python"))
    has_runner = any((venv_bin / runner).exists() for runner in _PYTHON_RUNNERS)
    if venv_entries and (has_runner or not has_other_python):
        kept.append(venv_entries[0])
    environment["PATH"] = os.pathsep.join(kept)
