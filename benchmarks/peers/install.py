"""Installs the agents into the cache folder, through the user's own npm, pip and micromamba settings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.peers import CHECKOUT, BenchmarkError

CACHE = Path.home() / ".cache/latchwork-bench"
NODE_MAJOR = 24
NPM = {"codex": "@openai/codex@0.177.3", "pi": "@earendil-works/pi-coding-agent@1.10.0"}
PIP = {"mini": "mini-swe-agent==2.4.6"}
PATIENCE = 1800


def install(packages):
    if packages & NPM.keys() and not node_folder():
        _install_node()
    for name in sorted(packages):
        if name in NPM:
            _once(name, NPM[name], _npm, NPM[name])
        elif name in PIP:
            _once(name, f"{PIP[name]} {sys.version}", _virtualenv, PIP[name])
        else:
            _install_checkout(name)


def node_folder():
    """Where the right Node is, on PATH or else in the cache, or None."""
    for node in (shutil.which("node"), shutil.which("node", path=CACHE / "node/bin")):
        if node and output_of(node, "--version").startswith(f"v{NODE_MAJOR}."):
            return Path(node).parent
    return None


def size_of(path, *flags):
    """In MiB. Links are not followed, so a virtualenv's Python does not count."""
    return int(output_of("du", "-sk", *flags, path).split()[0]) / 1024


def output_of(*command, **how):
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE, **how
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchmarkError(f"could not run {command[0]}: {error}") from error
    if done.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout.strip()


def _once(name, recipe, fill, *arguments):
    """Fill a folder anew unless it was finished from this same recipe. Says whether it did."""
    folder, stamp = CACHE / name, CACHE / f"{name}.recipe"
    if folder.is_dir() and stamp.exists() and stamp.read_text() == recipe:
        return False
    print(f"installing {name} in {folder}", file=sys.stderr)
    stamp.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    fill(folder, *arguments)
    stamp.write_text(recipe)
    return True


def _install_checkout(name):
    """Our code is installed every time; its dependencies only when pyproject.toml has changed."""
    if not _once(name, (CHECKOUT / "pyproject.toml").read_text() + sys.version, _virtualenv, CHECKOUT):
        print("reinstalling this checkout", file=sys.stderr)
        _pip(CACHE / name, "--force-reinstall", "--no-deps", CHECKOUT)


def _install_node():
    if not shutil.which("micromamba"):
        raise BenchmarkError(f"put Node {NODE_MAJOR} on PATH, or micromamba to install it with")
    print(f"installing Node {NODE_MAJOR}", file=sys.stderr)
    shutil.rmtree(CACHE / "node", ignore_errors=True)
    output_of("micromamba", "create", "-y", "-p", CACHE / "node", "-c", "conda-forge", f"nodejs={NODE_MAJOR}")


def _npm(folder, package):
    path = f"{node_folder()}{os.pathsep}{os.environ['PATH']}"
    output_of("npm", "install", "--prefix", folder, package, env={**os.environ, "PATH": path})


def _virtualenv(folder, requirement):
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    _pip(folder, requirement)


def _pip(folder, *arguments):
    """pip lives in a folder of its own, so that it is no part of anyone's size."""
    _once("pip", sys.version, lambda home: output_of(sys.executable, "-m", "venv", home))
    pip = (CACHE / "pip/bin/python", "-I", "-m", "pip", "--python", folder / "bin/python")
    output_of(*pip, "install", "--compile", *arguments)
