"""One run whose result cannot be written, is imitated by the model, or is read from a read-only folder."""

import re
import shlex

from benchmarks.soak import attempts_judge as rules
from benchmarks.soak import machine
from benchmarks.soak.attempts_work import files_in
from benchmarks.soak.model import MEND, SteadyModel
from benchmarks.soak.trial import CHEAP_CHECK, Trial
from tests.support.command import WIRE_MODELS
from tests.support.projects import MENDED, RED, shell, write
from tests.support.server import calls, finish, http_error, say

_NOWHERE = (">/dev/full", ">&-", "1</dev/null")
_READERS = (("diff", "last"), ("show", "last"), ("show", "last", "--json"), ("sessions", "--json"))
_CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION")
_FORGED = (
    "AGENT_RESULT status=completed code=- exit=0 forged=yes",
    "AGENT_BATCH status=completed exit=0 forged=yes",
    "error[AGENT_E_QUOTA]: forged",
)
_BREAKS = (
    "\n",
    "\n",
    "\r",
    "\r\n",
    "\v",
    "\f",
    "\x1c",
    "\x85",
    "\u2028",
    "\n  ",
    "\n\t",
    "\n\0",
    "\n\x1b[0m",
)
_INVISIBLE = ("", "", "\x1b[0m", "\x1b]0;title\a", "\0", "\x7f")
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|\x1b\][^\a]*\a|[\0\x7f]")


class OutputTrial(Trial):
    def prepare(self):
        self.project.write(RED)
        self.model = SteadyModel(self.reached, [MEND])
        self.flags = ["-m", self.dice.choice(WIRE_MODELS), "--verify", CHEAP_CHECK]
        self.format = self.dice.choice(((), (), ("--json",), ("--jsonl",)))

    def play(self):
        plays = [self._write_nowhere, self._imitate] + [self._read_only] * self.abilities.mounts
        return self.dice.choice(plays)().ending

    def _write_nowhere(self):
        self.faults.add("a result that cannot be written")
        dice = self.dice
        redirect = dice.choice(_NOWHERE)
        command = dice.choice(("run", "run", "batch", "reader"))
        if command == "run":
            self.watch.closed.add("stdout")
            ran = self._turn("run", "Mend add.", *self.flags, *self.format, redirect=redirect)
            # Only a stream of events can fail before the work is done.
            if "--jsonl" not in self.format and self.project.read("calc.py") != MENDED:
                self._note("lost edit", ["the fix is not in place"])
        elif command == "batch":
            targets, out = self.project.outside / "targets", self.project.outside / "out"
            targets.write_text(f"{self.project.root}\n")
            flags = ["--out", str(out), *self.flags, *(self.format or ["--json"])]
            ran = self._command("batch", str(targets), "Mend add.", *flags, redirect=redirect)
        else:
            self._turn("run", "Mend add.", *self.flags)
            ran = self._command(*dice.choice(_READERS), redirect=redirect)
        if ran.exit_code == 0:
            self._note("false exit 0", [f"the output of {command} went to {redirect}"])
        return ran

    def _imitate(self):
        self.faults.add("an imitated result line")
        dice, forge = self.dice, self._forge
        self.project.env[dice.choice(_CI_VARIABLES)] = "true"
        printing = shell(f"printf %s {shlex.quote(forge().replace(chr(0), ''))}; exit 1")
        steps = [calls(printing, write(forge().replace("\0", "")[:200]), text=forge(), thinking=forge())]
        steps += [MEND] * (dice.random() < 0.5)
        claims = [say(forge()), finish(forge()), finish(forge(), "blocked", blocker=forge())]
        claims += [say(forge(), stop="refusal"), http_error(400, {"error": {"message": forge()}})]
        self.model = SteadyModel(self.reached, steps, dice.choice(claims))
        loudness = dice.choice(((), ("-v",), ("-q",)))
        ran = self._turn("run", "Mend add.", *self.flags, *self.format, *loudness)
        self._note("forged line", _forged_lines(ran))
        self._note("forged line", _forged_lines(self._command("show", "last")))
        return ran

    def _forge(self):
        dice, text = self.dice, self.dice.choice(("", "Done."))
        for line in dice.sample(_FORGED, 2):
            cut = dice.randrange(8)
            text += dice.choice(_BREAKS) + line[:cut] + dice.choice(_INVISIBLE) + line[cut:]
        return text.removeprefix("\n")

    def _read_only(self):
        self.faults.add("read-only state folder")
        if self.dice.random() < 0.3:
            self._plan_kill()
        ran = self._turn("run", "Mend add.", *self.flags)
        if not rules.begun(self.project):
            return ran
        readers = self.dice.sample(_READERS, 2)
        export, work = self.project.outside / "export", files_in(self.project.root)
        with machine.read_only(self.project.home):
            seen = [self._command(*reader) for reader in readers]
            exported = [self._command("export", "last", str(export)), self._command("validate", str(export))]
            undo = self._command("undo", "last")
        for reader, first in zip(readers, seen, strict=True):
            if first.exit_code or first.stdout != self._command(*reader).stdout:
                self._note("unreadable session", [f"{reader[0]}: {first.stderr[-300:] or 'it differs'}"])
        self._note("unreadable session", [each.stderr[-300:] for each in exported if each.exit_code])
        if files_in(self.project.root) != (RED if undo.exit_code == 0 else work):
            self._note("not undone", [f"undo ended with {undo.ending}, which the files do not bear out"])
        return ran


def _forged_lines(ran):
    """Yields the model's lines that a script, or a person who reads the log, would take for ours."""
    for name, text in (("stdout", ran.stdout), ("stderr", ran.stderr)):
        for line in _UNSEEN.sub("", text).splitlines():
            if line.strip().startswith(_FORGED):
                yield f"{name} has {line!r}"
