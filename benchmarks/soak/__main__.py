"""`python -m benchmarks.soak`: runs the command under mixed faults, on Linux. Exits 1 on any violation."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.soak import judge, machine
from benchmarks.soak.trial import run_trial
from tests.support.warm import run_warm

_IN_PRIVATE_MOUNTS = "SOAK_IN_PRIVATE_MOUNTS"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each later run adds one")
    parser.add_argument("--replay", type=int, metavar="SEED", help="repeat one run, and print its output")
    parser.add_argument("--workers", type=int, default=3 * (os.cpu_count() or 1), help="runs at once")
    options = parser.parse_args()
    has_mounts = _IN_PRIVATE_MOUNTS in os.environ
    if not has_mounts and machine.can_have_private_mounts():
        command = [*machine.PRIVATE_MOUNTS, sys.executable, "-m", "benchmarks.soak", *sys.argv[1:]]
        os.execvpe(command[0], command, {**os.environ, _IN_PRIVATE_MOUNTS: "1"})

    replays = options.replay is not None
    seeds = [options.replay] if replays else range(options.seed, options.seed + options.runs)
    started, outcomes = time.monotonic(), []
    with ProcessPoolExecutor(min(options.workers, len(seeds)), initializer=_prepare_worker) as pool:
        for outcome in pool.map(partial(run_trial, has_mounts=has_mounts), seeds):
            outcomes.append(outcome)
            if len(outcomes) % 100 == 0:
                print(f"{len(outcomes)} of {len(seeds)}", file=sys.stderr)
            if replays:
                print(outcome.story)
            for kind, detail in outcome.violations:
                print(f"--replay {outcome.seed}: {kind}: {detail}", *outcome.tracebacks, sep="\n", flush=True)
    _summarize(outcomes, time.monotonic() - started)
    return int(any(outcome.violations for outcome in outcomes))


def _prepare_worker():
    machine.adopt_orphans()
    run_warm(["--version"], {}, "/", 60)  # starts the warm parent, so that it is not taken for a stray


def _summarize(outcomes, seconds):
    violated = Counter(kind for each in outcomes for kind in dict(each.violations))
    tables = {
        "Runs that met": Counter(fault for each in outcomes for fault in each.faults).most_common(),
        "Endings": Counter(each.ending for each in outcomes).most_common(),
        "Violations": [(kind, violated[kind]) for kind in judge.KINDS],
    }
    for title, rows in tables.items():
        print(f"\n{title}", *(f"{count:6}  {name}" for name, count in rows), sep="\n")
    print(f"\n{len(outcomes)} runs in {seconds:.0f} s")


if __name__ == "__main__":
    sys.exit(main())
