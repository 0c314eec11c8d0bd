"""One run: its project, its flags and its faults, all drawn from its seed."""

import os
import random
import resource
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.soak import judge, machine
from benchmarks.soak.model import Model
from benchmarks.soak.watch import PATIENCE, Watch
from tests.support.command import AGENT, WIRE_MODELS, Project
from tests.support.projects import RED, UNITTEST
from tests.support.server import ScriptedServer
from tests.support.warm import Warm

_CHEAP_CHECK = "grep -q 'a + b' calc.py"
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DISKS = {"state folder": "home", "workspace": "project", "temp folder": "tmp", "whole disk": "."}
_EXTRA_FLAGS = [
    *[()] * 8,
    ("-v",),
    ("-q",),
    ("--mode", "goal"),
    ("--sandbox", "off"),
    ("--network", "off"),
    ("--max-iterations", "2"),
    ("--max-tokens", "4k"),
    ("--max-test-failures", "1"),
    ("--max-cost", "0.05", "--set", "model.price.input=10", "--set", "model.price.output=10"),
]


@dataclass
class Outcome:
    seed: int
    ending: str
    faults: set
    violations: list  # of (kind, detail)
    story: str
    tracebacks: list


def run_trial(seed, has_mounts):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-")))
        return Trial(seed, folder, has_mounts, stack).run()


class Trial:
    def __init__(self, seed, folder, has_mounts, stack):
        self.seed, self.folder = seed, folder
        self.dice = dice = random.Random(seed)
        self.faults = set()
        self.watch = stack.enter_context(closing(Watch()))
        self.model = Model(dice, self.watch.reached)
        self.project = Project(folder)
        self.disk = None
        self.flags = self._draw_flags()
        self.is_cold = dice.random() < 0.03
        self.resumes = dice.random() < 0.25
        self.plan = []
        if dice.random() < 0.35:
            self._plan_signals()
        if dice.random() < 0.15:
            name = dice.choice(("stdout", "stdout", "stderr"))
            self._plan(f"closed {name}", self._moment(), partial(self.watch.stop_reading, name))
        if dice.random() < 0.25:
            self._plan_full_disk(has_mounts, stack)
        self.project.write(RED)
        if dice.random() < 0.3:
            self.project.commit()

    def run(self):
        own = machine.children()
        with ScriptedServer(self.model) as server:
            in_time, exit_code = self._follow({**self.project.env, "AGENT_BASE_URL": server.url})
        if self.disk:
            machine.make_room(self.disk)
        faults = self.faults | self.model.faults
        ran = judge.Ran(exit_code, self.flags, self.watch, faults, self.project, self.folder)
        violations = [] if in_time else [("hang", f"still going after {PATIENCE} s")]
        violations += [("stray process", each) for each in machine.end_strays(own)]
        violations += [("request refused", each) for each in server.rejections]
        violations += judge.violations(ran)
        if self.resumes and ran.session:
            faults.add("resumed afterwards")
            violations += judge.resume(ran)
        story = [
            " ".join(self.flags),
            *self.plan,
            f"exit {exit_code}",
            ran.stdout[-1500:],
            ran.stderr[-5000:],
        ]
        return Outcome(self.seed, ran.ending, faults, violations, "\n".join(story), ran.tracebacks)

    def _follow(self, environment):
        arguments, root = ["run", "Mend add.", *self.flags], self.project.root
        if self.is_cold:
            self.faults.add("cold start")
            (out, out_end), (err, err_end) = os.pipe(), os.pipe()
            streams = {"stdin": subprocess.DEVNULL, "stdout": out_end, "stderr": err_end}
            command = subprocess.Popen([AGENT, *arguments], env=environment, cwd=root, **streams)
            os.close(out_end)
            os.close(err_end)
        else:
            command = Warm(arguments, environment, root)
            out, err = command.stdout, command.stderr
        while not machine.minds_signals(command.pid):
            time.sleep(0.001)
        return self.watch.follow(command.pid, out, err), command.wait(PATIENCE)

    def _draw_flags(self):
        dice = self.dice
        flags = [
            "-m",
            dice.choice(WIRE_MODELS),
            "--verify",
            UNITTEST if dice.random() < 0.25 else _CHEAP_CHECK,
        ]
        flags += ["--test-edits", "strict", "--set", "jobs.enabled=true"]
        flags += ["--set", "limits.command_timeout=10"]  # a garbled call may lose its own
        flags += ["--set", "model.idle_timeout=0.4", "--set", "model.max_attempts=3"]
        flags += [*dice.choice(((), ("--json",), ("--jsonl",))), *dice.choice(_EXTRA_FLAGS)]
        return flags + ["--timeout", f"{dice.uniform(0.01, 0.4):.2f}"] * (dice.random() < 0.06)

    def _moment(self):
        event = self.dice.choice(("start", "request 1", "request 2", "request 3", "claim", "claim"))
        return event, self.dice.random() * self.dice.choice((0, 0.01, 0.05, 0.2))

    def _plan(self, fault, moment, action):
        def act():
            self.faults.add(fault)
            action()

        self.plan.append(f"{fault}, {moment[1]:.3f} s after {moment[0]}")
        self.watch.at(*moment, act)

    def _plan_signals(self):
        dice = self.dice
        event, delay = ("last line", dice.random() * 0.01) if dice.random() < 0.15 else self._moment()
        self._plan("signal", (event, delay), partial(self.watch.send, dice.choice(_SIGNALS)))
        if dice.random() < 0.4:
            delay += dice.random() * dice.choice((0, 0.003, 0.05))
            self._plan("second signal", (event, delay), partial(self.watch.send, dice.choice(_SIGNALS)))

    def _plan_full_disk(self, has_mounts, stack):
        place, moment = self.dice.choice([*_DISKS, "file size limit"]), self._moment()
        pages = self.dice.choice((0, 0, 0, 1, 2, 5, 12))
        if not (has_mounts and place in _DISKS):
            self._plan("file size limit", moment, partial(self._limit_files, pages * 2000))
            return
        self.disk = self.folder / _DISKS[place]
        stack.enter_context(machine.own_disk(self.disk))
        if place == "whole disk":
            self.project = Project(self.folder)
        self._plan(f"full {place}", moment, partial(machine.fill, self.disk, pages))

    def _limit_files(self, size):
        with suppress(ProcessLookupError):
            resource.prlimit(self.watch.pid, resource.RLIMIT_FSIZE, (size, size))
