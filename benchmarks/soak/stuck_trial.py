"""One run that meets work which cannot be interrupted, and must end on time all the same."""

import json
import signal
from functools import partial
from pathlib import Path

from benchmarks.soak import judge, machine
from benchmarks.soak.model import MEND, SteadyModel
from benchmarks.soak.trial import CHEAP_CHECK, SIGNALS, Trial
from tests.support.command import WIRE_MODELS
from tests.support.projects import RED, shell
from tests.support.server import call, calls, finish

CAN_STICK = {"PYTHONPATH": str(Path(__file__).with_name("stuck_site"))}
_DAEMONS = [
    shell("trap '' TERM; echo up; sleep 300", background=True),
    shell("setsid sleep 300 & echo up; wait", background=True),
]
_BESIDE = [call("search", pattern="add"), call("run_tests"), shell("sleep 0.2")]
_BACKTRACKS = {"type": "string", "pattern": "^(a+)+$"}
_NEVER_FITS = json.dumps("a" * 60 + "!")
# The line ends are mixed, so each match must look for the one that follows it.
_LONG_LINE = "first\r\n" + "old, and some more text on the line; " * 40_000 + "\nlast\n"
_MANY_MATCHES = [
    call("read_file", path="long.txt", limit=1),
    call("edit_file", path="long.txt", old="old,", new="new\n", all=True),
]
_TIME_FOR_THE_EDIT = "15"


class StuckTrial(Trial):
    def prepare(self):
        dice = self.dice
        self.flags = ["-m", dice.choice(WIRE_MODELS), "--verify", CHEAP_CHECK]
        self.flags += dice.choice(((), ("--json",), ("--jsonl",)))
        self.work = dice.choice(("held lock",) * 4 + ("backtracking pattern", "40,000 matches"))
        self.project.write(RED)
        steps, claim = [dice.choice(_DAEMONS), MEND, dice.choice(_BESIDE)], finish()
        event, delay = self._moment()
        if self.work == "held lock":
            self.is_cold = True
            self.project.env |= CAN_STICK
            self._plan(self.work, (event, delay), self._stick)
        elif self.work == "backtracking pattern":
            schema = self.project.outside / "schema.json"
            schema.write_text(json.dumps(_BACKTRACKS))
            self.flags += ["--output-schema", str(schema)]
            event, claim = "claim", finish(_NEVER_FITS)
        else:
            self.project.write({"long.txt": _LONG_LINE})
            event, steps = "request 3", [*steps[:2], calls(*_MANY_MATCHES)]
        self.model = SteadyModel(self.reached, steps, claim)
        if dice.random() < 0.5:
            send = partial(self.watch.send, dice.choice(SIGNALS))
            for _ in range(dice.choice((1, 1, 2))):
                self._plan("signal", (event, delay + dice.random() * 0.6), send)
        elif self.work == "40,000 matches":
            self.flags += ["--timeout", _TIME_FOR_THE_EDIT]
        else:
            self.flags += ["--timeout", f"{dice.uniform(2, 4):.2f}"]
        self.resumes = self.work != "backtracking pattern" and dice.random() < 0.5

    def play(self):
        ran = self._turn("run", "Mend add.", *self.flags, kinds=judge.KINDS)
        if "did not stop by itself" in ran.stderr:
            self.faults.add("killed by the watchdog")
        if self.work == "backtracking pattern":
            self.faults.add(self.work)
            self._note("false exit 0", ["the answer does not fit the schema"] * (ran.exit_code == 0))
        elif self.work == "40,000 matches":
            self.faults.add(self.work)
            self._judge_long_edit(ran)
        if self.resumes and ran.session:
            self.faults.add("resumed afterwards")
            self.violations += judge.resume(ran)
        return ran.ending

    def _moment(self):
        # None is before the first request, as the time cap starts to apply only once it has been read.
        event = self.dice.choice(("request 1", "request 2", "request 3", "request 3", "claim", "claim"))
        return event, self.dice.random() * self.dice.choice((0, 0.01, 0.05, 0.2))

    def _stick(self):
        machine.send(machine.children(self.watch.pid), signal.SIGUSR1)

    def _judge_long_edit(self, ran):
        text = (self.project.root / "long.txt").read_bytes().decode()
        is_edited = text == _LONG_LINE.replace("old,", "new\n")
        if not is_edited and (text != _LONG_LINE or ran.exit_code == 0):
            self._note("damaged file", [f"long.txt has {text.count('new')} of its 40,000 edits"])
        if ran.ending == "TIMEOUT":
            self._note("hang", [f"an edit took over {_TIME_FOR_THE_EDIT} s"])
