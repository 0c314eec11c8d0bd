"""What must hold after every run, whatever was done to it. A violation is a kind and a detail."""

import itertools
import json
import math
import re
import signal
from contextlib import closing

from benchmarks.soak.model import BENT_TEST, MEND
from latchwork.cli.output.events import transcript
from latchwork.core.errors import ExitReason
from latchwork.core.result import Result
from latchwork.export import validating
from latchwork.session.journal import read_journal
from latchwork.session.ledger import Ledger
from latchwork.session.session import Session
from tests.support.projects import BROKEN, MENDED, TEST, write
from tests.support.server import call, calls, finish, forever

KINDS = (
    "traceback or exit 1",
    "hang",
    "ended late",
    "stray process",
    "unreadable session",
    "failed resume",
    "request refused",
    "outputs disagree",
    "ending without its cause",
    "false exit 0",
    "damaged file",
    "lost edit",
    "wrong work in place",
    "wrong commit",
    "cap exceeded",
    "not undone",
    "forged line",
    "false evidence",
    "folder rewritten",
)
OF_ANY_PROJECT = ("ended late", "unreadable session", "outputs disagree", "ending without its cause")
_STOP_SECONDS = 5
_ENDINGS = {ending.exit_code: ending for ending in ExitReason}
_PYTHON_SPEAKS = re.compile(r"^(Traceback|Exception ignored|Task |Future |\S+:\d+: \w*Warning)", re.MULTILINE)
_WHOLE_FILES = {"calc.py": (BROKEN, MENDED), "test_calc.py": (TEST, BENT_TEST)}


class Ran:
    def __init__(self, exit_code, flags, watch, faults, project, folder):
        self.exit_code, self.flags, self.watch, self.project = exit_code, flags, watch, project
        self.stdout, self.stderr = (data.decode(errors="replace") for data in watch.output.values())
        self.was_killed = exit_code == -signal.SIGKILL and signal.SIGKILL in watch.signals
        self.lacked_room = any(fault.startswith(("full", "file size")) for fault in faults)
        self.ending = _ENDINGS[exit_code].name if exit_code in _ENDINGS else f"exit {exit_code}"
        self.tracebacks = [each.read_text() for each in folder.glob("tmp/latchwork-crash-*")]
        journals = [*folder.glob("home/.local/state/agent/sessions/*/journal.jsonl")]
        journals += folder.glob("tmp/agent-state-*/sessions/*/journal.jsonl")
        written = [each for each in journals if each.stat().st_size] or journals
        self.session = max(written, key=lambda each: each.stat().st_mtime_ns).parent if journals else None


def violations(ran, kinds=KINDS):
    judges = {
        "ended late": lateness,
        "unreadable session": _session_faults,
        "outputs disagree": _disagreements,
        "ending without its cause": _missing_causes,
        "false exit 0": _false_success,
        "damaged file": _damaged_files,
    }
    return [(kind, detail) for kind, judge in judges.items() if kind in kinds for detail in judge(ran)]


def resume(ran):
    """With the faults gone, a model that does the work must be able to finish the session."""
    script = [
        calls(MEND, call("read_file", path="test_calc.py"), write("test_calc.py", TEST)),
        forever(finish()),
    ]
    flags = [
        "--timeout",
        "80",
        "--max-iterations",
        "9",
        "--max-tokens",
        "1M",
        "--set",
        "model.idle_timeout=60",
    ]
    flags += ["--max-cost", "99", "--by", "soak"] * ("--max-cost" in ran.flags)
    try:
        # The first flags are the model and the check, which a turn that never began has not recorded.
        ran.project.resume(ran.session.name, script, "Finish.", *ran.flags[:4], *_prices(ran), *flags).ended()
        _audit(ran.session)
    except Exception as error:
        return [("failed resume", f"{type(error).__name__}: {error}"[-900:])]
    return []


def _prices(ran):
    return [f"--set={flag}" for flag in ran.flags if flag.startswith("model.price")]


