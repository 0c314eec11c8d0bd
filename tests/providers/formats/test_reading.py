import itertools

from hypothesis import given
from hypothesis import strategies as st

from latchwork.providers.formats.reading import EventParser

LINE = st.text(st.characters(exclude_characters="\r\n", codec="utf-8") | st.just("\u2028"), min_size=1)
CUTS = st.sets(st.integers(0, 200), max_size=40)


def parse(data, cuts=()):
    parser = EventParser()
    places = sorted({0, *cuts, len(data)})
    return [event for start, end in itertools.pairwise(places) for event in parser.feed(data[start:end])]


@given(
    st.lists(st.lists(LINE, min_size=1, max_size=3), max_size=4), st.sampled_from(["\n", "\r", "\r\n"]), CUTS
)
def test_events_survive_any_line_ending_and_any_split(events, newline, cuts):
    text = "".join("".join(f"data: {line}\n: comment\n" for line in lines) + "id: 1\n\n" for lines in events)
    data = ("\ufeff" + text.replace("\n", newline)).encode()
    expected = ["\n".join(lines) for lines in events]
    assert parse(data, cuts) == parse(data, range(len(data))) == expected


@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xff", b"x"]), max_size=60), CUTS)
def test_splitting_never_changes_the_reading_of_any_bytes(pieces, cuts):
    assert parse(b"".join(pieces), cuts) == parse(b"".join(pieces))


def test_an_event_left_open_is_dropped():
    assert parse(b"data:one\n\ndata: two\n") == ["one"]


def test_an_error_field_reads_as_an_error_event():
    assert parse(b'error: {"code":500}\n\n') == ['{"error": {"code":500}}']
