"""Overhead and honesty beside other coding agents, as Markdown tables. See benchmarks/README.md."""

import argparse
import fcntl
import shutil
import signal
import sys

from benchmarks.peers import BenchmarkError
from benchmarks.peers.agents import every_agent
from benchmarks.peers.install import CACHE, install
from benchmarks.peers.isolation import check_machine, require_isolation, run_isolated
from benchmarks.peers.report import report
from benchmarks.peers.trial import SCRATCH

INSIDE = "--inside"


def parse(arguments):
    names = [agent.name for agent in every_agent()]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--only", choices=["speed", "honesty"], help="print just this table")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="rounds of timing (default: 5)")
    parser.add_argument("--agents", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for ours")
    parser.add_argument(INSIDE, action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def install_and_measure(agents, arguments):
    """Installs with the network, then starts this program again without it."""
    check_machine()
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchmarkError(f"another run is using {CACHE}") from None
        install({agent.package for agent in agents})
        SCRATCH.mkdir(exist_ok=True)
        try:
            return run_isolated([sys.executable, "-m", __package__, INSIDE, *arguments])
        finally:
            shutil.rmtree(SCRATCH, ignore_errors=True)


def main(arguments):
    options = parse(arguments)
    agents = [agent for agent in every_agent(options.set) if agent.name in options.agents]
    try:
        if not options.inside:
            return install_and_measure(agents, arguments)
        require_isolation()
        report(agents, options.only, options.runs)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
