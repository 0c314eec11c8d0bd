"""2,000 iterations in a 32k window: `python -m benchmarks.long_run`. Exits 1 if a bound is missed."""

import itertools
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.command import Project
from tests.support.projects import shell, write
from tests.support.server import call, calls, finish, http_error, say

ITERATIONS = 2000
WINDOW = 32_000
SAMPLE = 200  # steps at each end, which span several compactions
OBJECTIVE = "Survey every module, and mind the 17 lanterns: naïve café, 灯籠."
MODULES = {f"module{each}.py": f"value_{each} = compute({each}, 'text')\n" * 60 for each in range(50)}
FLAGS = ("--mode", "goal", "--set", f"model.context_window={WINDOW}", "--max-tokens", "200M", "-q")


class Surveyor:
    """The scripted model. It counts each request that is too long or has lost the objective."""

    def __init__(self):
        self.steps = itertools.count(1)
        self.faults = 0

    def __call__(self, request):
        too_long, has_tools = len(request.raw) > WINDOW * 4, bool(request.tool_names)
        self.faults += too_long or (has_tools and OBJECTIVE not in "".join(request.user_texts))
        if too_long:
            return http_error(400, {"error": {"message": f"maximum context length is {WINDOW} tokens"}})
        return self._step(next(self.steps)) if has_tools else say("Many modules were surveyed. " * 40)

    def _step(self, number):
        if number >= ITERATIONS:
            return finish()
        if number % 10 == 0:
            action = shell(f"seq {number} {number + 300}")
        elif number % 10 == 5:
            action = write(f"notes/{number}.txt", f"note {number}\n" * 150)
        else:
            action = call("read_file", path=f"module{number % 50}.py", limit=30 + number % 29)
        return calls(action, text=f"Step {number}: on to the next one.", thinking="Let me see. " * 10)


def long_run(project, model):
    def answer(request):
        del running.server.requests[:-1]  # the server would keep them all
        return model(request)

    with project.start(
        "run", OBJECTIVE, *FLAGS, "--max-iterations", ITERATIONS * 2, script=answer
    ) as running:
        running.process.wait()
        return running.wait().ended()


def seconds(action):
    started = time.perf_counter()
    action().ended()
    return time.perf_counter() - started


def measure(project):
    model = Surveyor()
    session = long_run(project, model).session
    records = project.journal(session)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    times = [record["time"] for record in records if record["type"] == "reply"]
    first, last = (times[SAMPLE] - times[0]) / SAMPLE, (times[-1] - times[-1 - SAMPLE]) / SAMPLE
    fresh, resumed = [], []
    for _ in range(5):
        fresh.append(seconds(lambda: project.run([finish()], *FLAGS)))
        resumed.append(seconds(lambda: project.resume(session, model, "-q")))
    start, resume = statistics.median(fresh), statistics.median(resumed)
    cuts = Counter(record["how"] for record in records if record["type"] == "compaction")
    size = project.journal_path(session).stat().st_size / 2**20
    print(f"journal {size:.1f} MiB; {cuts['stub']} rounds of stubs, {cuts['summary']} summaries")
    return {
        f"{len(times)} iterations": len(times) == ITERATIONS,
        f"{model.faults} requests too long or without the objective": not model.faults,
        f"a step takes {first * 1000:.1f} ms at the start, {last * 1000:.1f} ms at the end": last
        <= first * 1.5,
        f"peak memory {peak:.0f} MiB": peak < 100,
        f"a new session takes {start:.2f} s, resuming this one {resume:.2f} s": resume - start < 1,
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        findings = measure(Project(Path(folder)).write(MODULES).commit())
    for finding, holds in findings.items():
        print("ok  " if holds else "MISS", finding)
    return 0 if all(findings.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
