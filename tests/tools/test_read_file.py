import json
import os
import tracemalloc

import pytest

from latchwork.tools.base import ToolError
from latchwork.tools.edits import EditFile, WriteFile
from latchwork.tools.read_file import ReadFile
from latchwork.tools.search import Search
from latchwork.utils import text as text_module
from tests.support.file_tools import FileTools
from tests.support.pictures import png

pytestmark = pytest.mark.anyio


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


def test_the_four_specs_stay_small(tools):
    specs = [tool(tools.files).spec() for tool in (ReadFile, WriteFile, EditFile)]
    specs.append(Search(tools.files, lambda path: False).spec())
    sent = [{"name": s.name, "description": s.description, "parameters": s.parameters} for s in specs]
    assert len(json.dumps(sent, separators=(",", ":"))) < 1400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("block", [1, 3, 1 << 20])
async def test_a_file_reads_the_same_in_any_encoding_and_block_size(tools, monkeypatch, encoding, block):
    monkeypatch.setattr(text_module, "BLOCK_BYTES", block)
    tools.put("f", "one\r\ncaf\u00e9\r\nthree".encode(encoding))
    assert await tools.read("f") == "one\ncaf\u00e9\nthree"
    assert await tools.read("f", offset=2, limit=1) == "caf\u00e9\n[lines 2-2 of 3 shown; offset=3 continues]"
    assert await tools.read("f", offset=3, limit=1) == "three"


async def test_bytes_that_do_not_decode_are_marked_and_a_note_says_why(tools):
    tools.put("menu.txt", b"caf\xe9")
    assert (await tools.read("menu.txt")).startswith("caf\ufffd\n[menu.txt is not valid UTF-8")


async def test_source_with_a_stray_nul_can_be_read_searched_and_edited(tools):
    path = tools.put("split.py", "SEPARATOR = '\0'\n")
    assert await tools.read("split.py") == "SEPARATOR = '\0'\n"
    assert await tools.search("SEP") == "split.py:1:SEPARATOR = '\0'"
    await tools.edit("split.py", "SEPARATOR", "END")
    assert path.read_bytes() == b"END = '\0'\n"


async def test_following_the_offsets_gives_the_whole_file(tmp_path):
    tools = FileTools(tmp_path, output_limit=100)
    text = "".join(f"l\u00efne {number}\n" for number in range(100))
    tools.put("f", text)
    seen, page = "", await tools.read("f")
    while page.endswith("continues]"):
        body, note = page.rsplit("[", 1)
        assert len(body.encode()) <= 100
        seen += body
        page = await tools.read("f", offset=int(note.split("=")[1].split()[0]))
    assert seen + page == text


@pytest.mark.parametrize("text", ["a\nb\n", "a\nb"])
async def test_an_offset_past_the_end_names_the_last_line(tools, text):
    tools.put("f", text)
    with pytest.raises(ToolError, match="past the last line, 2"):
        await tools.read("f", offset=3)


async def test_an_empty_file_says_so(tools):
    tools.put("f", "")
    assert await tools.read("f") == "[empty file]"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("logo.png", "damaged or incomplete image"),
        ("huge.png", "image over the limit of 3,750,000 bytes"),
        ("program.png", "binary"),
        ("fifo", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        (".", "a folder"),
        ("Logo.PNG", "Did you mean logo.png"),
        ("loop", "not found"),
        ("a\0b", "not a valid path"),
        pytest.param("x" * 5000, "too long|not found", id="long name"),
    ],
)
async def test_what_is_not_a_text_file_is_refused_with_the_reason(tools, name, reason):
    tools.put("logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    os.truncate(tools.put("huge.png", png()), 1 << 30)
    tools.put("program.png", b"\x7fELF\2\1\1\0\0\0")
    os.mkfifo(tools.root / "fifo")
    (tools.root / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=reason):
        await tools.read(name)


async def test_a_gigabyte_log_and_a_huge_line_are_read_in_bounded_memory(tools):
    os.truncate(tools.put("log", "entry\n" * 10_000), 1 << 30)
    tools.put("line", "x" * 10_000_000)
    tracemalloc.start()
    try:
        log, line = await tools.read("log"), await tools.read("line")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert log == "entry\n" * 5000 + "[lines 1-5000 of a 1,024 MiB file shown; offset=5001 continues]"
    assert line.startswith("x" * 30_000 + "\n[line 1 of 1 is cut at 30,000 characters")
    assert peak < 8 << 20
