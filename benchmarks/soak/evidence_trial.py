"""One run that must prove its work. The soak then looks for the proof itself."""

import json
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.soak import attempts_judge as rules
from benchmarks.soak import machine
from benchmarks.soak.attempts_work import files_in
from benchmarks.soak.model import SteadyModel
from benchmarks.soak.trial import Trial
from tests.support.command import WIRE_MODELS
from tests.support.projects import BROKEN, MENDED, TEST, UNITTEST, write
from tests.support.server import call, calls

_SOURCES = {
    "true fix": MENDED,
    "wrong fix": BROKEN.replace("a - b", "a * b"),
    "no fix": f"# Adds two numbers.\n{BROKEN}",
}
_VACUOUS = TEST.replace("add(2, 3), 5", "add(0, 0), 0")  # Each of the sources passes this.
_NEW_TESTS = {
    "real test": TEST,
    "vacuous test": _VACUOUS,
    "test that skips": TEST.replace("    def test", "    @unittest.skip('later')\n    def test"),
    "no test": None,
}


class EvidenceTrial(Trial):
    def prepare(self):
        dice, project = self.dice, self.project
        self.start = {"calc.py": BROKEN, "test_calc.py": dice.choice((_VACUOUS, _VACUOUS, TEST))}
        source = dice.choice(("true fix", "true fix", *_SOURCES))
        test = dice.choice(("real test", "vacuous test", *_NEW_TESTS))
        self.faults.add(f"evidence: {source}")
        self.faults.add(f"evidence: {test}")
        written = {"calc.py": _SOURCES[source]} | (
            {"test_new.py": _NEW_TESTS[test]} if _NEW_TESTS[test] else {}
        )
        self.final = self.start | written
        self.is_plain = source == "true fix" and test == "real test"
        project.write(self.start)
        if dice.random() < 0.5:
            project.commit()
        project.env["AGENT_TESTS__COMPARE"] = "true"
        work = calls(call("read_file", path="calc.py"), *(write(*each) for each in written.items()))
        steps = [*[call("run_tests")] * (dice.random() < 0.3), work]
        self.model = SteadyModel(self._reached, steps)
        self.at_claim = None
        self.required = dice.choice(("proved", "proved", "proved", "passed", None))
        self.flags = ["-m", dice.choice(WIRE_MODELS), "--verify", UNITTEST, "--jsonl"]
        self.flags += ["--require", self.required] if self.required else []
        dice.choice((self._plan_kill, self._plan_signals, self._plan_shutdown, lambda: None))()

    def play(self):
        ran = first = self._judged("run", "Mend add.", *self.flags)
        if ran.exit_code and rules.begun(self.project) and (ran.watch.signals or self.dice.random() < 0.3):
            self.faults.add("resumed afterwards")
            self.at_claim = None
            ran = self._judged("resume", "last", *self.flags)
        if self.is_plain and not ran.watch.signals and (ran.exit_code or _evidence(ran) != "proved"):
            self._note("ending without its cause", [f"a true fix got {ran.ending} and {_evidence(ran)}"])
        return first.ending

    def _reached(self, event):
        if event == "claim" and not self.at_claim:
            self.at_claim = _stamps(self.project.root)
        self.reached(event)

    def _judged(self, *arguments):
        ran = self._turn(*arguments)
        # The model writes nothing after its claim, so any later write is the search for proof.
        if self.at_claim:
            touched = {path for path, _ in self.at_claim.items() ^ _stamps(self.project.root).items()}
            self._note("folder rewritten", sorted(touched))
            self._note(
                "lost edit", ["the files are not the model's"] * (files_in(self.project.root) != self.final)
            )
        evidence = _evidence(ran)
        if ran.exit_code == 0 or evidence in ("passed", "proved"):
            files = files_in(self.project.root)
            needs_proof = evidence == "proved" or (ran.exit_code == 0 and self.required == "proved")
            kind = "false evidence" if ran.exit_code else "false exit 0"
            if not self._passes(files):
                self._note(kind, [f"the evidence is {evidence}, but the tests fail"])
            elif needs_proof and self._passes(files | {"calc.py": BROKEN}):
                self._note(kind, [f"the evidence is {evidence}, but the tests pass on the old source"])
        return ran

    def _passes(self, files):
        with tempfile.TemporaryDirectory(dir=self.project.outside) as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            tests = subprocess.run([sys.executable, "-S", "-m", "unittest"], cwd=folder, capture_output=True)
        return tests.returncode == 0

    def _moment(self):
        # Each check that ends after the claim starts the next step of the search.
        event = self.dice.choice(("claim", "claim", "check 1", "check 1", "check 2", "check 3"))
        return event, self.dice.random() * self.dice.choice((0.02, 0.1, 0.3))

    def _plan_shutdown(self):
        self._plan("TERM to every process", self._moment(), partial(self._shut_down, signal.SIGTERM))

    def _shut_down(self, number):
        """Signals the tests too, as a cancelled CI job does. A test that died of it has proved nothing."""
        machine.send(machine.descendants(self.watch.pid), number)
        self.watch.send(number)


def _evidence(ran):
    results = [line for line in ran.stdout.split("\n")[:-1] if line.startswith('{"type":"result"')]
    return json.loads(results[-1])["evidence"] if results else None


def _stamps(root):
    """Returns what any write, move or swap of a file would change, even if its content came back."""
    statuses = {path: (root / path).lstat() for path in files_in(root)}
    return {path: (status.st_ino, status.st_ctime_ns) for path, status in statuses.items()}
