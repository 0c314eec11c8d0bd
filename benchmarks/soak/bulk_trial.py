"""One run that writes more than a snapshot takes, or works beside assets that snapshots only borrow."""

import shutil
import subprocess

from benchmarks.soak import attempts_judge as rules
from benchmarks.soak import judge
from benchmarks.soak.attempts_work import files_in
from benchmarks.soak.model import MEND, SteadyModel
from benchmarks.soak.trial import CHEAP_CHECK, Trial
from tests.support.command import WIRE_MODELS
from tests.support.projects import MENDED, RED, shell

# These files are sparse, so they cost neither time nor space unless something copies them.
_BULKY = [
    "mkdir -p data; for n in 1 2 3 4 5; do truncate -s 30M data/$n.bin; done; echo small > data/index.txt",
    "for n in 1 2 3 4 5; do truncate -s 30M part-$n.bin; done",
    "truncate -s 200M dump.sql",
]
_ASSETS = {f"assets/{number}.dat": 6 * 2**20 for number in range(3)}
_ASSET_EDITS = [
    "echo small > assets/0.dat",
    "rm assets/1.dat",
    "echo small > assets/2.dat; rm assets/0.dat",
    "rm -r assets",
    "true",
]


class BulkTrial(Trial):
    def prepare(self):
        dice, project = self.dice, self.project
        self.has_assets = dice.random() < 0.5
        project.write(RED)
        steps = [MEND]
        if self.has_assets:
            self.faults.add("borrowed assets")
            project.write({path: path.encode().ljust(size, b"\0") for path, size in _ASSETS.items()})
            steps.append(shell(dice.choice(_ASSET_EDITS)))
        if not self.has_assets or dice.random() < 0.5:
            self.faults.add("bulky output")
            steps.append(shell(dice.choice(_BULKY)))
        if self.has_assets or dice.random() < 0.5:
            project.commit()
        dice.shuffle(steps)
        self.start = files_in(project.root)
        self.model = SteadyModel(self.reached, steps)
        self.flags = ["-m", dice.choice(WIRE_MODELS), "--verify", CHEAP_CHECK]
        dice.choice((self._plan_kill, self._plan_signals, lambda: None, lambda: None))()

    def play(self):
        ran = self._turn("run", "Mend add.", *self.flags, kinds=judge.KINDS)
        if not (ran.exit_code == 0 or ran.watch.signals):
            self._note("ending without its cause", [ran.stderr[-400:]])
        if not rules.begun(self.project):
            return ran.ending
        resumes_first = self.dice.random() < 0.5
        self._judge_diff()
        if resumes_first:
            self.violations += judge.resume(ran)
            self._judge_diff()
        if self.has_assets and ran.exit_code == 0 and self.dice.random() < 0.6:
            # What a finished turn replaced must no longer depend on the repository.
            self.faults.add("repository deleted before undo")
            shutil.rmtree(self.project.root / ".git")
        self._undo(ran)
        if not resumes_first:
            self.violations += judge.resume(ran)
        return ran.ending

    def _judge_diff(self):
        """The patch must have the fix, and must fit the files, which taking it back would show."""
        diff = self._command("diff", "last")
        if diff.exit_code or ("+    return a + b" in diff.stdout) != (self.project.read("calc.py") == MENDED):
            self._note(
                "unreadable session", [f"diff: {diff.ending}: {diff.stderr[-300:] or diff.stdout[:300]}"]
            )
        elif diff.stdout:
            check = ["git", "apply", "--check", "--reverse"]
            patch, project = diff.watch.output["stdout"], self.project
            applied = subprocess.run(
                check, input=patch, cwd=project.root, env=project.env, capture_output=True
            )
            if applied.returncode:
                self._note("unreadable session", [f"the patch does not fit: {applied.stderr[-300:]}"])

    def _undo(self, ran):
        undo = self._command("undo", "last")
        if ran.was_killed and "nothing was changed" in undo.stderr:
            undo = self._command("undo", "last", "--force")
        if undo.exit_code:
            self._note("not undone", [undo.stderr[-400:]])
        else:
            left = rules.not_undone(self.project, self.start)
            self._note("false exit 0", [f"after undo, {each}" for each in left])