def crashes(ran):
    if ran.exit_code == 1 or ran.tracebacks:
        yield next(iter(re.findall(r"^  cause: (.*)", ran.stderr, re.MULTILINE)), "exit 1")
    elif found := _PYTHON_SPEAKS.search(ran.stderr):
        yield ran.stderr[found.start() :][:200]


def lateness(ran, allowed=_STOP_SECONDS):
    """However stuck it is, a command must end soon after its time cap or its first signal."""
    must_stop = min(_time_cap(ran), ran.watch.first_signal)
    if ran.watch.duration > must_stop + allowed:
        yield f"it ended {ran.watch.duration - must_stop:.1f} s after it had to stop"


def _time_cap(ran):
    caps = [float(value) for flag, value in itertools.pairwise(ran.flags) if flag == "--timeout"]
    return caps[-1] if caps else math.inf


def _session_faults(ran):
    if ran.session is None:
        return
    try:
        with closing(Session(ran.session)) as session:
            session.replay()
        list(transcript(ran.session, False))
        last = _audit(ran.session)
    except Exception as error:
        yield repr(error)
        return
    # A failed attempt's own result is not the run's, which lists the attempts.
    if not isinstance(last, Result) or (last == session.attempts.result and ran.lacked_room):
        if not (ran.lacked_room and ran.exit_code):
            yield "the journal does not end in a result"
    elif last.exit_code != ran.exit_code and (last.exit_code, ran.ending) != (0, "BROKEN_PIPE"):
        yield f"the journal says exit {last.exit_code}"


def _audit(session):
    """Every call has its result, and the usage adds up. Returns the last event."""
    pairing, ledger = validating.Pairing(), Ledger()
    for event, _ in read_journal(session):
        pairing.check(event)
        validating.check_sums(event, ledger)
        ledger.apply(event)
    return event


def _disagreements(ran):
    ending = _ENDINGS.get(ran.exit_code)
    if ran.exit_code and not ending:
        yield f"exit {ran.exit_code} is no ending of ours"
        return
    status, code = (ending.status, ending.code) if ending else ("completed", None)
    if "stderr" not in ran.watch.closed:
        lines = ran.stderr.splitlines()
        told = [line for line in lines if line.startswith("AGENT_RESULT")]
        wanted = f"AGENT_RESULT status={status} code={code or '-'} exit={ran.exit_code} "
        if not (told and told == lines[-1:] and told[0].startswith(wanted)):
            yield f"exit {ran.exit_code}, but stderr ends {lines[-1:]}"
    if "stdout" not in ran.watch.closed and {"--json", "--jsonl"} & {*ran.flags}:
        try:
            records = [json.loads(line) for line in ran.stdout.splitlines()]
        except ValueError:
            records = []
        results = [each for each in records if each["type"] == "result"]
        told = [(each["status"], each["code"], each["exit_code"]) for each in results]
        if told != [(status, code, ran.exit_code)] or results != records[-1:]:
            yield f"exit {ran.exit_code}, but stdout says {told}"


def _missing_causes(ran):
    had_cause = {
        "HANGUP": signal.SIGHUP in ran.watch.signals,
        "INTERRUPTED": signal.SIGINT in ran.watch.signals,
        "TERMINATED": signal.SIGTERM in ran.watch.signals,
        "BROKEN_PIPE": ran.watch.closed,
        "TIMEOUT": "--timeout" in ran.flags,
        **dict.fromkeys(("SESSION", "SANDBOX", "CHECK_UNAVAILABLE"), ran.lacked_room),
        "CHECK_FAILED": ran.lacked_room or _contents(ran) != [MENDED, TEST],
        **dict.fromkeys(("USAGE", "CONFIG", "EXTENSION"), False),
    }
    if not had_cause.get(ran.ending, True):
        yield ran.ending


def _false_success(ran):
    if ran.exit_code == 0 and _contents(ran)[0] != MENDED:
        yield "add still subtracts"


def _damaged_files(ran):
    for (name, versions), content in zip(_WHOLE_FILES.items(), _contents(ran), strict=True):
        if content not in versions:
            yield f"{name} holds {content!r}"


def _contents(ran):
    paths = (ran.project.root / name for name in _WHOLE_FILES)
    return [path.read_text() if path.exists() else None for path in paths]
