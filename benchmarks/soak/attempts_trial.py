"""One run with several attempts, which is often killed, and then resumed or undone."""

import json
import random
from functools import partial

from benchmarks.soak import attempts_judge as rules
from benchmarks.soak.attempts_work import COMMITTED, PRICED, PRIVATE, UNCOMMITTED, AttemptsModel, User
from benchmarks.soak.trial import Trial
from tests.support.command import WIRE_MODELS

_CONCLUSIONS = ("exit 0", "CHECK_FAILED", "BLOCKED", "SPEND_CAP")
_MOST_RESUMES = 3


class AttemptsTrial(Trial):
    def prepare(self):
        dice = self.dice
        self.user = User(self.project.root, random.Random(dice.random()))
        # By chance alone, too few faults would come while the best attempt is put back.
        self.first_is_best = dice.random() < 0.25
        model_dice = random.Random(dice.random())
        self.model = AttemptsModel(model_dice, self.reached, self.faults, self.user, self.first_is_best)
        self.flags = self._draw_flags()
        self.undoes = dice.random() < 0.35
        if dice.random() < 0.6:
            self._plan_kill()
        if dice.random() < 0.2:
            self._plan_signals()
        if dice.random() < 0.05:
            self._plan("closed stdout", self._moment(), partial(self.watch.stop_reading, "stdout"))
        if dice.random() < 0.1:
            self._plan_full_disk(places=["state folder"])
        self.project.write(COMMITTED)
        if self.commits or dice.random() < 0.5:
            self.project.commit()
        self.project.write(UNCOMMITTED)
        (self.project.root / PRIVATE).chmod(0o600)

    def play(self):
        ran = self._attempts("run", "Mend add.", *self.flags)
        ending = ran.ending
        self.model.failure_rate = 0
        if not rules.begun(self.project):
            self._note("not undone", rules.not_undone(self.project))
        elif self.undoes:
            self._judge_diffs()
            self._undo()
        else:
            self._judge_end(self._resume(ran))
        self._note("lost edit", rules.lost_edits(self.project, self.user, self.told))
        self._note("cap exceeded", rules.exceeded_caps(self.project, self.model, self.models, self.max_cost))
        if self.user.lines:
            self.faults.add("an edit by the user")
        return ending

    def _attempts(self, *arguments):
        ran = self._turn(*arguments)
        if ran.was_killed:
            self.faults.add(f"kill -9 {self._place_of_kill()}")
        if ran.exit_code == 0 and "a + b" not in self.project.read("calc.py"):
            self._note("false exit 0", ["add still subtracts"])
        if ran.ending not in _CONCLUSIONS:
            self.user.may_edit(is_mixed=rules.was_cut_off_at_work(self.project))
        return ran

    def _resume(self, ran):
        """Returns the last command, which has brought the run to its end unless that is a violation."""
        for number in range(_MOST_RESUMES):
            if ran.ending in _CONCLUSIONS and "stdout" not in ran.watch.closed:
                break
            self.faults.add("resumed afterwards")
            if number == 0 and self.dice.random() < 0.3:
                self._plan_kill()
            # Any of the run's sessions must lead to the one that has the workspace.
            session = self.dice.choice(["last", *rules.begun(self.project)])
            ran = self._attempts("resume", session, "--jsonl", "--timeout", "80")
        return ran

    def _judge_end(self, ran):
        project = self.project
        cannot_commit = ran.ending == "CONFLICT" and self.commits and "clash.txt" in self.user.lines.values()
        if ran.ending not in _CONCLUSIONS and not cannot_commit:
            self._note("failed resume", [f"{ran.ending}: {ran.stderr[-600:]}"])
            return
        result = json.loads(ran.stdout.splitlines()[-1])
        made = len(rules.begun(project))
        if ran.ending in ("CHECK_FAILED", "BLOCKED") and made < len(self.models):
            self._note("failed resume", [f"it gave up after {made} of {len(self.models)} attempts"])
        self._note("wrong work in place", rules.wrong_work(project, self.model, result))
        if self.commits and ran.ending != "SPEND_CAP":
            self._note("wrong commit", rules.wrong_commits(project, self.model, self.user, result))
        self._judge_diffs()

    def _judge_diffs(self):
        self._note("unreadable session", rules.unreadable_diffs(self.project, self.model))

    def _undo(self):
        self.faults.add("undone afterwards")
        was_at_work = rules.was_cut_off_at_work(self.project)
        session = self.dice.choice(["last", *rules.begun(self.project)])
        undo = self._command("undo", session)
        if undo.exit_code:
            self.faults.add("undone with --force")
            self._note("not undone", rules.needless_refusal(undo.stderr, self.user, was_at_work))
            undo = self._command("undo", session, "--force")
        self._note("not undone", [undo.stderr[-400:]] if undo.exit_code else rules.not_undone(self.project))

    def _draw_flags(self):
        dice = self.dice
        model, count = dice.choice(WIRE_MODELS), dice.choice((1, 2, 2, 3))
        flags = ["-m", model, "--verify", "sh check.sh", "--jsonl", "--attempts", str(count)]
        flags += ["--set", "model.max_attempts=3"]
        self.models = ["scripted"] * count
        if count == 1 or dice.random() < 0.2:
            flags += ["--escalate", model.replace("scripted", "strong"), "--require", "passed"]
            self.models.append("strong")
        commit = dice.choice(((), (), (), ("--commit",), ("--branch", "fix")))
        self.commits = bool(commit)
        self.max_cost = dice.randrange(4, 12) if dice.random() < 0.25 else None
        flags += ["--max-cost", str(self.max_cost), *PRICED] if self.max_cost else []
        flags += ["--session-id", "job"] * (dice.random() < 0.3)
        flags += ["--mode", "goal"] * (dice.random() < 0.1)
        flags += ["--timeout", f"{dice.uniform(0.2, 2):.2f}"] * (dice.random() < 0.06)
        return [*flags, *commit]

    def _moment(self):
        dice = self.dice
        if dice.random() < 0.35:
            event = dice.choice(("start", "claim", *(f"request {number}" for number in range(1, 6))))
            return event, dice.random() * dice.choice((0, 0.05, 0.3))
        # The last of each of these events comes when the best attempt is put back.
        last = len(self.models)
        number = last if self.first_is_best else dice.choice((1, dice.randint(1, last)))
        event = dice.choice(("attempt_end", "set_aside", "set_aside", "handover", "handover"))
        return f"{event} {number}", dice.random() * dice.choice((0, 0.02, 0.05, 0.1))

    def _place_of_kill(self):
        *_, records = [[], *rules.journals(self.project).values()]
        kinds = [record["type"] for record in records if record["type"] not in ("notice", "cap")]
        if "attempt_end" not in kinds and "instruction" in kinds:
            return "within an attempt"
        if "handover" in kinds and "attempt_end" in kinds[: len(kinds) - kinds[::-1].index("handover")]:
            return "while the best is put back"
        return "between attempts" if {"attempt_end", "handover"} & {*kinds} else "before the task"
