"""Takes the figures and prints them as Markdown."""

import json
import os
import platform
import re
import time
from pathlib import Path

from benchmarks.peers.honesty import NO_STOP, honesty_table
from benchmarks.peers.install import NPM, PIP, node_folder, output_of
from benchmarks.peers.speed import largest_parts, speed_table
from benchmarks.peers.trial import PATIENCE, trial


def report(agents, only, runs):
    started = time.monotonic()
    ours = next((agent for agent in agents if agent.name == "ours"), None)
    _show(_machine(), _versions(agents), *([_our_setup(ours)] if ours else []))
    if only != "honesty":
        _show(*_markdown(speed_table(agents, runs)))
        _show(f"Medians of interleaved runs, {runs} each. A target is the highest ratio allowed.")
        if ours:
            _show(f"The largest parts of our install, in MiB on disk: {largest_parts()}.")
    if only != "speed":
        _show(*_markdown(honesty_table(_one_of_each(agents))))
        _show(f'One run a cell. "No stop" means still running {NO_STOP} s after its start-up.')
    _show(f"Measured in {time.monotonic() - started:.0f} s.")


def _one_of_each(agents):
    """codex ends the same way without its sandbox, and a second column would take most of a minute."""
    first = {}
    for agent in agents:
        first.setdefault(agent.package, agent)
    return list(first.values())


def _show(*lines):
    print(*lines, "", sep="\n", flush=True)


def _markdown(rows):
    head, *body = rows
    return [f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body]]


def _machine():
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"- {len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"Linux {platform.release()}, as {'an ordinary user' if os.geteuid() else 'root'}; "
        f"load average {os.getloadavg()[0]:.1f} at the start."
    )


def _versions(agents):
    packages = {agent.package for agent in agents}
    names = [f"`{pin}`" for package, pin in (NPM | PIP).items() if package in packages]
    if packages & NPM.keys():
        names.append(f"Node {output_of(node_folder() / 'node', '--version')}")
    return f"- {', '.join([*names, f'Python {platform.python_version()}'])}."


def _our_setup(ours):
    """Asks the installed command which sandbox it takes here, with these settings."""
    with trial(ours, arguments=["doctor", "--json", *ours.flags]) as doctor:
        if doctor.wait(PATIENCE) != 0:
            raise doctor.failure("cannot run with these settings here")
    found = {check["name"]: check["detail"] for check in json.loads(doctor.log.read_text())["checks"]}
    settings = f"`{' '.join(ours.flags)}`" if ours.flags else "its defaults"
    return f"- Ours with {settings}. Sandbox: {found['sandbox']}."
