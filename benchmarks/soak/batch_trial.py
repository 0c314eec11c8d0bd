"""One batch over a few repositories with pooled money, which is stopped and then started again."""

import json
import random
import signal
from decimal import Decimal
from functools import partial

from benchmarks.soak import judge, machine
from benchmarks.soak.batch_work import DRAFT, PRICE_OF_A_REPLY, PRICED, BatchModel, Target
from benchmarks.soak.stuck_trial import CAN_STICK
from benchmarks.soak.trial import CHEAP_CHECK, Trial
from tests.support.command import WIRE_MODELS, Project
from tests.support.projects import RED

_STOP_SECONDS = 15  # A target has ten seconds to stop and export, and the batch then has the usual five.
_AMPLE = Decimal(200)


class BatchTrial(Trial):
    def prepare(self):
        dice = self.dice
        can_fail = dice.random() < 0.35
        self.targets = [Target(f"repo{number}", dice, can_fail) for number in range(dice.choice((2, 2, 3)))]
        self.model = BatchModel(random.Random(dice.random()), self.reached, self.faults, self.targets)
        self.out = self.project.root / "out"
        self.repositories = {target.name: self._make_repository(target) for target in self.targets}
        self.project.write({"targets": "".join(map(self._line_of, self.targets))})
        self.cap = PRICE_OF_A_REPLY * dice.randint(2, 9) + Decimal("0.5")
        self.flags = ["--out", "out", "-m", dice.choice(WIRE_MODELS), "--verify", CHEAP_CHECK, *PRICED]
        self.flags += ["--jobs", str(dice.randint(1, 3)), *dice.choice(((), ("--json",), ("--jsonl",)))]
        self.commits = dice.choice(((), (), ("--commit",), ("--branch", "fix")))
        self.flags += self.commits

    def play(self):
        dice = self.dice
        plans = (self._plan_kill, self._plan_kill, self._plan_signals, self._plan_loss, self._plan_sticking)
        dice.choice(plans)()
        first = self._start()
        if dice.random() < 0.3:
            dice.choice(plans[:4])()
        self._start()
        # With the faults gone and money enough, every target that the model can mend must complete.
        self.model.failure_rate, self.cap = 0, _AMPLE
        last = self._start("--retry-failed", "--timeout", "80")
        for target in self.targets:
            row = self._rows().get(target.name)
            if not row or (target.mends and row["exit_code"]):
                self._note("failed resume", [f"{target.name}: {row and row['error']}: {last.stderr[-300:]}"])
        return first.ending

    def _start(self, *more):
        completed = {
            name: self.model.billed[name] for name, row in self._rows().items() if not row["exit_code"]
        }
        ran = self._command("batch", "targets", *self.flags, "--max-cost", str(self.cap), *more)
        if not ran.was_killed:
            self._judge_strays()
            self._note("outputs disagree", _disagreements(ran, self._rows()))
            self._note("ended late", judge.lateness(ran, _STOP_SECONDS))
        elif self.dice.random() < 0.5:
            self._judge_strays(patience=_STOP_SECONDS)
        else:
            self.faults.add("batch started again at once")
        spent = PRICE_OF_A_REPLY * self.model.billed.total()
        self._note("cap exceeded", [f"${spent} was spent, of ${self.cap}"] * (spent > self.cap))
        again = [name for name, replies in completed.items() if self.model.billed[name] != replies]
        self._note("cap exceeded", [f"{name} had completed, and was paid for again" for name in again])
        for target in self.targets:
            self._judge_target(target, ran)
        return ran

    def _judge_target(self, target, ran):
        name, repository = target.name, self.repositories[target.name]
        workspace = self.out / "_clones" / name if target.is_url else repository.root
        has_work = (workspace / "calc.py").exists() and (workspace / "calc.py").read_text() == target.source
        if (target.is_done and not has_work) or any(repository.read(path) != DRAFT[path] for path in DRAFT):
            self._note("lost edit", [f"{name} lacks the model's work or the user's"])
        row = self._rows().get(name)
        if ran.exit_code and not (row and row["exit_code"] == 0):
            return
        if not (row and row["exit_code"] == 0 and target.mends and has_work):
            self._note("false exit 0", [f"{name} has not been mended"])
        patch = self.out / name / "changes.patch"
        if not (patch.exists() and f"+# {name}" in patch.read_text()):
            self._note("lost edit", [f"the export of {name} lacks its work"])
        commits = repository.git(
            "-C", str(workspace), "log", "--all", "--format=%H", "-G", f"# {name}"
        ).split()
        if len(commits) != bool(self.commits) or (row and commits != [row["commit"]] * len(commits)):
            self._note("wrong commit", [f"{name} has {commits}, and its result says {row and row['commit']}"])

    def _rows(self):
        results = self.out / "results.jsonl"
        lines = results.read_text().split("\n")[:-1] if results.exists() else []
        return {row["name"]: row for row in map(json.loads, lines)}

    def _make_repository(self, target):
        (folder := self.folder / target.name).mkdir()
        return Project(folder).write(RED).commit().write(DRAFT)

    def _line_of(self, target):
        root = self.repositories[target.name].root
        repo = root.as_uri() if target.is_url else str(root)
        return json.dumps({"repo": repo, "name": target.name, "prompt": f"Mend {target.name}."}) + "\n"

    def _moment(self):
        next_request = f"request {self.model.requests + self.dice.randint(1, 3)}"
        event = self.dice.choice(("start", "claim", "claim", next_request, next_request, next_request))
        return event, self.dice.random() * self.dice.choice((0, 0.05, 0.3))

    def _plan_loss(self):
        self._plan("kill -9 of a target", self._moment(), partial(self._signal_a_target, signal.SIGKILL))

    def _plan_sticking(self):
        self.project.env |= CAN_STICK
        self._plan("stuck target", ("request 1", 0), partial(self._signal_a_target, signal.SIGUSR1))
        if number := self.dice.choice((signal.SIGTERM, signal.SIGKILL, None)):
            self._plan(f"{number.name} beside it", ("request 1", 0.3), partial(self.watch.send, number))
        else:
            self.flags += ["--timeout", "2"]

    def _signal_a_target(self, number):
        # The batch's child is the launcher, whose children are the targets.
        targets = [pid for launcher in machine.children(self.watch.pid) for pid in machine.children(launcher)]
        machine.send(sorted(targets)[:1], number)


def _disagreements(ran, rows):
    last = ran.stderr.splitlines()[-1:]
    if not (last and last[0].startswith("AGENT_BATCH ") and f" exit={ran.exit_code} " in last[0]):
        yield f"exit {ran.exit_code}, but stderr ends {last}"
    elif ran.exit_code not in (0, 35, *(128 + number for number in ran.watch.signals)):
        yield f"exit {ran.exit_code} is no ending of this batch: {ran.stderr[-300:]}"
    # A signal may come before the batch has read its folder.
    elif " targets=0 " not in last[0]:
        completed = sum(row["exit_code"] == 0 for row in rows.values())
        if f" completed={completed} " not in last[0]:
            yield f"{completed} targets have completed, but stderr ends {last}"
