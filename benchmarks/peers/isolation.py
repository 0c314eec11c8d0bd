"""Namespaces in which the agents reach only loopback, and which no process outlives."""

import os
import shutil
import subprocess

from benchmarks.peers import CHECKOUT, BenchmarkError
from benchmarks.peers.install import output_of

PROGRAMS = ("unshare", "setpriv", "ip", "git", "time")
_ADMIN_FOLDERS = ("/usr/sbin", "/sbin")


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *_ADMIN_FOLDERS]))
    if not found:
        raise BenchmarkError(f"no `{name}`: this needs Linux with util-linux, iproute2, git and GNU time")
    return found


def check_machine():
    for name in PROGRAMS:
        program(name)
    try:
        output_of(*_isolated(["true"]))
    except BenchmarkError as error:
        raise BenchmarkError(f"the agents are not run without a network namespace, and {error}") from error


def run_isolated(command):
    return subprocess.run(_isolated(command), cwd=CHECKOUT, stdin=subprocess.DEVNULL).returncode


def require_isolation():
    links = [
        line.split()[0] for line in output_of(program("ip"), "-brief", "link", "show", "up").splitlines()
    ]
    if links != ["lo"] or os.getppid() != 1:
        raise BenchmarkError("not in namespaces of its own with only loopback, so no agent is run")


def _isolated(command):
    unshare = [program("unshare"), "--net", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid():
        # Stay the same user, since the sandboxes treat root differently, and be privileged only for `ip`.
        unshare += ["--map-current-user", "--keep-caps"]
        command = [program("setpriv"), "--inh-caps=-all", "--ambient-caps=-all", *command]
    # The shell stays as process 1 to reap orphans. When it ends, the kernel ends all the rest.
    init = ["sh", "-c", '"$0" link set lo up && "$@"; exit $?', program("ip")]
    return [program("setpriv"), "--pdeathsig=KILL", *unshare, *init, *command]
