"""The folders outside a project in which package managers and compilers keep their downloads and builds."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from latchwork.workspace.sandbox.locations import expand, is_within, resolve_links

# These are the caches of each program. A tool's whole home is never listed, because it also contains the
# tool's config and programs that are on PATH. Those in `~/.cache` are listed so that they are made there.
_CACHES = {
    "python3": "$PIP_CACHE_DIR",
    "uv": "$UV_CACHE_DIR",
    "poetry": "$POETRY_CACHE_DIR",
    "hatch": "{caches}/hatch $HATCH_DATA_DIR/env",
    "pipenv": "{caches}/pipenv $WORKON_HOME",
    "pre-commit": "$PRE_COMMIT_HOME",
    "npm": "$npm_config_cache $NPM_CONFIG_CACHE {caches}/node-gyp $XDG_CACHE_HOME/node",
    "yarn": "$YARN_CACHE_FOLDER ~/.yarn/berry",
    "pnpm": "{caches}/pnpm $PNPM_HOME/store",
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
    "swift": "{caches}/org.swift.swiftpm",
    "zig": "$XDG_CACHE_HOME/zig",
}
_CARGO_LOCKS = "$CARGO_HOME/.package-cache $CARGO_HOME/.package-cache-mutate"
# These are the numbers of DARWIN_USER_TEMP_DIR and DARWIN_USER_CACHE_DIR, for which Python has no names.
_DARWIN_FOLDERS = (65537, 65538)


def cache_paths(shared: Sequence[Path]) -> list[Path]:
    """Return the caches that exist. A link in a `shared` folder is not followed: a command can make one."""
    paths = []
    for name in [*expand(" ".join([*_CACHES.values(), _CARGO_LOCKS])), *_darwin_folders()]:
        if not os.access(name, os.F_OK):
            continue
        path = resolve_links(name)
        leaves_shared_folder = (
            str(path) != name
            and not is_within(path, shared)
            and any(resolve_links(parent) in shared for parent in Path(name).parents)
        )
        if not leaves_shared_folder:
            paths.append(path)
    return paths


def _darwin_folders() -> list[str]:
    """Return the user's folders in which Apple's compilers and `xcrun` write, whatever TMPDIR says."""
    folders = []
    for number in _DARWIN_FOLDERS if sys.platform == "darwin" else ():
        with contextlib.suppress(OSError, ValueError):
            folders.append(os.confstr(number))
    return [folder for folder in folders if folder]


def make_caches(outside: Path) -> None:
    """Create the missing caches of the installed programs, except those that would lie in `outside`."""
    for program, names in _CACHES.items():
        missing = [path for path in expand(names) if not os.path.lexists(path)]
        if not missing or not shutil.which(program):
            continue
        for path in map(resolve_links, missing):
            if not path.is_relative_to(outside):
                with contextlib.suppress(OSError):
                    path.mkdir(parents=True)
