"""Counts red test runs in a row, and latches at the limit until the next turn."""

from collections.abc import Collection


class Breaker:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.rearm()

    def rearm(self) -> None:
        self.count = 0
        self.latched = False
        self._failing: dict[str, set[str]] = {}  # by each command that was red in this streak
        self._fewest: dict[str, int] = {}  # the fewest failures that each command named in this turn

    def red(self, command: str, failures: Collection[str], passes: Collection[str] = ()) -> None:
        self.count += 1
        if failures:
            fewest = self._fewest.get(command, len(failures))
            if len(failures) < fewest:
                self.count = 1
            self._fewest[command] = min(fewest, len(failures))
        self._cross_off(passes)
        self._failing[command] = set(failures)
        self.latched |= self.count >= self.limit

    def green(self, command: str, passes: Collection[str] = (), *, is_check: bool = False) -> None:
        some_failed = any(self._failing.values())
        self._cross_off(passes)
        all_mended = some_failed and not any(self._failing.values())
        if is_check or command in self._failing or all_mended:
            self.count = 0
            self._failing.clear()

    def _cross_off(self, passes: Collection[str]) -> None:
        for names in self._failing.values():
            names.difference_update(passes)
