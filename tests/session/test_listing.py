import json
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from latchwork.core import events
from latchwork.session.journal import Journal
from latchwork.session.listing import SessionStats, summarize
from tests.support.journals import ended, opening, step, turn, write_journal

GOAL = [
    *ended([*opening(), *step(1)]),
    *turn(2, mode="goal"),
    events.GoalEvent("active", "Port it"),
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
    assert (summary.stats, summary.goal_stats) == (SessionStats(2, 330, 18), SessionStats(1, 220, 11))
    assert (summary.cost, summary.prompt) == (Decimal("0.3"), "Do the job.")


def test_the_order_of_keys_and_the_spacing_of_records_change_nothing(tmp_path):
    journal = write_journal(tmp_path, GOAL) / "journal.jsonl"
    expected = summarize(tmp_path)
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    journal.write_text("".join(json.dumps(record, sort_keys=True) + "\n" for record in records))
    assert replace(summarize(tmp_path), updated=expected.updated) == expected


def test_damage_inside_a_record_that_the_summary_does_not_use_is_found(tmp_path):
    journal = write_journal(tmp_path, GOAL) / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"iteration":1', '"iteration":', 1))
    assert summarize(tmp_path).problem == f"{journal} cannot be read at line 6"


def test_a_newer_format_is_named(tmp_path):
    summary = summarize(write_journal(tmp_path, [events.SessionStartEvent(7, "x", "/project", "9.1")]))
    assert (summary.status, summary.problem) == ("damaged", "it has format 7, from latchwork 9.1")


def test_no_damage_is_fatal_and_a_torn_last_record_is_none(tmp_path):
    journal = write_journal(tmp_path, GOAL) / "journal.jsonl"
    whole = journal.read_bytes()

    @given(st.integers(whole.index(b"\n") + 1, len(whole)), st.binary(max_size=8))
    def check(place, junk):
        journal.write_bytes(whole[:place])
        assert summarize(tmp_path).status in ("killed", "completed")
        journal.write_bytes(whole[:place] + junk + b"x\n" + whole[place:])
        assert summarize(tmp_path).status == "damaged"

    check()
