import pytest

from latchwork.agent.edit_formats.selection import Excerpt, Selection
from latchwork.agent.edit_formats.tries import Tries, failure_report
from latchwork.verification.execution.outcome import TestRun

pytestmark = pytest.mark.anyio


def red(text="wrong", passes=""):
    return TestRun("check", "red", 1, f"red\n{text}", passes=frozenset(passes), passed_count=len(passes))


class Desk:
    """Stands in for the check runner and the disk, and plays the loop's part."""

    def __init__(self, files, baseline):
        self.files = files
        self.last_check = []
        self.baseline = baseline
        self.tries = Tries(self, files.get)

    async def survey(self):
        return [self.baseline]

    async def next_start(self):
        await self.tries.review(self._selection())
        return self._selection().originals

    async def attempt(self, changed, outcome):
        await self.next_start()
        writes = self.tries.begin(changed, self._selection())
        self.files |= writes
        self.last_check = [outcome]
        return writes

    def _selection(self):
        files = self.files | self.tries.originals
        return Selection([Excerpt(path, text, text, False) for path, text in files.items() if text])


async def test_a_try_that_gets_no_further_is_taken_back_by_the_next():
    desk = Desk({"a.py": "a", "b.py": "b"}, red())
    await desk.attempt({"a.py": "bad", "new.py": "bad"}, red())
    assert await desk.next_start() == {"a.py": "a", "b.py": "b"}
    assert await desk.attempt({"b.py": "b2"}, red()) == {"a.py": "a", "new.py": None, "b.py": "b2"}


@pytest.mark.parametrize(("passes", "start"), [("xy", "a2"), ("yz", "a"), ("", "a")])
async def test_a_try_is_built_on_only_if_more_passes_and_nothing_broke(passes, start):
    desk = Desk({"a.py": "a"}, red(passes="x"))
    await desk.attempt({"a.py": "a2"}, red("other", passes))
    assert await desk.next_start() == {"a.py": start}


async def test_half_of_a_fix_gets_one_more_try_before_both_are_taken_back():
    desk = Desk({"a.py": "a", "b.py": "b"}, red())
    await desk.attempt({"a.py": "a2"}, red("error in b.py"))
    assert await desk.next_start() == {"a.py": "a2", "b.py": "b"}
    await desk.attempt({"b.py": "b2"}, red("error in b.py"))
    assert await desk.next_start() == {"a.py": "a", "b.py": "b"}


async def test_what_someone_else_changed_is_never_taken_back():
    desk = Desk({"a.py": "a", "b.py": "b"}, red())
    await desk.attempt({"a.py": "bad"}, red())
    desk.files["a.py"] = "the user's"
    assert await desk.attempt({"b.py": "b2"}, red()) == {"b.py": "b2"}


async def test_a_failed_try_and_no_change_at_all_are_known_to_fail():
    desk = Desk({"a.py": "a"}, red())
    await desk.attempt({"a.py": "bad"}, red())
    await desk.next_start()
    assert desk.tries.is_known_to_fail({"a.py": "bad"}) and desk.tries.is_known_to_fail({})
    assert not desk.tries.is_known_to_fail({"a.py": "other"})


def test_the_report_of_many_failures_keeps_the_first_and_stays_short():
    report = failure_report([red("\n".join(f"FAILED test_{n}\n{'x' * 300}" for n in range(50)))], 500)
    assert "FAILED test_0" in report and len(report) < 600
