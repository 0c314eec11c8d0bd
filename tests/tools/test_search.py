import asyncio
import os

import pytest

from latchwork.tools import search
from latchwork.tools.base import ToolError
from tests.support.file_tools import FileTools

pytestmark = pytest.mark.anyio


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


async def test_search_skips_ignored_binary_and_special_files_but_not_hidden_ones(tools):
    for name in ("b.py", "a/z.py", ".hidden", ".git/config", "build/out"):
        tools.put(name, "one\nneedle\n")
    tools.put(".gitignore", "build/\n")
    tools.put("binary", b"needle\0\0\0")
    tools.put("json.py", "raise SystemExit(3)")
    os.mkfifo(tools.root / "fifo")
    (tools.root / "loop").symlink_to(".")
    assert await tools.search("ne+dle") == ".hidden:2:needle\na/z.py:2:needle\nb.py:2:needle"
    assert await tools.search("needle", path="build") == "build/out:2:needle"


async def test_an_invalid_regex_is_searched_as_plain_text(tools):
    tools.put("f", "total(a)")
    assert (await tools.search("total(")).endswith("searched as plain text]\nf:1:total(a)")


async def test_a_posix_class_is_refused_rather_than_misread(tools):
    with pytest.raises(ToolError, match="no \\[:classes:\\]"):
        await tools.search("[[:space:]]+")


async def test_no_result_is_said_in_words(tools):
    assert await tools.search(glob="*.py") == "No files."


async def test_a_gigabyte_log_and_a_huge_line_give_bounded_output(tools):
    os.truncate(tools.put("log", "needle\n" * 10_000), 1 << 30)
    tools.put("line", "x" * 10_000_000 + "needle")
    found = await tools.search("needle")
    assert "xneedle [cut from a line of 10,000,006 characters]" in found
    assert found.endswith("log:199:needle\n[cut at 200 results; narrow pattern, glob or path]")


async def test_a_runaway_regex_stops_at_the_time_limit_with_what_it_found(tools, monkeypatch):
    monkeypatch.setattr(search, "TIME_LIMIT", 1)
    tools.put("f", "aa\n" + "a" * 80 + "b\n")
    assert (await tools.search("^(a+)+$")).startswith("f:1:aa\n[stopped after 1 s")


async def test_cancelling_a_search_ends_its_process(tools, monkeypatch):
    started, spawn = asyncio.Queue(), asyncio.create_subprocess_exec

    async def watched(*command, **options):
        started.put_nowait(worker := await spawn(*command, **options))
        return worker

    monkeypatch.setattr(asyncio, "create_subprocess_exec", watched)
    tools.put("f", "a" * 80 + "b\n")
    task = asyncio.create_task(tools.search("^(a+)+$"))
    worker = await started.get()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert worker.returncode == -9


async def test_hidden_files_are_in_no_result_and_do_not_count_towards_the_limit(tools):
    secret = tools.put(os.fsdecode(b"a:1:\n\xc3\xa9.key"), "needle\n" * 300)
    tools.put("b", "needle\n")
    assert await tools.search("needle", hides=secret.__eq__) == "b:1:needle"
    assert await tools.search(hides=secret.__eq__) == "b"
    assert await tools.search("needle", path=secret.name, hides=secret.__eq__) == "No matches."
