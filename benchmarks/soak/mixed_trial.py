"""One run whose model, server, disk and readers all fail at times."""

from functools import partial

from benchmarks.soak import judge
from benchmarks.soak.model import Model
from benchmarks.soak.trial import CHEAP_CHECK, Trial
from tests.support.command import WIRE_MODELS
from tests.support.projects import RED, UNITTEST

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


class MixedTrial(Trial):
    def prepare(self):
        dice = self.dice
        self.model = Model(dice, self.reached, self.faults)
        self.flags = self._draw_flags()
        self.is_cold = dice.random() < 0.03
        self.resumes = dice.random() < 0.25
        if dice.random() < 0.35:
            self._plan_signals()
        if dice.random() < 0.15:
            name = dice.choice(("stdout", "stdout", "stderr"))
            self._plan(f"closed {name}", self._moment(), partial(self.watch.stop_reading, name))
        if dice.random() < 0.25:
            self._plan_full_disk()
        self.project.write(RED)
        if dice.random() < 0.3:
            self.project.commit()

    def play(self):
        ran = self._turn("run", "Mend add.", *self.flags, kinds=judge.KINDS)
        if self.resumes and ran.session:
            self.faults.add("resumed afterwards")
            self.violations += judge.resume(ran)
        return ran.ending

    def _draw_flags(self):
        dice = self.dice
        flags = ["-m", dice.choice(WIRE_MODELS)]
        flags += ["--verify", UNITTEST if dice.random() < 0.25 else CHEAP_CHECK]
        flags += ["--test-edits", "strict", "--set", "jobs.enabled=true"]
        flags += ["--set", "limits.command_timeout=10"]  # A garbled call may lose its own.
        flags += ["--set", "model.idle_timeout=0.4", "--set", "model.max_attempts=3"]
        flags += [*dice.choice(((), ("--json",), ("--jsonl",))), *dice.choice(_EXTRA_FLAGS)]
        return flags + ["--timeout", f"{dice.uniform(0.01, 0.4):.2f}"] * (dice.random() < 0.06)
