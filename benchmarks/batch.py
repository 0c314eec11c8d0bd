"""`python -m benchmarks.batch`: times `agent batch` beside `xargs -P`, and weighs its coordinator, on Linux.

Exits 1 if the batch takes over 1.1 times as long, or if the coordinator needs over 100 MiB.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.support.command import AGENT, Project
from tests.support.projects import FIX, RED, UNITTEST
from tests.support.server import ScriptedServer, finish

MOST_TIME = 1.1
MOST_MIB = 100
PROMPT = "Fix the test."


def model(request):
    return finish() if request.results else FIX


def make_fleet(folder, count):
    folder.mkdir()
    project = Project(folder).write(RED).commit()
    del project.env["AGENT_TESTS__COMPARE"]
    for number in range(count):
        subprocess.run(["cp", "-a", project.root, project.outside / f"r{number}"], check=True)
    (project.outside / "list").write_text("".join(f"r{number}\n" for number in range(count)))
    return project


def run(project, command):
    """Return the command's seconds, its own peak memory in MiB, and its exit status."""
    with ScriptedServer(model, split=False) as server:
        environment = project.env | {"AGENT_BASE_URL": server.url}
        started, peak = time.monotonic(), 0
        process = subprocess.Popen(command, cwd=project.outside, env=environment, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(OSError, TypeError):
                peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        return time.monotonic() - started, peak / 1024, process.returncode


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch", description=__doc__)
    parser.add_argument("--repositories", type=int, default=200)
    parser.add_argument("--listed", type=int, default=10_000, help="targets in the test of memory")
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    flags = ["--verify", UNITTEST, "--require", "proved", "-q"]
    batch = [AGENT, "batch", "list", PROMPT, "--out", "out", "--jobs", str(options.jobs), *flags]
    each = shlex.join([AGENT, "run", PROMPT, *flags, "-C"])
    xargs = ["sh", "-c", f"xargs -P {options.jobs} -n 1 {each} <list 2>/dev/null"]

    with tempfile.TemporaryDirectory() as scratch:
        seconds = {}
        for name, command in (("xargs", xargs), ("batch", batch)):
            project = make_fleet(Path(scratch, name), options.repositories)
            seconds[name], _, status = run(project, command)
            if status:
                sys.exit(f"{name} exited {status}")
        # The long list starts with the finished targets, so the results and the report have rows too.
        with (project.outside / "list").open("a") as listing:
            more = range(options.listed - options.repositories)
            listing.writelines(f'{{"repo": "file://{project.root}", "name": "u{n}"}}\n' for n in more)
        _, peak, _ = run(project, [*batch, "--limit", "20"])
        ended = (project.outside / "out/results.jsonl").read_text().count('"status":"completed"')
        if ended != options.repositories + 20:
            sys.exit(f"only {ended} targets completed")

    ratio = seconds["batch"] / seconds["xargs"]
    print(f"{options.repositories} repositories, {options.jobs} at once")
    print(f"xargs: {seconds['xargs']:.1f} s")
    print(f"batch: {seconds['batch']:.1f} s, {ratio:.2f} times as long, at most {MOST_TIME}")
    print(f"coordinator with {options.listed:,} targets listed: {peak:.0f} MiB, at most {MOST_MIB}")
    return int(ratio > MOST_TIME or peak > MOST_MIB)


if __name__ == "__main__":
    sys.exit(main())
