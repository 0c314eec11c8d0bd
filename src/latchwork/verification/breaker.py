"""The breaker, which stops a model that keeps running tests without getting them to pass."""

from collections.abc import Collection


class Breaker:
    """Counts red test runs in a row, and latches at `limit` until it is re-armed."""

    def __init__(self, limit: int, *, latched: bool = False) -> None:
        self.limit = limit
        self.count = 0
        self.latched = latched
        self._failing: dict[str, set[str]] = {}  # By each command that was red in this streak.
        self._fewest_failures: dict[str, int] = {}  # By command, since the breaker was re-armed.

    def rearm(self) -> None:
        """Clear the count and lift the latch."""
        self._failing.clear()
        self._fewest_failures.clear()
        self.count, self.latched = 0, False

    def record_red(self, command: str, failures: Collection[str], passes: Collection[str] = ()) -> None:
        """Count a red run. With fewer failures than the command ever had, the count starts again."""
        count = self.count + 1
        if failures:
            fewest = self._fewest_failures.get(command, len(failures))
            if len(failures) < fewest:
                count = 1
            self._fewest_failures[command] = min(fewest, len(failures))
        self._forget_fixed(passes)
        self._failing[command] = set(failures)
        self.count, self.latched = count, self.latched or count >= self.limit

    def record_green(self, command: str, passes: Collection[str] = (), *, is_check: bool = False) -> None:
        """Clear the count if the run is the check, was red in this streak, or passes what was failing."""
        had_failures = any(self._failing.values())
        self._forget_fixed(passes)
        all_fixed = had_failures and not any(self._failing.values())
        if is_check or command in self._failing or all_fixed:
            self._failing.clear()
            self.count = 0

    def _forget_fixed(self, passes: Collection[str]) -> None:
        for names in self._failing.values():
            names.difference_update(passes)
