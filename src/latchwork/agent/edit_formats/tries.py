"""Judge each try of the edit format `whole` by its check, and say what the next one starts from."""

import re
from collections.abc import Callable, Mapping, Sequence

from latchwork.agent.edit_formats.selection import Selection
from latchwork.utils.format import truncate_middle
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.execution.outcome import TestRun

FileTexts = dict[str, str | None]  # This maps a path to the file's text, or to None if it does not exist.


class Tries:
    """Decides which version of the files each try starts from.

    A small model that is shown its own mistake copies it. So a try that gets no further is taken back: the
    next one is shown the files as they were before, and its writes replace those of the failed try.
    """

    def __init__(self, check_runner: CheckRunner, read: Callable[[str], str | None]) -> None:
        self.originals: FileTexts = {}  # What the next try starts from, where that differs from the disk.
        self.has_just_failed = False
        self._check_runner = check_runner
        self._read = read
        self._runs: list[TestRun] | None = None  # The check of the files that the next try starts from.
        self._reviewed: list[TestRun] = check_runner.last_check
        self._written: FileTexts = {}
        self._latest: dict[str, str] = {}
        self._failed: list[dict[str, str]] = []
        # The starting point to go back to, while a try that may be half of a fix is built on.
        self._fallback: tuple[FileTexts, list[TestRun]] | None = None

    @property
    def red_runs(self) -> list[TestRun]:
        return _red(self._runs or [])

    async def review(self, selection: Selection) -> None:
        """Take in the check of the latest try. Before the first try, run the check."""
        if self._runs is None:
            self._runs = await self._check_runner.survey()
        runs = self._check_runner.last_check
        is_new = runs is not self._reviewed
        self._reviewed = runs
        self.has_just_failed = is_new and bool(_red(runs))
        self._forget_what_others_changed()
        if not is_new:
            return
        if not _red(runs) or _is_progress(self._runs, runs):
            self._start_from(runs)
            self._fallback = None
        elif self._fallback:
            originals, self._runs = self._fallback
            self.originals |= originals
            self._fallback, self._failed = None, []
        elif self._may_be_half_of_a_fix(runs, selection):
            self._fallback = self.originals, self._runs
            self._start_from(runs)
        else:
            self._failed.append(self._latest)

    def is_known_to_fail(self, changed: Mapping[str, str]) -> bool:
        return changed in self._failed or (not changed and bool(self.red_runs))

    def begin(self, changed: Mapping[str, str], selection: Selection) -> FileTexts:
        """Start a try that makes these changes, and return the writes that lead there from the disk."""
        self._latest = dict(changed)
        wanted = {**self.originals, **changed}
        for path in changed:
            if path not in self.originals and (path in selection.originals or self._read(path) is None):
                self.originals[path] = selection.originals.get(path)
        self._written |= wanted
        return {path: text for path, text in wanted.items() if text != self._read(path)}

    def _start_from(self, runs: list[TestRun]) -> None:
        self.originals, self._runs, self._failed = {}, runs, []

    def _forget_what_others_changed(self) -> None:
        """Never take back a file that is not as the last try left it, since someone else has changed it."""
        for versions in (self.originals, self._fallback[0] if self._fallback else {}):
            for path in [path for path in versions if self._read(path) != self._written.get(path)]:
                del versions[path]

    def _may_be_half_of_a_fix(self, runs: Sequence[TestRun], selection: Selection) -> bool:
        """Return whether the check now fails in another way, which a file that was left alone may explain."""
        before = self._runs or []
        if _wording(runs) == _wording(before):
            return False
        untouched = [
            excerpt.path
            for excerpt in selection.excerpts
            if not excerpt.is_test and excerpt.path not in self._latest
        ]
        is_blamed = any(path in run.text for path in untouched for run in runs)
        return is_blamed or (bool(untouched) and _passes(runs) >= _passes(before))


def failure_report(runs: Sequence[TestRun], room: int) -> str:
    """Return the first failures of each run, in about `room` characters."""
    reports = []
    for run in runs:
        share = room // len(runs)
        _headline, *lines = (line for line in run.text.split("\n") if not line.startswith("Full output: "))
        first, *others = re.split(r"\n(?=FAILED )", "\n".join(lines) or run.reason)
        text = truncate_middle(first, share)
        for failure in others[:2]:
            if len(text) + len(failure) <= share:
                text += f"\n{failure}"
        reports.append(f"The check `{truncate_middle(run.command, 200)}` fails:\n{text}")
    return "\n\n".join(reports)


def _red(runs: Sequence[TestRun]) -> list[TestRun]:
    return [run for run in runs if not run.acceptable]


def _passes(runs: Sequence[TestRun]) -> int:
    return sum(run.passed_count or 0 for run in runs)


def _is_progress(before: Sequence[TestRun], after: Sequence[TestRun]) -> bool:
    """Return whether more passes now, and nothing that passed before fails."""
    still_pass = all(old.passes <= new.passes for old, new in zip(before, after, strict=False))
    return still_pass and (_passes(after) > _passes(before) or len(_red(after)) < len(_red(before)))


def _wording(runs: Sequence[TestRun]) -> str:
    return re.sub(r"0x[0-9a-f]+|\d+\.\d+ ?m?s\b", "", failure_report(_red(runs), 6000))
