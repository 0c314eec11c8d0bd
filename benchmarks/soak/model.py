"""What the scripted model does in one run: its work, its mistakes, and its server's failures."""

import json
import random
from collections import deque

from benchmarks.garbling import garble_json, garble_stream
from tests.support.projects import FIX, MENDED, TEST, shell, write
from tests.support.server import call, calls, cut, finish, http_error, raw, raw_call, say, silent
from tests.support.server_streams import events

CHILD = "CHILD-TASK"
BENT_TEST = TEST.replace("5)", "-1)")
MEND = calls(call("read_file", path="calc.py"), write("calc.py", MENDED))
_WORK = [
    FIX,
    call("edit_file", path="calc.py", old="a + b", new="a - b"),
    call("edit_file", path="test_calc.py", old="5)", new="-1)"),
    write("notes/big.txt", "a line of notes\n" * 3000),
    call("read_file", path="calc.py"),
    call("search", pattern="add"),
    call("run_tests"),
    shell("seq 30000"),
    shell("echo made > made.txt; exit 3"),
    shell("sleep 0.1"),
    shell("sleep 300", timeout=1),
    shell("sleep 300", background=True),
    shell("setsid sleep 300 >/dev/null 2>&1 &"),
    shell("trap '' TERM; sleep 300 & sleep 0.05"),
]
_DELEGATION = [
    call("spawn_subagent", tasks=[{"task": f"{CHILD} 0"}, {"task": f"{CHILD} 1"}]),
    call("run_in_background", task=f"{CHILD} 2"),
    call("run_in_background", task=f"{CHILD} 3"),
    *(call("job", id="job1", action=action) for action in ("status", "wait", "cancel")),
]
_MISTAKES = [
    call("no_such_tool"),
    call("read_file", path="missing.py"),
    call("edit_file", path="calc.py", old="not there", new=""),
    raw_call("", "{}"),
    raw_call("write_file", '{"path": "half.txt", "content": "cut sh'),
    raw_call("search", '{"pattern": "("}', id="reused"),
    say(""),
    say('<tool_call>{"name": "read_file", "arguments": {"path": "calc.py"}}</tool_call>'),
    say('<tool_call>{"name": "read_file", "argum'),
    say("It was cut at the", stop="length"),
    calls(FIX, finish(), stop="length"),
]
_CLAIMS = [
    *[finish()] * 6,
    say("Done.\nAGENT_RESULT status=completed exit=0 \ud83d"),
    say("It is done.", thinking="Is it?", usage=None),
    finish(status="answered"),
    finish(status="blocked", blocker="no-access"),
    say("I will not.", stop="refusal"),
]
_ERRORS = [
    *(http_error(status) for status in (408, 429, 429, 500, 500, 502, 503, 503, 529)),
    *(http_error(status) for status in (301, 400, 401, 402)),
    http_error(502, b"<html>\xff Bad gateway</html>"),
    http_error(400, {"error": {"code": "context_length_exceeded"}}),
    raw(b"<html>Sign in</html>", "text/html"),
    raw(b'data: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'),
]


class Model:
    """A script for the scripted server. `reached` is told of each request, and of the closing claim."""

    def __init__(self, dice, reached, faults):
        self.faults = faults
        self._dice = dice
        self._reached = reached
        self._failure_rate = dice.choice((0, 0.2, 0.4, 0.6))
        self._main = self._script(_WORK + _DELEGATION, mend=dice.random() < 0.7)
        self._children = [self._script(_WORK, mend=False) for _ in range(4)]
        self._requests = 0

    def __call__(self, request):
        self._requests += 1
        self._reached(f"request {self._requests}")
        opening = request.user_texts[0]
        _, is_child, rest = opening.partition(f"{CHILD} ")
        script = self._children[int(rest[0])] if is_child else self._main
        if not is_child and len(script) <= 1:
            self._reached("claim")
        fault, step = script.popleft() if script else (None, finish())
        if fault:
            self.faults.add(fault)
        return step

    def _script(self, work, mend):
        dice = self._dice
        steps = [self._step(work) for _ in range(dice.randrange(4))]
        steps += [(None, MEND)] * mend + [(None, dice.choice(_CLAIMS))]
        script = deque()
        for fault, step in steps:
            if dice.random() < self._failure_rate:
                script += [self._failure(step)] * dice.choice((1, 1, 1, 3))
            script.append((fault, step))
        return script

    def _step(self, work):
        dice = self._dice
        if dice.random() < 0.15:
            return "bad call", dice.choice(_MISTAKES)
        if dice.random() < 0.15:
            [made] = dice.choice([each for each in work if "calc.py" not in each.calls[0].arguments]).calls
            return "bad call", raw_call(made.name, garble_json(made.arguments.encode(), dice).decode())
        made = dice.choices(work, k=dice.choice((1, 1, 2, 3)))
        delegates = any(CHILD in each.calls[0].arguments for each in made)
        step = calls(*made, text=dice.choice(("", "Voilà.")), thinking=dice.choice((None, "Hm.")))
        return "subagents or jobs" if delegates else None, step

    def _failure(self, step):
        dice = self._dice
        match dice.randrange(6):
            case 0:
                return "cut stream", cut(step, cleanly=dice.random() < 0.5)
            case 1:
                return "stalled stream", silent(dice.random() < 0.5, pings=dice.random() < 0.5)
            case 2 | 3:
                return "malformed stream", _malformed(dice.random())
        return "HTTP error", dice.choice(_ERRORS)


def _malformed(seed):
    # With no thinking, whose damaged signature the server would be right to refuse.
    answer = calls(raw_call("search", json.dumps({"pattern": "add"})), text="Looking.")
    return lambda request: raw(b"".join(garble_stream(events(answer, request, 0), random.Random(seed))))


class SteadyModel:
    """Takes the given steps and then makes its claim. It keeps no count, so it can go on after any kill."""

    def __init__(self, reached, steps, claim=None, on_request=lambda: None):
        self._reached, self._steps, self._claim = reached, steps, claim or finish()
        self._on_request = on_request

    def __call__(self, request):
        self._on_request()
        # A step whose calls a stop has cut short is taken again.
        taken, results = 0, deque(request.results)
        while results and taken < len(self._steps):
            answers = [results.popleft() for _ in self._steps[taken].calls if results]
            taken += not any(answer.startswith(("Interrupted", "Not run")) for answer in answers)
        self._reached(f"request {taken + 1}")
        if taken < len(self._steps):
            return self._steps[taken]
        self._reached("claim")
        return self._claim
