import json
import resource
from contextlib import closing, suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import (
    BudgetReservedEvent,
    ModelResponseEvent,
    NoticeEvent,
    SessionStartEvent,
    ToolCallEvent,
)
from latchwork.core.messages import Reply, ToolCall, Usage
from latchwork.core.result import Result
from latchwork.session.journal import FILE_NAME, FORMAT, Journal, read_journal

HEADER = SessionStartEvent(FORMAT, "id", "/project", "1.0")
TEXT = st.text() | st.sampled_from(["a\nb\r\n", "\u2028\x85", "\0"])
CALLS = st.lists(st.builds(ToolCall, TEXT, TEXT, TEXT), max_size=2).map(tuple)
EVENTS = st.lists(
    st.builds(NoticeEvent, TEXT)
    | st.builds(
        BudgetReservedEvent, st.integers(1, 9), TEXT, st.integers(0, 10**9), st.decimals(0, 99, places=12)
    )
    | st.builds(ModelResponseEvent, st.just(1), TEXT, st.builds(Reply, TEXT, CALLS, usage=st.builds(Usage))),
    max_size=5,
).map(lambda events: [HEADER, *events])
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from([-1, 10**400, "notice", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / FILE_NAME


def save(path, events):
    path.unlink(missing_ok=True)
    with closing(Journal(path.parent)) as journal:
        for event in events:
            journal.append(event)
    return path.read_bytes()


def read(path):
    return [entry.event for entry in read_journal(path.parent)]


def refusal(action, *arguments):
    with pytest.raises(AgentError) as caught:
        action(*arguments)
    assert caught.value.reason is ExitReason.SESSION
    return caught.value.cause


@given(events=EVENTS, lost=st.integers(min_value=0))
def test_cut_anywhere_it_keeps_every_whole_record_and_can_be_added_to(path, events, lost):
    whole = save(path, events)
    assert read(path) == events
    # The length varies with the digits of the time, so it cannot bound what Hypothesis draws.
    cut_points = range(len(whole), whole.index(b"\n"), -1)
    left = whole[: cut_points[lost % len(cut_points)]]
    path.write_bytes(left)
    kept = events[: left.count(b"\n")]
    assert read(path) == kept

    with closing(Journal(path.parent)) as journal:
        assert journal.drop_torn_record() == (not left.endswith(b"\n"))
        journal.append(NoticeEvent("more"))
    assert read(path) == [*kept, NoticeEvent("more")]


@given(events=EVENTS, data=st.data())
def test_a_spoilt_record_is_read_or_refused_but_never_skipped(path, events, data):
    lines = save(path, events).splitlines()
    index = data.draw(st.integers(0, len(lines) - 1))
    record = json.loads(lines[index])
    spoilt = st.builds(lambda key, value: {**record, key: value}, st.sampled_from(sorted(record)), JSON)
    as_lines = (spoilt | JSON).map(lambda each: json.dumps(each).encode())
    lines[index] = data.draw(as_lines | st.binary()).replace(b"\n", b"")
    path.write_bytes(b"\n".join(lines) + b"\n")
    try:
        found = read(path)
    except AgentError as error:
        assert error.reason is ExitReason.SESSION
        assert f"line {index + 1}" in error.cause or (index == 0 and "has format" in error.cause)
    else:
        del found[index], events[index]
        assert found == events


@pytest.mark.parametrize("time", [b"NaN", b"1" + b"0" * 400, b'"noon"'])
def test_a_time_that_is_no_time_is_damage(path, time):
    path.write_bytes(save(path, [HEADER]) + b'{"type":"notice","text":"","time":%s}\n' % time)
    assert "damaged at line 2" in refusal(read, path)


@pytest.mark.parametrize("tail", [b"x" * 200_000, b"\0" * 65536], ids=["long", "zeros"])
def test_a_torn_record_of_any_length_is_dropped(path, tail):
    whole = save(path, [HEADER])
    path.write_bytes(whole + tail)
    with closing(Journal(path.parent)) as journal:
        assert journal.drop_torn_record()
    assert path.read_bytes() == whole


def test_a_bom_and_crlf_change_nothing(path):
    path.write_bytes(b"\xef\xbb\xbf" + save(path, [HEADER, NoticeEvent("é")]).replace(b"\n", b"\r\n"))
    assert read(path) == [HEADER, NoticeEvent("é")]


def test_deep_nesting_is_read_up_to_pythons_limit_and_is_damage_beyond_it(path):
    def write(depth):
        nested = b"[" * depth + b"]" * depth
        path.write_bytes(save(path, [HEADER]) + b'{"type":"notice","text":"a","time":1,"x":%s}\n' % nested)

    write(300)
    assert read(path) == [HEADER, NoticeEvent("a")]
    write(1_000_000)
    assert "damaged at line 2" in refusal(read, path)


def test_a_newer_format_is_refused_by_name_whatever_else_it_holds(path):
    path.write_text(json.dumps({"type": "session", "format": FORMAT + 1, "version": "9.1"}) + "\n")
    assert f"format {FORMAT + 1}, from latchwork 9.1" in refusal(read, path)


def test_a_journal_without_a_whole_record_is_refused(path):
    path.write_bytes(save(path, [HEADER])[:-5])
    assert "no whole record" in refusal(read, path)


def test_after_a_failed_write_no_action_starts_even_if_the_error_was_swallowed(path):
    whole, limits = save(path, [HEADER]), resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(Journal(path.parent)) as journal:
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) + 10, limits[1]))
        try:
            with suppress(AgentError):
                journal.append(NoticeEvent("does not fit"))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        journal.append(NoticeEvent("winding down"))
        for event in (
            BudgetReservedEvent(1, "model", 1, Decimal(1)),
            ToolCallEvent("id", "search", "{}"),
            Result(),
        ):
            assert "cannot write" in refusal(journal.append, event)
    assert path.read_bytes() == whole
