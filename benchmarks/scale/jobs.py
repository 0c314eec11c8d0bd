"""The jobs. Each yields named costs for one size, and asserts that the work was really done."""

import asyncio
import itertools
import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks import long_run
from benchmarks.scale.measuring import Cost, cost_here, quickest
from latchwork.core.result import Result
from latchwork.session.journal import read_journal
from latchwork.workspace.snapshots.snapshots import Snapshots
from tests.support.projects import shell, write
from tests.support.server import calls, finish

FIRST_REQUESTS = ("first run, to its first request", "later run, to its first request")
SNAPSHOT, GIT_STATUS = "later run's snapshot", "`git status`"
NEXT_ATTEMPT = "from one attempt to the next"
BESIDE_ASSETS = "a one-file fix, proved"
_LOG_LINE = "2024-05-01 12:00:00 INFO worker.pool: request 4711 was served from the cache (hit)"


def _repository(project, count):
    sources = {f"pkg{n // 1000}/mod{n // 20}/file{n}.py": f"value = {n}\n" * 40 for n in range(count)}
    project.git("init", "-q")
    project.git("config", "gc.auto", "0")  # it would run in the background, beside what is measured
    project.git("config", "core.bigFileThreshold", "1")  # one pack, as after a clone
    project.write({**sources, ".gitignore": "*.log\n"}).commit()
    project.write({"debug.log": "ignored\n", "notes/todo.txt": "untracked\n"})


def files(project, count):
    _repository(project, count)
    waits = []

    def edit():
        started = time.perf_counter()

        def first_step(request):
            waits.append(Cost(time.perf_counter() - started))
            return write(f"pkg0/new{len(waits)}.py")

        ran = project.run([first_step, finish()], "--verify", "true", "--json").ended()
        assert ran.json["changed_files"] == [f"pkg0/new{len(waits)}.py"], ran.stdout

    yield "first run", project.cost_of(edit)
    yield "later run", quickest([project.cost_of(edit) for _ in range(3)])
    yield from zip(FIRST_REQUESTS, (waits[0], quickest(waits[1:])), strict=True)
    yield from _snapshot_beside_git(project)


def _snapshot_beside_git(project):
    """A new session's first snapshot, in the store that the command has left."""
    store = project.home / ".local/state/agent/snapshots"
    ours, theirs = [], []
    time.sleep(2)  # Files that are newer than this are examined in a slower way.
    for number in range(9):
        snapshots = Snapshots(project.root, store, f"session {number}")
        theirs.append(cost_here(lambda: project.git("status")))
        ours.append(cost_here(lambda snapshots=snapshots: asyncio.run(snapshots.take())))
    yield SNAPSHOT, quickest(ours)
    yield GIT_STATUS, quickest(theirs)


def attempts(project, count):
    """Each wait runs from a failed attempt's last reply to the next one's first request."""
    _repository(project, count)
    edits = [write(f"pkg0/new{number}.py") for number in range(5)]
    edits.append(shell("for file in pkg1/mod50/*.py; do echo >> $file; done; touch attempt.log"))

    def give_up(request):
        project.write({"notes/todo.txt": f"edited at {request.arrived}\n"})
        return finish(status="blocked")

    script = [calls(*edits), give_up] * 4 + [write("done.txt"), finish()]
    ran = project.run(script, "--verify", "test -e done.txt", "--attempts", "5", "--json").ended()
    assert (len(ran.json["attempts"]), ran.json["changed_files"]) == (5, ["done.txt"]), ran.stdout
    assert project.git("status", "--short").split() == ["??", "done.txt", "??", "notes/"]
    times = [request.arrived for request in ran.requests]
    yield NEXT_ATTEMPT, Cost(max(times[first] - times[first - 1] for first in (2, 4, 6, 8)))


def assets(project, megabytes):
    """The change has a test, so the baseline and the search for proof run in a copy of the workspace."""
    test = "import unittest, m\nclass T(unittest.TestCase):\n    def test_x(self): assert m.x {}\n"
    project.write({"m.py": "x = 1\n", "test_m.py": test.format("> 0")})
    for number in range(megabytes):
        project.write({f"assets/{number}.bin": os.urandom(10**6)})
    project.commit()
    script = [calls(shell("echo x = 20 > m.py"), write("test_new.py", test.format("== 20"))), finish()]

    def fix():
        ran = project.run(
            script, "--verify", f"{sys.executable} -m unittest", "--set", "tests.compare=true"
        ).ended()
        assert ran.line["evidence"] == "proved", ran.stderr

    cost = project.cost_of(fix)
    stored = sum(file.stat().st_size for file in project.home.rglob("*") if file.is_file())
    yield BESIDE_ASSETS, replace(cost, stored_mb=stored / 10**6)


def iterations(project, count):
    project.write(long_run.MODULES).commit()
    model = long_run.Surveyor()
    model.steps = itertools.count(long_run.ITERATIONS - count + 1)  # it finishes at a fixed step

    def survey():
        assert long_run.long_run(project, model).line["iterations"] == str(count)
        assert not model.faults, "a request was too long, or had lost the objective"

    yield "one turn in a 32k window", project.cost_of(survey)


def output(project, megabytes):
    flood = f"yes '{_LOG_LINE}' | head -c {megabytes * 10**6}; echo"
    suite = f"echo '=== test session starts ==='; {flood}; echo '=== 7 passed in 1.00s ==='"
    project.write({"suite.sh": suite})

    def as_a_command():
        ran = project.run([shell(f"{flood}; echo the end"), finish()], "--no-verify").ended()
        assert "the end" in ran.results[0][-50:], ran.results[0][-200:]

    def as_the_check():
        ran = project.run([finish()], "--verify", "sh suite.sh").ended()
        [check] = [record for record in project.journal(ran.session) if record["type"] == "check"]
        assert check["passed_count"] == 7, check

    yield "`run_command`", project.cost_of(as_a_command)
    yield "the check, read as pytest's", project.cost_of(as_the_check)


def sessions(project, count):
    steps = [write(f"notes/{number}.txt", f"note {number}\n" * 150) for number in range(20)]
    first = project.run([*steps, finish()]).ended().session
    folder = project.journal_path(first).parent
    journal = project.journal_path(first).read_text()
    for name in (f"{number:08x}" for number in range(count - 1)):
        shutil.copytree(folder, folder.with_name(name))
        project.journal_path(name).write_text(journal.replace(first, name))

    def listing():
        listed = json.loads(project.agent("sessions", "--json").stdout)
        assert [each["status"] for each in listed] == ["completed"] * count

    for name, action in {
        "`sessions`": listing,
        "`run`": lambda: project.run([finish()]).ended(),
        "`resume last`": lambda: project.resume("last", [finish()], "Once more.").ended(),
    }.items():
        yield name, quickest([project.cost_of(action) for _ in range(2)])


def runs(project, count):
    def one(number, workspace):
        workspace.mkdir(exist_ok=True)
        name = f"from{number}.txt"
        ran = project.run([write(name), finish()], "--verify", "true", "--json", cwd=workspace).ended()
        assert name in ran.json["changed_files"], ran.stdout
        *_, last = read_journal(project.journal_path(ran.session).parent)
        assert isinstance(last.event, Result), last

    def together(workspaces):
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(one, range(count), workspaces))

    project.write(long_run.MODULES).commit()
    separate = [project.outside / f"workspace{number}" for number in range(count)]
    yield "in one workspace", project.cost_of(lambda: together([project.root] * count))
    yield "each in its own", project.cost_of(lambda: together(separate))
