"""What every kind of run shares: a project, commands that are followed and judged, and timed faults."""

import os
import random
import resource
import signal
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from benchmarks.soak import judge, machine
from benchmarks.soak.watch import PATIENCE, Watch
from tests.support.command import AGENT, Project
from tests.support.server import ScriptedServer
from tests.support.warm import WarmProcess

CHEAP_CHECK = "grep -q 'a + b' calc.py"
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DISKS = {"state folder": "home", "workspace": "project", "temp folder": "tmp", "whole disk": "."}
_SHARE_IN_BUBBLEWRAP = 0.35


@dataclass
class Outcome:
    seed: int
    ending: str
    faults: set
    violations: list  # of (kind, detail)
    story: str
    tracebacks: list


class Trial:
    """One run, all drawn from its seed. A kind sets its `model` in `prepare`, and judges in `play`."""

    def __init__(self, seed, folder, abilities, stack):
        self.seed, self.folder, self.abilities, self.stack = seed, folder, abilities, stack
        self.dice = random.Random(seed)
        self.faults, self.violations, self.tracebacks, self.story = set(), [], [], []
        self.told = ""  # This is all that the commands have shown to the user.
        self.project = Project(folder)
        self.watch = stack.enter_context(closing(Watch()))  # This follows the next command.
        self.model, self.disk, self.is_cold = (), None, False
        self._own = machine.children()

    def prepare(self):
        raise NotImplementedError

    def play(self):
        """Runs the commands, notes their violations, and returns the ending of the first."""
        raise NotImplementedError

    def run(self):
        self.prepare()
        if self.abilities.bubblewrap and random.Random(f"box {self.seed}").random() < _SHARE_IN_BUBBLEWRAP:
            self.faults.add("bubblewrap")
            self.story.append("in bubblewrap")
            self.project.env["AGENT_SANDBOX__BACKEND"] = "bubblewrap"
        ending = self.play()
        self._judge_strays()
        story = "\n".join(self.story)
        return Outcome(self.seed, ending, self.faults, self.violations, story, self.tracebacks)

    def reached(self, event):
        self.watch.reached(event)

    def _turn(self, *arguments, kinds=judge.OF_ANY_PROJECT, leaves_survivors=False, **how):
        """Runs `run` or `resume`. What outlives a kill is ended, unless the next command is to do that."""
        ran = self._command(*arguments, **how)
        if not ran.was_killed:
            self._judge_strays()
            self.violations += judge.violations(ran, kinds)
        elif not leaves_survivors:
            machine.end_strays(self._own)
        return ran

    def _command(self, *arguments, redirect=""):
        """Runs any command, with the faults that have been planned. `redirect` is in the shell's words."""
        with ScriptedServer(self.model) as server:
            environment = {**self.project.env, "AGENT_BASE_URL": server.url}
            in_time, exit_code = self._follow(arguments, environment, redirect)
        if self.disk:
            machine.make_room(self.disk)
        ran = judge.Ran(exit_code, arguments[2:], self.watch, self.faults, self.project, self.folder)
        self.watch = self.stack.enter_context(closing(Watch()))
        self.told += ran.stdout + ran.stderr
        heading = f"$ agent {' '.join(arguments)} {redirect}\n{ran.ending} after {ran.watch.duration:.1f} s"
        self.story += [heading, ran.stdout[-1500:], ran.stderr[-5000:]]
        self.tracebacks += ran.tracebacks
        self._note("hang", [] if in_time else [f"{arguments[0]} is still going after {PATIENCE} s"])
        self._note("request refused", server.rejections)
        self._note("traceback or exit 1", judge.crashes(ran))
        return ran

    def _follow(self, arguments, environment, redirect):
        root = self.project.root
        if self.is_cold or redirect:
            self.faults.add("cold start")
            shell = ["sh", "-c", f'exec "$@" {redirect}', "sh"] if redirect else []
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            command = subprocess.Popen([*shell, AGENT, *arguments], env=environment, cwd=root, **streams)
        else:
            command = WarmProcess(arguments, environment, root)
        with command:
            # The watcher closes these, sometimes early, to play a reader that goes away.
            out, err = os.dup(command.stdout.fileno()), os.dup(command.stderr.fileno())
            command.stdout.close()
            command.stderr.close()
            while not machine.minds_signals(command.pid):
                time.sleep(0.001)
            return self.watch.follow(command.pid, out, err), command.wait(PATIENCE)

    def _note(self, kind, details):
        self.violations += [(kind, detail) for detail in details]

    def _judge_strays(self, **patience):
        self._note("stray process", machine.end_strays(self._own, **patience))

    def _moment(self):
        event = self.dice.choice(("start", "request 1", "request 2", "request 3", "claim", "claim"))
        return event, self.dice.random() * self.dice.choice((0, 0.01, 0.05, 0.2))

    def _plan(self, fault, moment, action):
        def act():
            self.faults.add(fault)
            action()

        self.story.append(f"{fault}, {moment[1]:.3f} s after {moment[0]}")
        self.watch.at(*moment, act)

    def _plan_kill(self):
        self._plan("kill -9", self._moment(), partial(self.watch.send, signal.SIGKILL))

    def _plan_signals(self):
        dice = self.dice
        event, delay = ("last line", dice.random() * 0.01) if dice.random() < 0.15 else self._moment()
        self._plan("signal", (event, delay), partial(self.watch.send, dice.choice(SIGNALS)))
        if dice.random() < 0.4:
            delay += dice.random() * dice.choice((0, 0.003, 0.05))
            self._plan("second signal", (event, delay), partial(self.watch.send, dice.choice(SIGNALS)))

    def _plan_full_disk(self, places=_DISKS):
        place, moment = self.dice.choice([*places, "file size limit"]), self._moment()
        pages = self.dice.choice((0, 0, 0, 1, 2, 5, 12))
        if not (self.abilities.mounts and place in _DISKS):
            self._plan("file size limit", moment, partial(self._limit_files, pages * 2000))
            return
        self.disk = self.folder / _DISKS[place]
        self.stack.enter_context(machine.own_disk(self.disk))
        if place == "whole disk":
            self.project = Project(self.folder)
        self._plan(f"full {place}", moment, partial(machine.fill, self.disk, pages))

    def _limit_files(self, size):
        # The command only watches. Its child does the work, and writes the files.
        for pid in (self.watch.pid, *machine.children(self.watch.pid)):
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, size))
