"""A scratch project whose every command starts cold, under the cap, and is measured."""

import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import AGENT, Project

CAP_MIB = 256
_METER = Path(__file__).with_name("meter.py")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float | None = None  # with that of every child
    mib: float | None = None  # the peak of the largest process
    stored_mb: float | None = None  # what is left in the state folder


class MeteredProject(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self._log = self.outside / "usage"

    def agent(self, *arguments, **how):
        with self.start(*arguments, **how) as running:
            return running.wait()

    def start(self, *arguments, **how):
        meter = (sys.executable, "-IS", _METER, self._log, str(CAP_MIB << 20))
        return super().start(*arguments, program=(*meter, AGENT), **how)

    def cost_of(self, action):
        """What the commands that `action` starts use between them."""
        self._log.unlink(missing_ok=True)
        started = time.perf_counter()
        action()
        seconds = time.perf_counter() - started
        used = [[*map(float, line.split())] for line in self._log.read_text().splitlines()]
        return Cost(seconds, sum(cpu for cpu, _ in used), max(peak for _, peak in used))


def cost_here(action):
    """What `action` uses in this process and its children."""
    started, cpu = time.perf_counter(), _cpu()
    action()
    return Cost(time.perf_counter() - started, _cpu() - cpu)


def quickest(costs):
    return min(costs, key=lambda cost: cost.seconds)


def _cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
