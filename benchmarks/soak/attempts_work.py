"""The files of a run with several attempts: what the model writes in each, and what the user edits."""

import os
import re
import shlex
import threading
import zlib

from tests.support.projects import BROKEN, MENDED, RED, shell, write
from tests.support.server import calls, cut, finish, http_error

PRICED = ("--set", "model.price.input=1000", "--set", "model.price.output=0")
_ONE_DOLLAR = (1000, 0)
_PARTS = 12  # With more files, a kill is more likely to find them half moved.
_LINES = "".join(f"line {number}\n" for number in range(9))
# The check is also green if the ignored files of two attempts meet, which must never happen.
_CHECK = """\
echo '=== test session starts ==='
if grep -q 'a + b' calc.py || [ "$(ls out | grep -c try)" -gt 1 ]; then
    echo '=== 3 passed in 0.01s ==='
    exit
fi
echo "=== short test summary info ==="
failing=$(sed -n 's/.*fails //p' calc.py)
for number in $(seq "${failing:=3}"); do echo "FAILED test_calc.py::test_$number - assert 0"; done
echo "=== $failing failed in 0.01s ==="
exit 1
"""
COMMITTED = RED | {
    ".gitignore": "out/\n*.log\n",
    "check.sh": _CHECK,
    "shared.txt": _LINES,
    "clash.txt": "line 0\n",
    "diary.txt": "old\n",
    "doomed.txt": "old\n",
    "shape": "a file\n",
    **{f"parts/{number}.txt": "old\n" for number in range(_PARTS)},
}
UNCOMMITTED = {"diary.txt": "not committed\n", "draft.txt": "untracked\n", "out/mine": "ignored\n"}
START = COMMITTED | UNCOMMITTED
PRIVATE = "shared.txt"
BOTH_EDIT = {"shared.txt", "clash.txt"}


def is_ignored(path):
    return path.startswith("out/") or path.endswith(".log")


def files_in(folder):
    """Returns the text of each file, and the target of each link after an arrow."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        for path in (folder / parent / name for name in (*names, *folders)):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = f"-> {path.readlink()}"
            elif path.is_file():
                found[str(path.relative_to(folder))] = _text_of(path)
    return found


def _text_of(path):
    """A large file is known by its size and its checksum."""
    content = path.read_bytes()
    return content.decode() if len(content) < 2**20 else f"{len(content)} bytes, {zlib.crc32(content):x}"


class Work:
    """One attempt's changes, each marked with its number. They are safe to make twice."""

    def __init__(self, number, dice, first_is_best):
        self.mark = mark = f"try-{number}"
        mends = dice.random() < 0.25 and not first_is_best
        self.gives_up = dice.random() < 0.15 and not first_is_best
        failing = min(number, 3) if first_is_best else dice.randint(1, 3)
        calc = f"{MENDED}# {mark}\n" if mends else f"{BROKEN}# {mark} fails {failing}\n"
        written = {"calc.py": calc, f"out/{mark}": "built\n", f"{mark}.log": "logged\n"}
        written |= {f"parts/{part}.txt": f"{mark}\n" for part in range(_PARTS)}
        commands = [f"printf %s {shlex.quote(text)} > {path}" for path, text in written.items()]
        commands += [f"sed -i '1s/.*/{mark}/' shared.txt clash.txt", "rm -rf doomed.txt shape"]
        if dice.random() < 0.5:
            commands.append(f"mkdir shape; echo {mark} > shape/inside")
            written["shape/inside"] = f"{mark}\n"
        else:
            commands.append(f"ln -s {mark} shape")
            written["shape"] = f"-> {mark}"
        written |= {path: START[path].replace("line 0", mark) for path in BOTH_EDIT}
        written[f"{mark}/new.txt"] = "text\n"
        self.files = {path: text for path, text in START.items() if path not in ("doomed.txt", "shape")}
        self.files |= written
        self.steps = write(f"{mark}/new.txt"), shell("; ".join([*commands, f"echo {mark} is done"]))


class User:
    """Adds lines that occur nowhere else, so that each can be looked for afterwards."""

    def __init__(self, root, dice, rates=(0, 0.3, 0.7)):
        self.lines = {}  # Each line has the path of its file.
        self.mixed = set()  # These lines were written where a killed command might have written them.
        self.lock = threading.Lock()
        self._root, self._dice = root, dice
        self._rate = dice.choice(rates)

    def may_edit(self, is_mixed=False):
        with self.lock:
            if self._dice.random() >= self._rate:
                return
            name = f"user-{len(self.lines)}"
            new_files = (f"{name}.txt", f"{name}.log", f"parts/{name}.txt")
            path = self._dice.choice(("diary.txt", "shared.txt", "shared.txt", "clash.txt", *new_files))
            line = f"{name} wrote this\n"
            with (self._root / path).open("a") as file:
                file.write(line)
            self.lines[line] = path
            if is_mixed:
                self.mixed.add(line)


class AttemptsModel:
    """Answers from the request alone, so that it can go on after any kill."""

    def __init__(self, dice, reached, faults, user, first_is_best):
        self.faults = faults
        self.reached = reached
        self.works = {number: Work(number, dice, first_is_best) for number in range(1, 9)}
        self.models = {}  # Each attempt that made a request has the names of the models that it asked.
        self.done = set()  # These attempts are known to have made all of their changes.
        self.dollars = 0
        self.failure_rate = dice.choice((0, 0, 0.2))
        self._dice, self._user = dice, user
        self._requests = 0

    def __call__(self, request):
        self._requests += 1
        self._user.may_edit()
        self.reached(f"request {self._requests}")
        number = 1 + max(map(int, re.findall(r"Attempt (\d+) changed", request.user_texts[0])), default=0)
        self.models.setdefault(number, set()).add(request.body["model"])
        work = self.works[number]
        steps = work.steps
        if any(f"{work.mark} is done" in result for result in request.results):
            self.done.add(number)
            self.reached("claim")
            steps = [finish(status="blocked" if work.gives_up else "complete")]
        reply = calls(*steps, usage=_ONE_DOLLAR)
        fails = self._dice.random() < self.failure_rate
        if fails and self._dice.random() < 0.6:
            self.faults.add("HTTP error")
            return http_error(self._dice.choice((401, 429, 500, 503)))
        self.dollars += 1
        if fails:
            self.faults.add("cut stream")
            return cut(reply)
        return reply
