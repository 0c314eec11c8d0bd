"""`python -m benchmarks.soak`: runs the command under mixed faults, on Linux. Exits 1 on any violation."""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.soak import judge, machine
from benchmarks.soak.attempts_trial import AttemptsTrial
from benchmarks.soak.batch_trial import BatchTrial
from benchmarks.soak.bulk_trial import BulkTrial
from benchmarks.soak.evidence_trial import EvidenceTrial
from benchmarks.soak.mixed_trial import MixedTrial
from benchmarks.soak.output_trial import OutputTrial
from benchmarks.soak.stuck_trial import StuckTrial
from benchmarks.soak.undo_trial import UndoTrial
from tests.support.warm import WarmProcess

_IN_PRIVATE_MOUNTS = "SOAK_IN_PRIVATE_MOUNTS"
# Each kind of run has its share of the seeds, in percent.
_KINDS = {
    "attempts": (AttemptsTrial, 25),
    "stuck": (StuckTrial, 6),
    "undo": (UndoTrial, 9),
    "bulk": (BulkTrial, 3),
    "output": (OutputTrial, 6),
    "evidence": (EvidenceTrial, 8),
    "batch": (BatchTrial, 4),
    "mixed": (MixedTrial, 39),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each later run adds one")
    parser.add_argument("--replay", type=int, metavar="SEED", help="repeat one run, and print its output")
    parser.add_argument("--workers", type=int, default=3 * (os.cpu_count() or 1), help="runs at once")
    parser.add_argument("--kind", action="append", choices=_KINDS, help="use only its seeds; repeatable")
    options = parser.parse_args()
    has_mounts = _IN_PRIVATE_MOUNTS in os.environ
    if not has_mounts and machine.can_have_private_mounts():
        command = [*machine.PRIVATE_MOUNTS, sys.executable, "-m", "benchmarks.soak", *sys.argv[1:]]
        os.execvpe(command[0], command, {**os.environ, _IN_PRIVATE_MOUNTS: "1"})

    replays = options.replay is not None
    seeds = [options.replay] if replays else list(itertools.islice(_seeds(options), options.runs))
    abilities = machine.Abilities(has_mounts, machine.has_bubblewrap())
    started, outcomes = time.monotonic(), []
    with ProcessPoolExecutor(min(options.workers, len(seeds)), initializer=_prepare_worker) as pool:
        for outcome in pool.map(partial(run_trial, abilities=abilities), seeds):
            outcomes.append(outcome)
            if len(outcomes) % 100 == 0:
                print(f"{len(outcomes)} of {len(seeds)}", file=sys.stderr)
            if replays:
                print(outcome.story)
            for kind, detail in outcome.violations:
                print(f"--replay {outcome.seed}: {kind}: {detail}", *outcome.tracebacks, sep="\n", flush=True)
    _summarize(outcomes, time.monotonic() - started)
    return int(any(outcome.violations for outcome in outcomes))


def _seeds(options):
    """Yields the seeds to run. The kinds that were asked for take turns."""
    if not options.kind:
        yield from itertools.count(options.seed)
    turns = [_seeds_of(kind, options.seed) for kind in dict.fromkeys(options.kind)]
    yield from map(next, itertools.cycle(turns))


def _seeds_of(kind, first):
    return (seed for seed in itertools.count(first) if kind_of(seed) == kind)


def kind_of(seed):
    return random.Random(f"kind {seed}").choices([*_KINDS], [share for _, share in _KINDS.values()])[0]


def run_trial(seed, abilities):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-")))
        trial, _ = _KINDS[kind_of(seed)]
        return trial(seed, folder, abilities, stack).run()


def _prepare_worker():
    machine.adopt_orphans()
    # This starts the warm parent, so that it is not taken for a stray.
    with WarmProcess(["--version"], {}, "/"):
        pass


def _summarize(outcomes, seconds):
    violated = Counter(kind for each in outcomes for kind in dict(each.violations))
    tables = {
        "Kinds": Counter(kind_of(each.seed) for each in outcomes).most_common(),
        "Runs that met": Counter(fault for each in outcomes for fault in each.faults).most_common(),
        "Endings": Counter(each.ending for each in outcomes).most_common(),
        "Violations": [(kind, violated[kind]) for kind in judge.KINDS],
    }
    for title, rows in tables.items():
        print(f"\n{title}", *(f"{count:6}  {name}" for name, count in rows), sep="\n")
    print(f"\n{len(outcomes)} runs in {seconds:.0f} s")


if __name__ == "__main__":
    sys.exit(main())
