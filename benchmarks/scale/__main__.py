"""Prints one Markdown table, and exits 1 if a job fails or a bound is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import jobs
from benchmarks.scale.measuring import CAP_MIB, MeteredProject

# Each job, its usual size, and what that counts.
JOBS = {
    "files": (jobs.files, 5000, "files"),
    "attempts": (jobs.attempts, 5000, "files"),
    "assets": (jobs.assets, 30, "MB of committed assets"),
    "iterations": (jobs.iterations, 200, "iterations"),
    "output": (jobs.output, 100, "MB of output"),
    "sessions": (jobs.sessions, 100, "stored sessions"),
    "runs": (jobs.runs, 4, "runs at once"),
}
FACTOR = 10
MOST_GROWTH = {"seconds": FACTOR * 1.2, "cpu": FACTOR * 1.2, "mib": 2}  # a fifth is allowed for noise
MOST_GROWTH_WITH_FILES = MOST_GROWTH | {"mib": FACTOR}  # each file needs a record in memory
MOST_DELAY = 1.5  # of the first request, at the large size against the usual one
MOST_OVER_GIT = 1.5
MOST_CPU_BESIDE_ASSETS, MOST_MB_BESIDE_ASSETS = 2, 5  # at the large size
MOST_SECONDS_BETWEEN_ATTEMPTS = 1  # at the usual size


def measure(job, size):
    with tempfile.TemporaryDirectory() as folder:
        return dict(job(MeteredProject(Path(folder).resolve()), size))


def compared(title, first, second, bounds):
    """A row of the table, and whether each ratio is within its bound."""
    cells, missed = [], []
    for field, digits in (("seconds", 2), ("cpu", 2), ("mib", 0)):
        one, other = getattr(first, field), getattr(second, field)
        if one is None:
            cells.append("")
            continue
        cells.append(f"{one:.{digits}f} → {other:.{digits}f} ({other / one:.1f}x)")
        if field in bounds and other / one > bounds[field]:
            missed.append(f"{field} over {bounds[field]:g}x")
    verdict = f"MISS: {', '.join(missed)}" if missed else "ok"
    return f"| {title} | {' | '.join(cells)} | {verdict} |", not missed


def rows(job, size, unit):
    usual, large = measure(job, size), measure(job, size * FACTOR)
    growth = MOST_GROWTH_WITH_FILES if job is jobs.files else MOST_GROWTH
    for name in usual:
        if name not in (jobs.SNAPSHOT, jobs.GIT_STATUS):
            bounds = {"seconds": MOST_DELAY} if name in jobs.FIRST_REQUESTS else growth
            yield compared(f"{size:,} → {size * FACTOR:,} {unit}: {name}", usual[name], large[name], bounds)
    if jobs.NEXT_ATTEMPT in usual:
        seconds, most = usual[jobs.NEXT_ATTEMPT].seconds, MOST_SECONDS_BETWEEN_ATTEMPTS
        verdict = "ok" if seconds < most else f"MISS: over {most} s"
        yield f"| {size:,} {unit}: {jobs.NEXT_ATTEMPT} | {seconds:.2f} |  |  | {verdict} |", seconds < most
    if cost := large.get(jobs.BESIDE_ASSETS):
        holds = cost.cpu <= MOST_CPU_BESIDE_ASSETS and cost.stored_mb < MOST_MB_BESIDE_ASSETS
        verdict = "ok" if holds else f"MISS: over {MOST_CPU_BESIDE_ASSETS} s or {MOST_MB_BESIDE_ASSETS} MB"
        title = f"{size * FACTOR:,} {unit}: {cost.stored_mb:.1f} MB stored"
        yield f"| {title} | {cost.seconds:.2f} | {cost.cpu:.2f} |  | {verdict} |", holds
    for count, costs in ((size, usual), (size * FACTOR, large)):
        if jobs.SNAPSHOT in costs:
            title = f"{count:,} {unit}: {jobs.GIT_STATUS} → {jobs.SNAPSHOT}"
            yield compared(title, costs[jobs.GIT_STATUS], costs[jobs.SNAPSHOT], {"seconds": MOST_OVER_GIT})


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", action="append", choices=JOBS, help="run just this job; repeatable")
    chosen = parser.parse_args().only or JOBS
    print(f"| Job, each process capped at {CAP_MIB} MiB | Time, s | CPU, s | Peak memory, MiB | |")
    print("|---|---|---|---|---|")
    all_hold = True
    for name in chosen:
        for row, holds in rows(*JOBS[name]):
            print(row, flush=True)
            all_hold &= holds
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
