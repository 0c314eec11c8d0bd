"""One run during which the user edits too, and an undo that may itself be stopped or obstructed."""

import os
import random
import signal
from functools import partial

from benchmarks.soak import attempts_judge as rules
from benchmarks.soak import machine
from benchmarks.soak.attempts_work import COMMITTED, PRIVATE, UNCOMMITTED, User, Work
from benchmarks.soak.model import MEND, SteadyModel
from benchmarks.soak.trial import CHEAP_CHECK, SIGNALS, Trial
from tests.support.command import WIRE_MODELS
from tests.support.projects import shell
from tests.support.server import calls

_WRITER = "while :; do echo more >> grows.txt; sleep 0.05; done"
_LINGERING = [
    shell(f"echo up; {_WRITER}", background=True),
    shell(f"trap '' TERM HUP; echo up; {_WRITER}", background=True),
    shell(f"setsid sh -c '{_WRITER}' >/dev/null 2>&1 &"),
    shell("sleep 0.1"),
]
_HUGE, _HUGE_BYTES = "huge.bin", 33 * 2**20  # No snapshot keeps a file of this size.
_HARM = [f"rm {_HUGE}", f"truncate -s 5 {_HUGE}", f"echo more >> {_HUGE}"]


class UndoTrial(Trial):
    def prepare(self):
        dice, project = self.dice, self.project
        self.user = User(project.root, random.Random(dice.random()), rates=(0.5, 0.9))
        steps = [dice.choice(_LINGERING), calls(*Work(1, dice, False).steps), MEND]
        self.obstacle = dice.choice((None, None, None, "file without a copy", "read-only folder"))
        project.write(COMMITTED)
        if dice.random() < 0.5:
            project.commit()
        project.write(UNCOMMITTED)
        (project.root / PRIVATE).chmod(0o600)
        if self.obstacle == "file without a copy":
            os.truncate(project.write({_HUGE: ""}).root / _HUGE, _HUGE_BYTES)
            steps.insert(dice.randrange(3), shell(dice.choice(_HARM)))
        self.model = SteadyModel(self.reached, steps, on_request=self.user.may_edit)
        self.flags = ["-m", dice.choice(WIRE_MODELS), "--verify", CHEAP_CHECK]
        dice.choice((self._plan_kill, self._plan_kill, self._plan_signals, lambda: None, lambda: None))()

    def play(self):
        ran = self._turn("run", "Mend add.", *self.flags, leaves_survivors=True)
        if not rules.begun(self.project):
            machine.end_strays(self._own)
            return ran.ending
        if ran.was_killed and machine.children() - self._own:
            self.faults.add("undo beside survivors")
        during = set(self.user.lines)
        self.user.may_edit()
        self.faults.add("an edit by the user, then undo")
        self._undo_against_odds()
        self._judge_undo(self._undo())
        # Only --force may move an edit that came after the run.
        movable = set(self.user.lines) if "Saved your edits" in self.told else during
        self._note("lost edit", rules.lost_edits(self.project, self.user, self.told, movable))
        return ran.ending

    def _moment(self):
        # A stop before the first step would leave nothing to undo.
        event = self.dice.choice(("request 2", "request 2", "request 3", "claim"))
        return event, self.dice.random() * self.dice.choice((0, 0.02, 0.1))

    def _undo_against_odds(self):
        """Makes a first undo that may not get far. The next one must then finish the job."""
        dice = self.dice
        if self.obstacle == "read-only folder" and self.abilities.mounts:
            self.faults.add("undo in a read-only folder")
            with machine.read_only(self.project.root / "parts"):
                self._judge_undo(self._undo(), is_obstructed=True)
        elif dice.random() < 0.3:
            number = dice.choice((*SIGNALS, signal.SIGKILL, signal.SIGKILL))
            self._plan("undo stopped", ("start", dice.random() * 0.25), partial(self.watch.send, number))
            undo = self._command("undo", "last")
            if undo.exit_code == 0:
                self._judge_undo(undo)

    def _undo(self):
        undo = self._command("undo", "last")
        if "nothing was changed" in undo.stderr:
            self.faults.add("undone with --force")
            undo = self._command("undo", "last", "--force")
        return undo

    def _judge_undo(self, undo, is_obstructed=False):
        self._judge_strays()
        huge = self.project.root / _HUGE
        has_huge = self.obstacle == "file without a copy"
        is_beyond_repair = has_huge and not (huge.exists() and huge.stat().st_size == _HUGE_BYTES)
        left = [each for each in rules.not_undone(self.project) if not each.startswith(_HUGE)]
        if is_beyond_repair:
            self.faults.add("a file that undo cannot restore")
        if undo.exit_code == 0:
            self._note("false exit 0", [f"after undo, {each}" for each in left])
            self._note("false exit 0", [f"undo did not restore {_HUGE}"] * is_beyond_repair)
        elif undo.ending != "CONFLICT" or not (is_obstructed or is_beyond_repair):
            self._note("not undone", [undo.stderr[-400:]])
        elif not is_obstructed:
            self._note("not undone", left)
