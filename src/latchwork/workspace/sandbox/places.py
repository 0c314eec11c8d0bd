"""The places on a user's machine that the sandbox treats specially."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from latchwork.paths import home_dir

_SECRETS = """
    ~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.kube ~/.oci ~/.docker/config.json ~/.netrc ~/.git-credentials
    ~/.pypirc ~/.pgpass ~/.vault-token ~/.password-store ~/.gem/credentials ~/.bash_history ~/.zsh_history
    ~/.terraform.d/credentials.tfrc.json ~/.mozilla ~/Library/Keychains ~/.local/share/keyrings
    ~/.claude/.credentials.json ~/.codex/auth.json $CARGO_HOME/credentials $CARGO_HOME/credentials.toml
    $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/git/credentials $XDG_CONFIG_HOME/op
    $XDG_CONFIG_HOME/google-chrome $XDG_CONFIG_HOME/chromium $XDG_CACHE_HOME/huggingface/token
"""
# Whoever listens on these runs programs, or signs, outside the sandbox.
_SERVICES = """
    /run/docker.sock /var/run/docker.sock /run/containerd /run/podman /run/dbus /run/systemd/private
    ~/.docker/run ~/.docker/desktop $SSH_AUTH_SOCK /tmp/tmux-{uid} /run/user/{uid}/bus
    /run/user/{uid}/systemd /run/user/{uid}/docker.sock /run/user/{uid}/podman /run/user/{uid}/gnupg
    /run/user/{uid}/keyring
"""
# By the program that fills them. Never a tool's whole home, which has its config and programs on PATH.
_CACHES = {
    "python3": "$PIP_CACHE_DIR",
    "uv": "$UV_CACHE_DIR",
    "poetry": "$POETRY_CACHE_DIR",
    "pre-commit": "$PRE_COMMIT_HOME",
    "npm": "$npm_config_cache $NPM_CONFIG_CACHE {caches}/node-gyp $XDG_CACHE_HOME/node",
    "yarn": "$YARN_CACHE_FOLDER ~/.yarn/berry",
    "pnpm": "{caches}/pnpm ~/.local/share/pnpm/store",
    "bun": "~/.bun/install/cache",
    "deno": "{caches}/deno",
    "cargo": "$CARGO_HOME/registry $CARGO_HOME/git $CARGO_TARGET_DIR",
    "go": "$GOCACHE $GOMODCACHE $GOPATH/pkg",
    "mvn": "~/.m2/repository ~/.m2/wrapper",
    "java": "~/.gradle/caches ~/.gradle/wrapper ~/.gradle/daemon ~/.gradle/native ~/.gradle/.tmp",
    "dotnet": "~/.nuget/packages",
    "composer": "{caches}/composer",
    "bundle": "~/.bundle/cache",
    "ccache": "{caches}/ccache",
    "zig": "$XDG_CACHE_HOME/zig",
}
_CARGO_LOCKS = "$CARGO_HOME/.package-cache $CARGO_HOME/.package-cache-mutate"
_DEFAULTS = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_CACHE_HOME": "~/.cache",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GOCACHE": "{caches}/go-build",
    "PIP_CACHE_DIR": "{caches}/pip",
    "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
    "POETRY_CACHE_DIR": "{caches}/pypoetry",
    "PRE_COMMIT_HOME": "$XDG_CACHE_HOME/pre-commit",
    "YARN_CACHE_FOLDER": "{caches}/yarn",
    "npm_config_cache": "~/.npm",
}


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def secrets() -> list[Path]:
    return _existing(_SECRETS)


def services() -> list[Path]:
    return _existing(_SERVICES)


def temp_folders() -> list[Path]:
    return [real(tempfile.gettempdir()), *_existing("/tmp /var/tmp /dev/shm")]


def caches() -> list[Path]:
    return _existing(" ".join([*_CACHES.values(), _CARGO_LOCKS]))


def make_caches(outside: Path) -> None:
    """Only what exists can be opened for writing, so make the caches of the installed programs."""
    for program, names in _CACHES.items():
        missing = [path for path in _expand(names) if not os.path.lexists(path)]
        if missing and shutil.which(program):
            for path in map(real, missing):
                if not path.is_relative_to(outside):
                    with contextlib.suppress(OSError):
                        path.mkdir(parents=True)


def git_folders(top: Path) -> list[Path]:
    """Where a commit writes. A command can forge the pointers, so they must lead to this repository."""
    entry = top / ".git"
    own = _pointed_at(entry, "gitdir: ") or real(entry)
    if own.parent.name == "worktrees" and _pointed_at(own / "gitdir") == entry:
        folders = [own, own.parent.parent]
    elif own.is_relative_to(top) or any(own.is_relative_to(up / ".git/modules") for up in top.parents):
        folders = [own]
    else:
        return []
    return folders if all(os.path.lexists(folders[-1] / name) for name in ("HEAD", "objects")) else []


def _pointed_at(file: Path, prefix: str = "") -> Path | None:
    try:
        if not file.is_file():
            return None
        with file.open("rb") as opened:
            return real(file.parent / os.fsdecode(opened.readline(4096)).strip().removeprefix(prefix))
    except (OSError, ValueError):
        return None


def _existing(names: str) -> list[Path]:
    return [real(path) for path in _expand(names) if os.access(path, os.F_OK)]


def _expand(names: str) -> Iterator[str]:
    home = home_dir()
    return filter(None, (_locate(name, str(home or "")) for name in names.split()))


def _locate(name: str, home: str) -> str:
    """Empty if the name rests on a variable that is not set."""
    caches = "~/Library/Caches" if sys.platform == "darwin" else "$XDG_CACHE_HOME"
    base, slash, rest = name.format(caches=caches, uid=os.getuid()).partition("/")
    if base == "~":
        base = home
    elif base:
        variable = base.removeprefix("$")
        base = os.environ.get(variable, "").partition(os.pathsep)[0]
        if not base.startswith("/"):
            base = _locate(_DEFAULTS[variable], home) if variable in _DEFAULTS else ""
    else:
        return slash + rest
    return base and base + slash + rest
