"""The repositories of a batch, and the model that works on them and sends the bill."""

import re
import threading
from collections import Counter
from decimal import Decimal

from tests.support.projects import BROKEN, MENDED, shell
from tests.support.server import calls, cut, finish, http_error

# Only output is billed, and each reply uses all that it may. No lease then has slack that could hide a leak.
_REPLY_TOKENS = 1024
PRICE_OF_A_REPLY = Decimal("1.024")
PRICED = ["--set=model.price.input=0", "--set=model.price.output=1000"]
PRICED += [f"--set=model.max_output_tokens={_REPLY_TOKENS}"]
DRAFT = {"draft.txt": "not committed\n"}
_LINGERING = ("true", "sleep 0.2", "setsid sleep 300 >/dev/null 2>&1 &")


class Target:
    def __init__(self, name, dice, can_fail):
        self.name = name
        self.is_url = dice.random() < 0.3
        self.mends = not can_fail or dice.random() < 0.6
        self.source = f"{MENDED if self.mends else BROKEN}# {name}\n"
        self.work = shell(f"printf '{self.source}' > calc.py; echo {name} is done; {dice.choice(_LINGERING)}")
        self.is_done = False  # The model has seen that its change was made.


class BatchModel:
    """Answers from the request alone, so that it can go on after any kill."""

    def __init__(self, dice, reached, faults, targets):
        self.billed = Counter()  # Each target has the number of its replies.
        self.failure_rate = dice.choice((0, 0, 0.2))
        self._dice, self._reached, self._faults = dice, reached, faults
        self._targets = {target.name: target for target in targets}
        self.requests = 0
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.requests += 1
            self._reached(f"request {self.requests}")
            target = self._targets[re.search(r"Mend (repo\d)", request.user_texts[0])[1]]
            step = target.work
            if any(f"{target.name} is done" in result for result in request.results):
                target.is_done, step = True, finish()
                self._reached("claim")
            fails = self._dice.random() < self.failure_rate
            if fails and self._dice.random() < 0.5:
                self._faults.add("HTTP error")
                return http_error(self._dice.choice((401, 429, 503)))
            self.billed[target.name] += 1
            reply = calls(step, usage=(10, _REPLY_TOKENS))
            if fails:
                self._faults.add("cut stream")
                return cut(reply)
            return reply
