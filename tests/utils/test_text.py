import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.utils.text import (
    NotTextError,
    TooLargeError,
    clean,
    decode,
    decoding_problem,
    detect_encoding,
    printable,
    read_text,
)

TEXT = "caf\u00e9 = \u201c5 \u20ac\u201d\nnext line"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
)
def test_text_reads_the_same_however_it_was_saved(encoding, line_end):
    assert decode(TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_one_stray_byte_does_not_garble_utf8():
    assert decode("\u00e9t\u00e9 ".encode() + b"\xff") == "\u00e9t\u00e9 \ufffd"


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        bytes(64),
        b"\1\0\2\0",
        b"\0\0\0\x18ftypmp42",
        "\u201cno mark".encode("utf-16-le"),
    ],
)
def test_binary_data_is_refused(data):
    with pytest.raises(NotTextError):
        decode(data)


@pytest.mark.parametrize("text", ["a = '\0'", "a" * 9000 + "\0", "first = line.split('\0')\n" * 3])
def test_a_stray_nul_does_not_make_text_binary(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ("one\ncaf\u00e9".encode(), None),
        ("one\ncaf\u00e9".encode("cp1252"), "not valid UTF-8 (byte 0xE9 on line 2)"),
        ("one".encode("utf-16") + b"!", "not valid UTF-16-LE (byte 0x21 on line 1)"),
    ],
)
def test_the_first_byte_that_does_not_decode_is_named(data, problem):
    assert decoding_problem(data) == problem


def test_a_file_is_read_up_to_the_limit_and_refused_past_it(tmp_path):
    (tmp_path / "f").write_bytes(codecs.BOM_UTF8 + b"abc")
    assert read_text(tmp_path / "f", 6) == "abc"
    with pytest.raises(TooLargeError):
        read_text(tmp_path / "f", 5)


@given(st.lists(st.integers(1, 253)).map(bytes))
def test_any_narrow_bytes_survive_decoding_and_encoding(data):
    encoding = detect_encoding(data)
    assert encoding.encode(encoding.decode(data)) == data


def test_lone_surrogates_are_replaced():
    assert clean("a\ud800\u00e9") == "a\ufffd\u00e9"


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m\tok", "red\tok"),
        ("\x1b]0;title\x07a\x1b]8;;http://x\x1b\\b", "ab"),
        ("a\rb\r\nc\u2028d\x85e", "a\nb\nc\nd\ne"),
        ("\x1b]never closed\nkept", "never closed\nkept"),
        ("a\x08\x00\u202eb", "ab"),
        pytest.param("\x1b]" * 100_000, "", id="many openers"),
    ],
)
def test_printable_removes_what_a_terminal_acts_on(raw, shown):
    assert printable(raw) == shown


@given(st.text("\x1b[]\\m0;\x07\x9b\x9d\r\n\x0b\x1c\x85\u2029a"))
def test_only_newlines_break_printable_text(raw):
    assert all(line.isprintable() for line in printable(raw).split("\n"))
