import asyncio
import os
import signal
import subprocess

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
    assert (await tools.search("ne+dle")).split("\n") == [
        *(".hidden:2:needle", "a/z.py:2:needle", "b.py:2:needle"),
        *("[not searched (link): loop]", "[not searched (binary): binary]"),
    ]
    assert await tools.search("needle", path=".git") == ".git/config:2:needle"
    assert await tools.search("needle", path="build") == "build/out:2:needle"


async def test_tracked_files_are_searched_whatever_the_ignore_rules_say(tools):
    for name in ("lib/kept.py", "lib/deleted.py"):
        tools.put(name, "needle")
    subprocess.run("git init -q && git add .", shell=True, cwd=tools.root, check=True)
    (tools.root / "lib/deleted.py").unlink()
    tools.put("lib/untracked.py", "needle")
    tools.put(".gitignore", "lib/")
    assert await tools.search("needle") == "lib/kept.py:1:needle"
    assert await tools.search(path="lib") == "lib/kept.py\nlib/untracked.py"


async def test_an_empty_result_says_what_was_ignored_but_names_no_hidden_folder(tools):
    for name in ("node_modules/a.js", "out/a", "secret/a", ".env"):
        tools.put(name, "needle")
    tools.put(".gitignore", "out\nsecret\n.env")
    found = await tools.search("needle", hides=lambda path: path.name == "secret")
    assert found.startswith("No matches.\n[not searched (ignored): node_modules/, out/; 1 file.")
    assert await tools.search("needle", path="node_modules") == "node_modules/a.js:1:needle"


async def test_a_file_that_does_not_decode_is_named_if_the_pattern_is_not_ascii(tools):
    tools.put("menu", b"caf\xe9")
    assert await tools.search("caf") == "menu:1:caf\ufffd"
    assert (await tools.search("caf\u00e9")).endswith("not valid UTF-8): menu]")


async def test_a_glob_of_too_many_choices_is_refused(tools):
    with pytest.raises(ToolError, match="glob cannot be used"):
        await tools.search(glob="{a,b}" * 40)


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


async def test_the_time_limit_holds_in_a_program_that_ignores_and_blocks_alarms(tools, monkeypatch):
    monkeypatch.setattr(search, "TIME_LIMIT", 1)
    tools.put("f", "a" * 80 + "b\n")
    handler = signal.signal(signal.SIGALRM, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
    try:
        found = await asyncio.wait_for(tools.search("^(a+)+$"), 20)
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert found.startswith("[stopped after 1 s")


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


async def test_context_shows_each_line_once_and_parts_the_groups(tools):
    tools.put("a", "hit\r\n2\r\nhit\r\nhit\r\n5\r\n6\r\n7\r\nhit")
    assert (await tools.search("hit", context=1)).split("\n") == [
        *("a:1:hit", "a-2-2", "a:3:hit", "a:4:hit", "a-5-5", "--", "a-7-7", "a:8:hit")
    ]


async def test_context_shows_nothing_of_a_hidden_file(tools):
    tools.put("open", "hit\nnext\n"), tools.put("secret", "hit\nkey\n")
    found = await tools.search("hit", hides=lambda path: path.name == "secret", context=9)
    assert found == "open:1:hit\nopen-2-next"


@pytest.mark.parametrize(
    ("glob", "start", "expected"),
    [
        ("*.py", "", ["a.py", "src/b.py"]),
        ("**/*.{py,ts}", "src", ["src/[id]/c.ts", "src/b.py"]),
        ("./src/*.py", "", ["src/b.py"]),
        ("src/*.py", "src", ["src/b.py"]),
        ("src/[id]/*", "", ["src/[id]/c.ts"]),
        ("ROOT/*.py", "", ["a.py"]),
        ("!src/", "", ["a.py"]),
    ],
)
async def test_globs_pick_files_by_name_or_path(tools, glob, start, expected):
    for name in ("a.py", "src/b.py", "src/[id]/c.ts"):
        tools.put(name, "")
    found = await tools.search(glob=glob.replace("ROOT", str(tools.root)), path=start)
    assert found.split("\n") == expected
