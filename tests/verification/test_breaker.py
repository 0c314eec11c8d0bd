import pytest

from latchwork.verification.breaker import Breaker


def after_two_reds():
    breaker = Breaker(3)
    breaker.record_red("all", {"a", "b"})
    breaker.record_red("all", {"a", "b"})
    return breaker


@pytest.mark.parametrize(
    ("green", "count"),
    [
        ({"command": "the check", "is_check": True}, 0),
        ({"command": "all"}, 0),
        ({"command": "both", "passes": {"a", "b", "c"}}, 0),
        ({"command": "one", "passes": {"a"}}, 2),
        ({"command": "other", "passes": {"c"}}, 2),
    ],
)
def test_only_a_relevant_green_run_clears_the_count(green, count):
    breaker = after_two_reds()
    breaker.record_green(**green)
    assert breaker.count == count


def test_a_red_run_that_names_nothing_is_not_cleared_by_any_green_one():
    breaker = Breaker(3)
    breaker.record_red("make test", ())
    breaker.record_green("true")
    assert breaker.count == 1


def test_fewer_failures_than_ever_start_the_count_again():
    breaker = after_two_reds()
    breaker.record_red("all", {"a"})
    assert (breaker.count, breaker.latched) == (1, False)


@pytest.mark.parametrize(("command", "failures"), [("one", {"a"}), ("all", set())])
def test_a_narrower_command_or_a_crash_is_not_progress(command, failures):
    breaker = after_two_reds()
    breaker.record_red(command, failures)
    assert breaker.latched


def test_going_back_and_forth_is_not_progress():
    breaker = Breaker(3)
    for failures in ({"a"}, {"a", "b"}, {"a"}):
        breaker.record_red("all", failures)
    assert breaker.latched


def test_only_rearming_lifts_the_latch():
    breaker = after_two_reds()
    breaker.record_red("all", {"a", "b"})
    breaker.record_green("all", is_check=True)
    assert breaker.latched
    breaker.rearm()
    assert (breaker.count, breaker.latched) == (0, False)
