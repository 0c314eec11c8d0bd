import time

from latchwork.agent.budget import Budget
from latchwork.agent.dispatcher import Step
from latchwork.agent.guards import Advice, Remind


class NearCap:
    """Warns the model, once, when any cap draws near, so that it can wrap up."""

    _NEAR = 0.8
    _LAST_REQUESTS = 3  # requests grow, so a few of them can take more than the last fifth

    def __init__(self, budget: Budget, max_iterations: int, started: float, timeout: float | None) -> None:
        self._budget = budget
        self._max_iterations = max_iterations
        self._started = started
        self._timeout = timeout
        self._iterations = 0
        self._warned = False
        self._shares = self._shares_used()

    async def review(self, step: Step) -> Advice:
        self._iterations += 1
        before, self._shares = self._shares, self._shares_used()
        for cap, share in self._shares.items():
            ahead = (share - before[cap]) * self._LAST_REQUESTS if cap in ("token", "money") else 0
            last_but_one = cap == "iteration" and self._iterations == self._max_iterations - 1
            if not self._warned and (share >= self._NEAR or share + ahead >= 1 or last_but_one):
                self._warned = True
                return Remind(f"The {cap} cap is near. Wrap up: leave the work sound, and say what is left.")
        return None

    def _shares_used(self) -> dict[str, float]:
        ledger = self._budget.ledger
        return {
            "iteration": self._iterations / self._max_iterations,
            "token": max(pool.used / pool.limit for pool in self._budget.pools),
            "money": float((ledger.spent + ledger.unknown) / ledger.cap) if ledger.cap else 0,
            "time": (time.monotonic() - self._started) / self._timeout if self._timeout else 0,
        }
