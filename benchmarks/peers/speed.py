"""The first table: what each harness costs in time, bytes, memory and disk."""

import statistics
import sys
import time
from collections import Counter
from typing import NamedTuple

from benchmarks.peers.install import CACHE, size_of
from benchmarks.peers.isolation import program
from benchmarks.peers.trial import new_folder, trial

STEPS = 50


class Measure(NamedTuple):
    label: str
    target: float | None = None  # the most that ours may be, as a share of the best peer's figure
    decimals: int = 0


VERSION = Measure("`--version` (ms)", 0.5)
START = Measure("Start to first request (ms)", 1.0)
FIRST_BYTES = Measure("First request (bytes)")
STEP = Measure(f"Harness time per step, mean of {STEPS} (ms)", 0.7, decimals=1)
MIDDLE_STEP = Measure("The median step (ms)", decimals=1)
ALL_BYTES = Measure(f"Sent over {STEPS} steps (bytes)", 1.0)
MEMORY = Measure("Peak RSS, largest process (MiB)", 0.4, decimals=1)
SIZE = Measure("Installed, without Node or Python (MiB on disk)", 0.5, decimals=1)
CONTENT = Measure("The same files, not rounded up to blocks (MiB)", decimals=1)
MEASURES = (VERSION, START, FIRST_BYTES, STEP, MIDDLE_STEP, ALL_BYTES, MEMORY, SIZE, CONTENT)


class Echoes:
    """The scripted model: a different `echo` for each step, and then it is done."""

    def __init__(self, agent, steps):
        # Quoted, so that an error that repeats the command cannot pass for its output.
        self.replies = [*(agent.shell(f"echo step-'{number}'") for number in range(steps)), agent.done()]
        self.answered = []

    def __call__(self, request):
        self.answered.append(time.perf_counter())
        return self.replies[len(self.answered) - 1]


def speed_table(agents, runs):
    figures = _medians(agents, runs)
    compared = "ours" in figures and len(figures) > 1
    rows = [["Measure", *figures, *(["Ours / best peer", "Target"] if compared else [])]]
    for measure in MEASURES:
        values = {name: own[measure] for name, own in figures.items()}
        cells = [f"{value:,.{measure.decimals}f}" for value in values.values()]
        rows.append([measure.label, *cells, *(_comparison(measure, values) if compared else [])])
    return rows


def largest_parts(count=10):
    sizes = Counter({part.name: size_of(part) for part in (CACHE / "ours").glob("lib/*/site-packages/*")})
    return ", ".join(f"`{name}` {size:.1f}" for name, size in sizes.most_common(count))


def _comparison(measure, values):
    best = min((name for name in values if name != "ours"), key=values.get)
    ratio = values["ours"] / values[best]
    verdict = measure.target and f"{measure.target}: {'met' if ratio <= measure.target else '**not met**'}"
    return [f"{ratio:.2f} ({best})", verdict or ""]


def _medians(agents, runs):
    homes = {agent: new_folder() for agent in agents}
    samples = {agent: [] for agent in agents}
    for agent in agents:  # not counted: fills the disk cache, and lets each do its first-run set-up
        _sample(agent, homes[agent], steps=1)
    for run in range(runs):
        print(f"speed: round {run + 1} of {runs}", file=sys.stderr)
        first = run % len(agents)  # so that no one always opens a round
        for agent in agents[first:] + agents[:first]:
            samples[agent].append(_sample(agent, homes[agent], STEPS))
    return {
        agent.name: {measure: statistics.median(each[measure] for each in taken) for measure in taken[0]}
        | {SIZE: size_of(CACHE / agent.package), CONTENT: size_of(CACHE / agent.package, "--apparent-size")}
        for agent, taken in samples.items()
    }


def _sample(agent, home, steps):
    with trial(agent, home=home, arguments=[agent.version_flag]) as asked:
        version = asked.succeed()
    model, peak = Echoes(agent, steps), new_folder() / "peak"
    # A direct child's peak would start from this process's own; that of GNU time's child does not.
    with trial(agent, model, home=home, wrapper=[program("time"), "-f", "%M", "-o", peak]) as run:
        run.succeed()
    first, *later = _every_step_ran(run, steps)
    gaps = [request.arrived - answered for answered, request in zip(model.answered, later, strict=False)]
    return {
        VERSION: version * 1000,
        START: (first.arrived - run.started) * 1000,
        FIRST_BYTES: len(first.raw),
        STEP: statistics.mean(gaps) * 1000,
        MIDDLE_STEP: statistics.median(gaps) * 1000,
        ALL_BYTES: sum(len(request.raw) for request in run.requests),
        MEMORY: int(peak.read_text()) / 1024,
    }


def _every_step_ran(run, steps):
    if len(run.requests) != steps + 1:
        raise run.failure(f"made {len(run.requests)} requests for {steps} steps")
    for number, request in enumerate(run.requests[1:]):
        if f"step-{number}" not in request.last:
            raise run.failure(f"did not send the output of step {number}, but {request.last[:500]!r}")
    return run.requests
