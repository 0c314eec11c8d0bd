from contextlib import closing
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from latchwork import events
from latchwork.session.journal import Journal
from latchwork.session.listing import Effort, summarize
from tests.support.journals import ended, opening, step, turn, write_journal

GOAL = [
    *ended([*opening(), *step(1)]),
    *turn(2, mode="goal"),
    events.GoalChanged("active", "Port it"),
    *step(2),
    *step(3, agent="s1"),
]


def test_an_active_goal_is_paused_unless_its_journal_is_held(tmp_path):
    killed = summarize(write_journal(tmp_path, GOAL))
    assert (killed.status, killed.goal_state, killed.objective) == ("killed", "paused", "Port it")
    with closing(Journal(tmp_path)):
        live = summarize(tmp_path)
    assert (live.status, live.goal_state) == ("running", "active")


def test_totals_cover_every_turn_and_agent_but_a_goals_only_its_own_turns(tmp_path):
    summary = summarize(write_journal(tmp_path, GOAL))
    assert (summary.effort, summary.goal_effort) == (Effort(2, 330, 18), Effort(1, 220, 11))
    assert (summary.cost, summary.prompt) == (Decimal("0.3"), "Do the job.")


def test_a_newer_format_is_named(tmp_path):
    summary = summarize(write_journal(tmp_path, [events.SessionStarted(7, "x", "/project", "9.1")]))
    assert (summary.status, summary.problem) == ("damaged", "it has format 7, from latchwork 9.1")


def test_no_damage_is_fatal_and_a_torn_last_record_is_none(tmp_path):
    journal = write_journal(tmp_path, GOAL) / "journal.jsonl"
    whole = journal.read_bytes()

    @given(st.integers(whole.index(b"\n") + 1, len(whole)), st.binary(max_size=8))
    def holds(place, junk):
        journal.write_bytes(whole[:place])
        assert summarize(tmp_path).status in ("killed", "completed")
        journal.write_bytes(whole[:place] + junk + b"x\n" + whole[place:])
        assert summarize(tmp_path).status == "damaged"

    holds()
