from hypothesis import given
from hypothesis import strategies as st

from latchwork.workspace.shell.command import OutputBuffer

LIMIT = 300


@given(st.lists(st.binary(max_size=40).map(lambda piece: piece * 7), max_size=8))
def test_any_output_fits_the_limit_and_loses_nothing(tmp_path_factory, chunks):
    output = OutputBuffer(LIMIT, tmp_path_factory.mktemp("o") / "log")
    for chunk in chunks:
        output.add(chunk)
    output.close()
    whole, text = b"".join(chunks), output.text()
    assert len(text) <= LIMIT
    assert b"\x1b" not in text.encode() and "\0" not in text
    assert output.log.read_bytes() == whole if len(whole) > LIMIT else output.log is None
